#include "kubenet/cni/apply/peers.hpp"

#include "kubenet/base/log.hpp"
#include "kubenet/netlink/route.hpp"

#include <map>

namespace kubenet {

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
  // One node on another link must not fail every sync of all the others.
  std::vector<std::string> unreachable;
  for (const auto& [pods, via] : missing) {
    const netlink::Route route{.destination = pods, .gateway = via, .origin = netlink::RouteOrigin::kubenet};
    const Status added = repairs.applying() ? netlink::add_route(socket, route) : Status{};
    if (failed_with(added, ENETUNREACH, EHOSTUNREACH)) {
      unreachable.push_back(route.str());
    } else if (failures.note(added)) {
      repairs.note({Difference::Kind::missing, "routes", route.str()});
    }
  }
  if (!unreachable.empty()) {
    log::warn("--node-routes needs the nodes on one link; routes left out: {}, such as {}",
              unreachable.size(), unreachable.front());
  }
  return failures.status();
}

}  // namespace kubenet
