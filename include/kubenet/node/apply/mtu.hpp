#pragma once

#include "kubenet/netlink/link.hpp"

namespace kubenet {

// That of the bridge, if it has ports; else that of the default route; else the smallest of the links
// that are up, loopback and point-to-point aside; else 1460.
Result<std::uint32_t> automatic_mtu(netlink::Socket& socket, const std::optional<netlink::Link>& bridge);

}  // namespace kubenet
