// The kernel's routing decisions, as the netlink layer reports them.

#include "kubenet/netlink/route.hpp"
#include "support/host.hpp"

#include <gtest/gtest.h>

namespace kubenet::netlink {
namespace {

TEST(RouteTo, IsTheRouteAsItStandsInItsTable) {
  const lab::Sandbox sandbox;
  const lab::Host host{"router"};
  host.ip(R"(link set lo up
      link add eth0 up type bridge
      address add 192.0.2.1/24 dev eth0
      route add 10.0.0.0/8 via 192.0.2.2
      route add 10.1.0.0/16 via 192.0.2.3 table 300
      route add blackhole 10.2.0.0/16
      route add 2001:db8::/32 via fe80::1 dev eth0 table 300
      rule add table 300)");
  host.sh("ip -6 rule add table 300");
  const lab::Visit inside = host.visit();
  Socket socket = lab::must(Socket::open(Bus::route));
  const auto way_to = [&](std::string_view address) {
    const auto route = lab::must(route_to(socket, lab::must(IpAddress::parse(address))));
    return route ? fmt::format("{} table {}", *route, route->table) : "none";
  };
  EXPECT_EQ(way_to("192.0.2.9"), "192.0.2.0/24 table 254");
  EXPECT_EQ(way_to("10.9.9.9"), "10.0.0.0/8 via 192.0.2.2 table 254");
  EXPECT_EQ(way_to("10.1.9.9"), "10.1.0.0/16 via 192.0.2.3 table 300");
  EXPECT_EQ(way_to("2001:db8:5::9"), "2001:db8::/32 via fe80::1 table 300");
  for (const char* address : {"192.0.2.1", "::1", "10.2.0.1", "203.0.113.1", "fd00::1"})
    EXPECT_EQ(way_to(address), "none") << address;
}

}  // namespace
}  // namespace kubenet::netlink
