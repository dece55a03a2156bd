// The lab's own instruments, since a probe that cannot fail would let every other test pass.

#include "support/lab.hpp"

namespace kubenet::lab {
namespace {

using Instruments = BackendTest;
ON_BOTH_BACKENDS(Instruments);

TEST_P(Instruments, TellDeliveryFromADrop) {
  for (const Family family : both_families) {
    for (const auto& [protocol, name] : port_protocols.entries) {
      const Flow flow{outside, node.address(family), node, 80, Outside::customer[family], protocol};
      EXPECT_EQ(source_seen(flow), Outside::customer[family]) << name;
      EXPECT_FALSE(blocked(flow)) << name;
      node.sh(fmt::format("{} -A INPUT -p {} --dport 80 -m conntrack --ctstate NEW -j DROP", iptables(family),
                          name));
      EXPECT_TRUE(blocked(flow)) << name;
    }
  }
}

TEST_P(Instruments, SeeEachKindOfLeftover) {
  for (const char* litter :
       {"ip link add stray type bridge", "ip address add 10.9.0.1/24 dev eth0",
        "ip route add 10.8.0.0/24 dev eth0", "tc qdisc add dev eth0 ingress", "iptables-nft -t nat -N STRAY",
        "ip6tables-legacy -A INPUT -j ACCEPT", "ip6tables-legacy -A INPUT -j ACCEPT",
        "nft add table bridge stray", "install -D /dev/null /var/lib/cni/networks/lab/10.244.0.2",
        "install -D /dev/null /var/lib/cni/kubenet/attachments/stray"}) {
    const Footprint before = node.footprint();
    EXPECT_TRUE(node.has_footprint(before));
    node.sh(litter);
    EXPECT_FALSE(node.has_footprint(before)) << litter;
  }
}

TEST_P(Instruments, RebootKeepsOnlyTheDisk) {
  const Footprint fresh = node.footprint();
  node.sh("touch /run/note /var/lib/cni/note; iptables -N STRAY; ip link add stray type bridge");
  node.reboot();
  EXPECT_TRUE(node.has_footprint(fresh));
  EXPECT_FALSE(file_exists("/run/note"));
  EXPECT_TRUE(file_exists("/var/lib/cni/note"));
  EXPECT_THAT(node.sh("iptables --version"),
              testing::HasSubstr(GetParam() == Backend::nft ? "nf_tables" : "legacy"));
}

TEST_P(Instruments, NodesShareTheSwitchButNoFiles) {
  const Node second{outside, GetParam(), 2};
  const Pod pod;
  second.sh("touch /run/note /var/lib/cni/note; ip netns exec " + pod.name() + " true");
  EXPECT_TRUE(file_exists(second.file("/var/lib/cni/note")));
  EXPECT_FALSE(node.succeeds("test -e /run/note || test -e /var/lib/cni/note"));
  EXPECT_EQ(source_seen({node, second.address(), second}), node.address());
}

}  // namespace
}  // namespace kubenet::lab
