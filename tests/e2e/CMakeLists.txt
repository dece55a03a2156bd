find_package(rapidcheck REQUIRED)

kubenet_test(e2e_tests LABEL e2e LIBRARIES rapidcheck PROGRAMS kubenet kubenetctl SOURCES
  common.cpp stepper.cpp lab_test.cpp
  protocol_test.cpp input_test.cpp links_test.cpp routes_test.cpp mtu_test.cpp
  hairpin_test.cpp layer2_test.cpp vlan_test.cpp sysctl_test.cpp
  addresses_test.cpp check_test.cpp teardown_test.cpp
  masquerade_test.cpp marks_test.cpp gates_test.cpp forwarding_test.cpp other_firewalls_test.cpp backend_test.cpp
  host_ports_test.cpp bandwidth_test.cpp invalid_test.cpp modules_test.cpp
  delegation_test.cpp neighbours_test.cpp operators_node_test.cpp other_plugins_test.cpp takeover_test.cpp
  kill_test.cpp races_test.cpp failing_node_test.cpp recovery_test.cpp scopes_test.cpp model_test.cpp resources_test.cpp)
