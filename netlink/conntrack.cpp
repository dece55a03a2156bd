#include "kubenet/netlink/conntrack.hpp"

#include "kubenet/base/collections.hpp"
#include "message.hpp"

#include <netinet/in.h>

#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>

namespace kubenet::netlink {
namespace {

struct Tracked {
  Family family;
  std::vector<std::uint8_t> tuple;  // as the kernel wrote it, to name the connection again
  std::optional<std::uint16_t> zone;
};

Message conntrack_request(int type, int flags, std::uint8_t family) {
  return {NFNL_SUBSYS_CTNETLINK << 8 | type, flags,
          nfgenmsg{.nfgen_family = family, .version = NFNETLINK_V0}};
}

enum class End { source, destination };

std::optional<IpAddress> read_address(const Attributes& tuple, End end) {
  const bool is_source = end == End::source;
  const Attributes ip = tuple.nested(CTA_TUPLE_IP);
  const Bytes ipv4 = ip.bytes(is_source ? CTA_IP_V4_SRC : CTA_IP_V4_DST);
  return IpAddress::from_bytes(ipv4.empty() ? ip.bytes(is_source ? CTA_IP_V6_SRC : CTA_IP_V6_DST) : ipv4);
}

std::optional<Endpoint> read_udp_end(const Attributes& tuple, End end) {
  const Attributes transport = tuple.nested(CTA_TUPLE_PROTO);
  if (transport.get<Protocol>(CTA_PROTO_NUM) != Protocol::udp) return std::nullopt;
  const auto address = read_address(tuple, end);
  const auto port =
      transport.get<std::uint16_t>(end == End::source ? CTA_PROTO_SRC_PORT : CTA_PROTO_DST_PORT);
  if (!address || !port) return std::nullopt;
  return Endpoint{*address, ntohs(*port)};
}

// One dump for both families: its cost is the walk of the kernel's whole hash table.
Status forget_where(
    Socket& socket,
    const std::function<bool(const Attributes& original, const Attributes& reply)>& is_stale) {
  const auto pick = [&](const nlmsghdr& message) -> std::optional<Tracked> {
    const auto [header, entry] = Reply<nfgenmsg>{message};
    const Bytes tuple = entry.bytes(CTA_TUPLE_ORIG);
    if (!is_stale(Attributes{tuple}, entry.nested(CTA_TUPLE_REPLY))) return std::nullopt;
    return Tracked{header.nfgen_family == AF_INET ? Family::ipv4 : Family::ipv6,
                   {tuple.begin(), tuple.end()},
                   entry.get<std::uint16_t>(CTA_ZONE)};
  };
  auto stale = socket.dump<Tracked>(conntrack_request(IPCTNL_MSG_CT_GET, NLM_F_DUMP, AF_UNSPEC), pick);
  for (const Tracked& connection : TRY(in_context(
           std::move(stale), "cannot list connections, which needs the module nf_conntrack_netlink"))) {
    Message message = conntrack_request(IPCTNL_MSG_CT_DELETE, 0, address_family(connection.family));
    message.put_bytes(CTA_TUPLE_ORIG | NLA_F_NESTED, connection.tuple);
    message.put(CTA_ZONE, connection.zone);
    TRY(in_context(ignoring(socket.request(message), ENOENT), "cannot forget a connection"));
  }
  return {};
}

}  // namespace

Status forget_udp_flows(Socket& socket, const std::function<bool(const UdpFlow&)>& is_stale) {
  return forget_where(socket, [&](const Attributes& original, const Attributes& reply) {
    const auto source = read_udp_end(original, End::source);
    if (!source) return false;
    const auto destination = read_udp_end(original, End::destination);
    const auto answered = read_udp_end(reply, End::destination);
    return destination && answered && is_stale({*source, *destination, *answered});
  });
}

// Whatever NAT lies between them, each end sends from its own address.
Status forget_connections_of(Socket& socket, std::span<const IpAddress> addresses) {
  return forget_where(socket, [&](const Attributes& original, const Attributes& reply) {
    return contains(addresses, read_address(original, End::source)) ||
           contains(addresses, read_address(reply, End::source));
  });
}

}  // namespace kubenet::netlink
