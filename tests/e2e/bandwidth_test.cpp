// The bandwidth capability.

#include "e2e/common.hpp"

namespace kubenet::lab {
namespace {

using Shaping = LabTest;

// What a TCP connection carries in its first second, in Mbit/s.
double first_second(const Flow& flow) {
  const auto stream = Stream::open(flow);
  if (!stream) throw std::runtime_error{"no connection to " + flow.address};
  const std::string block(1 << 18, 'x');
  const auto start = std::chrono::steady_clock::now();
  const auto seconds = [&] {
    return std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count();
  };
  double bits = 0;
  while (seconds() < 1) {
    stream->client.send(block);
    if (const auto packet = stream->server.receive(5ms))
      bits += 8.0 * static_cast<double>(packet->payload.size());
  }
  return bits / seconds() / 1e6;
}

// A busy machine can only lower the figure, so the lower bound is loose.
auto limited_to(double megabits) {
  return AllOf(testing::Gt(0.4 * megabits), testing::Lt(1.3 * megabits));
}

TEST_F(Shaping, LimitsEachDirectionWhateverStandsForAnUnsetBurst) {
  for (const std::uint64_t burst : {1'000'000U, 2'147'483'647U, 4'294'967'295U}) {
    const Pod pod = node.add(dual_stack(runtime("bandwidth", {{"IngressRate", 20'000'000},
                                                              {"IngressBurst", burst},
                                                              {"EgressRate", 5'000'000},
                                                              {"EgressBurst", burst}})));
    const Family family = burst == 1'000'000 ? Family::ipv4 : Family::ipv6;
    EXPECT_THAT(first_second({node, pod.address(family), pod}), limited_to(20)) << burst;
    EXPECT_THAT(first_second({pod, pod_gateway[family], node}), limited_to(5)) << burst;
  }
}

TEST_F(Shaping, HoldsBetweenPodsAndInOneDirectionAlone) {
  const Pod pod = node.add(network({{"egressRate", 4'000'000}, {"egressBurst", 200'000}}));
  const Pod other = node.add(network());
  EXPECT_THAT(first_second({pod, other.address(), other}), limited_to(4));
  EXPECT_THAT(node.sh("tc qdisc show root dev " + node.port_of(pod)), HasSubstr("noqueue"));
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
