#include "kubenet/netlink/address.hpp"

#include "message.hpp"

#include <linux/if_addr.h>

namespace kubenet::netlink {
namespace {

std::optional<Address> read_address(const Reply<ifaddrmsg>& reply) {
  // IFA_ADDRESS is the other end's on a point-to-point link, which then has IFA_LOCAL too.
  const Bytes local = reply.attributes.bytes(IFA_LOCAL);
  const auto address = IpAddress::from_bytes(local.empty() ? reply.attributes.bytes(IFA_ADDRESS) : local);
  if (!address) return std::nullopt;
  return Address{.link = LinkIndex{static_cast<int>(reply.header.ifa_index)},
                 .cidr = {*address, reply.header.ifa_prefixlen},
                 .global = reply.header.ifa_scope < RT_SCOPE_LINK,
                 .tentative = (reply.header.ifa_flags & IFA_F_TENTATIVE) != 0,
                 .duplicate = (reply.header.ifa_flags & IFA_F_DADFAILED) != 0};
}

Message address_request(int type, int flags, const Link& link, const Cidr& cidr,
                        std::uint8_t address_flags = 0) {
  Message message{type, flags,
                  ifaddrmsg{.ifa_family = address_family(cidr.family()),
                            .ifa_prefixlen = static_cast<std::uint8_t>(cidr.length()),
                            .ifa_flags = address_flags,
                            .ifa_index = static_cast<std::uint32_t>(link.index)}};
  message.put_bytes(IFA_LOCAL, cidr.address().bytes());
  message.put_bytes(IFA_ADDRESS, cidr.address().bytes());
  return message;
}

}  // namespace

Result<std::vector<Address>> list_addresses(Socket& socket, std::optional<LinkIndex> link,
                                            std::optional<NamespaceId> elsewhere) {
  Message message{RTM_GETADDR, NLM_F_DUMP,
                  ifaddrmsg{.ifa_index = static_cast<std::uint32_t>(link.value_or(LinkIndex{}))}};
  message.put(IFA_TARGET_NETNSID, elsewhere);
  bool answered_for_here = false;
  auto found = socket.dump<Address>(message, [&](const nlmsghdr& raw) {
    const Reply<ifaddrmsg> reply{raw};
    const auto address = read_address(reply);
    answered_for_here |= address && !reply.attributes.get<NamespaceId>(IFA_TARGET_NETNSID);
    return address && link.value_or(address->link) == address->link ? address : std::nullopt;
  });
  if (elsewhere && answered_for_here) {
    return fail(Errc::io,
                "this kernel cannot list a pod's addresses from the node; kubenet needs Linux 4.20 or later");
  }
  return in_context(std::move(found), "cannot list addresses");
}

Status add_address(Socket& socket, const Link& link, const Cidr& cidr, DuplicateDetection detection) {
  const bool ipv4 = cidr.family() == Family::ipv4;
  const std::uint8_t flags = !ipv4 && detection == DuplicateDetection::skip ? IFA_F_NODAD : 0;
  Message message = address_request(RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, link, cidr, flags);
  if (ipv4 && cidr.length() < 31) message.put_bytes(IFA_BROADCAST, cidr.last().bytes());
  return in_context(socket.request(message), "cannot add the address {} to {}", cidr, link.name);
}

Status delete_address(Socket& socket, const Link& link, const Cidr& cidr) {
  const Status deleted = ignoring(socket.request(address_request(RTM_DELADDR, 0, link, cidr)), EADDRNOTAVAIL);
  return in_context(deleted, "cannot remove the address {} from {}", cidr, link.name);
}

}  // namespace kubenet::netlink
