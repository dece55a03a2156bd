# What reads input and files, and needs no privilege.
add_library(kubenet_records STATIC
  model/attachment.cpp model/gate.cpp model/network.cpp
  protocol/request.cpp protocol/result.cpp
  config/config.cpp config/gates.cpp config/ipam.cpp config/keys.cpp config/pod.cpp config/port.cpp
  state/applied.cpp state/codec.cpp state/leases.cpp state/records.cpp state/store.cpp)
target_link_libraries(kubenet_records PUBLIC kubenet_base)

add_library(kubenet_cni STATIC
  features/bridge.cpp features/chains.cpp features/desired.cpp features/forwarding.cpp features/frames.cpp
  features/gates.cpp features/host_ports.cpp features/marks.cpp features/masquerade.cpp
  ipam/delegate.cpp ipam/host_local.cpp ipam/survey.cpp
  apply/bridge.cpp apply/difference.cpp apply/mtu.cpp apply/node.cpp apply/peers.cpp apply/pod.cpp apply/port.cpp
  apply/reconcile.cpp apply/reference.cpp apply/rules.cpp apply/sysctls.cpp
  ops/add.cpp ops/admit.cpp ops/check.cpp ops/collect.cpp ops/del.cpp ops/gc.cpp ops/loopback.cpp ops/plugin.cpp ops/port_owners.cpp
  ops/purge.cpp ops/report.cpp ops/remains.cpp ops/status.cpp ops/sweep.cpp ops/sync.cpp ops/teardown.cpp)
target_link_libraries(kubenet_cni PUBLIC kubenet_records kubenet_firewall kubenet_netlink)

add_executable(kubenet main.cpp)
target_link_libraries(kubenet PRIVATE kubenet_cni)
if(NOT KUBENET_SANITIZERS)
  target_link_options(kubenet PRIVATE -static-libstdc++ -static-libgcc)
endif()
