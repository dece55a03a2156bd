#pragma once

#include "kubenet/netlink/route.hpp"

namespace kubenet::netlink {

// A packet for the node to forward, without a mark and of no particular protocol or port.
struct ForwardedPacket {
  LinkName from;
  IpAddress source;
  IpAddress destination;
};

// The next hops that the routing rules and tables give it. The kernel would answer this only for a link
// that exists, holds the source's subnet and forwards already.
Result<std::vector<Route>> routes_for(Socket& socket, const ForwardedPacket& packet);

}  // namespace kubenet::netlink
