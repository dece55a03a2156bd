#include "kubenet/node/desired/routes.hpp"

namespace kubenet {

DesiredRoutes desired_routes(std::span<const Peer> peers, std::span<const netlink::Route> present) {
  std::vector<Cidr> on_link;
  for (const netlink::Route& route : present) {
    if (!route.gateway) on_link.push_back(route.destination);
  }
  DesiredRoutes desired;
  for (const Peer& peer : peers) {
    if (!peer.via || peer.via->family() != peer.pods.family()) continue;
    if (std::ranges::any_of(on_link, [&](const Cidr& subnet) { return subnet.contains(*peer.via); })) {
      desired.next_hops.emplace(peer.pods.network(), *peer.via);
    } else {
      desired.beyond_a_router.push_back(peer);
    }
  }
  for (const netlink::Route& route : present) {
    if (route.origin != netlink::RouteOrigin::kubenet) desired.next_hops.erase(route.destination);
  }
  return desired;
}

}  // namespace kubenet
