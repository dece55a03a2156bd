# Values and records, which need no privilege.
add_library(kubenet_records STATIC
  model/attachment.cpp model/gate.cpp model/network.cpp model/protocol.cpp
  store/codec.cpp store/journaled.cpp store/leases.cpp store/records.cpp store/store.cpp)
target_link_libraries(kubenet_records PUBLIC kubenet_base)

add_library(kubenet_node STATIC
  desired/bridge.cpp desired/chains.cpp desired/desired.cpp desired/forwarding.cpp desired/frames.cpp
  desired/gates.cpp desired/host_ports.cpp desired/marks.cpp desired/masquerade.cpp desired/port.cpp
  desired/routes.cpp

  apply/applier.cpp apply/bridge.cpp apply/difference.cpp apply/gates.cpp apply/links.cpp apply/mtu.cpp
  apply/networks.cpp apply/news.cpp apply/node.cpp apply/peers.cpp apply/port.cpp apply/probe.cpp
  apply/reference.cpp apply/rules.cpp apply/sysctls.cpp
  apply/bridge_owner.cpp apply/held_addresses.cpp apply/pod_scan.cpp apply/process_scan.cpp
  apply/subnet_conflicts.cpp

  ops/collect.cpp ops/delegate.cpp ops/port_owners.cpp ops/purge.cpp ops/remains.cpp ops/report.cpp
  ops/modules.cpp ops/sweep.cpp ops/sync.cpp ops/teardown.cpp)
target_link_libraries(kubenet_node PUBLIC kubenet_records kubenet_firewall kubenet_netlink)
