#pragma once

#include "kubenet/netlink/link.hpp"
#include "kubenet/node/apply/difference.hpp"
#include "kubenet/node/desired/bridge.hpp"

namespace kubenet {

// An error if the name belongs to another kind of link.
Result<std::optional<netlink::Link>> find_bridge(netlink::Socket& socket, const LinkName& name);

// Has the network remember the bridge's MAC, or the one that the bridge is to get. An existing bridge
// keeps its own, which may be the node's on its LAN. Returns whether that is news.
Result<bool> adopt_bridge_mac(Network& network, const std::optional<netlink::Link>& bridge,
                              std::span<const Network> others);

// A bridge takes the lowest MAC of its ports unless its own was set, which would break the pods' ARP caches.
Status pin_bridge_mac(netlink::Socket& socket, const Network& network,
                      const std::optional<netlink::Link>& bridge);

// The bridge with its gateway addresses. Returns it, unless a dry run finds it missing.
Result<std::optional<netlink::Link>> repair_bridge(netlink::Socket& socket, const DesiredBridge& desired,
                                                   std::optional<netlink::Link> bridge, Repairs& repairs);

// The addresses on the pod's gateway link that leave no room for its gateways, as the bridge plugin sees it:
// any other IPv4 address and any IPv6 address that overlaps, unless a network in `networks` has put it there.
Result<std::vector<Cidr>> addresses_in_the_way(netlink::Socket& socket, const Attachment& pod,
                                               const netlink::Link& link, std::span<const Network> networks);

// That setting is safe only while the network's rules shield it.
Status turn_off_route_localnet(netlink::Socket& socket, const Network& network);

// Deletes the bridge and its VLAN gateways, unless it has other ports.
Status remove_bridge_if_unused(netlink::Socket& socket, const LinkName& name, Waits waits, Repairs& repairs);

}  // namespace kubenet
