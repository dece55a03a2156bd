#include "kubenet/netlink/conntrack.hpp"

#include "message.hpp"

#include <netinet/in.h>

#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>

namespace kubenet::netlink {
namespace {

struct Flow {
  FlowDestination destination;
  std::vector<std::uint8_t> tuple;  // as the kernel wrote it, to name the flow again
  std::optional<std::uint16_t> zone;
};

Message conntrack_request(int type, int flags, std::uint8_t family) {
  return {NFNL_SUBSYS_CTNETLINK << 8 | type, flags,
          nfgenmsg{.nfgen_family = family, .version = NFNETLINK_V0}};
}

std::optional<Flow> read_udp_flow(const nlmsghdr& message) {
  const Attributes entry = Reply<nfgenmsg>{message}.attributes;
  const Bytes tuple = entry.bytes(CTA_TUPLE_ORIG);
  const Attributes ip = Attributes{tuple}.nested(CTA_TUPLE_IP);
  const Attributes transport = Attributes{tuple}.nested(CTA_TUPLE_PROTO);
  const Bytes ipv4 = ip.bytes(CTA_IP_V4_DST);
  const auto address = IpAddress::from_bytes(ipv4.empty() ? ip.bytes(CTA_IP_V6_DST) : ipv4);
  const auto port = transport.get<std::uint16_t>(CTA_PROTO_DST_PORT);
  if (transport.get<Protocol>(CTA_PROTO_NUM) != Protocol::udp || !address || !port) return std::nullopt;
  return Flow{{*address, ntohs(*port)}, {tuple.begin(), tuple.end()}, entry.get<std::uint16_t>(CTA_ZONE)};
}

Status delete_flow(Socket& socket, const Flow& flow) {
  Message message =
      conntrack_request(IPCTNL_MSG_CT_DELETE, 0, address_family(flow.destination.address.family()));
  message.put_bytes(CTA_TUPLE_ORIG | NLA_F_NESTED, flow.tuple);
  message.put(CTA_ZONE, flow.zone);
  return ignoring(socket.request(message), ENOENT);
}

}  // namespace

Status forget_udp_flows(Socket& socket, const std::function<bool(const FlowDestination&)>& is_stale) {
  // One dump for both families: its cost is the walk of the kernel's whole hash table.
  auto stale = socket.dump<Flow>(conntrack_request(IPCTNL_MSG_CT_GET, NLM_F_DUMP, AF_UNSPEC),
                                 [&](const nlmsghdr& reply) {
                                   auto flow = read_udp_flow(reply);
                                   return flow && is_stale(flow->destination) ? flow : std::nullopt;
                                 });
  for (const Flow& flow :
       TRY(in_context(std::move(stale), "list UDP flows, which needs the module nf_conntrack_netlink"))) {
    TRY(in_context(delete_flow(socket, flow), "forget a UDP flow to port {}", flow.destination.port));
  }
  return {};
}

}  // namespace kubenet::netlink
