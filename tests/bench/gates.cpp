#include "bench.hpp"

#include <sys/socket.h>

namespace kubenet::lab::bench {
namespace {

constexpr int most_gates = 5000;

std::string gated_address(int number) {
  return fmt::format("198.18.{}.{}", number / 250, number % 250 + 1);
}

std::string service_list(int first, int count) {
  std::vector<std::string> items;
  for (int i = first; i < first + count; ++i) {
    items.push_back(
        fmt::format(R"({{"kind": "Service", "metadata": {{"namespace": "default", "name": "web-{}"}},
        "spec": {{"type": "LoadBalancer", "ports": [{{"port": 80}}], "loadBalancerSourceRanges": ["192.0.2.0/24"]}},
        "status": {{"loadBalancer": {{"ingress": [{{"ip": "{}"}}]}}}}}})",
                    i, gated_address(i)));
  }
  return fmt::format(R"({{"apiVersion": "v1", "kind": "List", "items": [{}]}})", fmt::join(items, ","));
}

double sync_services(const Rig& rig, int first, int count) {
  const std::string list = service_list(first, count);
  return milliseconds_of([&] { rig.spawn({bin_folder() / "kubenetctl", "sync", "--services", "-"}, list); });
}

// Microseconds from an outside client to a server on the node, handshake and reset included.
double connection_cost(const Rig& rig, const Socket& server, const std::string& address) {
  Samples each;
  for (int i = 0; i < 1000; ++i) {
    const Socket client{rig.outside, Protocol::tcp, "0.0.0.0"};
    const linger reset{1, 0};
    checked(setsockopt(client.fd(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset), "setsockopt");
    each.push_back(1000 * milliseconds_of([&] {
                     if (!client.connect(address, 80) || !server.accept())
                       throw std::runtime_error{"a gate refused its own range"};
                   }));
  }
  return median(each);
}

double add_cost(const Rig& rig) {
  const std::string request = rig.config().dump();
  const std::vector<Pod> pods(30);
  Samples each;
  for (const Pod& pod : pods)
    each.push_back(milliseconds_of([&] { rig.cni(bin_folder() / "kubenet", "ADD", pod, request); }));
  for (const Pod& pod : pods) rig.cni(bin_folder() / "kubenet", "DEL", pod, request);
  return median(each);
}

// What is measured, with few gates and with many.
using Comparisons = std::map<std::string, std::pair<Samples, Samples>>;

void compare_gates_once(Comparisons& found) {
  const Rig rig;
  rig.node.ip("route add local 198.18.0.0/16 dev lo");
  const Socket server{rig.node, Protocol::tcp, "0.0.0.0", 80};
  server.listen();
  const auto connection = [](int number) {
    return fmt::format("a connection to gate {}, µs: 1 gate, 5,000", number + 1);
  };
  constexpr std::array<int, 3> probed{0, most_gates / 2, most_gates - 1};

  auto& adds = found["ADD, ms: no gate, 5,000"];
  auto& syncs = found["a first sync, ms: 500 gates, 5,000"];
  adds.first.push_back(add_cost(rig));
  for (const int number : probed) {
    sync_services(rig, number, 1);
    found[connection(number)].first.push_back(connection_cost(rig, server, gated_address(number)));
  }
  sync_services(rig, 0, 0);
  syncs.first.push_back(sync_services(rig, 0, most_gates / 10));
  sync_services(rig, 0, 0);
  syncs.second.push_back(sync_services(rig, 0, most_gates));
  for (const int number : probed)
    found[connection(number)].second.push_back(connection_cost(rig, server, gated_address(number)));
  adds.second.push_back(add_cost(rig));
}

}  // namespace

void measure_gates(int rounds) {
  Comparisons found;
  for (int round = 0; round < rounds; ++round) compare_gates_once(found);
  fmt::print("\n| gates | few | many | ratio |\n|---|--:|--:|--:|\n");
  for (const auto& [label, both] : found) {
    fmt::print("| {} | {:.1f} | {:.1f} | {:.2f}x |\n", label, median(both.first), median(both.second),
               median(both.second) / median(both.first));
  }
}

}  // namespace kubenet::lab::bench
