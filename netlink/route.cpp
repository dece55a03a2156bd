#include "kubenet/netlink/route.hpp"

#include "kubenet/base/collections.hpp"
#include "message.hpp"

namespace kubenet::netlink {
namespace {

// One route for each next hop in an RTA_MULTIPATH attribute.
std::vector<Route> with_each_hop(Route route, Bytes hops) {
  std::vector<Route> routes;
  while (const auto hop = value_of<rtnexthop>(hops)) {
    if (hop->rtnh_len < sizeof *hop || hop->rtnh_len > hops.size()) break;
    const Attributes attributes{hops.first(hop->rtnh_len).subspan(sizeof *hop)};
    route.link = LinkIndex{hop->rtnh_ifindex};
    route.gateway = IpAddress::from_bytes(attributes.bytes(RTA_GATEWAY));
    routes.push_back(route);
    hops = hops.subspan(hop->rtnh_len);
  }
  return routes;
}

std::optional<std::vector<Route>> read_routes(const nlmsghdr& message, Family family) {
  const auto [header, attributes] = Reply<rtmsg>{message};
  // Asked for a family that it lacks, the kernel lists all the others.
  if (header.rtm_type != RTN_UNICAST || header.rtm_family != address_family(family)) return std::nullopt;
  const Attributes metrics = attributes.nested(RTA_METRICS);
  const Route route{
      .destination = {IpAddress::from_bytes(attributes.bytes(RTA_DST)).value_or(IpAddress{family}),
                      header.rtm_dst_len},
      .gateway = IpAddress::from_bytes(attributes.bytes(RTA_GATEWAY)),
      .link = attributes.get<LinkIndex>(RTA_OIF),
      .table = attributes.get<std::uint32_t>(RTA_TABLE).value_or(header.rtm_table),
      .priority = attributes.get<std::uint32_t>(RTA_PRIORITY),
      .mtu = metrics.get<std::uint32_t>(RTAX_MTU),
      .advertised_mss = metrics.get<std::uint32_t>(RTAX_ADVMSS),
      .scope = header.rtm_scope,
      .origin = RouteOrigin{header.rtm_protocol},
      .on_link = (header.rtm_flags & RTNH_F_ONLINK) != 0};
  const Bytes hops = attributes.bytes(RTA_MULTIPATH);
  return hops.empty() ? std::vector{route} : with_each_hop(route, hops);
}

Result<std::vector<Route>> dump_routes(Socket& socket, Family family, std::uint8_t table,
                                       RouteOrigin origin = {}) {
  const Message message{RTM_GETROUTE, NLM_F_DUMP,
                        rtmsg{.rtm_family = address_family(family),
                              .rtm_table = table,
                              .rtm_protocol = static_cast<std::uint8_t>(origin)}};
  auto groups = socket.dump<std::vector<Route>>(
      message, [&](const nlmsghdr& reply) { return read_routes(reply, family); });
  std::vector<Route> routes;
  if (failed_with(groups, ENOENT)) return routes;  // a table comes into being with its first route
  for (auto& group : TRY(in_context(std::move(groups), "cannot list the routes")))
    append(routes, std::move(group));
  return routes;
}

Message route_request(int type, int flags, const Route& route) {
  const std::uint8_t natural_scope = route.gateway ? RT_SCOPE_UNIVERSE : RT_SCOPE_LINK;
  Message message{type, flags,
                  rtmsg{.rtm_family = address_family(route.destination.family()),
                        .rtm_dst_len = static_cast<std::uint8_t>(route.destination.length()),
                        .rtm_protocol = static_cast<std::uint8_t>(route.origin),
                        .rtm_scope = route.scope.value_or(natural_scope),
                        .rtm_type = RTN_UNICAST,
                        .rtm_flags = route.on_link ? RTNH_F_ONLINK : 0U}};
  message.put_bytes(RTA_DST, route.destination.first().bytes());
  if (route.gateway) message.put_bytes(RTA_GATEWAY, route.gateway->bytes());
  message.put(RTA_OIF, route.link);
  message.put(RTA_TABLE, route.table);
  message.put(RTA_PRIORITY, route.priority);
  if (route.mtu || route.advertised_mss) {
    message.nest(RTA_METRICS, [&] {
      message.put(RTAX_MTU, route.mtu);
      message.put(RTAX_ADVMSS, route.advertised_mss);
    });
  }
  return message;
}

Message lookup_request(const RouteQuery& query, unsigned flags) {
  const auto bits = static_cast<std::uint8_t>(query.destination.bits());
  Message message{RTM_GETROUTE, 0,
                  rtmsg{.rtm_family = address_family(query.destination.family()),
                        .rtm_dst_len = bits,
                        .rtm_src_len = query.source ? bits : std::uint8_t{0},
                        .rtm_flags = flags}};
  message.put_bytes(RTA_DST, query.destination.bytes());
  if (query.source) message.put_bytes(RTA_SRC, query.source->bytes());
  message.put(RTA_IIF, query.in);
  if (query.mark != 0) message.put(RTA_MARK, query.mark);
  return message;
}

// Hands over the kernel's routing decision for an address, if packets to it go anywhere.
Status look_up(Socket& socket, const IpAddress& address, unsigned flags, const Socket::Handler& handler) {
  const Status found = socket.request(lookup_request({address}, flags), handler);
  // No route, an unreachable, prohibit or blackhole route, and no such family.
  return in_context(ignoring(found, ENETUNREACH, EHOSTUNREACH, EACCES, EINVAL, EOPNOTSUPP),
                    "cannot look up the route to {}", address);
}

}  // namespace

std::string Route::str() const {
  return gateway ? fmt::format("{} via {}", destination, *gateway) : destination.str();
}

Result<std::vector<Route>> list_routes(Socket& socket, Family family) {
  return dump_routes(socket, family, RT_TABLE_UNSPEC);
}

Result<std::vector<Route>> main_routes_from(Socket& socket, Family family, RouteOrigin origin) {
  return dump_routes(socket, family, RT_TABLE_MAIN, origin);
}

Result<std::vector<Route>> default_routes(Socket& socket, Family family) {
  auto routes = TRY(dump_routes(socket, family, RT_TABLE_MAIN));
  std::erase_if(routes, [](const Route& route) {
    return route.destination.length() != 0 || route.table != main_table;
  });
  std::ranges::stable_sort(routes, {}, [](const Route& route) { return route.priority.value_or(0); });
  return routes;
}

Status add_route(Socket& socket, const Route& route) {
  return add_route(socket, route, route.destination.family() == Family::ipv4 ? Rank::last : Rank::alone);
}

Status add_route(Socket& socket, const Route& route, Rank rank) {
  const int flags = (rank == Rank::alone ? NLM_F_EXCL : 0) | (rank == Rank::last ? NLM_F_APPEND : 0);
  const Message message = route_request(RTM_NEWROUTE, NLM_F_CREATE | flags, route);
  return in_context(socket.request(message), "cannot add the route to {}", route);
}

Status delete_route(Socket& socket, const Route& route) {
  const Status deleted = ignoring(socket.request(route_request(RTM_DELROUTE, 0, route)), ESRCH);
  return in_context(deleted, "cannot remove the route to {}", route);
}

Result<std::optional<Route>> route_to(Socket& socket, const IpAddress& address) {
  // Unless asked, IPv4 calls every table the main one. IPv6 refuses the question.
  const unsigned real_table = address.family() == Family::ipv4 ? RTM_F_LOOKUP_TABLE : 0;
  std::optional<Route> route;
  TRY(look_up(socket, address, RTM_F_FIB_MATCH | real_table, [&](const nlmsghdr& reply) {
    const auto hops = read_routes(reply, address.family());
    if (hops && !hops->empty()) route = hops->front();
  }));
  return route;
}

Result<std::optional<Route>> route_for(Socket& socket, const RouteQuery& query) {
  const Family family = query.destination.family();
  const auto ask = [&](unsigned flags) -> Result<std::optional<Route>> {
    std::optional<Route> route;
    TRY(socket.request(lookup_request(query, flags), [&](const nlmsghdr& reply) {
      if (const auto hops = read_routes(reply, family); hops && !hops->empty()) route = hops->front();
    }));
    return route;
  };
  std::optional<Route> taken = TRY(ask(family == Family::ipv4 ? RTM_F_LOOKUP_TABLE : 0));
  // That answer is about the one address.
  const std::optional<Route> listed = TRY(ask(RTM_F_FIB_MATCH));
  if (taken && listed) taken->destination = listed->destination;
  return taken;
}

Result<bool> is_local(Socket& socket, const IpAddress& address) {
  bool local = false;
  TRY(look_up(socket, address, 0,
              [&](const nlmsghdr& reply) { local = Reply<rtmsg>{reply}.header.rtm_type == RTN_LOCAL; }));
  return local;
}

Result<std::optional<LinkIndex>> link_holding(Socket& socket, const IpAddress& address) {
  std::optional<LinkIndex> link;
  TRY(look_up(socket, address, RTM_F_FIB_MATCH, [&](const nlmsghdr& message) {
    const Reply<rtmsg> reply{message};
    if (reply.header.rtm_type == RTN_LOCAL) link = reply.attributes.get<LinkIndex>(RTA_OIF);
  }));
  return link;
}

}  // namespace kubenet::netlink
