#include "kubenet/netlink/neighbour.hpp"

#include "kubenet/base/collections.hpp"
#include "message.hpp"

#include <linux/neighbour.h>
#include <sys/socket.h>

namespace kubenet::netlink {
namespace {

std::optional<Neighbour> read_neighbour(const nlmsghdr& message, LinkIndex link) {
  const auto [header, attributes] = Reply<ndmsg>{message};
  const bool is_fdb = header.ndm_family == AF_BRIDGE;
  const auto address = IpAddress::from_bytes(attributes.bytes(NDA_DST));
  const auto mac = MacAddress::from_bytes(attributes.bytes(NDA_LLADDR));
  if (!address || !mac || LinkIndex{header.ndm_ifindex} != link) return std::nullopt;
  if ((header.ndm_state & NUD_PERMANENT) == 0) return std::nullopt;
  return Neighbour{is_fdb ? Neighbour::Table::fdb : Neighbour::Table::neighbours, link, *address, *mac};
}

// A request that names the entry by its key, and gives its value only to make it.
Message neighbour_request(int type, const Neighbour& entry) {
  const bool is_fdb = entry.table == Neighbour::Table::fdb;
  const bool makes = type == RTM_NEWNEIGH;
  ndmsg header{.ndm_family = address_family(entry.address.family()),
               .ndm_ifindex = static_cast<int>(entry.link)};
  if (is_fdb) header.ndm_family = AF_BRIDGE;
  if (is_fdb) header.ndm_flags = NTF_SELF;
  if (makes) header.ndm_state = NUD_PERMANENT;
  Message message{type, makes ? NLM_F_CREATE | NLM_F_REPLACE : 0, header};
  if (makes || !is_fdb) message.put_bytes(NDA_DST, entry.address.bytes());
  if (makes || is_fdb) message.put_bytes(NDA_LLADDR, entry.mac.bytes());
  return message;
}

}  // namespace

std::string Neighbour::str() const {
  return table == Table::fdb ? fmt::format("FDB entry {} to {}", mac, address)
                             : fmt::format("neighbour {} at {}", address, mac);
}

Result<std::vector<Neighbour>> list_neighbours(Socket& socket, LinkIndex link) {
  std::vector<Neighbour> all;
  for (const std::uint8_t family : std::array<std::uint8_t, 2>{AF_UNSPEC, AF_BRIDGE}) {
    Message message{RTM_GETNEIGH, NLM_F_DUMP, ndmsg{.ndm_family = family}};
    message.put(NDA_IFINDEX, link);
    const auto read = [link](const nlmsghdr& reply) { return read_neighbour(reply, link); };
    append(all, TRY(in_context(socket.dump<Neighbour>(message, read), "cannot list the neighbours")));
  }
  return all;
}

Result<std::optional<Neighbour>> find_neighbour(Socket& socket, const Neighbour& like) {
  std::optional<Neighbour> found;
  const Status asked = socket.request(neighbour_request(RTM_GETNEIGH, like), [&](const nlmsghdr& reply) {
    found = read_neighbour(reply, like.link);
  });
  TRY(in_context(ignoring(asked, ENOENT), "cannot look up the {}", like));
  return found;
}

Result<bool> is_unanswered(Socket& socket, LinkIndex link, const IpAddress& address) {
  bool unanswered = false;
  const Message request = neighbour_request(RTM_GETNEIGH, {Neighbour::Table::neighbours, link, address});
  const Status asked = socket.request(request, [&](const nlmsghdr& reply) {
    unanswered = (Reply<ndmsg>{reply}.header.ndm_state & (NUD_INCOMPLETE | NUD_FAILED)) != 0;
  });
  TRY(in_context(ignoring(asked, ENOENT), "cannot look up the neighbour {}", address));
  return unanswered;
}

Status set_neighbour(Socket& socket, const Neighbour& entry) {
  return in_context(socket.request(neighbour_request(RTM_NEWNEIGH, entry)), "cannot add the {}", entry);
}

Status delete_neighbour(Socket& socket, const Neighbour& entry) {
  const Status deleted = ignoring(socket.request(neighbour_request(RTM_DELNEIGH, entry)), ENOENT);
  return in_context(deleted, "cannot remove the {}", entry);
}

}  // namespace kubenet::netlink
