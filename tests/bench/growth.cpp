#include "bench.hpp"
#include "kubenet/netlink/link.hpp"
#include "kubenet/netlink/namespace.hpp"

namespace kubenet::lab::bench {
namespace {

constexpr std::array<int, 3> milestones{10, 250, 1000};
constexpr int window = 8;  // pods on either side of a milestone

using Series = std::map<int, Samples>;

void fill(std::vector<Pod>& pods, Series& series, const std::function<void(Pod&, int)>& attach) {
  for (int number = 1; number <= static_cast<int>(pods.size()); ++number) {
    const double took = milliseconds_of([&] { attach(pods[number - 1], number); });
    for (const int milestone : milestones) {
      if (std::abs(number - milestone) <= window) series[milestone].push_back(took);
    }
  }
}

void fill_with_kubenet(bool has_host_port, Series& series) {
  const Rig rig;
  std::vector<Pod> pods(milestones.back() + window);
  const std::string plain = rig.config().dump();
  fill(pods, series, [&](const Pod& pod, int number) {
    rig.cni(bin_folder() / "kubenet", "ADD", pod, has_host_port ? rig.config(9000 + number).dump() : plain);
  });
}

// What no plugin can avoid: a veth pair on the bridge, with both ends up.
void fill_with_bare_links(Series& series) {
  const Rig rig;
  rig.node.ip("link add cbr0 up type bridge");
  rig.node.set_sysctl("ipv6/conf/default/disable_ipv6", "1");
  auto node = must(netlink::Socket::open(netlink::Bus::route));
  const netlink::Link bridge = must(netlink::get_link(node, LinkName::trusted("cbr0")));
  std::vector<Pod> pods(milestones.back() + window);
  fill(pods, series, [&](const Pod& pod, int number) {
    auto inside = must(netlink::Namespace::open(pod.path()));
    const netlink::VethEnd port{LinkName::trusted(fmt::format("port{}", number)), must(MacAddress::random())};
    const netlink::VethEnd peer{LinkName::trusted("eth0"), must(MacAddress::random())};
    must(netlink::create_veth(node, {port, peer, 1500, bridge.index, inside.fd()}));
    must(netlink::change_link(node, must(netlink::get_link(node, port.name)), {.up = true}));
    must(netlink::change_link(inside.socket(), must(netlink::get_link(inside.socket(), peer.name)),
                              {.up = true}));
    must(netlink::get_link(node, port.name));
  });
}

void print_growth(std::string_view label, Series series) {
  const double first = median(series[milestones.front()]);
  fmt::print("| {} | {:.2f} |", label, first);
  for (const int later : std::span{milestones}.subspan(1))
    fmt::print(" {:.2f} ({:.2f}x) |", median(series[later]), median(series[later]) / first);
  fmt::print("\n");
}

}  // namespace

void measure_growth(int rounds) {
  Series plain;
  Series ported;
  Series bare;
  for (int round = 0; round < rounds; ++round) {
    fill_with_kubenet(false, plain);
    fill_with_kubenet(true, ported);
    fill_with_bare_links(bare);
  }
  fmt::print("\n| ADD, ms | pod 10 | pod 250 | pod 1,000 |\n|---|--:|--:|--:|\n");
  print_growth("plain", plain);
  print_growth("a host port each", ported);
  print_growth("the kernel alone: a veth on a bridge", bare);
}

}  // namespace kubenet::lab::bench
