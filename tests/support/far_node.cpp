#include "support/far_node.hpp"

#include "support/packets.hpp"

namespace kubenet::lab {

DualStack far_address(int number) {
  return {fmt::format("198.19.0.{}", number), fmt::format("2001:db8:2::{}", number)};
}

void move_behind_router(const Outside& outside, const Node& node, int number) {
  const DualStack own = far_address(number);
  const DualStack router = far_address(254);
  outside.set_sysctl("ipv4/ip_forward", "1");
  outside.set_sysctl("ipv6/conf/all/forwarding", "1");
  outside.ip(fmt::format(R"(
      link set {0} nomaster
      address add {1}/24 dev {0}
      address add {2}/64 dev {0} nodad)",
                         node.name(), router.v4, router.v6));
  outside.sh(R"(nft 'table inet cloud { chain c { type filter hook prerouting priority -450;
      ip saddr 10.244.0.0/16 drop; ip daddr 10.244.0.0/16 drop;
      ip6 saddr fd00:244::/32 drop; ip6 daddr fd00:244::/32 drop;
      ip frag-off & 0x3fff != 0 drop; exthdr frag exists drop; }; }')");
  node.ip(fmt::format(R"(
      route delete default via {}
      route delete default via {}
      address flush dev eth0 scope global
      address add {}/24 dev eth0
      address add {}/64 dev eth0 nodad
      route add default via {}
      route add default via {})",
                      Outside::router.v4, Outside::router.v6, own.v4, own.v6, router.v4, router.v6));
  for (const Family family : both_families) {
    if (!arrives({node, router[family], outside})) throw std::runtime_error{node.name() + " has no router"};
  }
}

}  // namespace kubenet::lab
