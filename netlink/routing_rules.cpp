#include "kubenet/netlink/routing_rules.hpp"

#include "message.hpp"

#include <linux/fib_rules.h>

namespace kubenet::netlink {
namespace {

// A rule of `ip rule` that applies to the packet.
struct RoutingRule {
  std::uint32_t priority = 0;
  std::uint8_t action = FR_ACT_TO_TBL;
  std::uint32_t table = main_table;
  std::uint32_t goes_to = 0;
  int suppressed_length = -1;  // a route with a prefix no longer than this is passed over
};

bool selects(const fib_rule_hdr& header, const Attributes& rule, const ForwardedPacket& packet) {
  const auto covers = [&](int type, unsigned length, const IpAddress& address) {
    const auto prefix = IpAddress::from_bytes(rule.bytes(type));
    return !prefix || Cidr{*prefix, length}.contains(address);
  };
  const auto has = [&](int type) { return !rule.bytes(type).empty(); };
  const auto number = [&](int type) { return rule.get<std::uint32_t>(type).value_or(0); };
  constexpr std::array narrower{FRA_OIFNAME,  FRA_TUN_ID,      FRA_L3MDEV,
                                FRA_IP_PROTO, FRA_SPORT_RANGE, FRA_DPORT_RANGE};
  bool has_newer_selector = false;  // such as the DSCP or the flow label
  rule.for_each([&](int type, Bytes) { has_newer_selector |= type > FRA_DPORT_RANGE; });
  // A forwarded packet counts as user 0's, and the range starts with its lowest user.
  return covers(FRA_SRC, header.src_len, packet.source) &&
         covers(FRA_DST, header.dst_len, packet.destination) &&
         (!has(FRA_IIFNAME) || rule.text(FRA_IIFNAME) == packet.from.str()) &&
         (number(FRA_FWMARK) & number(FRA_FWMASK)) == 0 && number(FRA_UID_RANGE) == 0 && header.tos == 0 &&
         std::ranges::none_of(narrower, has) && !has_newer_selector;
}

// In the order of their priorities.
Result<std::vector<RoutingRule>> rules_for(Socket& socket, const ForwardedPacket& packet) {
  const std::uint8_t family = address_family(packet.destination.family());
  const auto read = [&](const nlmsghdr& reply) -> std::optional<RoutingRule> {
    const auto [header, rule] = Reply<fib_rule_hdr>{reply};
    const bool is_inverted = (header.flags & FIB_RULE_INVERT) != 0;
    if (header.family != family || selects(header, rule, packet) == is_inverted) return std::nullopt;
    return RoutingRule{.priority = rule.get<std::uint32_t>(FRA_PRIORITY).value_or(0),
                       .action = header.action,
                       .table = rule.get<std::uint32_t>(FRA_TABLE).value_or(header.table),
                       .goes_to = rule.get<std::uint32_t>(FRA_GOTO).value_or(0),
                       .suppressed_length = rule.get<int>(FRA_SUPPRESS_PREFIXLEN).value_or(-1)};
  };
  auto rules = socket.dump<RoutingRule>({RTM_GETRULE, NLM_F_DUMP, fib_rule_hdr{.family = family}}, read);
  // A kernel without policy routing has only the main table.
  if (failed_with(rules, EAFNOSUPPORT, EOPNOTSUPP)) return std::vector{RoutingRule{}};
  return in_context(std::move(rules), "cannot list the routing rules");
}

// The longest prefix wins, and then the lowest priority.
std::vector<Route> best_routes(std::vector<Route> routes, std::uint32_t table, const IpAddress& destination) {
  std::erase_if(routes, [&](const Route& route) {
    return route.table != table || !route.destination.contains(destination);
  });
  if (routes.empty()) return routes;
  const auto rank = [](const Route& route) {
    return std::pair{-static_cast<int>(route.destination.length()), route.priority.value_or(0)};
  };
  const auto best = rank(std::ranges::min(routes, {}, rank));
  std::erase_if(routes, [&](const Route& route) { return rank(route) != best; });
  return routes;
}

}  // namespace

Result<std::vector<Route>> routes_for(Socket& socket, const ForwardedPacket& packet) {
  const std::vector<Route> routes = TRY(list_routes(socket, packet.destination.family()));
  std::uint32_t resume_at = 0;
  for (const RoutingRule& rule : TRY(rules_for(socket, packet))) {
    if (rule.priority < resume_at) continue;
    if (rule.action == FR_ACT_GOTO) resume_at = rule.goes_to;
    if (rule.action == FR_ACT_GOTO || rule.action == FR_ACT_NOP) continue;
    if (rule.action != FR_ACT_TO_TBL) break;
    std::vector<Route> best = best_routes(routes, rule.table, packet.destination);
    if (!best.empty() && static_cast<int>(best.front().destination.length()) > rule.suppressed_length)
      return best;
  }
  return std::vector<Route>{};
}

}  // namespace kubenet::netlink
