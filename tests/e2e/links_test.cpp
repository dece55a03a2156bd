// The bridge and the veth pair.

#include "e2e/common.hpp"

namespace kubenet::lab {
namespace {

using Links = LabTest;

TEST_F(Links, TheFirstPacketArrivesInEachDirectionAndFamily) {
  for (const Family family : {Family::ipv6, Family::ipv4}) {
    const Pod first = node.add(dual_stack());
    EXPECT_EQ(source_seen({first, pod_gateway[family], node}, silence), first.address(family));
    const Pod second = node.add(dual_stack());
    EXPECT_EQ(source_seen({first, second.address(family), second}, silence), first.address(family));
    const Pod third = node.add(dual_stack());
    EXPECT_EQ(source_seen({node, third.address(family), third}, silence), pod_gateway[family]);
  }
}

TEST_F(Links, TheFirstPacketFromOutsideArrives) {
  for (const Family family : {Family::ipv6, Family::ipv4}) {
    const Pod pod = node.add(dual_stack());
    EXPECT_EQ(source_seen({outside, pod.address(family), pod}, silence), Outside::router[family]);
  }
}

TEST_F(Links, TheFirstPacketArrivesWhateverTheLinkIndexes) {
  // The node's end of the second pod's veth will have index 5; the kernel is slow to start a pair of equals.
  const Pod first = node.add(dual_stack());
  Pod pod;
  pod.ip("link add br2 type bridge\nlink add br3 type bridge\nlink add br4 type bridge");
  node.add(pod, dual_stack());
  EXPECT_TRUE(arrives_at_once({first, pod.address(Family::ipv6), pod}));
}

TEST_F(Links, Ipv6AloneWorks) {
  const Pod pod = node.add(network({{"ipam", host_local({pod_range.v6})}}));
  EXPECT_THAT(pod.addresses("eth0"), ElementsAre("fd00:244::2/64"));
  EXPECT_EQ(source_seen({pod, Outside::stranger.v6, outside}), node.address(Family::ipv6));
  EXPECT_EQ(node.sysctl("ipv4/ip_forward"), "0");
}

TEST_F(Links, APodWithIpv4AloneStillHasItsLinkLocalAddress) {
  const Pod pod = node.add(network());
  EXPECT_THAT(pod.sh("ip -6 address show dev eth0"), HasSubstr("inet6 fe80::"));
  EXPECT_EQ(pod.sysctl("ipv6/conf/eth0/addr_gen_mode"), "0");

  const Pod without = node.add(network({{"sysctl", {{"net.ipv6.conf.IFNAME.addr_gen_mode", "1"}}}}));
  EXPECT_EQ(without.sh("ip -6 address show dev eth0"), "");
}

TEST_F(Links, AddressesOutlastAFlapOfThePodsLink) {
  const std::string flap = "link set eth0 down\nlink set eth0 up";
  for (const Json& config : {dual_stack(), dual_stack({{"enabledad", true}})}) {
    const Pod pod = node.add(config);
    pod.ip(flap);
    for (const Family family : both_families) {
      EXPECT_TRUE(eventually([&] { return arrives_at_once({node, pod.address(family), pod}); }));
    }
  }
  const Pod unwilling = node.add(dual_stack({{"sysctl", {{"net.ipv6.conf.IFNAME.keep_addr_on_down", "0"}}}}));
  unwilling.ip(flap);
  EXPECT_THAT(unwilling.addresses("eth0"), ElementsAre(unwilling.address() + "/24"));
}

TEST_F(Links, ThePodsLoopbackIsUp) {
  const Pod pod = node.add(network());
  EXPECT_TRUE(arrives({pod, "127.0.0.1", pod}));
}

TEST_F(Links, DefaultsAreThoseOfTheReferenceBridge) {
  const Pod pod = node.add(
      {{"cniVersion", "1.0.0"}, {"name", "lab"}, {"type", "kubenet"}, {"ipam", host_local({pod_range.v4})}});
  const Json port = node.link(node.port_of(pod));
  EXPECT_EQ(port["master"], "cni0");
  EXPECT_EQ(port["linkinfo"]["info_slave_data"]["hairpin"], false);
  EXPECT_THAT(node.addresses("cni0"), IsEmpty());
  EXPECT_EQ(pod.sh("ip route show default"), "");
  EXPECT_EQ(node.sysctl("ipv4/ip_forward"), "0");
  EXPECT_THAT(node.rules(), IsEmpty());
}

TEST_F(Links, AGatewayIsNoDefaultRouteUnlessAsked) {
  const Pod pod = node.add(network({{"isDefaultGateway", nullptr}, {"isGateway", true}}));
  EXPECT_TRUE(arrives({pod, pod_gateway.v4, node}));
  EXPECT_EQ(pod.sh("ip route show default"), "");
}

TEST_F(Links, TheBridgeKeepsItsMacAsPodsComeAndGo) {
  const Pod first = node.add(network());
  const Json mac = node.link("cbr0")["address"];
  node.ip("link add low address 00:00:00:00:00:01 master cbr0 type veth");
  node.del(first);
  EXPECT_EQ(node.link("cbr0")["address"], mac);
}

TEST_F(Links, ABridgeOfTheOperatorIsUsedAndKeepsItsMacToo) {
  node.ip("link add cbr0 type bridge");
  const Pod first = node.add(network());
  const Json mac = node.link("cbr0")["address"];
  EXPECT_EQ(first.result["interfaces"][0]["mac"], mac);
  const Pod second = node.add(network());
  node.ip("link add low address 00:00:00:00:00:01 master cbr0 type veth");
  EXPECT_EQ(node.link("cbr0")["address"], mac);
  EXPECT_TRUE(arrives({second, pod_gateway.v4, node}));
}

TEST_F(Links, NeighboursLearnTheNewOwnerOfAnAddress) {
  const Json same_addresses = dual_stack(runtime("ips", {"10.244.0.50", "fd00:244::50"}));
  const Pod neighbour = node.add(dual_stack());
  for (const char* mac : {"02:00:00:00:00:0a", "02:00:00:00:00:0b"}) {
    const Pod owner = node.add(patched(same_addresses, runtime("mac", mac)));
    for (const Family family : both_families) {
      EXPECT_TRUE(arrives_at_once({neighbour, owner.address(family), owner}))
          << mac << " " << owner.address(family);
      EXPECT_TRUE(arrives_at_once({node, owner.address(family), owner}))
          << mac << " " << owner.address(family);
    }
    node.del(owner);
  }
}

TEST_F(Links, TheMacComesFromTheRuntimeElseArgsElseTheEnvironment) {
  const auto mac_under = [&](const Json& config) {
    const Pod pod = node.add(config, {{{"CNI_ARGS", "IgnoreUnknown=1;MAC=02:00:00:00:00:03"}}});
    EXPECT_EQ(pod.result["interfaces"][2]["mac"], pod.link("eth0")["address"]);
    return pod.link("eth0")["address"];
  };
  const Json with_args = network(R"({"args": {"cni": {"mac": "02:00:00:00:00:02"}}})"_json);
  EXPECT_EQ(mac_under(network()), "02:00:00:00:00:03");
  EXPECT_EQ(mac_under(with_args), "02:00:00:00:00:02");
  EXPECT_EQ(mac_under(patched(with_args, runtime("mac", "02-00-00-00-00-0A"))), "02:00:00:00:00:0a");
}

TEST_F(Links, AnotherAddressOnTheBridgeNeedsForceAddress) {
  node.ip(
      "link add cbr0 type bridge\naddress add 10.9.0.1/24 dev cbr0\n"
      "address add fd00:244::9/64 dev cbr0\naddress add fd09::1/64 dev cbr0");
  const Footprint before = node.footprint();
  EXPECT_TRUE(node.call("ADD", Pod{}, dual_stack()).refused(code::config, {"10.9.0.1", "forceAddress"}));
  EXPECT_TRUE(node.has_footprint(before));
  node.add(dual_stack({{"forceAddress", true}}));
  EXPECT_THAT(node.addresses("cbr0"), UnorderedElementsAre("10.244.0.1/24", "fd00:244::1/64", "fd09::1/64"));
}

}  // namespace
}  // namespace kubenet::lab
