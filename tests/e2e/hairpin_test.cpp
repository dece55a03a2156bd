// The three hairpin modes, as a pod meets them through a Service.

#include "e2e/common.hpp"

namespace kubenet::lab {
namespace {

class Hairpin : public BackendTest {
 protected:
  // A pod behind the balancer address, whose own connections to it are masqueraded as kube-proxy does it.
  Pod serve(const Json& changes) {
    filter_bridged_traffic();
    Pod pod = node.add(dual_stack(changes));
    for (const Family family : both_families) {
      node.forward(balancer[family], {Protocol::tcp, 80}, pod);
      node.forward(balancer[family], {Protocol::udp, 53}, pod);
      node.sh(fmt::format("{0} -t nat -I POSTROUTING -s {1} -d {1} -j MASQUERADE", iptables(family),
                          pod.address(family)));
    }
    return pod;
  }

  void expect_each_packet_once(const Pod& server) {
    const Pod client = node.add(server.config);
    for (const Family family : both_families) {
      EXPECT_TRUE(arrives({server, balancer[family], server})) << balancer[family];
      const Socket sink{server, Protocol::udp, any_address(family), 80};
      for (const Pod* sender : {&server, &client}) {
        const Socket socket{*sender, Protocol::udp, any_address(family)};
        for (int n = 0; n < 5; ++n) socket.send_to(balancer[family], 53);
        for (int n = 0; n < 5; ++n) socket.send_to(server.address(family), 80);
      }
      EXPECT_EQ(sink.drain(), 20) << balancer[family];
    }
    EXPECT_TRUE(arrives({server, Outside::stranger.v4, outside}));
    EXPECT_TRUE(node.check(server).accepted());
  }

  [[nodiscard]] int promiscuity() const { return node.link("cbr0")["promiscuity"]; }
};
ON_BOTH_BACKENDS(Hairpin);

TEST_P(Hairpin, ThroughTheVeth) {
  expect_each_packet_once(serve({{"hairpinMode", "hairpin-veth"}}));
  EXPECT_EQ(promiscuity(), 0);
}

TEST_P(Hairpin, ThroughAPromiscuousBridge) {
  expect_each_packet_once(serve({{"hairpinMode", "promiscuous-bridge"}}));
  EXPECT_EQ(promiscuity(), 1);
}

TEST_P(Hairpin, PromiscModeMeansTheSame) {
  expect_each_packet_once(serve({{"hairpinMode", nullptr}, {"promiscMode", true}}));
  EXPECT_EQ(promiscuity(), 1);
}

TEST_P(Hairpin, NoneServesOthersAlone) {
  const Pod server = serve({{"hairpinMode", "none"}});
  EXPECT_TRUE(arrives({node.add(server.config), balancer.v4, server}));
  EXPECT_TRUE(blocked({server, balancer.v4, server}));
  EXPECT_EQ(promiscuity(), 0);
}

}  // namespace
}  // namespace kubenet::lab
