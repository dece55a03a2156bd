#pragma once

#include "kubenet/node/apply/difference.hpp"
#include "kubenet/node/desired/routes.hpp"

namespace kubenet {

// Keeps the desired routes and removes kubenet's others. A failure holds up no other route.
Status repair_peer_routes(netlink::Socket& socket, std::span<const Peer> peers, Repairs& repairs);

// The same for some ranges alone, without reading the others' routes.
Status repair_peer_routes(netlink::Socket& socket, std::span<const Peer> peers, std::span<const Cidr> ranges,
                          Repairs& repairs);

// The peers that kubenet's routes lead to, for when their record is lost.
Result<std::vector<Peer>> routed_peers(netlink::Socket& socket);

}  // namespace kubenet
