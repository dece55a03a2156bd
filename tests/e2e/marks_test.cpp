// KUBE-MARK-DROP and KUBE-MARK-MASQ, as other programs use them.

#include "e2e/common.hpp"

#include <sys/socket.h>

namespace kubenet::lab {
namespace {

class UtilChains : public BackendTest {
 protected:
  Pod add_with_chains(const Json& changes = Json::object()) {
    return node.add(dual_stack(patched({{"makeIPTablesUtilChains", true}}, changes)));
  }

  [[nodiscard]] bool chains_exist() const {
    return node.succeeds(
        "for tool in iptables ip6tables; do $tool -t nat -S KUBE-MARK-DROP; $tool -t nat -S KUBE-MARK-MASQ; "
        "done");
  }
};
ON_BOTH_BACKENDS(UtilChains);

TEST_P(UtilChains, ExistByDefaultOnlyWithAGate) {
  node.add(dual_stack());
  EXPECT_FALSE(chains_exist());
  node.add(dual_stack(customers_only()));
  EXPECT_TRUE(chains_exist());
}

TEST_P(UtilChains, GatesHoldWithoutThem) {
  const Pod pod = node.add(network(patched(customers_only(), {{"makeIPTablesUtilChains", false}})));
  node.forward(balancer.v4, https, pod);
  EXPECT_FALSE(node.succeeds("iptables -t nat -S KUBE-MARK-MASQ"));
  EXPECT_TRUE(admits_only_customers(outside, pod));
}

TEST_P(UtilChains, UseTheConfiguredBits) {
  add_with_chains();
  node.sh(
      "iptables -t nat -C KUBE-MARK-DROP -j MARK --or-mark 0x8000; iptables -t nat -C KUBE-MARK-MASQ -j MARK "
      "--or-mark 0x4000");
  add_with_chains({{"iptablesDropBit", 31}, {"iptablesMasqueradeBit", 0}});
  node.sh(
      "ip6tables -t nat -C KUBE-MARK-DROP -j MARK --or-mark 0x80000000; ip6tables -t nat -C KUBE-MARK-MASQ "
      "-j MARK --or-mark 1");
  EXPECT_THAT(node.rules(), AllOf(Each(Not(HasSubstr("0x8000/"))), Each(Not(HasSubstr("0x4000/")))));
}

TEST_P(UtilChains, DropWhatIsSentThroughMarkDropOnEveryPath) {
  const Pod pod = add_with_chains({{"forwardAccept", true}});
  for (const Family family : both_families) {
    const std::vector<Flow> paths{{outside, node.address(family), node},
                                  {outside, pod.address(family), pod},
                                  {node, Outside::router[family], outside},
                                  {pod, Outside::router[family], outside}};
    for (const Flow& flow : paths) EXPECT_TRUE(arrives(flow)) << flow.address;
    node.sh(fmt::format(
        "for chain in PREROUTING OUTPUT; do {} -t nat -A $chain -p tcp --dport 80 -j KUBE-MARK-DROP; done",
        iptables(family)));
    for (const Flow& flow : paths) EXPECT_TRUE(blocked(flow)) << flow.address;
  }
}

TEST_P(UtilChains, MasqueradeWhatIsSentThroughMarkMasq) {
  const Pod pod = add_with_chains({{"ipMasq", false}});
  for (const Family family : both_families) {
    node.sh(iptables(family) + " -t nat -A PREROUTING -j KUBE-MARK-MASQ -s " + Outside::customer[family]);
    EXPECT_EQ(source_seen({outside, pod.address(family), pod, 80, Outside::customer[family]}),
              pod_gateway[family]);
    EXPECT_EQ(source_seen({outside, pod.address(family), pod, 80, Outside::stranger[family]}),
              Outside::stranger[family]);
  }
}

TEST_P(UtilChains, SpareAPacketThatMerelyCarriesTheDropBit) {
  add_with_chains();
  constexpr int wireguard_mark = 51820;
  for (const Family family : both_families) {
    // As wg-quick sets it up.
    node.sh(
        fmt::format("{0} -t mangle -A POSTROUTING -m mark --mark {1} -j CONNMARK --save-mark\n"
                    "{0} -t mangle -A PREROUTING -p udp -j CONNMARK --restore-mark",
                    iptables(family), wireguard_mark));
    const Socket remote{outside, Protocol::udp, Outside::router[family], 5000};
    const Socket local{node, Protocol::udp, node.address(family), 5000};
    local.set_option(SOL_SOCKET, SO_MARK, wireguard_mark);
    for (int n = 0; n < 3; ++n) local.send_to(Outside::router[family], 5000);
    EXPECT_EQ(remote.drain(), 3);
    remote.send_to(node.address(family), 5000);
    EXPECT_TRUE(local.receive());
  }
}

TEST_P(UtilChains, LeaveKubeProxysMarkMasqAlone) {
  const std::string kube_proxy_sync = R"(iptables-restore --noflush <<END
*nat
:KUBE-MARK-MASQ - [0:0]
-A KUBE-MARK-MASQ -j MARK --or-mark 0x100
COMMIT
END)";
  for (const char* when : {"before the first ADD", "after it"}) {
    node.sh(kube_proxy_sync);
    const std::string theirs = node.sh("iptables -t nat -S KUBE-MARK-MASQ");
    const Pod pod = add_with_chains();
    EXPECT_EQ(node.sh("iptables -t nat -S KUBE-MARK-MASQ"), theirs) << when;
    EXPECT_TRUE(node.check(pod).accepted()) << when;
  }
}

TEST_P(UtilChains, StayWhileAnotherProgramJumpsToThem) {
  const Pod pod = node.add(network(customers_only()));
  node.sh("iptables -t nat -A PREROUTING -p tcp --dport 81 -j KUBE-MARK-DROP");
  node.add(network());
  EXPECT_TRUE(node.succeeds("iptables -t nat -C PREROUTING -p tcp --dport 81 -j KUBE-MARK-DROP"));
}

}  // namespace
}  // namespace kubenet::lab
