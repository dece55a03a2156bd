// Switching a running node from the reference plugins, and back.

#include "e2e/common.hpp"

namespace kubenet::lab {
namespace {

class TakeOver : public BackendTest {
 protected:
  [[nodiscard]] Json config(const Json& changes = Json::object()) const {
    return patched(dual_stack({{"cniVersion", "1.0.0"}, {"mtu", 1400}}), changes);
  }

  // The pod's config says kubenet, as the runtime's will after the switch.
  Pod add_by_reference(const Json& request) {
    Pod pod = node.add(patched(request, {{"type", "bridge"}}), {.plugin = reference("bridge")});
    pod.config = request;
    return pod;
  }

  Pod add_by_whole_chain(int host_port) {
    Pod pod = add_by_reference(config({{"macspoofchk", true}}));
    chain(node, pod, patched({{"type", "portmap"}}, host_ports({mapping(host_port)})));
    chain(node, pod, R"({"type": "firewall", "backend": "iptables"})"_json);
    chain(node, pod, R"({"type": "bandwidth", "egressRate": 100000000, "egressBurst": 1000000})"_json);
    return pod;
  }
};
ON_BOTH_BACKENDS(TakeOver);

TEST_P(TakeOver, OldPodsKeepRunningBesideNewOnes) {
  const Pod old = add_by_whole_chain(8080);
  ASSERT_TRUE(arrives({old, pod_gateway.v4, node}));
  const Pod fresh = node.add(config(host_ports({mapping(8081)})));
  for (const Family family : both_families) EXPECT_NE(fresh.address(family), old.address(family));
  EXPECT_TRUE(arrives({fresh, old.address(), old}));
  EXPECT_EQ(source_seen({old, Outside::stranger.v4, outside}), node.address());
  EXPECT_TRUE(arrives({outside, node.address(), old, 8080}));
  EXPECT_TRUE(arrives({outside, node.address(), fresh, 8081}));
}

TEST_P(TakeOver, DelOfAnOldPodRemovesAllOfItAndNothingElse) {
  add_by_whole_chain(9090);
  node.add(config());
  const Footprint before = node.footprint();
  const Pod with_namespace = add_by_whole_chain(8080);
  node.del(with_namespace);
  EXPECT_TRUE(node.has_footprint(before));

  Pod without = add_by_whole_chain(8080);
  node.lose(without);
  without.result = nullptr;
  node.del(without, {{{"CNI_NETNS", ""}}});
  EXPECT_TRUE(node.has_footprint(before));
}

TEST_P(TakeOver, DelMayBeTheFirstCall) {
  const Pod old = add_by_whole_chain(8080);
  node.del(old);
  EXPECT_THAT(node.footprint(), AllOf(Each(Not(HasSubstr(old.id))), Each(Not(HasSubstr(old.address()))),
                                      Each(Not(HasSubstr("veth")))));
}

TEST_P(TakeOver, AnOldPodsHostPortIsTaken) {
  const Pod old = add_by_whole_chain(8080);
  const Json claim = config(host_ports({mapping(8080)}));
  EXPECT_TRUE(node.call("ADD", Pod{}, claim).refused(code::try_again, {"8080", old.id}));
  node.lose(old);
  EXPECT_TRUE(arrives({outside, node.address(), node.add(claim), 8080}));
}

TEST_P(TakeOver, AnOldPodsAddressIsFreeOnlyOnceItIsDead) {
  const Json small = config(pool_of(2));
  const Pod alive = add_by_reference(small);
  const Pod dead = add_by_reference(small);
  EXPECT_TRUE(node.call("ADD", Pod{}, small).refused(code::try_again));
  node.lose(dead);
  EXPECT_EQ(node.add(small).address(), dead.address());
  EXPECT_THAT(node.rules(), Each(Not(HasSubstr(dead.id))));
  must(remove_file(lease_folder / alive.address()));
  EXPECT_TRUE(node.call("ADD", Pod{}, small).refused(code::try_again));
}

TEST_P(TakeOver, CheckAndGcAcceptAnOldPod) {
  const Pod old = add_by_reference(config());
  node.add(config());
  EXPECT_TRUE(node.check(old).accepted());
  EXPECT_TRUE(node.call("GC", keeping(config({{"cniVersion", "1.1.0"}}), {old})).accepted());
  EXPECT_THAT(node.leases(), ElementsAre(old.address(), old.address(Family::ipv6)));
  EXPECT_TRUE(arrives({old, Outside::stranger.v4, outside}));
}

TEST_P(TakeOver, TheReferencePluginsHonourOurLeasesAfterASwitchBack) {
  const Json small = config(pool_of(2));
  const Pod ours = node.add(small);
  const Pod theirs = add_by_reference(small);
  EXPECT_EQ(source_seen({theirs, ours.address(), ours}), theirs.address());
  EXPECT_THROW(add_by_reference(small), std::runtime_error);

  // The first try may fail at its last step, for want of the bridge plugin's own masquerade chain.
  const CallOptions by_reference{.plugin = reference("bridge")};
  if (!node.call("DEL", ours, small, by_reference).ok()) node.del(ours, by_reference);
  const Pod heir = add_by_reference(small);
  EXPECT_EQ(heir.address(), ours.address());
  // Our record of that address has outlived its pod, and must not cost the heir its lease.
  EXPECT_TRUE(node.call("ADD", Pod{}, small).refused(code::try_again));
  EXPECT_EQ(file_text(lease_folder / heir.address()), heir.id + "\r\neth0");
}

}  // namespace
}  // namespace kubenet::lab
