// VLANs. Kernels without bridge VLAN filtering skip these; scripts/test-kernel boots one that has it.

#include "e2e/common.hpp"

namespace kubenet::lab {
namespace {

bool filters_vlans(const Host& host) {
  return host.succeeds("ip link add probe type bridge vlan_filtering 1; ip link delete probe");
}

class Vlans : public LabTest {
 protected:
  Vlans() {
    if (!filters_vlans(node)) skip("this kernel has no bridge VLAN filtering");
  }

  [[nodiscard]] Json switched(const Json& changes) const {
    return patched(dual_stack({{"isDefaultGateway", false}, {"ipMasq", false}}), changes);
  }

  // Such as "1 untagged", "10 native" and "20".
  [[nodiscard]] Arguments memberships(const Pod& pod) const {
    const Json ports = Json::parse(node.sh("bridge -json vlan show dev " + node.port_of(pod)));
    Arguments all;
    for (const Json& entry : ports.at(0).at("vlans")) {
      const Arguments flags = entry.value("flags", Arguments{});
      all.push_back(entry["vlan"].dump() + (flags.size() == 2 ? " native"
                                            : flags.empty()   ? ""
                                                              : " untagged"));
    }
    return all;
  }
};

TEST_F(Vlans, SeparatePodsOfOneBridge) {
  const Pod pod = node.add(switched({{"vlan", 10}}));
  const Pod same = node.add(switched({{"vlan", 10}}));
  const Pod other = node.add(switched({{"vlan", 20}}));
  const Pod untagged = node.add(switched(Json::object()));
  for (const Family family : both_families) {
    EXPECT_TRUE(arrives({pod, same.address(family), same}));
    EXPECT_TRUE(blocked({pod, other.address(family), other}));
    EXPECT_TRUE(blocked({pod, untagged.address(family), untagged}));
  }
}

TEST_F(Vlans, MembershipsFollowTheKeys) {
  const Json trunk = R"({"vlanTrunk": [{"id": 30}, {"minID": 20, "maxID": 21}]})"_json;
  EXPECT_THAT(memberships(node.add(switched({{"vlan", 10}, {"preserveDefaultVlan", true}}))),
              ElementsAre("1 untagged", "10 native"));
  EXPECT_THAT(memberships(node.add(switched({{"vlan", 10}, {"preserveDefaultVlan", false}}))),
              ElementsAre("10 native"));
  EXPECT_THAT(memberships(node.add(switched(trunk))), ElementsAre("1 native", "20", "21", "30"));
  EXPECT_THAT(memberships(node.add(switched(patched(trunk, {{"vlan", 10}, {"preserveDefaultVlan", false}})))),
              ElementsAre("10 native", "20", "21", "30"));
  EXPECT_THAT(memberships(node.add(switched(R"({"vlanTrunk": [{"minID": 2, "maxID": 4094}]})"_json))),
              SizeIs(4094));
}

TEST_F(Vlans, ATrunkCarriesItsOwnTagsAlone) {
  const Pod trunk = node.add(switched(R"({"vlanTrunk": [{"id": 10}], "ipam": null, "name": "trunk"})"_json));
  for (const int vlan : {10, 20}) {
    const Pod pod = node.add(switched({{"vlan", vlan}}));
    trunk.ip(fmt::format(
        "link add tagged link eth0 up type vlan id {}\naddress add 10.244.0.200/24 dev tagged", vlan));
    const Flow flow{trunk, pod.address(), pod};
    EXPECT_TRUE(vlan == 10 ? arrives(flow) : blocked(flow)) << vlan;
    trunk.ip("link delete tagged");
  }
}

TEST_F(Vlans, EachHasItsOwnGateway) {
  const Pod pod = node.add(dual_stack(patched({{"vlan", 10}}, host_ports({mapping(8080)}))));
  const Pod other = node.add(network(patched(second_network(), {{"bridge", "cbr0"}, {"vlan", 20}})));
  EXPECT_THAT(node.addresses("cbr0"), IsEmpty());
  EXPECT_THAT(node.addresses("cbr0.10"), ElementsAre("10.244.0.1/24", "fd00:244::1/64"));
  EXPECT_EQ(pod.result["interfaces"].back()["name"], "cbr0.10");
  for (const Family family : both_families) {
    EXPECT_EQ(source_seen({pod, Outside::stranger[family], outside}), node.address(family));
    EXPECT_TRUE(arrives({outside, node.address(family), pod, 8080}));
  }
  EXPECT_TRUE(arrives({node, "127.0.0.1", pod, 8080}));
  EXPECT_TRUE(arrives({other, pod.address(), pod}));
}

TEST_F(Vlans, ForwardAcceptCoversTheGateway) {
  node.sh("iptables -P FORWARD DROP");
  EXPECT_TRUE(
      arrives({node.add(network({{"vlan", 10}, {"forwardAccept", true}})), Outside::stranger.v4, outside}));
}

TEST_F(Vlans, CheckNoticesDrift) {
  for (const char* drift : {"bridge vlan delete vid 10 dev $PORT", "bridge vlan delete vid 20 dev $PORT",
                            "bridge vlan add vid 30 dev $PORT", "bridge vlan add vid 10 dev $PORT",
                            "ip link set cbr0 type bridge vlan_filtering 0", "ip link delete cbr0.10"}) {
    const Pod pod = node.add(network(R"({"vlan": 10, "vlanTrunk": [{"id": 20}]})"_json));
    ASSERT_TRUE(node.check(pod).accepted()) << "before " << drift;
    node.sh(fmt::format("PORT={}; {}", node.port_of(pod), drift));
    EXPECT_TRUE(node.check(pod).refused(code::drift)) << drift;
    node.del(pod);
  }
}

TEST_F(Vlans, ComeBackWithADeletedBridge) {
  const Json config = network({{"vlan", 10}, {"preserveDefaultVlan", false}});
  const Pod old = node.add(config);
  ASSERT_TRUE(arrives({old, pod_gateway.v4, node}));
  for (const char* damage : {"link delete cbr0", "link delete cbr0.10"}) {
    node.ip(damage);
    const Pod fresh = node.add(config);
    EXPECT_THAT(memberships(old), ElementsAre("10 native"));
    EXPECT_TRUE(arrives({fresh, old.address(), old})) << damage;
    EXPECT_TRUE(arrives({old, Outside::stranger.v4, outside})) << damage;
    EXPECT_TRUE(node.check(old).accepted()) << damage;
  }
}

using WithoutVlanFiltering = LabTest;

TEST_F(WithoutVlanFiltering, TheErrorSaysSo) {
  if (filters_vlans(node)) skip("this kernel has bridge VLAN filtering");
  const Footprint before = node.footprint();
  EXPECT_TRUE(node.call("ADD", Pod{}, network({{"vlan", 10}})).refused(code::config, {"VLAN filtering"}));
  EXPECT_TRUE(node.has_footprint(before));
  EXPECT_TRUE(node.check(node.add(network())).accepted());
}

}  // namespace
}  // namespace kubenet::lab
