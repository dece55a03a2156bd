#pragma once

#include "kubenet/netlink/socket.hpp"

namespace kubenet::netlink {

struct Endpoint {
  IpAddress address;
  std::uint16_t port;
};

// A flow, as its first packet began it.
struct UdpFlow {
  Endpoint source;
  Endpoint destination;        // before any DNAT
  Endpoint translated_source;  // after any SNAT, and so where the answers are sent
};

// Deletes the tracked UDP flows that `is_stale` picks, so that their next packet meets the NAT rules anew.
// The socket is on Bus::netfilter.
Status forget_udp_flows(Socket& socket, const std::function<bool(const UdpFlow&)>& is_stale);

// Deletes every tracked connection, of any protocol, that has one of these addresses at either end.
Status forget_connections_of(Socket& socket, std::span<const IpAddress> addresses);

}  // namespace kubenet::netlink
