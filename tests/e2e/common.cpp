#include "e2e/common.hpp"

namespace kubenet::lab {

Json gate(const std::vector<std::string>& source_ranges, const Json& changes) {
  return patched({{"name", "default/web"},
                  {"ips", {balancer.v4, balancer.v6}},
                  {"ports", R"([{"port": 443, "protocol": "tcp"}])"_json},
                  {"sourceRanges", source_ranges}},
                 changes);
}

Json gated(const std::vector<Json>& gates) {
  return {{"loadBalancers", gates}};
}

Json customers_only() {
  return gated({gate({Outside::customer_range.v4, Outside::customer_range.v6})});
}

Json pool_of(int addresses) {
  return {{"ipam",
           {{"ranges", nullptr},
            {"subnet", pod_range.v4},
            {"rangeEnd", fmt::format("10.244.0.{}", 1 + addresses)}}}};
}

Json runtime(const std::string& capability, const Json& value) {
  return {{"runtimeConfig", {{capability, value}}}};
}

Json second_network() {
  return {{"name", "second"}, {"bridge", "cbr1"}, {"ipam", host_local({"10.245.0.0/24"})}};
}

Json every_feature(int host_port) {
  return patched(host_ports({mapping(host_port), mapping(host_port, "udp")}), R"({
      "macspoofchk": true,
      "runtimeConfig": {"bandwidth": {"ingressRate": 1000000000, "egressRate": 1000000000}}})"_json);
}

Json keeping(Json config, const std::vector<Pod>& pods) {
  Json& valid = config["cni.dev/valid-attachments"] = Json::array();
  for (const Pod& pod : pods) valid.push_back({{"containerID", pod.id}, {"ifname", pod.ifname}});
  return config;
}

Path reference(const std::string& plugin) {
  return require_program((reference_folder() / plugin).string());
}

void chain(const Node& node, Pod& pod, const Json& entry) {
  const Json request = patched({{"cniVersion", "1.0.0"}, {"name", "lab"}, {"prevResult", pod.result}}, entry);
  pod.result = Json::parse(node.call("ADD", pod, request, {.plugin = reference(entry.at("type"))}).output());
}

Flow to_balancer(const Outside& outside, const std::string& source, const Pod& pod, Port port) {
  return {outside, balancer[family_of(source)], pod, port.number, source, port.protocol};
}

testing::AssertionResult admits_only_customers(const Outside& outside, const Pod& pod, Family family) {
  if (!arrives(to_balancer(outside, Outside::customer[family], pod))) {
    return testing::AssertionFailure() << Outside::customer[family] << " was refused";
  }
  if (!blocked(to_balancer(outside, Outside::stranger[family], pod))) {
    return testing::AssertionFailure() << Outside::stranger[family] << " got in";
  }
  return testing::AssertionSuccess();
}

void flush_firewall(const Node& node) {
  node.sh(node.backend() == Backend::nft ? "nft flush ruleset" : R"(
      nft flush ruleset
      for tool in iptables ip6tables; do
        printf '*%s\nCOMMIT\n' filter nat mangle | $tool-restore -w
      done)");
}

}  // namespace kubenet::lab
