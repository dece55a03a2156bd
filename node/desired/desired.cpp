#include "kubenet/node/desired/desired.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/node/desired/features.hpp"

namespace kubenet {
namespace {

using features::PodSpan;
using firewall::Ruleset;

std::vector<LinkName> links_of(const LinkName& bridge, std::optional<std::uint16_t> vlan) {
  return vlan ? std::vector{bridge, gateway_link(bridge, vlan)} : std::vector{bridge};
}

// The families of a network without addresses of kubenet's giving are unknown, and DHCP speaks IPv4 first.
std::vector<Family> families_of(const Network& network, const NodeFacts& facts) {
  std::vector<Family> families = network.families;
  if (network.settings.addressing != Addressing::host_local) families.push_back(Family::ipv4);
  if (network.settings.addressing == Addressing::none) families.push_back(Family::ipv6);
  if (!facts.has_ipv6) std::erase(families, Family::ipv6);
  sort_unique(families);
  return families;
}

// A network that masquerades is ready for host ports from the start, so that the first one changes nothing
// else.
bool serves_host_ports(const Network& network) {
  return (network.settings.masquerade && network.settings.addressing != Addressing::none) ||
         !network.loopback_links.empty();
}

void add_span_rules(Ruleset& rules, const Network& network, const PodSpan& pods) {
  if (network.settings.masquerade) features::masquerade_pods(rules, network, pods);
  if (network.settings.forward_accept) features::admit_pods(rules, network, pods);
  if (network.settings.promiscuous && network.bridge_mac)
    features::suppress_duplicates(rules, pods, *network.bridge_mac);
}

void add_network_rules(Ruleset& rules, const Network& network, Family family, std::span<const Cidr> outside) {
  const NetworkSettings& settings = network.settings;
  if (settings.masquerade && settings.addressing != Addressing::none) {
    features::masquerade_network(rules, network, family, outside);
  }
  if (settings.forward_accept) features::admit_network(rules, network, family, outside);
  if (settings.ingress_policy != IngressPolicy::open) features::isolate_network(rules, network, family);
  if (!settings.admin_chain.empty()) features::consult_admin_chain(rules, network, family);
  if (family == Family::ipv4 && serves_host_ports(network)) {
    std::vector<LinkName> links = network.loopback_links;
    links.push_back(gateway_link(settings.bridge, settings.vlan));
    sort_unique(links);
    features::shield_loopback(rules, network, links);
  }
  for (const Range& range : network.ranges()) {
    if (range.subnet.family() != family) continue;
    for (const IpSpan& span : range.usable()) {
      add_span_rules(rules, network,
                     {owners::network(network.name()), span, range.subnet, range.gateway,
                      links_of(settings.bridge, settings.vlan)});
    }
  }
}

void add_pod_rules(Ruleset& rules, const Attachment& pod, const Network& network) {
  const bool is_on_its_links =
      pod.bridge == network.settings.bridge && pod.port.vlans.native == network.settings.vlan;
  for (const auto& [cidr, gateway] : pod.addresses) {
    if (network.settings.addressing == Addressing::none ||
        (is_on_its_links && network.can_lease(cidr.address())))
      continue;
    add_span_rules(rules, network,
                   {owners::pod(pod.key.id()),
                    {cidr.address(), cidr.address()},
                    cidr.network(),
                    gateway,
                    links_of(pod.bridge, pod.port.vlans.native)});
  }
  for (const Family family : both_families) features::host_ports(rules, pod, family);
  if (pod.port.spoof_check) features::check_spoofing(rules, pod);
}

// Returns the families that have a gate.
std::vector<Family> add_gate_rules(Ruleset& rules, const Records& records, const NodeFacts& facts) {
  const std::vector<Gate> services = records.services ? records.services->effective() : std::vector<Gate>{};
  std::vector<Family> gated = facts.gated;
  for (const Family family : both_families) {
    if (family == Family::ipv6 && !facts.has_ipv6) continue;
    bool any = features::gates(rules, owners::services(), services, family, facts.addresses);
    for (const auto& [name, gates] : records.gates)
      any |= features::gates(rules, owners::gates(name), gates, family, facts.addresses);
    if (!any) continue;
    features::gate_drop_chain(rules, family, records.mark_bits());
    gated.push_back(family);
  }
  return gated;
}

std::vector<Cidr> unmasqueraded(const Network& network, const Records& records) {
  std::vector<Cidr> outside = network.settings.non_masquerade;
  for (const Peer& peer : records.peers.value_or(std::vector<Peer>{})) outside.push_back(peer.pods);
  return aggregate(std::move(outside));
}

}  // namespace

firewall::Match features::PodSpan::as_source() const {
  if (span.first == span.last) return firewall::Source{Cidr::host(span.first)};
  return firewall::SourceSpan{span};
}

firewall::Match features::PodSpan::as_destination() const {
  if (span.first == span.last) return firewall::Destination{Cidr::host(span.first)};
  return firewall::DestinationSpan{span};
}

Ruleset desired_rules(const Records& records, const NodeFacts& facts) {
  Ruleset rules;
  const std::vector<Family> gated = add_gate_rules(rules, records, facts);
  std::set<Family> with_util_chains;
  std::set<Family> with_marked_masquerade;
  if (records.networks.empty()) with_util_chains.insert(gated.begin(), gated.end());
  for (const Network& network : records.networks) {
    const std::vector<Family> families = families_of(network, facts);
    for (const Family family : families)
      add_network_rules(rules, network, family, unmasqueraded(network, records));
    if (serves_host_ports(network)) with_marked_masquerade.insert(families.begin(), families.end());
    if (network.settings.util_chains.value_or(!gated.empty())) {
      with_util_chains.insert(families.begin(), families.end());
      with_util_chains.insert(gated.begin(), gated.end());
    }
  }
  with_marked_masquerade.insert(with_util_chains.begin(), with_util_chains.end());
  for (const Family family : with_util_chains) features::util_chains(rules, family, records.mark_bits());
  for (const Family family : with_marked_masquerade)
    features::masquerade_marked(rules, family, records.mark_bits());
  for (const Attachment& pod : records.pods) {
    if (const Network* network = records.network(pod.key.network)) add_pod_rules(rules, pod, *network);
  }
  return rules;
}

Ruleset pod_rules(const Attachment& pod, const Network& network) {
  Ruleset rules;
  add_pod_rules(rules, pod, network);
  return rules;
}

std::set<firewall::Owner> known_owners(const Records& records) {
  std::set<firewall::Owner> known{owners::node()};
  if (records.services) known.insert(owners::services());
  for (const Network& network : records.networks) known.insert(owners::network(network.name()));
  for (const auto& [name, gates] : records.gates) known.insert(owners::gates(name));
  for (const NetworkName& name : records.retired) known.insert({owners::network(name), owners::gates(name)});
  return known;
}

}  // namespace kubenet
