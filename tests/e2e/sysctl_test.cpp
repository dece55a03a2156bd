// Settings of the node and of pods, and router advertisements.

#include "e2e/common.hpp"

#include <netinet/in.h>
#include <sys/mount.h>

namespace kubenet::lab {
namespace {

using Sysctls = LabTest;

// RFC 4861, 4.2: "I am a default router for 30 minutes". The kernel fills in the checksum.
void advertise_router(const Host& host, const std::string& link) {
  // Or its answers in neighbour discovery would disown the role.
  host.set_sysctl("ipv6/conf/" + link + "/forwarding", "1");
  const Visit inside = host.visit();
  const Socket socket{host, Protocol::icmpv6, "::"};
  socket.set_option(IPPROTO_IPV6, IPV6_MULTICAST_HOPS, 255);
  socket.set_option(IPPROTO_IPV6, IPV6_MULTICAST_LOOP, 0);
  std::string message{"\x86\0\0\0\x40\0\x07\x08", 8};
  message.resize(16);
  socket.send_to("ff02::1%" + link, 0, message);
}

bool has_learnt_route(const Host& host) {
  return !host.sh("ip -6 route show default proto ra").empty();
}

bool learns_route(const Host& host, const Host& router, const std::string& link) {
  return eventually([&] {
    advertise_router(router, link);
    return has_learnt_route(host);
  });
}

TEST_F(Sysctls, ForwardingIsTurnedOnForTheFamiliesInUse) {
  node.add(network());
  EXPECT_EQ(node.sysctl("ipv4/ip_forward"), "1");
  EXPECT_EQ(node.sysctl("ipv6/conf/all/forwarding"), "0");
  node.add(dual_stack());
  EXPECT_EQ(node.sysctl("ipv6/conf/all/forwarding"), "1");
}

TEST_F(Sysctls, BridgeNetfilterIsTurnedOnWhenAskedAndNeverOff) {
  require(file_exists("/proc/sys/net/bridge"), "the kernel module br_netfilter");
  const auto after_add_with = [&](bool wanted) {
    node.add(network({{"bridgeNetfilter", wanted}}));
    return node.sysctl("bridge/bridge-nf-call-iptables") + node.sysctl("bridge/bridge-nf-call-ip6tables");
  };
  EXPECT_EQ(after_add_with(false), "00");
  EXPECT_EQ(after_add_with(true), "11");
  EXPECT_EQ(after_add_with(false), "11");
}

TEST_F(Sysctls, MissingBridgeNetfilterIsAWarning) {
  must(ignoring(mount("none", "/proc/sys/net/bridge", "tmpfs", MS_RDONLY, nullptr) == 0 ? Status{}
                                                                                        : fail_errno("mount"),
                ENOENT));
  Pod pod;
  const Reply reply = node.call("ADD", pod, pod.config = network({{"bridgeNetfilter", true}}));
  EXPECT_TRUE(reply.accepted());
  EXPECT_THAT(reply.err, HasSubstr("br_netfilter"));
  pod.result = reply.json;
  EXPECT_TRUE(node.check(pod).accepted());
}

TEST_F(Sysctls, ALearntDefaultRouteOutlivesForwarding) {
  node.sh("ip -6 route flush default");
  ASSERT_TRUE(learns_route(node, outside, "lan"));
  const Pod pod = node.add(dual_stack());
  EXPECT_TRUE(has_learnt_route(node));
  EXPECT_TRUE(arrives({pod, Outside::stranger.v6, outside}));
  node.sh("ip -6 route flush default");
  EXPECT_TRUE(learns_route(node, outside, "lan")) << "the node no longer renews its route";
}

TEST_F(Sysctls, ALinkThatIgnoresAdvertisementsStillDoes) {
  node.set_sysctl("ipv6/conf/eth0/accept_ra", "0");
  node.add(dual_stack());
  EXPECT_EQ(node.sysctl("ipv6/conf/eth0/accept_ra"), "0");
}

TEST_F(Sysctls, APodCannotRerouteTheNode) {
  const Json config = network({{"sysctl", {{"net.ipv6.conf.IFNAME.accept_dad", "0"}}}});
  const Pod pod = node.add(config);
  const Host witness{"witness"};
  node.ip("link add witness master cbr0 up type veth peer eth0 netns witness");
  witness.ip("link set eth0 up");
  ASSERT_TRUE(learns_route(witness, pod, "eth0"));
  EXPECT_FALSE(has_learnt_route(node));
}

TEST_F(Sysctls, PodSettingsLandInThePodAlone) {
  Pod pod;
  pod.ifname = "net.1";
  node.add(pod, network(R"({"sysctl": {"net.ipv4.conf.IFNAME.arp_filter": "1", "net.ipv4.tcp_syn_retries": 3,
      "net/ipv4/ip_local_port_range": "20000 30000", "net.ipv6.conf.IFNAME.hop_limit": "9"}})"_json));
  EXPECT_EQ(pod.sysctl("ipv4/conf/net.1/arp_filter"), "1");
  EXPECT_EQ(pod.sysctl("ipv4/tcp_syn_retries"), "3");
  EXPECT_EQ(pod.sysctl("ipv4/ip_local_port_range"), "20000\t30000");
  EXPECT_EQ(pod.sysctl("ipv6/conf/net.1/hop_limit"), "9");
  EXPECT_NE(node.sysctl("ipv4/tcp_syn_retries"), "3");
}

TEST_F(Sysctls, PodSettingsPrecedeTheLinkComingUp) {
  // A link that comes up gets its link-local address at once, unless it is told beforehand to make none.
  const Pod pod = node.add(dual_stack({{"sysctl", {{"net.ipv6.conf.IFNAME.addr_gen_mode", "1"}}}}));
  EXPECT_THAT(pod.sh("ip address show eth0"), Not(HasSubstr("fe80:")));
}

TEST_F(Sysctls, PodSettingsWinOverThePluginsOwn) {
  const Pod pod = node.add(network({{"sysctl", {{"net.ipv4.conf.IFNAME.arp_notify", "0"}}}}));
  EXPECT_EQ(pod.sysctl("ipv4/conf/eth0/arp_notify"), "0");
}

TEST_F(Sysctls, ASettingThatTheKernelRefusesFailsTheAddCleanly) {
  node.add(network());
  const Footprint before = node.footprint();
  const Pod pod;
  for (const char* key :
       {"net.ipv4.no_such_key", "net.ipv4.tcp_syn_retries", "net.ipv4.conf.IFNAME.arp_filter"}) {
    EXPECT_TRUE(node.call("ADD", pod, network({{"sysctl", {{key, "many"}}}})).refused(code::config, {key}));
  }
  EXPECT_TRUE(node.has_footprint(before));
}

}  // namespace
}  // namespace kubenet::lab
