#pragma once

#include "kubenet/netlink/route.hpp"
#include "kubenet/node/model/network.hpp"

namespace kubenet {

struct DesiredRoutes {
  std::map<Cidr, IpAddress> next_hops;
  std::vector<Peer> beyond_a_router;
};

// A route to each peer that is a neighbour and that no other program routes, given the main table's routes.
DesiredRoutes desired_routes(std::span<const Peer> peers, std::span<const netlink::Route> present);

}  // namespace kubenet
