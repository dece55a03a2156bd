// Several networks on a node and in a pod, and other plugins in the chain.

#include "e2e/common.hpp"

namespace kubenet::lab {
namespace {

using SeveralNetworks = BackendTest;
ON_BOTH_BACKENDS(SeveralNetworks);

TEST_P(SeveralNetworks, KeepTheirOwnSettingsOnOneNode) {
  const Pod first = node.add(network({{"mtu", 1400}}));
  const Pod second = node.add(network(patched(second_network(), {{"ipMasq", false}})));
  EXPECT_EQ(second.link("eth0")["mtu"], 1500);
  EXPECT_EQ(source_seen({first, Outside::stranger.v4, outside}), node.address());
  EXPECT_EQ(source_seen({second, Outside::stranger.v4, outside}), second.address());
  EXPECT_TRUE(arrives({first, second.address(), second}));
  EXPECT_TRUE(node.check(first).accepted());
  EXPECT_TRUE(node.check(second).accepted());
}

TEST_P(SeveralNetworks, OnesExemptionIsNotAnothers) {
  const Json exempt{{"nonMasqueradeCIDRs", {Outside::customer_range.v4}}};
  const Pod first = node.add(network(exempt));
  const Pod second = node.add(network(second_network()));
  EXPECT_EQ(source_seen({first, Outside::customer.v4, outside}), first.address());
  EXPECT_EQ(source_seen({second, Outside::customer.v4, outside}), node.address());
}

TEST_P(SeveralNetworks, MayShareABridge) {
  const Pod first = node.add(network());
  const Pod second = node.add(
      network(patched(second_network(), {{"bridge", "cbr0"}, {"ipam", host_local({pod_range.v6})}})));
  EXPECT_TRUE(arrives({first, Outside::stranger.v4, outside}));
  EXPECT_TRUE(arrives({second, Outside::stranger.v6, outside}));
  EXPECT_TRUE(node.check(first).accepted());
}

TEST_P(SeveralNetworks, AContainerJoinsAndLeavesEachOnItsOwn) {
  const Pod first = node.add(dual_stack());
  std::vector<Pod> further{first, first};
  further[0].ifname = "eth1";
  further[1].ifname = "eth2";
  node.add(further[0], network(second_network()));
  node.add(further[1], dual_stack());
  EXPECT_THAT(node.leases(), SizeIs(5));
  EXPECT_THAT(first.sh("ip route get " + Outside::stranger.v4), HasSubstr("dev eth0"))
      << "the first default route stays";
  for (const Pod& pod : further) {
    EXPECT_TRUE(arrives({node, pod.address(), pod}));
    EXPECT_TRUE(node.check(pod).accepted());
    node.del(pod);
  }
  EXPECT_THAT(first.link_names(), ElementsAre("lo", "eth0"));
  EXPECT_TRUE(node.check(first).accepted());
  EXPECT_TRUE(arrives({first, Outside::stranger.v6, outside}));
}

using Chaining = BackendTest;
ON_BOTH_BACKENDS(Chaining);

TEST_P(Chaining, TheResultOfAnEarlierPluginIsKept) {
  Pod pod;
  const Json earlier = R"({"cniVersion": "1.0.0", "name": "lab", "type": "ptp",
      "ipam": {"type": "static", "addresses": [{"address": "10.9.0.2/24", "gateway": "10.9.0.1"}],
               "routes": [{"dst": "10.8.0.0/16"}]}})"_json;
  const Reply before =
      node.call("ADD", pod, earlier, {.environment = {{"CNI_IFNAME", "side0"}}, .plugin = reference("ptp")});
  ASSERT_TRUE(before.accepted());
  node.add(pod, network(patched(host_ports({mapping(8080)}),
                                {{"cniVersion", "1.0.0"}, {"prevResult", before.json}})));

  EXPECT_EQ(pod.result["ips"][0], before.json["ips"][0]);
  EXPECT_EQ(pod.result["routes"][0], before.json["routes"][0]);
  EXPECT_EQ(pod.result["interfaces"][pod.result["ips"][0]["interface"].get<int>()]["name"], "side0");
  EXPECT_EQ(pod.result["interfaces"][pod.result["ips"][1]["interface"].get<int>()]["name"], "eth0");
  EXPECT_TRUE(arrives({outside, node.address(), pod, 8080}));
  EXPECT_TRUE(node.check(pod).accepted());
  node.del(pod);
  EXPECT_THAT(pod.link_names(), ElementsAre("lo", "side0"));
}

TEST_P(Chaining, ReferencePluginsWorkAfterIt) {
  node.sh("iptables -P FORWARD DROP");
  Pod pod = node.add(network({{"cniVersion", "1.0.0"}}));
  chain(node, pod, patched({{"type", "portmap"}}, host_ports({mapping(8080)})));
  chain(node, pod, R"({"type": "firewall", "backend": "iptables"})"_json);
  chain(node, pod, R"({"type": "bandwidth", "ingressRate": 100000000, "ingressBurst": 1000000,
                       "egressRate": 100000000, "egressBurst": 1000000})"_json);
  // Without its note of what it applied, the next ADD compares and mends everything.
  must(remove_file("/run/kubenet/applied.json"));
  node.add(pod.config);
  EXPECT_TRUE(arrives({node, "127.0.0.1", pod, 8080}));
  EXPECT_TRUE(arrives({pod, Outside::stranger.v4, outside}));
  EXPECT_THAT(node.sh("tc qdisc show dev " + node.port_of(pod)), HasSubstr("tbf"))
      << "healing removed their qdisc";
  EXPECT_TRUE(node.check(pod).accepted());
}

}  // namespace
}  // namespace kubenet::lab
