#pragma once

#include "kubenet/netlink/link.hpp"

namespace kubenet::netlink {

// A permanent pairing of an address and a MAC on one link.
struct Neighbour {
  enum class Table : std::uint8_t {
    neighbours,  // gives the MAC of an address
    fdb,         // of a VXLAN link: gives the address to which frames for a MAC are sent
  };

  Table table;
  LinkIndex link;
  IpAddress address;
  MacAddress mac;

  [[nodiscard]] std::string str() const;
  auto operator<=>(const Neighbour&) const = default;
};

// Those of both tables.
Result<std::vector<Neighbour>> list_neighbours(Socket& socket, LinkIndex link);

// The entry that has the same key, which is a neighbour's address and an FDB entry's MAC. Before Linux 5.0:
// EOPNOTSUPP.
Result<std::optional<Neighbour>> find_neighbour(Socket& socket, const Neighbour& like);

// Whether the kernel is asking for the MAC of this address in vain, or has given up.
Result<bool> is_unanswered(Socket& socket, LinkIndex link, const IpAddress& address);

// In place of any entry with the same key.
Status set_neighbour(Socket& socket, const Neighbour& entry);
Status delete_neighbour(Socket& socket, const Neighbour& entry);

}  // namespace kubenet::netlink
