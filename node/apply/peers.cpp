#include "kubenet/node/apply/peers.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/base/log.hpp"
#include "kubenet/netlink/route.hpp"

#include <map>

namespace kubenet {
namespace {

// A node beyond a router is that router's to reach, as a next hop must be a neighbour.
std::map<Cidr, IpAddress> next_hops(std::span<const Peer> peers, std::vector<netlink::Route> routes) {
  std::erase_if(routes, [](const netlink::Route& route) { return route.gateway.has_value(); });
  std::map<Cidr, IpAddress> hops;
  std::vector<netlink::Route> left_out;
  for (const Peer& peer : peers) {
    if (!peer.via || peer.via->family() != peer.pods.family()) continue;
    if (std::ranges::any_of(
            routes, [&](const netlink::Route& link) { return link.destination.contains(*peer.via); })) {
      hops.emplace(peer.pods.network(), *peer.via);
    } else {
      left_out.push_back({.destination = peer.pods, .gateway = peer.via});
    }
  }
  if (!left_out.empty()) {
    log::warn("--node-routes needs the nodes on one link; routes left out: {}, such as {}", left_out.size(),
              left_out.front());
  }
  return hops;
}

}  // namespace

Status repair_peer_routes(netlink::Socket& socket, std::span<const Peer> peers, Repairs& repairs) {
  std::vector<netlink::Route> routes;
  for (const Family family : both_families) append(routes, TRY(netlink::list_routes(socket, family)));
  std::erase_if(routes, [](const netlink::Route& route) { return route.table != netlink::main_table; });

  std::map<Cidr, IpAddress> missing = next_hops(peers, routes);
  Failures failures;
  for (const netlink::Route& route : routes) {
    const auto wanted = missing.find(route.destination);
    const bool is_ours = route.origin == netlink::RouteOrigin::kubenet;
    if (wanted != missing.end() && (!is_ours || route.gateway == wanted->second)) {
      missing.erase(wanted);
    } else if (is_ours) {
      failures.note(repairs.close({Difference::Kind::surplus, "routes", route.str()},
                                  [&] { return netlink::delete_route(socket, route); }));
    }
  }
  for (const auto& [pods, via] : missing) {
    const netlink::Route route{.destination = pods, .gateway = via, .origin = netlink::RouteOrigin::kubenet};
    failures.note(repairs.close({Difference::Kind::missing, "routes", route.str()},
                                [&] { return netlink::add_route(socket, route); }));
  }
  return failures.status();
}

}  // namespace kubenet
