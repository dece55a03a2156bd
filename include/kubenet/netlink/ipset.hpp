#pragma once

#include "kubenet/netlink/socket.hpp"

namespace kubenet::netlink {

// Whether the ipset that rules know by this index holds the address. It fails for a set whose members are
// more than an address or a range. The socket is one of Bus::netfilter.
Result<bool> ipset_holds(Socket& socket, std::uint16_t index, const IpAddress& address);

}  // namespace kubenet::netlink
