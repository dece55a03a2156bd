#include "kubenet/node/model/gate.hpp"

#include "kubenet/base/collections.hpp"

namespace kubenet {
namespace {

bool covers(const Gate& gate, const Connection& connection) {
  if (connection.to_node && contains(gate.node_ports, connection.port)) return true;
  return contains(gate.addresses, connection.destination) &&
         (gate.ports.empty() || contains(gate.ports, connection.port));
}

}  // namespace

std::vector<Gate> ServiceGates::effective() const {
  std::vector<Gate> enforced = gates;
  if (!gate_node_ports) {
    for (Gate& gate : enforced) gate.node_ports.clear();
  }
  std::erase_if(enforced, [](const Gate& gate) { return gate.addresses.empty() && gate.node_ports.empty(); });
  return enforced;
}

std::size_t count_destinations(std::span<const Gate> gates) {
  std::size_t total = 0;
  for (const Gate& gate : gates) total += gate.addresses.size() * std::max<std::size_t>(gate.ports.size(), 1);
  return total;
}

Status check_list_limit(std::size_t destinations) {
  if (destinations <= most_destinations_of_list) return {};
  return fail(Errc::config, "the gates have {} pairs of address and port in all, and may have at most {}",
              destinations, most_destinations_of_list);
}

Status check_gate_limit(const Gate& gate) {
  if (count_destinations({&gate, 1}) <= most_destinations_of_gate) return {};
  return fail(Errc::config, "{} has {} addresses and {} ports, but addresses times ports may be at most {}",
              cite(gate.name), gate.addresses.size(), gate.ports.size(), most_destinations_of_gate);
}

Status check_gate_limits(std::span<const Gate> gates) {
  for (const Gate& gate : gates) TRY(check_gate_limit(gate));
  return check_list_limit(count_destinations(gates));
}

bool admits_everyone(std::span<const Cidr> sources) {
  return std::ranges::all_of(sources, [](const Cidr& source) { return source.length() == 0; });
}

std::vector<Cidr> admitted_sources(const Gate& gate, Family family,
                                   std::span<const IpAddress> node_addresses) {
  std::vector<Cidr> sources;
  bool admits_node = false;
  for (const Cidr& source : gate.sources) {
    if (source.family() != family) continue;
    sources.push_back(source);
    admits_node |=
        std::ranges::any_of(node_addresses, [&](const IpAddress& own) { return source.contains(own); });
  }
  for (const IpAddress& address : gate.addresses) {
    if (admits_node && address.family() == family) sources.push_back(Cidr::host(address));
  }
  sort_unique(sources);
  return sources;
}

std::vector<GateDecision> decide(std::span<const Gate> gates, const Connection& connection,
                                 std::span<const IpAddress> node_addresses) {
  std::vector<GateDecision> decisions;
  for (const Gate& gate : gates) {
    if (!covers(gate, connection)) continue;
    const auto sources = admitted_sources(gate, connection.destination.family(), node_addresses);
    const Cidr* range =
        find_where(sources, [&](const Cidr& source) { return source.contains(connection.source); });
    decisions.push_back({&gate, range != nullptr ? std::optional{*range} : std::nullopt});
  }
  return decisions;
}

}  // namespace kubenet
