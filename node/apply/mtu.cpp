#include "kubenet/node/apply/mtu.hpp"

#include "kubenet/netlink/route.hpp"
#include "kubenet/node/model/network.hpp"

namespace kubenet {
namespace {

Result<std::optional<std::uint32_t>> default_route_mtu(netlink::Socket& socket) {
  for (const Family family : both_families) {
    for (const netlink::Route& route : TRY(netlink::default_routes(socket, family))) {
      const auto link = route.link ? TRY(netlink::find_link(socket, *route.link)) : std::nullopt;
      if (link && !link->loopback) return std::min(link->mtu, route.mtu.value_or(link->mtu));
    }
  }
  return std::nullopt;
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

Result<std::uint32_t> automatic_mtu(netlink::Socket& socket, const std::optional<netlink::Link>& bridge) {
  constexpr std::uint32_t fits_most_clouds = 1460;
  // Only a port gives a bridge its carrier, which saves listing them.
  if (bridge && (bridge->operational || !TRY(netlink::list_links(socket, bridge->index)).empty()))
    return bridge->mtu;
  auto mtu = TRY(default_route_mtu(socket));
  if (!mtu) mtu = TRY(smallest_link_mtu(socket, bridge));
  return std::clamp(mtu.value_or(fits_most_clouds), least_mtu, greatest_mtu);
}

}  // namespace kubenet
