#pragma once

#include "kubenet/cni/apply/difference.hpp"
#include "kubenet/cni/model/network.hpp"
#include "kubenet/netlink/socket.hpp"

namespace kubenet {

// Keeps a route to each peer that no other program routes, and removes kubenet's other routes.
// A peer that cannot be reached holds up no other.
Status repair_peer_routes(netlink::Socket& socket, std::span<const Peer> peers, Repairs& repairs);

}  // namespace kubenet
