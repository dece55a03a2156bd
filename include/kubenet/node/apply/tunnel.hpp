#pragma once

#include "kubenet/node/apply/difference.hpp"
#include "kubenet/node/desired/scope.hpp"
#include "kubenet/node/desired/tunnel.hpp"

namespace kubenet {

// The links that can take entries and routes, by carrier. In a dry run, one that is yet to be made has index
// 0.
using TunnelLinks = std::map<Family, netlink::LinkIndex>;

// A link is made or brought up only behind its guard.
enum class Guard { in_force, in_doubt };

// Keeps the links of the tunnel's carriers, and removes the others.
TunnelLinks repair_tunnel_links(netlink::Socket& socket, const Tunnel& tunnel, const Underlays& underlays,
                                Guard guard, Repairs& repairs, Failures& failures);

// Keeps the neighbours and FDB entries of the tunnelled peers, and removes any others. With a scope, only its
// entries are read and changed.
Status repair_tunnel_entries(netlink::Socket& socket, const TunnelLinks& links,
                             std::span<const Peer* const> tunnelled, const scopes::SomePeers* scope,
                             Repairs& repairs);

}  // namespace kubenet
