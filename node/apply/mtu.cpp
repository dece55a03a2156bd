#include "kubenet/node/apply/mtu.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/netlink/policy.hpp"

namespace kubenet {
namespace {

// Stands for the internet, and is only ever looked up. A well-known server might have a route of its own,
// and a reserved range none at all.
Result<IpAddress> far_away(Family family) {
  return IpAddress::parse(family == Family::ipv4 ? "100.200.100.200" : "2600:6464::1");
}

Result<std::optional<Uplink>> narrowest_uplink(netlink::Socket& socket, const LinkName& from,
                                               std::span<const IpAddress> sources) {
  std::optional<Uplink> narrowest;
  for (const IpAddress& source : sources) {
    const netlink::ForwardedPacket packet{from, source, TRY(far_away(source.family()))};
    for (const netlink::Route& route : TRY(netlink::routes_for(socket, packet))) {
      const auto link = route.link ? TRY(netlink::find_link(socket, *route.link)) : std::nullopt;
      if (!link || link->loopback) continue;
      const std::uint32_t mtu = std::min(link->mtu, route.mtu.value_or(link->mtu));
      if (!narrowest || mtu < narrowest->mtu) narrowest = {link->name, mtu};
    }
  }
  return narrowest;
}

Result<std::optional<std::uint32_t>> smallest_link_mtu(netlink::Socket& socket,
                                                       const std::optional<netlink::Link>& bridge) {
  std::optional<std::uint32_t> smallest;
  for (const netlink::Link& link : TRY(netlink::list_links(socket))) {
    const bool is_the_bridge =
        bridge && link.index == bridge->index;  // its MTU is left from pods that are gone
    if (link.up && !link.loopback && !link.point_to_point && !is_the_bridge)
      smallest = std::min(link.mtu, smallest.value_or(link.mtu));
  }
  return smallest;
}

}  // namespace

Result<std::optional<Uplink>> find_uplink(netlink::Socket& socket, const Network& network) {
  const LinkName from = gateway_link(network.settings.bridge, network.settings.vlan);
  std::vector<IpAddress> sources;
  for (const Range& range : network.ranges()) sources.push_back(range.span.last);
  if (auto uplink = TRY(narrowest_uplink(socket, from, sources))) return uplink;
  // The pods' addresses are not known yet, or their family has no way out.
  return narrowest_uplink(socket, from, std::array{IpAddress{Family::ipv4}, IpAddress{Family::ipv6}});
}

Result<std::uint32_t> automatic_mtu(netlink::Socket& socket, const Network& network,
                                    const std::optional<netlink::Link>& bridge) {
  constexpr std::uint32_t fits_most_clouds = 1460;
  // Only a port gives a bridge its carrier, which saves listing them.
  if (bridge && (bridge->operational || !TRY(netlink::list_links(socket, bridge->index)).empty()))
    return bridge->mtu;
  const auto uplink = TRY(find_uplink(socket, network));
  const std::uint32_t mtu =
      uplink ? uplink->mtu : TRY(smallest_link_mtu(socket, bridge)).value_or(fits_most_clouds);
  const bool has_ipv6 =
      contains(network.ranges(), Family::ipv6, [](const Range& range) { return range.subnet.family(); });
  return std::clamp(mtu, has_ipv6 ? least_ipv6_mtu : least_mtu, greatest_mtu);
}

}  // namespace kubenet
