// The routes in `ipam`.

#include "e2e/common.hpp"

namespace kubenet::lab {
namespace {

class Routes : public LabTest {
 protected:
  [[nodiscard]] Json with_routes(std::string_view routes) const {
    return dual_stack({{"cniVersion", "1.0.0"}, {"ipam", {{"routes", Json::parse(routes)}}}});
  }

  // The gateway that the pod sends to for each address, or "link".
  static Arguments next_hops(const Pod& pod, const Arguments& addresses) {
    Arguments hops;
    for (const std::string& address : addresses)
      hops.push_back(Json::parse(pod.sh("ip -json route get " + address)).at(0).value("gateway", "link"));
    return hops;
  }
};

TEST_F(Routes, OfTheConfigAreInstalledWithTheirAttributes) {
  const Pod pod = node.add(dual_stack(R"({"ipam": {"routes": [
      {"dst": "0.0.0.0/0"}, {"dst": "10.1.0.0/16"}, {"dst": "10.2.0.0/16", "gw": "10.244.0.9"}, {"dst": "fd01::/32"},
      {"dst": "10.3.0.0/16", "mtu": 1300, "advmss": 1200, "priority": 7, "table": 50}]}})"_json));
  EXPECT_THAT(lines_of(pod.sh("ip route show default")), ElementsAre(HasSubstr("via 10.244.0.1")));
  EXPECT_THAT(pod.sh("ip route get 10.1.2.3; ip route get 10.2.2.3; ip -6 route show fd01::/32"),
              AllOf(HasSubstr("10.1.2.3 via 10.244.0.1"), HasSubstr("10.2.2.3 via 10.244.0.9"),
                    HasSubstr("via fd00:244::1")));
  EXPECT_THAT(pod.sh("ip route show table 50"),
              AllOf(HasSubstr("10.3.0.0/16"), HasSubstr("metric 7 mtu 1300 advmss 1200")));
  EXPECT_TRUE(node.check(pod).accepted());
}

TEST_F(Routes, LeadWhereThoseOfTheReferenceBridgeLead) {
  const Arguments addresses{"10.1.0.1",    "10.244.0.200", "224.1.1.1",
                            "203.0.113.1", "fd01::1",      "fd00:244::200"};
  for (const char* routes :
       {R"([{"dst": "224.0.0.0/4", "gw": "0.0.0.0"}, {"dst": "10.1.0.0/16", "gw": "0.0.0.0"}])",
        R"([{"dst": "0.0.0.0/0", "gw": "0.0.0.0"}])",
        R"([{"dst": "10.244.0.0/24"}, {"dst": "fd00:244::/64"}])",
        R"([{"dst": "10.244.0.0/24", "gw": "10.244.0.99"}, {"dst": "10.1.0.0/16"}])",
        R"([{"dst": "10.244.0.0/24", "gw": "0.0.0.0"}])",
        R"([{"dst": "10.244.0.0/16"}, {"dst": "10.244.0.128/25"}, {"dst": "fd00:244::200/120"}])",
        R"([{"dst": "10.1.0.0/16", "gw": "10.244.0.98"}, {"dst": "10.1.0.0/16", "gw": "10.244.0.99"}])",
        R"([{"dst": "0.0.0.0/0", "gw": "10.244.0.99"}, {"dst": "::/0", "gw": "fe80::9"}])",
        R"([{"dst": "10.1.0.0/16", "gw": ""}, {"dst": "fd01::/32", "gw": null}])"}) {
    const Json config = with_routes(routes);
    const Pod ours = node.add(config);
    const Arguments hops = next_hops(ours, addresses);
    EXPECT_TRUE(node.check(ours).accepted()) << routes;
    const Pod theirs = node.add(patched(config, {{"ipMasq", false}}), {.plugin = reference("bridge")});
    EXPECT_EQ(hops, next_hops(theirs, addresses)) << routes;
  }
}

TEST_F(Routes, ToTheOwnSubnetSendNeighboursThroughTheNode) {
  const Pod neighbour = node.add(dual_stack());
  const Pod pod = node.add(with_routes(R"([{"dst": "10.244.0.0/24"}])"));
  EXPECT_THAT(next_hops(pod, {neighbour.address()}), ElementsAre(pod_gateway.v4));
  EXPECT_TRUE(arrives({pod, neighbour.address(), neighbour}));
}

TEST_F(Routes, WithAZeroGatewayAreOnTheLinkAndCheckedThere) {
  for (const DualStack& route : {DualStack{"10.1.0.0/16", "0.0.0.0"}, DualStack{"fd01::/32", "::"}}) {
    const auto& [destination, zero] = route;
    const Pod pod = node.add(with_routes(Json::array({{{"dst", destination}, {"gw", zero}}}).dump()));
    EXPECT_THAT(next_hops(pod, {destination.substr(0, destination.find('/'))}), ElementsAre("link"));
    EXPECT_TRUE(node.check(pod).accepted());
    pod.ip(fmt::format("route replace {} via {}", destination, pod_gateway[family_of(zero)]));
    EXPECT_TRUE(node.check(pod).refused(code::drift, {destination}));
  }
}

TEST_F(Routes, HaveAGatewayUnlessTheirScopeIsTheLink) {
  const Pod pod = node.add(
      with_routes(R"([{"dst": "10.1.0.0/16", "scope": 253}, {"dst": "10.2.0.0/16", "scope": 200}])"));
  EXPECT_THAT(next_hops(pod, {"10.1.0.1", "10.2.0.1"}), ElementsAre("link", pod_gateway.v4));
}

TEST_F(Routes, OfIpv6ToOnePlaceAreOneRouteWithEachGatewayOnce) {
  const Pod pod = node.add(with_routes(R"([{"dst": "fd01::/32", "gw": "fd00:244::8"},
      {"dst": "fd01::/32", "gw": "fd00:244::9"}, {"dst": "fd01::/32", "gw": "fd00:244::8"}])"));
  const Json listed = Json::parse(pod.sh("ip -6 -json route show fd01::/32"));
  ASSERT_EQ(listed.size(), 1) << listed;
  EXPECT_EQ(listed[0].at("nexthops").size(), 2) << listed;
  EXPECT_TRUE(node.check(pod).accepted());
}

}  // namespace
}  // namespace kubenet::lab
