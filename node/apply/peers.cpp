#include "kubenet/node/apply/peers.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/base/log.hpp"

namespace kubenet {
namespace {

using netlink::Route;

bool is_our_route(const Route& route) {
  return route.origin == netlink::RouteOrigin::kubenet;
}

Result<std::vector<Route>> main_routes(netlink::Socket& socket) {
  std::vector<Route> routes;
  for (const Family family : both_families) append(routes, TRY(netlink::list_routes(socket, family)));
  std::erase_if(routes, [](const Route& route) { return route.table != netlink::main_table; });
  return routes;
}

// Those that decide about the ranges, found one by one. Nothing if that cannot be done, because a routing
// rule or a narrower route stands before one of them.
Result<std::optional<std::vector<Route>>> routes_concerning(netlink::Socket& socket,
                                                            std::span<const Peer> peers,
                                                            std::span<const Cidr> ranges) {
  std::vector<Route> routes;
  for (const Cidr& range : ranges) {
    const auto route = TRY(netlink::route_to(socket, range.first().next()));
    if (!route || route->table != netlink::main_table || route->destination.length() > range.length())
      return std::nullopt;
    if (route->destination == range) routes.push_back(*route);
  }
  for (const Peer& peer : peers) {
    if (!peer.via) continue;
    const auto route = TRY(netlink::route_to(socket, *peer.via));
    if (!route || route->table != netlink::main_table || route->gateway) return std::nullopt;
    routes.push_back(*route);
  }
  return routes;
}

Status repair_routes(netlink::Socket& socket, DesiredRoutes desired, std::span<const Route> present,
                     Repairs& repairs) {
  if (const auto& far = desired.beyond_a_router; !far.empty() && repairs.applying()) {
    log::warn("--node-routes needs the nodes on one link; routes left out: {}, such as {}", far.size(),
              Route{.destination = far.front().pods, .gateway = far.front().via});
  }
  Failures failures;
  for (const Route& route : present) {
    if (!is_our_route(route)) continue;
    const auto wanted = desired.next_hops.find(route.destination);
    if (wanted != desired.next_hops.end() && route.gateway == wanted->second) {
      desired.next_hops.erase(wanted);
    } else {
      failures.note(repairs.repair({Difference::Kind::surplus, "routes", route.str()},
                                   [&] { return netlink::delete_route(socket, route); }));
    }
  }
  for (const auto& [pods, via] : desired.next_hops) {
    const Route route{.destination = pods, .gateway = via, .origin = netlink::RouteOrigin::kubenet};
    failures.note(repairs.repair({Difference::Kind::missing, "routes", route.str()},
                                 [&] { return netlink::add_route(socket, route); }));
  }
  return failures.status();
}

}  // namespace

Status repair_peer_routes(netlink::Socket& socket, std::span<const Peer> peers, Repairs& repairs) {
  const std::vector<Route> present = TRY(main_routes(socket));
  return repair_routes(socket, desired_routes(peers, present), present, repairs);
}

Status repair_peer_routes(netlink::Socket& socket, std::span<const Peer> peers, std::span<const Cidr> ranges,
                          Repairs& repairs) {
  std::vector<Peer> concerned;
  std::ranges::copy_if(peers, std::back_inserter(concerned),
                       [&](const Peer& peer) { return std::ranges::binary_search(ranges, peer.pods); });
  const auto present = TRY(routes_concerning(socket, concerned, ranges));
  if (!present) return repair_peer_routes(socket, peers, repairs);
  return repair_routes(socket, desired_routes(concerned, *present), *present, repairs);
}

Result<std::vector<Peer>> routed_peers(netlink::Socket& socket) {
  std::vector<Peer> peers;
  for (const Route& route : TRY(main_routes(socket))) {
    if (is_our_route(route)) peers.push_back({route.destination, route.gateway});
  }
  return peers;
}

}  // namespace kubenet
