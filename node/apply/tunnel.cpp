#include "kubenet/node/apply/tunnel.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/netlink/address.hpp"
#include "kubenet/netlink/sysctl.hpp"
#include "kubenet/node/apply/port.hpp"

#include <netinet/in.h>

#include <linux/ip.h>

namespace kubenet {
namespace {

using netlink::Link;
using netlink::Neighbour;

// A peer may use the tunnel while this node answers directly, so the check of sources must not be strict. The
// kernel takes the larger of a link's setting and that of "all", and loose costs each packet a lookup.
Result<std::uint32_t> lenient_rp_filter() {
  constexpr std::uint32_t off = 0;
  constexpr std::uint32_t loose = 2;
  return TRY(netlink::read_sysctl("net/ipv4/conf/all/rp_filter")) == "1" ? loose : off;
}

std::string subject_of(const LinkName& name) {
  return fmt::format("tunnel {}", name);
}

// The new address comes first, as a link that loses its last IPv4 address loses its routes too.
Status repair_tunnel_addresses(netlink::Socket& socket, const Link& link, std::span<const Cidr> desired,
                               LinkRepairs& attributes) {
  const std::vector<netlink::Address> present = TRY(netlink::list_addresses(socket, link.index));
  for (const Cidr& cidr : desired) {
    if (contains(present, cidr, &netlink::Address::cidr)) continue;
    TRY(attributes.repair(Difference::Kind::missing, fmt::format("address {}", cidr), [&] {
      return netlink::add_address(socket, link, cidr, netlink::DuplicateDetection::skip);
    }));
  }
  for (const netlink::Address& address : present) {
    if (!address.global || contains(desired, address.cidr)) continue;
    TRY(attributes.repair(Difference::Kind::surplus, fmt::format("address {}", address.cidr),
                          [&] { return netlink::delete_address(socket, link, address.cidr); }));
  }
  return {};
}

Status repair_tunnel_attributes(netlink::Socket& socket, const Link& link, const DesiredTunnelLink& desired,
                                Guard guard, Repairs& repairs) {
  LinkRepairs attributes{socket, link, subject_of(link.name), repairs};
  if (link.mac != desired.mac)
    TRY(attributes.change(fmt::format("MAC is {}, not {}", link.mac, desired.mac), {.mac = desired.mac}));
  TRY(attributes.set_mtu(desired.mtu));
  const std::uint32_t filter = link.ipv4_setting(IPV4_DEVCONF_RP_FILTER);
  if (const std::uint32_t wanted = TRY(lenient_rp_filter()); filter != wanted) {
    TRY(attributes.change(fmt::format("rp_filter is {}, not {}", filter, wanted),
                          {.ipv4_settings = {{IPV4_DEVCONF_RP_FILTER, wanted}}}));
  }
  if (!link.up && guard == Guard::in_doubt) return {};
  const Status up = attributes.bring_up();
  if (failed_with(up, EADDRINUSE)) {
    return fail(Errc::taken,
                "another program holds UDP port {}; choose another port with --tunnel-port, on all nodes",
                desired.vxlan.port);
  }
  TRY(up);
  return repair_tunnel_addresses(socket, link, desired.addresses, attributes);
}

bool is_the_same(netlink::Vxlan actual, const netlink::Vxlan& desired) {
  if (actual.source.is_unspecified()) actual.source = IpAddress{desired.source.family()};
  return actual == desired;
}

Status create_tunnel_link(netlink::Socket& socket, const DesiredTunnelLink& desired) {
  TRY(netlink::create_vxlan(socket, desired.name, desired.mac, desired.vxlan));
  const Link link = TRY(netlink::get_link(socket, desired.name));
  if (link.link_local_mode)
    TRY(netlink::change_link(socket, link, {.link_local_mode = netlink::LinkLocalMode::none}));
  Repairs unreported{Mode::apply};
  return repair_tunnel_attributes(socket, link, desired, Guard::in_force, unreported);
}

Status repair_tunnel_link(netlink::Socket& socket, const LinkName& name,
                          const std::optional<DesiredTunnelLink>& desired, Guard guard, Repairs& repairs) {
  const auto link = TRY(netlink::find_link(socket, name));
  if (link && !link->vxlan) {
    if (!desired) return {};
    return fail(Errc::taken, "the link {} is not a VXLAN link; rename it, because the tunnel needs that name",
                name);
  }
  if (link && desired && is_the_same(*link->vxlan, desired->vxlan))
    return repair_tunnel_attributes(socket, *link, *desired, guard, repairs);
  if (link) {
    TRY(repairs.repair({Difference::Kind::surplus, subject_of(name), link->vxlan->str()},
                       [&] { return netlink::delete_link(socket, name, Waits::in_process); }));
  }
  if (!desired || guard == Guard::in_doubt) return {};
  return repairs.repair({Difference::Kind::missing, subject_of(name), desired->vxlan.str()},
                        [&] { return create_tunnel_link(socket, *desired); });
}

std::vector<Neighbour> wanted_entries(Family carrier, netlink::LinkIndex link,
                                      std::span<const Peer* const> tunnelled,
                                      const scopes::SomePeers* scope) {
  std::vector<Neighbour> wanted;
  for (const Peer* peer : tunnelled) {
    if (!peer->endpoint || peer->endpoint->family() != carrier) continue;
    if (scope == nullptr || std::ranges::binary_search(scope->ranges, peer->pods))
      wanted.push_back(neighbour_entry(link, peer->pods, *peer->endpoint));
    if (scope == nullptr || std::ranges::binary_search(scope->endpoints, *peer->endpoint))
      wanted.push_back(fdb_entry(link, *peer->endpoint));
  }
  sort_unique(wanted);
  return wanted;
}

Result<std::vector<Neighbour>> present_entries(netlink::Socket& socket, netlink::LinkIndex link,
                                               const scopes::SomePeers* scope) {
  std::vector<Neighbour> present;
  if (link == netlink::LinkIndex{}) return present;
  if (scope == nullptr) return netlink::list_neighbours(socket, link);
  std::vector<Neighbour> keys;
  for (const Cidr& range : scope->ranges) keys.push_back(neighbour_entry(link, range, {}));
  for (const IpAddress& endpoint : scope->endpoints) keys.push_back(fdb_entry(link, endpoint));
  for (const Neighbour& key : keys) {
    if (const auto entry = TRY(netlink::find_neighbour(socket, key))) present.push_back(*entry);
  }
  return present;
}

}  // namespace

TunnelLinks repair_tunnel_links(netlink::Socket& socket, const Tunnel& tunnel, const Underlays& underlays,
                                Guard guard, Repairs& repairs, Failures& failures) {
  TunnelLinks links;
  for (const Family carrier : both_families) {
    const LinkName name = tunnel_link(carrier);
    const auto desired = desired_tunnel_link(tunnel, carrier, underlays);
    failures.note(in_context(repair_tunnel_link(socket, name, desired, guard, repairs), "the tunnel"));
    if (!desired) continue;
    const auto link = netlink::find_link(socket, name).value_or(std::nullopt);
    if (link && link->vxlan && link->up) {
      links[carrier] = link->index;
    } else if (!repairs.applying()) {
      links[carrier] = {};
    }
  }
  return links;
}

Status repair_tunnel_entries(netlink::Socket& socket, const TunnelLinks& links,
                             std::span<const Peer* const> tunnelled, const scopes::SomePeers* scope,
                             Repairs& repairs) {
  Failures failures;
  for (const auto& [carrier, link] : links) {
    const std::string subject = subject_of(tunnel_link(carrier));
    const std::vector<Neighbour> wanted = wanted_entries(carrier, link, tunnelled, scope);
    std::vector<Neighbour> present = TRY(present_entries(socket, link, scope));
    sort_unique(present);
    for (const Neighbour& entry : present) {
      if (std::ranges::binary_search(wanted, entry)) continue;
      failures.note(repairs.repair({Difference::Kind::surplus, subject, entry.str()},
                                   [&] { return netlink::delete_neighbour(socket, entry); }));
    }
    for (const Neighbour& entry : wanted) {
      if (std::ranges::binary_search(present, entry)) continue;
      failures.note(repairs.repair({Difference::Kind::missing, subject, entry.str()},
                                   [&] { return netlink::set_neighbour(socket, entry); }));
    }
  }
  return failures.status();
}

}  // namespace kubenet
