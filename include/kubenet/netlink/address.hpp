#pragma once

#include "kubenet/netlink/link.hpp"

namespace kubenet::netlink {

struct Address {
  LinkIndex link{};
  Cidr cidr;
  bool global = false;     // neither link-local nor loopback
  bool tentative = false;  // duplicate detection is still running
  bool duplicate = false;  // and has found another holder
};

enum class DuplicateDetection { skip, run };

// The addresses of one link or of all, here or in the namespace of a link's peer.
Result<std::vector<Address>> list_addresses(Socket& socket, std::optional<LinkIndex> link = {},
                                            std::optional<NamespaceId> elsewhere = {});

Status add_address(Socket& socket, const Link& link, const Cidr& cidr, DuplicateDetection detection);
Status delete_address(Socket& socket, const Link& link, const Cidr& cidr);

}  // namespace kubenet::netlink
