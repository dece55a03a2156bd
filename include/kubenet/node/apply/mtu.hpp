#pragma once

#include "kubenet/netlink/link.hpp"
#include "kubenet/node/model/network.hpp"

namespace kubenet {

struct Uplink {
  LinkName name;
  std::uint32_t mtu;  // the link's, or the route's if that is smaller
};

// The link that the network's pods reach the outside through; the narrowest, if they use several.
Result<std::optional<Uplink>> find_uplink(netlink::Socket& socket, const Network& network);

// That of the bridge, if it has ports; else that of the uplink; else the smallest of the links that are up,
// loopback and point-to-point aside; else 1460.
Result<std::uint32_t> automatic_mtu(netlink::Socket& socket, const Network& network,
                                    const std::optional<netlink::Link>& bridge);

}  // namespace kubenet
