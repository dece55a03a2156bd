#pragma once

#include "kubenet/netlink/socket.hpp"

namespace kubenet::netlink {

// Where a flow's first packet was going, before any DNAT.
struct FlowDestination {
  IpAddress address;
  std::uint16_t port;
};

// Deletes the tracked UDP flows that `is_stale` picks, so that their next packet meets the NAT rules anew.
// The socket is on Bus::netfilter.
Status forget_udp_flows(Socket& socket, const std::function<bool(const FlowDestination&)>& is_stale);

}  // namespace kubenet::netlink
