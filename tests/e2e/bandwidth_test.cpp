// The bandwidth capability.

#include "e2e/common.hpp"

namespace kubenet::lab {
namespace {

using Shaping = LabTest;

// A TCP connection that sends all that it can.
class Upload {
 public:
  explicit Upload(const Flow& flow) : stream_(Stream::open(flow).value()) {}

  // In Mbit/s, over the next second.
  double next_rate() {
    const std::string block(1 << 18, 'x');
    const auto start = Clock::now();
    const double before = megabits_;
    while (seconds_since(start) < 1) {
      stream_.client.send(block);
      if (const auto packet = stream_.server.receive(5ms))
        megabits_ += 8e-6 * static_cast<double>(packet->payload.size());
    }
    return (megabits_ - before) / seconds_since(start);
  }

  // A crowded machine can only lower a rate. So some second must come near the limit, and all of them
  // together must stay below it.
  testing::AssertionResult is_limited_to(double rate, double burst = 0.5) {
    double last = 0;
    const bool reaches = eventually([&] { return (last = next_rate()) > 0.8 * rate; });
    const double allowed = burst + rate * seconds_since(opened_);
    return testing::AssertionResult{reaches && megabits_ < allowed}
           << megabits_ << " Mbit passed where " << allowed << " may, at last at " << last << " Mbit/s";
  }

 private:
  using Clock = std::chrono::steady_clock;
  static double seconds_since(Clock::time_point start) {
    return std::chrono::duration<double>{Clock::now() - start}.count();
  }

  Clock::time_point opened_ = Clock::now();
  Stream stream_;
  double megabits_ = 0;
};

TEST_F(Shaping, LimitsEachDirectionWhateverStandsForAnUnsetBurst) {
  for (const std::uint64_t burst : {1'000'000U, 2'147'483'647U, 4'294'967'295U}) {
    const Pod pod = node.add(dual_stack(runtime("bandwidth", {{"IngressRate", 20'000'000},
                                                              {"IngressBurst", burst},
                                                              {"EgressRate", 5'000'000},
                                                              {"EgressBurst", burst}})));
    const Family family = burst == 1'000'000 ? Family::ipv4 : Family::ipv6;
    EXPECT_TRUE(Upload({node, pod.address(family), pod}).is_limited_to(20, 1)) << burst;
    EXPECT_TRUE(Upload({pod, pod_gateway[family], node}).is_limited_to(5, 1)) << burst;
  }
}

TEST_F(Shaping, HoldsBetweenPodsAndInOneDirectionAlone) {
  const Pod pod = node.add(network({{"egressRate", 4'000'000}, {"egressBurst", 200'000}}));
  const Pod other = node.add(network());
  EXPECT_TRUE(Upload({pod, other.address(), other}).is_limited_to(4));
  EXPECT_THAT(node.sh("tc qdisc show root dev " + node.port_of(pod)), HasSubstr("noqueue"));
}

// Rates in bit/s, each with a burst that is not set, that is below an offloaded send, and that is above.
const std::vector<std::pair<int, int>> low_limits{{1'000'000, 0},         {1'000'000, 24'224},
                                                  {1'000'000, 1'000'000}, {5'000'000, 0},
                                                  {5'000'000, 1'000'000}, {20'000'000, 4'000'000}};

Json limited_both_ways(int rate, int burst) {
  return {{"ingressRate", rate}, {"ingressBurst", burst}, {"egressRate", rate}, {"egressBurst", burst}};
}

TEST_F(Shaping, TcpReachesALowLimit) {
  in_parallel(2 * static_cast<int>(low_limits.size()), [&](int n) {
    const auto [rate, burst] = low_limits[n / 2];
    const Pod pod = node.add(network(limited_both_ways(rate, burst)));
    const Pod other = node.add(network());
    Upload upload{n % 2 == 0 ? Flow{pod, other.address(), other} : Flow{other, pod.address(), pod}};
    upload.next_rate();  // uses up the burst
    EXPECT_TRUE(upload.is_limited_to(rate / 1e6, 0.5 + burst / 1e6)) << rate << " with " << burst;
  });
}

// The delay is the queue's length over the rate, which no load on the machine can stretch.
TEST_F(Shaping, AFloodQueuesForTensOfMilliseconds) {
  const std::string payload(1400, 'x');
  for (const auto& [rate, burst] : low_limits) {
    const Pod pod = node.add(network(limited_both_ways(rate, burst)));
    ASSERT_TRUE(arrives({pod, pod_gateway.v4, node}));
    const Socket inside{pod, Protocol::udp, pod.address(), 80};
    const Socket on_node{node, Protocol::udp, pod_gateway.v4, 80};
    int longest = 0;
    EXPECT_TRUE(eventually([&] {
      Process listing = node.start({{"tc", "-json", "-statistics", "qdisc"}});
      while (listing.running()) {
        inside.send_to(pod_gateway.v4, 80, payload);
        on_node.send_to(pod.address(), 80, payload);
      }
      int overflowing = 0;
      for (const Json& queue : Json::parse(listing.wait().output())) {
        longest = std::max(longest, queue.value("backlog", 0));
        overflowing += queue.at("kind") == "tbf" && queue.value("drops", 0) > 0 ? 1 : 0;
      }
      return overflowing == 2 && longest > 0;
    }));
    EXPECT_LT(8.0 * longest / rate, 0.07) << rate << " with " << burst;
    node.del(pod);
  }
}

TEST_F(Shaping, TheLongQueueOfAnEarlierReleasePassesCheck) {
  const Pod pod = node.add(network({{"ingressRate", 1'000'000}}));
  node.sh("tc qdisc replace dev " + node.port_of(pod) +
          " root handle 1: tbf rate 1mbit burst 3128 limit 96k");
  EXPECT_TRUE(node.check(pod).accepted());
}

TEST_F(Shaping, TakesRatesBeyond32Bits) {
  const Pod pod = node.add(
      network(runtime("bandwidth", {{"ingressRate", 100'000'000'000}, {"egressRate", 40'000'000'000}})));
  EXPECT_THAT(node.sh("tc qdisc"), AllOf(HasSubstr("rate 100Gbit"), HasSubstr("rate 40Gbit")));
  EXPECT_TRUE(arrives({pod, pod_gateway.v4, node}));
  EXPECT_TRUE(node.check(pod).accepted());
}

TEST_F(Shaping, PassesFullSizePacketsAtAnyRate) {
  const Pod pod = node.add(network(
      patched({{"mtu", 9000}}, runtime("bandwidth", {{"ingressRate", 100'000}, {"egressRate", 100'000}}))));
  const Socket inside{pod, Protocol::udp, pod.address(), 80};
  const Socket on_node{node, Protocol::udp, pod_gateway.v4, 80};
  const std::string payload(9000 - 28, 'x');
  inside.send_to(pod_gateway.v4, 80, payload);
  on_node.send_to(pod.address(), 80, payload);
  EXPECT_TRUE(on_node.receive());
  EXPECT_TRUE(inside.receive());
}

TEST_F(Shaping, ARateOfZeroIsNoLimit) {
  node.add(network(runtime(
      "bandwidth", {{"ingressRate", 0}, {"ingressBurst", 0}, {"egressRate", 0}, {"egressBurst", 0}})));
  EXPECT_THAT(node.footprint(), AllOf(Each(Not(HasSubstr("qdisc"))), Each(Not(HasSubstr("ifb")))));
}

}  // namespace
}  // namespace kubenet::lab
