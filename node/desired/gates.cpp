#include "kubenet/base/collections.hpp"
#include "kubenet/node/desired/features.hpp"

// Each gate has a chain that returns for the sources that it admits and drops the rest, so where two gates
// match, both must admit. A tree of chains, by address prefix and then by port, leads to them in a few dozen
// rules however many there are. Branches are named after what they cover, so a change to one gate is local.
namespace kubenet::features {

using namespace firewall;

namespace {

constexpr unsigned bits_per_level = 4;
constexpr std::size_t fan_out = 1U << bits_per_level;
constexpr unsigned deepest_level = 10;  // nftables allows 16 nested jumps, the hook's and the gate's included

// One destination of one gate.
struct Door {
  std::optional<IpAddress> address;  // any of the node's if absent
  std::optional<Port> port;          // any if absent
  std::string_view chain;
  std::string_view gate;

  auto operator<=>(const Door&) const = default;
};

using Doors = std::span<const Door>;

// Hands over each run of neighbours that have the same key.
void for_each_run(Doors doors, const auto& key_of, const auto& visit) {
  while (!doors.empty()) {
    const auto key = key_of(doors.front());
    const auto end = std::ranges::find_if(doors, [&](const Door& door) { return key_of(door) != key; });
    visit(key, Doors{doors.begin(), end});
    doors = {end, doors.end()};
  }
}

PortSpan port_block(Port port, unsigned free_bits) {
  const unsigned rest = (1U << free_bits) - 1;
  return {port.protocol, static_cast<std::uint16_t>(port.number & ~rest),
          static_cast<std::uint16_t>(port.number | rest)};
}

class GateTree {
 public:
  GateTree(Ruleset& rules, Owner owner, Family family)
      : rules_(&rules), owner_(std::move(owner)), family_(family) {}

  void plant(std::vector<Door> doors) {
    sort_unique(doors);
    const auto addressed =
        std::ranges::find_if(doors, [](const Door& door) { return door.address.has_value(); });
    Chain root = chain(chains::gates);
    spread(root, {addressed, doors.end()}, 0);
    if (addressed != doors.begin())
      branch(root, LocalDestination{}, "node ports", {doors.begin(), addressed}, 0);
    rules_->add(std::move(root));
  }

  void add_gate(const Gate& gate, std::string_view name, std::span<const IpAddress> node_addresses) {
    Chain own = chain(name);
    if (family_ == Family::ipv6 && gate.ports.empty()) {
      own.add({IpProtocol{Protocol::icmpv6}, ConnectionState{State::untracked}}, Return{},
              "neighbour discovery");
    }
    for (const Cidr& source : admitted_sources(gate, family_, node_addresses))
      own.add({Source{source}}, Return{}, gate.name);
    own.add({}, Jump{chains::kube_mark_drop}, gate.name);
    rules_->add(std::move(own));
  }

 private:
  [[nodiscard]] Chain chain(std::string_view name) const {
    return {chains::id(family_, Table::mangle, name), owner_};
  }

  static void add_doors(Chain& into, Doors doors) {
    for (const Door& door : doors) {
      std::vector<Match> matches;
      if (door.address) matches.emplace_back(Destination{Cidr::host(*door.address)});
      if (door.port) matches.emplace_back(DestinationPorts{PortSpan::of(*door.port)});
      into.add(std::move(matches), Jump{door.chain}, door.gate);
    }
  }

  void spread(Chain& into, Doors doors, unsigned level) {
    const auto one_destination = [&] {
      return doors.front().address == doors.back().address && doors.front().port == doors.back().port;
    };
    if (doors.size() <= fan_out || level == deepest_level || one_destination()) return add_doors(into, doors);
    if (doors.front().address == doors.back().address) return spread_by_port(into, doors, level);
    spread_by_address(into, doors, level);
  }

  // Splits at the first group of bits in which the addresses differ.
  void spread_by_address(Chain& into, Doors doors, unsigned level) {
    const auto address_of = [](const Door& door) { return door.address.value_or(IpAddress{}); };
    unsigned length = bits_per_level;
    while (Cidr{address_of(doors.front()), length}.contains(address_of(doors.back())))
      length += bits_per_level;
    for_each_run(
        doors,
        [&](const Door& door) {
          return Cidr{address_of(door), length}.network();
        },
        [&](const Cidr& prefix, Doors run) {
          if (run.size() == 1) return add_doors(into, run);
          branch(into, Destination{prefix}, prefix.str(), run, level);
        });
  }

  void spread_by_port(Chain& into, Doors doors, unsigned level) {
    const auto ported = std::ranges::find_if(doors, [](const Door& door) { return door.port.has_value(); });
    add_doors(into, {doors.begin(), ported});
    doors = {ported, doors.end()};

    unsigned free_bits = 16;
    const auto block_of = [&](const Door& door) { return port_block(door.port.value_or(Port{}), free_bits); };
    while (free_bits > 0 && block_of(doors.front()) == block_of(doors.back())) free_bits -= bits_per_level;
    if (free_bits == 16)
      free_bits -= bits_per_level;  // a match on all ports of a protocol does not read back as one
    const std::string address = doors.front().address ? doors.front().address->str() : "node";
    for_each_run(doors, block_of, [&](const PortSpan& block, Doors run) {
      if (run.size() == 1) return add_doors(into, run);
      const std::string part =
          fmt::format("{} {}-{}", address, Port{block.protocol, block.first}, block.last);
      branch(into, DestinationPorts{block}, part, run, level);
    });
  }

  void branch(Chain& from, Match match, std::string_view part, Doors doors, unsigned level) {
    Chain child = chain(chains::gate_part(owner_, fmt::format("branch {}", part)));
    spread(child, doors, level + 1);
    // The jumps to this empty chain count the branches, so one look shows an ADD that none was flushed.
    child.add({}, Jump{chains::gate_count});
    from.add({std::move(match)}, child.jump());
    rules_->add(std::move(child));
  }

  Ruleset* rules_;
  Owner owner_;
  Family family_;
};

std::vector<Door> doors_of(const Gate& gate, std::string_view chain, Family family) {
  std::vector<Door> doors;
  for (const Port& port : gate.node_ports) doors.push_back({std::nullopt, port, chain, gate.name});
  for (const IpAddress& address : gate.addresses) {
    if (address.family() != family) continue;
    if (gate.ports.empty()) doors.push_back({address, std::nullopt, chain, gate.name});
    for (const Port& port : gate.ports) doors.push_back({address, port, chain, gate.name});
  }
  return doors;
}

}  // namespace

std::vector<std::string> gate_chains(const Owner& owner, std::span<const Gate> gates) {
  std::vector<std::string> names;
  std::map<std::string_view, unsigned> seen;  // gates may share a name, but must not pool their sources
  for (const Gate& gate : gates) {
    names.push_back(chains::gate_part(owner, fmt::format("gate {} {}", seen[gate.name]++, gate.name)));
  }
  return names;
}

bool gates(Ruleset& rules, const Owner& owner, std::span<const Gate> gates, Family family,
           std::span<const IpAddress> node_addresses) {
  const std::vector<std::string> names = gate_chains(owner, gates);
  GateTree tree{rules, owner, family};
  std::vector<Door> doors;
  for (std::size_t i = 0; i < gates.size(); ++i) {
    std::vector<Door> own = doors_of(gates[i], names[i], family);
    if (!own.empty()) tree.add_gate(gates[i], names[i], node_addresses);
    append(doors, std::move(own));
  }
  if (doors.empty()) return false;
  tree.plant(std::move(doors));
  return true;
}

}  // namespace kubenet::features
