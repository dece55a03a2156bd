#pragma once

#include "kubenet/netlink/link.hpp"
#include "kubenet/node/apply/difference.hpp"
#include "kubenet/node/desired/bridge.hpp"

namespace kubenet {

// An error if the name belongs to another kind of link.
Result<std::optional<netlink::Link>> find_bridge(netlink::Socket& socket, const LinkName& name);

// A bridge takes the lowest MAC of its ports unless its own was set, which would break the pods' ARP caches.
Status pin_bridge_mac(netlink::Socket& socket, const Network& network,
                      const std::optional<netlink::Link>& bridge);

// The bridge with its gateway addresses. Returns it, unless a dry run finds it missing.
Result<std::optional<netlink::Link>> repair_bridge(netlink::Socket& socket, const DesiredBridge& desired,
                                                   std::optional<netlink::Link> bridge, Repairs& repairs);

bool is_recorded_gateway(const Cidr& address, std::span<const Network> networks);

// That setting is safe only while the network's rules shield it.
Status turn_off_route_localnet(netlink::Socket& socket, const Network& network);

// Deletes the bridge and its VLAN gateways, unless it has other ports.
Status remove_bridge_if_unused(netlink::Socket& socket, const LinkName& name, Waits waits, Repairs& repairs);

}  // namespace kubenet
