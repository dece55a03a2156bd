#include "kubenet/base/collections.hpp"
#include "sections.hpp"

namespace kubenet {
namespace {

Gate read_gate(const Field& entry) {
  Gate gate{.name = entry["name"].scalar().value_or("")};
  if (gate.name.empty()) gate.name = entry.path();
  gate.addresses = entry["ips"].list<IpAddress>();
  gate.ports =
      entry["ports"].each([](const Field& port) { return read_port(port["port"], port["protocol"]); });
  gate.sources =
      entry["sourceRanges"].each([](const Field& range) { return range.require<Cidr>().network(); });
  sort_unique(gate.addresses);
  sort_unique(gate.ports);
  sort_unique(gate.sources);
  return gate;
}

}  // namespace

std::vector<Gate> read_gates(const Field& root) {
  std::vector<Gate> gates;
  for (const Field& entry : root["loadBalancers"].items()) {
    Gate gate = read_gate(entry);
    if (admits_everyone(gate.sources)) continue;
    if (gate.addresses.empty()) {
      entry["ips"].warn("is empty, so these source ranges guard nothing");
    } else {
      gates.push_back(std::move(gate));
    }
  }
  return gates;
}

}  // namespace kubenet
