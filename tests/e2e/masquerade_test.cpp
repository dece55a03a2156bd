// ipMasq and its exemptions.

#include "e2e/common.hpp"

namespace kubenet::lab {
namespace {

using Masquerading = BackendTest;
ON_BOTH_BACKENDS(Masquerading);

TEST_P(Masquerading, HidesPodsExceptFromExemptDestinations) {
  filter_bridged_traffic();
  const Json config =
      dual_stack({{"nonMasqueradeCIDRs", {Outside::customer_range.v4, Outside::customer_range.v6}}});
  const Pod pod = node.add(config);
  const Pod other = node.add(config);
  for (const Family family : both_families) {
    for (const auto& [protocol, name] : port_protocols.entries) {
      EXPECT_EQ(source_seen({pod, Outside::stranger[family], outside, 80, "", protocol}),
                node.address(family))
          << name;
    }
    EXPECT_EQ(source_seen({pod, Outside::customer[family], outside}), pod.address(family));
    EXPECT_EQ(source_seen({pod, other.address(family), other}), pod.address(family));
  }
}

TEST_P(Masquerading, LeavesMulticastAlone) {
  filter_bridged_traffic();
  const Pod pod = node.add(dual_stack());
  const Pod other = node.add(dual_stack());
  const DualStack group{"239.1.1.1", "ff05::77"};
  for (const Family family : both_families) {
    other.ip("address add " + group[family] + " dev eth0 autojoin");
    EXPECT_EQ(source_seen({pod, group[family], other, 80, "", Protocol::udp}), pod.address(family));
  }
}

TEST_P(Masquerading, FollowsTheConfigForRunningPodsToo) {
  const Pod pod = node.add(network());
  node.add(network({{"nonMasqueradeCIDRs", {Outside::stranger_range.v4}}}));
  EXPECT_EQ(source_seen({pod, Outside::stranger.v4, outside}), pod.address());
  EXPECT_EQ(source_seen({pod, Outside::customer.v4, outside}), node.address());
  node.add(network({{"ipMasq", false}}));
  EXPECT_EQ(source_seen({pod, Outside::customer.v4, outside}), pod.address());
}

TEST_P(Masquerading, AnExemptionOfEverythingTurnsItOffForThatFamily) {
  const Pod pod = node.add(dual_stack({{"nonMasqueradeCIDRs", {"0.0.0.0/0"}}}));
  EXPECT_EQ(source_seen({pod, Outside::stranger.v4, outside}), pod.address());
  EXPECT_EQ(source_seen({pod, Outside::stranger.v6, outside}), node.address(Family::ipv6));
}

TEST_P(Masquerading, MatchesOnlyAddressesThatPodsCanHold) {
  const Pod pod = node.add(network(pool_of(5)));
  pod.ip("address add 10.244.0.7/24 dev eth0");
  EXPECT_EQ(source_seen({pod, Outside::stranger.v4, outside, 80, pod.address()}), node.address());
  EXPECT_EQ(source_seen({pod, Outside::stranger.v4, outside, 80, "10.244.0.7"}), "10.244.0.7");
  EXPECT_EQ(source_seen({node, Outside::stranger.v4, outside, 80, pod_gateway.v4}), pod_gateway.v4);
}

TEST_P(Masquerading, NeedsNoRulePerPod) {
  node.add(dual_stack());
  const auto with_one = node.rules();
  for (int n = 0; n < 3; ++n) node.add(dual_stack());
  EXPECT_EQ(node.rules(), with_one);
}

}  // namespace
}  // namespace kubenet::lab
