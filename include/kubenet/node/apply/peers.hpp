#pragma once

#include "kubenet/netlink/socket.hpp"
#include "kubenet/node/apply/difference.hpp"
#include "kubenet/node/model/network.hpp"

namespace kubenet {

// Keeps a route to each peer that is a neighbour and that no other program routes, and removes kubenet's
// other routes. A failure holds up no other route.
Status repair_peer_routes(netlink::Socket& socket, std::span<const Peer> peers, Repairs& repairs);

}  // namespace kubenet
