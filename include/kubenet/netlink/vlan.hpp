#pragma once

#include "kubenet/netlink/link.hpp"

namespace kubenet::netlink {

enum class Tagging {
  tagged,
  untagged,  // frames leave without a tag
  native,    // and those that arrive without one belong here
};

// A bridge port's VLANs, by id.
using Vlans = std::map<std::uint16_t, Tagging>;

Result<Vlans> port_vlans(Socket& socket, const Link& port);

// Adds to the port's VLANs, or changes their tagging.
Status add_vlans(Socket& socket, const Link& port, const Vlans& vlans);
Status delete_vlans(Socket& socket, const Link& port, const Vlans& vlans);

}  // namespace kubenet::netlink
