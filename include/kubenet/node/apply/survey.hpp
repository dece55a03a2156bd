#pragma once

#include "kubenet/netlink/link.hpp"
#include "kubenet/node/model/attachment.hpp"

// Which addresses pods hold, by the kernel's word and whatever has become of the leases.
namespace kubenet {

// A veth that leads to another namespace.
struct Holder {
  netlink::Link port;
  std::vector<IpAddress> addresses;

  // Attached by another plugin.
  [[nodiscard]] bool is_guest() const { return !AttachmentId::of_veth(port.name); }
};

bool leads_to_pod(const netlink::Link& link);
Result<std::vector<IpAddress>> addresses_behind(netlink::Socket& socket, const netlink::Link& port);
Result<std::vector<Holder>> survey(netlink::Socket& socket);

}  // namespace kubenet
