#include "kubenet/cni/apply/peers.hpp"

#include "kubenet/netlink/route.hpp"

#include <map>

namespace kubenet {
namespace {

Status add_peer_route(netlink::Socket& socket, const netlink::Route& route) {
  const Status added = netlink::add_route(socket, route);
  if (!failed_with(added, ENETUNREACH, EHOSTUNREACH)) return added;
  return fail(Errc::io, "{}; --node-routes needs the nodes on one link", added.error().message);
}

}  // namespace

Status repair_peer_routes(netlink::Socket& socket, std::span<const Peer> peers, Repairs& repairs) {
  std::map<Cidr, IpAddress> missing;
  for (const auto& [pods, via] : peers) {
    if (via && via->family() == pods.family()) missing.emplace(pods.network(), *via);
  }
  Failures failures;
  for (const Family family : both_families) {
    for (const netlink::Route& route : TRY(netlink::list_routes(socket, family))) {
      if (route.table != netlink::main_table) continue;
      const auto wanted = missing.find(route.destination);
      const bool is_ours = route.origin == netlink::RouteOrigin::kubenet;
      if (wanted != missing.end() && (!is_ours || route.gateway == wanted->second)) {
        missing.erase(wanted);
      } else if (is_ours) {
        failures.note(repairs.close({Difference::Kind::surplus, "routes", route.str()},
                                    [&] { return netlink::delete_route(socket, route); }));
      }
    }
  }
  for (const auto& [pods, via] : missing) {
    const netlink::Route route{.destination = pods, .gateway = via, .origin = netlink::RouteOrigin::kubenet};
    failures.note(repairs.close({Difference::Kind::missing, "routes", route.str()},
                                [&] { return add_peer_route(socket, route); }));
  }
  return failures.status();
}

}  // namespace kubenet
