#include "kubenet/base/collections.hpp"
#include "sections.hpp"

namespace kubenet {
namespace {

std::vector<Field> filled_items(const Field& list) {
  std::vector<Field> filled;
  for (const Field& item : list.all_items()) {
    if (item) {
      filled.push_back(item);
    } else {
      item.warn("is empty, and is skipped");
    }
  }
  return filled;
}

// The list under either of its names, of which a Service has the second.
Field source_ranges_of(const Field& entry) {
  Field ours = entry["sourceRanges"];
  Field theirs = entry["loadBalancerSourceRanges"];
  if (ours.all_items().empty()) return theirs;
  if (theirs) theirs.warn("is ignored, as sourceRanges is given too");
  return ours;
}

// Nothing if the entry restricts nobody.
std::optional<Gate> read_gate(const Field& entry) {
  Gate gate{.name = entry["name"].scalar().value_or("")};
  if (gate.name.empty()) gate.name = entry.path();
  for (const Field& ip : filled_items(entry["ips"])) gate.addresses.push_back(ip.require<IpAddress>());
  for (const Field& port : filled_items(entry["ports"]))
    gate.ports.push_back(read_port(port["port"], port["protocol"]));
  const Field ranges = source_ranges_of(entry);
  for (const Field& range : filled_items(ranges)) gate.sources.push_back(range.require<Cidr>().network());

  // A list of empty items, as a template leaves it, was meant to restrict.
  if (gate.sources.empty() && !ranges.all_items().empty()) {
    ranges.warn("has only empty items, so the gate admits nobody");
  } else if (admits_everyone(gate.sources)) {
    return std::nullopt;
  }
  sort_unique(gate.addresses);
  sort_unique(gate.ports);
  sort_unique(gate.sources);
  return gate;
}

}  // namespace

std::vector<Gate> read_gates(const Field& root) {
  std::vector<Gate> gates;
  for (const Field& entry : filled_items(root["loadBalancers"])) {
    std::optional<Gate> gate = read_gate(entry);
    if (!gate) continue;
    if (gate->addresses.empty()) {
      entry["ips"].warn("is empty, so these source ranges guard nothing");
    } else {
      gates.push_back(std::move(*gate));
    }
  }
  return gates;
}

}  // namespace kubenet
