// `kubenetctl trace` with policies and the tunnel.

#include "agent/tunnel_lab.hpp"
#include "policy/policy_lab.hpp"
#include "tracing.hpp"

namespace kubenet::lab {
namespace {

using TracePolicies = PolicyLab;

TEST_F(TracePolicies, NamesThePolicyThatDecides) {
  start();
  const Pod db = add("shop/db", "db");
  const Pod web = add("shop/web", "web");
  for (const Family family : both_families) {
    const Socket database = listening(db, family);
    EXPECT_THAT(node.ctl({"trace", "shop/web", at_port(db.address(family), "80")}),
                exits(0, {"admitted by ingress rule 1 of shop/db", "is open"}));
    EXPECT_THAT(node.ctl({"trace", "shop/web", at_port(db.address(family), "81")}),
                exits(1, {"chain refuse-ingress", "shop/db is isolated by NetworkPolicy shop/db"}));
    EXPECT_THAT(node.ctl({"trace", "shop/db", at_port(web.address(family), "53/udp")}),
                exits(1, {"no egress rule"}));
  }
  web.ip("address add 10.244.0.99/24 dev eth0");
  ASSERT_TRUE(arrives({web, pod_gateway.v4, node}));
  Process waiting = waiting_trace(node, "10.244.0.99", pod_gateway.v4 + ":80");
  EXPECT_TRUE(blocked({web, pod_gateway.v4, node, 80, "10.244.0.99"}));
  EXPECT_THAT(waiting.wait(), exits(1, {"shop/web sends it", "the spoof check"}));
}

using TraceTunnel = TunnelLab;

TEST_F(TraceTunnel, FollowsTheOuterPacket) {
  bring_up();
  for (const Family family : both_families) {
    const Socket server = listening(*far.pod, family);
    const auto trace_to = [&](const TunnelMember& member) {
      return node.ctl({"trace", near.pod->address(family), at_port(member.pod->address(family), "80")});
    };
    EXPECT_THAT(trace_to(far), exits(0, {"into the tunnel", "towards the node node3",
                                         far.address.v4 + ":4789/udp", "leaves through eth0", "is open"}));
    EXPECT_THAT(trace_to(neighbour),
                exits(0, {"via " + neighbour.address[family], "towards the node node2"}));
    node.sh("iptables -I OUTPUT -p udp --dport 4789 -j DROP");
    EXPECT_THAT(trace_to(far), exits(1, {"wrapped in VXLAN", "chain OUTPUT, rule 1"}));
    node.sh("iptables -D OUTPUT 1");
  }
}

}  // namespace
}  // namespace kubenet::lab
