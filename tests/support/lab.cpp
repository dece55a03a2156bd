#include "support/lab.hpp"

namespace kubenet::lab {

LabTest::LabTest(Backend backend) : node(outside, backend) {
  node.move_in();
}

Json LabTest::network(const Json& changes) const {
  return patched({{"cniVersion", "1.1.0"},
                  {"name", "lab"},
                  {"type", "kubenet"},
                  {"bridge", "cbr0"},
                  {"isDefaultGateway", true},
                  {"ipMasq", true},
                  {"hairpinMode", true},
                  {"iptablesBackend", backends.name(node.backend())},
                  {"ipam", host_local({pod_range.v4})}},
                 changes);
}

Json LabTest::dual_stack(const Json& changes) const {
  return patched(network({{"ipam", host_local({pod_range.v4, pod_range.v6})}}), changes);
}

void LabTest::filter_bridged_traffic() const {
  require(file_exists("/proc/sys/net/bridge"), "the kernel module br_netfilter");
  node.set_sysctl("bridge/bridge-nf-call-iptables", "1");
  node.set_sysctl("bridge/bridge-nf-call-ip6tables", "1");
}

std::string backend_name(const testing::TestParamInfo<Backend>& info) {
  return std::string{backends.name(info.param)};
}

Json patched(Json document, const Json& merge_patch) {
  document.merge_patch(merge_patch);
  return document;
}

Json host_local(const std::vector<std::string>& subnets) {
  Json ranges = Json::array();
  for (const std::string& subnet : subnets) ranges.push_back(Json::array({{{"subnet", subnet}}}));
  return {{"type", "host-local"}, {"ranges", ranges}};
}

Json mapping(int host_port, std::string_view protocol, std::string_view host_ip) {
  return {{"hostPort", host_port}, {"containerPort", 80}, {"protocol", protocol}, {"hostIP", host_ip}};
}

Json host_ports(const std::vector<Json>& mappings) {
  return {{"runtimeConfig", {{"portMappings", mappings}}}};
}

}  // namespace kubenet::lab
