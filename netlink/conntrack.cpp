#include "kubenet/netlink/conntrack.hpp"

#include "message.hpp"

#include <netinet/in.h>

#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>

namespace kubenet::netlink {
namespace {

struct TrackedFlow {
  UdpFlow ends;
  std::vector<std::uint8_t> tuple;  // as the kernel wrote it, to name the flow again
  std::optional<std::uint16_t> zone;
};

Message conntrack_request(int type, int flags, std::uint8_t family) {
  return {NFNL_SUBSYS_CTNETLINK << 8 | type, flags,
          nfgenmsg{.nfgen_family = family, .version = NFNETLINK_V0}};
}

enum class End { source, destination };

std::optional<Endpoint> read_udp_end(const Attributes& tuple, End end) {
  const bool is_source = end == End::source;
  const Attributes ip = tuple.nested(CTA_TUPLE_IP);
  const Attributes transport = tuple.nested(CTA_TUPLE_PROTO);
  if (transport.get<Protocol>(CTA_PROTO_NUM) != Protocol::udp) return std::nullopt;
  const Bytes ipv4 = ip.bytes(is_source ? CTA_IP_V4_SRC : CTA_IP_V4_DST);
  const auto address =
      IpAddress::from_bytes(ipv4.empty() ? ip.bytes(is_source ? CTA_IP_V6_SRC : CTA_IP_V6_DST) : ipv4);
  const auto port = transport.get<std::uint16_t>(is_source ? CTA_PROTO_SRC_PORT : CTA_PROTO_DST_PORT);
  if (!address || !port) return std::nullopt;
  return Endpoint{*address, ntohs(*port)};
}

std::optional<TrackedFlow> read_udp_flow(const nlmsghdr& message) {
  const Attributes entry = Reply<nfgenmsg>{message}.attributes;
  const Bytes tuple = entry.bytes(CTA_TUPLE_ORIG);
  const auto source = read_udp_end(Attributes{tuple}, End::source);
  if (!source) return std::nullopt;
  const auto destination = read_udp_end(Attributes{tuple}, End::destination);
  const auto answered = read_udp_end(entry.nested(CTA_TUPLE_REPLY), End::destination);
  if (!destination || !answered) return std::nullopt;
  return TrackedFlow{
      {*source, *destination, *answered}, {tuple.begin(), tuple.end()}, entry.get<std::uint16_t>(CTA_ZONE)};
}

Status delete_flow(Socket& socket, const TrackedFlow& flow) {
  Message message =
      conntrack_request(IPCTNL_MSG_CT_DELETE, 0, address_family(flow.ends.destination.address.family()));
  message.put_bytes(CTA_TUPLE_ORIG | NLA_F_NESTED, flow.tuple);
  message.put(CTA_ZONE, flow.zone);
  return ignoring(socket.request(message), ENOENT);
}

}  // namespace

Status forget_udp_flows(Socket& socket, const std::function<bool(const UdpFlow&)>& is_stale) {
  // One dump for both families: its cost is the walk of the kernel's whole hash table.
  auto stale = socket.dump<TrackedFlow>(conntrack_request(IPCTNL_MSG_CT_GET, NLM_F_DUMP, AF_UNSPEC),
                                        [&](const nlmsghdr& reply) {
                                          auto flow = read_udp_flow(reply);
                                          return flow && is_stale(flow->ends) ? flow : std::nullopt;
                                        });
  for (const TrackedFlow& flow :
       TRY(in_context(std::move(stale), "list UDP flows, which needs the module nf_conntrack_netlink"))) {
    TRY(in_context(delete_flow(socket, flow), "forget a UDP flow to port {}", flow.ends.destination.port));
  }
  return {};
}

}  // namespace kubenet::netlink
