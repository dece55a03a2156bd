// The MTU, given and automatic.

#include "e2e/common.hpp"

namespace kubenet::lab {
namespace {

using Mtu = LabTest;

std::vector<int> mtus_along(const Node& node, const Pod& pod) {
  return {node.link("cbr0")["mtu"], node.link(node.port_of(pod))["mtu"], pod.link("eth0")["mtu"]};
}

TEST_F(Mtu, AGivenMtuHoldsForTheBridgeAndBothEnds) {
  for (const int mtu : {1280, 9000, 65535}) {
    const Pod pod = node.add(dual_stack({{"mtu", mtu}}));
    EXPECT_THAT(mtus_along(node, pod), Each(mtu));
    node.del(pod);
  }
}

TEST_F(Mtu, AnAutomaticMtuIsFirstThatOfABridgeWithPorts) {
  const Pod first = node.add(network({{"mtu", 1300}}));
  const Pod second = node.add(network({{"mtu", 0}}));
  EXPECT_THAT(mtus_along(node, second), Each(1300));
  node.del(first);
  node.del(second);
  EXPECT_THAT(mtus_along(node, node.add(network())), Each(1500));
}

TEST_F(Mtu, AnAutomaticMtuIsNextThatOfTheDefaultRoute) {
  node.ip(
      "link set eth0 mtu 8900\nlink add small mtu 1300 up type bridge\nroute add default dev small metric "
      "500");
  const auto automatic_mtu = [&] {
    const Pod pod = node.add(network());
    std::vector<int> mtus = mtus_along(node, pod);
    node.del(pod);
    return mtus;
  };
  EXPECT_THAT(automatic_mtu(), Each(8900));
  node.ip("route change default via 192.0.2.254 mtu 1450");
  EXPECT_THAT(automatic_mtu(), Each(1450));
  node.ip("route flush default");
  EXPECT_THAT(automatic_mtu(), Each(8900)) << "the IPv6 default route is left";
}

TEST_F(Mtu, AnAutomaticMtuIsNextTheSmallestOfTheLinksThatAreUp) {
  node.sh("ip -4 route flush default; ip -6 route flush default");
  node.ip(
      "link add small mtu 1400 up type bridge\nlink add asleep mtu 1300 type bridge\nlink set lo mtu 1350");
  // Only root may open the tun device.
  if (node.succeeds("ip tuntap add tunnel mode tun")) node.ip("link set tunnel mtu 1290 up");
  EXPECT_THAT(mtus_along(node, node.add(network())), Each(1400));
}

TEST_F(Mtu, AnAutomaticMtuIsLast1460) {
  node.ip("link set eth0 down");
  EXPECT_THAT(mtus_along(node, node.add(network())), Each(1460));
}

class MtuBehindAVpn : public LabTest {
 protected:
  MtuBehindAVpn() { node.ip("link add vpn mtu 1420 up type bridge"); }

  // What the first pod of a node gets, which has no bridge yet and does not forward.
  [[nodiscard]] int first_mtu(const Json& config) const {
    const Pod pod = node.add(config);
    const int mtu = pod.link("eth0")["mtu"];
    node.del(pod);
    node.sh("ip link delete cbr0; echo 0 > /proc/sys/net/ipv4/ip_forward");
    return mtu;
  }
};

TEST_F(MtuBehindAVpn, FollowsTheRoutingRulesAsTheKernelDoes) {
  const std::vector<std::pair<Arguments, int>> cases{
      {{"not fwmark 51820 table 300", "table main suppress_prefixlength 0"}, 1420},
      {{"from PODS table 300"}, 1420},
      {{"iif cbr0 table 300"}, 1420},
      {{"not iif lo table 300"}, 1420},
      {{"fwmark 0/0xff table 300"}, 1420},
      {{"table 300", "table 301"}, 1420},
      {{"table 300 priority 20", "from PODS goto 32766 priority 10"}, 1500},
      {{"table 300", "from PODS table main"}, 1500},
      {{"table 300 suppress_prefixlength 0"}, 1500},
      {{"fwmark 7 table 300"}, 1500},
      {{"iif lo table 300"}, 1500},
      {{"oif vpn table 300"}, 1500},
      {{"to PODS table 300"}, 1500},
      {{"uidrange 1000-2000 table 300"}, 1500},
      {{"ipproto udp dport 53 table 300"}, 1500}};
  for (const Family family : both_families) {
    const std::string ip = family == Family::ipv4 ? "ip -4 " : "ip -6 ";
    const Json config = network({{"ipam", host_local({pod_range[family]})}});
    node.sh(ip + "route add default dev vpn table 300");
    for (auto [rules, mtu] : cases) {
      // A user namespace has no other users to name.
      if (rules[0].starts_with("uidrange") && words(file_text("/proc/self/uid_map")).at(2) == "1") continue;
      std::string adding;
      std::string deleting;
      for (std::string& rule : rules) {
        if (const auto at = rule.find("PODS"); at != std::string::npos)
          rule.replace(at, 4, pod_range[family]);
        adding += fmt::format("{}rule add {}\n", ip, rule);
        deleting += fmt::format("{}rule delete {}\n", ip, rule);
      }
      node.sh(adding);
      EXPECT_EQ(first_mtu(config), mtu) << adding;
      node.sh(deleting);
    }
  }
}

TEST_F(MtuBehindAVpn, FollowsRoutesThatOutrankTheDefaultOne) {
  node.ip("route add 10.0.0.0/8 dev vpn\nroute add 8.8.8.8 dev vpn\nroute add fd00::/8 dev vpn");
  EXPECT_EQ(first_mtu(dual_stack()), 1500) << "the internet is not behind this VPN";
  node.ip("route add 0.0.0.0/1 dev vpn\nroute add 128.0.0.0/1 dev vpn");
  EXPECT_EQ(first_mtu(network()), 1420);
  node.ip("route change 0.0.0.0/1 dev vpn mtu 1200\nroute change 128.0.0.0/1 dev vpn mtu 1200");
  EXPECT_EQ(first_mtu(network()), 1200);
  EXPECT_EQ(first_mtu(dual_stack()), 1280) << "IPv6 needs this much";
}

TEST_F(MtuBehindAVpn, IsTheSmallestOfThePodsFamiliesAndPaths) {
  node.ip("route add 2000::/3 dev vpn");
  EXPECT_EQ(first_mtu(network()), 1500);
  EXPECT_EQ(first_mtu(dual_stack()), 1420);
  node.ip("route replace default nexthop via 192.0.2.254 nexthop dev vpn");
  EXPECT_EQ(first_mtu(network()), 1420);
}

TEST_F(MtuBehindAVpn, IsWhatDoctorAsksFor) {
  node.add(network());
  EXPECT_THAT(node.ctl({"doctor"}).out, Not(HasSubstr("uplink")));
  node.ip("route add default dev vpn table 300\nrule add from " + pod_range.v4 + " table 300");
  EXPECT_THAT(node.ctl({"doctor"}).out, HasSubstr("1420 of the uplink vpn"));
}

}  // namespace
}  // namespace kubenet::lab
