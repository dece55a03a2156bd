#include "unit/values.hpp"

namespace kubenet {
namespace {

TEST(Configs, HaveTheBridgePluginsDefaults) {
  const Config config = must(config_with(R"({"bridge": null})"));
  EXPECT_EQ(config.network.bridge.str(), "cni0");
  EXPECT_EQ(config.network.mtu, std::nullopt);
  EXPECT_FALSE(config.network.is_gateway || config.network.masquerade || config.port.hairpin);
  EXPECT_EQ(config.network.lease_folder, "/var/lib/cni/networks/net");
  EXPECT_THAT(
      config.network.ranges,
      ElementsAre(RangeSet{{cidr("10.1.0.0/24"), {ip("10.1.0.1"), ip("10.1.0.254")}, ip("10.1.0.1")}}));
}

TEST(Configs, SpellHairpinModesInBothWays) {
  const auto mode_of = [](std::string_view patch) {
    const Config config = must(config_with(patch));
    return std::pair{config.port.hairpin, config.network.promiscuous};
  };
  EXPECT_EQ(mode_of(R"({"hairpinMode": true})"), std::pair(true, false));
  EXPECT_EQ(mode_of(R"({"hairpinMode": "hairpin-veth"})"), std::pair(true, false));
  EXPECT_EQ(mode_of(R"({"hairpinMode": "promiscuous-bridge"})"), std::pair(true, true));
  EXPECT_EQ(mode_of(R"({"promiscMode": true})"), std::pair(true, true));
  EXPECT_EQ(mode_of(R"({"hairpinMode": "none"})"), std::pair(false, false));
}

TEST(Configs, AreRefusedWithKeyAndValue) {
  const std::vector<std::pair<std::string_view, std::string>> cases{
      {R"({"mtu": 67})", "mtu: 67"},
      {R"({"mtu": 1200, "ipam": {"subnet": "fd00::/64"}})", "mtu: 1200 is too small for IPv6"},
      {R"({"bridge": "br+"})", R"(bridge: "br+")"},
      {R"({"bridge": "a-long-bridge", "vlan": 100, "isGateway": true})", "a-long-bridge.100"},
      {R"({"hairpinMode": true, "promiscMode": true})",
       "hairpinMode: true cannot be used together with promiscMode"},
      {R"({"iptablesDropBit": 14})", "iptablesDropBit: 14"},
      {R"({"iptablesMasqueradeBit": 32})", "iptablesMasqueradeBit: 32"},
      {R"({"iptablesAdminChainName": "ACCEPT"})", R"(iptablesAdminChainName: "ACCEPT")"},
      {R"({"sysctl": {"net/../kernel/panic": "1"}})", "net/../kernel/panic"},
      {R"({"sysctl": {"net.//.kernel.panic": "1"}})", "net.//.kernel.panic"},
      {R"({"vlanTrunk": [{"minID": 5}]})", "vlanTrunk[0].maxID"},
      {R"({"disableContainerInterface": true})", "disableContainerInterface: true"},
      {R"({"ipam": {"type": "../sh"}})", R"(ipam.type: "../sh")"},
      {R"({"ipam": {"subnet": "10.1.0.5/24"}})", "its network is 10.1.0.0/24"},
      {R"({"ipam": {"subnet": "10.1.0.0/31"}})", "too small"},
      {R"({"ipam": {"rangeStart": "10.2.0.1"}})", R"(ipam.rangeStart: "10.2.0.1")"},
      {R"({"ipam": {"ranges": [[{"subnet": "10.1.0.0/16"}]]}})", "overlap"},
      {R"({"ipam": {"ranges": [[{"subnet": "10.2.0.0/16"}, {"subnet": "fd00::/64"}]]}})", "mixes"},
      {R"({"loadBalancers": [{"ips": ["1.1.1.1"], "sourceRanges": [""]}]})",
       "loadBalancers[0].sourceRanges[0]"},
      {R"({"loadBalancers": [{"ports": [{"port": 1, "protocol": "icmp"}]}]})", R"(protocol: "icmp")"},
      {R"({"runtimeConfig": {"portMappings": [{"hostPort": 65536, "containerPort": 1}]}})",
       "hostPort: 65536"},
      {R"({"runtimeConfig": {"portMappings": [{"hostPort": 80, "containerPort": 1},
                                              {"hostPort": 80, "containerPort": 2, "hostIP": "10.0.0.1"}]}})",
       "to both 1 and 2"}};
  for (const auto& [patch, words] : cases)
    EXPECT_THAT(error_of(config_with(patch)), HasSubstr(words)) << patch;
}

TEST(Configs, WarnOfMisspellingsAtEveryDepth) {
  std::vector<std::string> warnings;
  must(
      config_with(R"({"ipMask": true, "addIf": "eth0", "loadBalancers": [{"sourceRange": []}]})", &warnings));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr(R"(did you mean "ipMasq")"),
                                    HasSubstr(R"(did you mean "sourceRanges")")));
}

// "SOURCES; WARNINGS" of a gate with one address and these further keys.
std::string gate_with(std::string_view keys) {
  std::vector<std::string> warnings;
  const Config config =
      must(config_with(fmt::format(R"({{"loadBalancers": [{{"ips": ["1.1.1.1"], {}}}]}})", keys), &warnings));
  return fmt::format(
      "{}; {}", config.gates.empty() ? "open" : fmt::format("[{}]", fmt::join(config.gates[0].sources, " ")),
      fmt::join(warnings, "; "));
}

TEST(Configs, TakeAGatesRangesUnderTheNameThatAServiceUses) {
  EXPECT_EQ(gate_with(R"("loadBalancerSourceRanges": ["10.0.0.0/8"])"), "[10.0.0.0/8]; ");
  EXPECT_EQ(gate_with(R"("LoadBalancerSourceRanges": ["10.0.0.0/8"], "sourceRanges": [])"), "[10.0.0.0/8]; ");
}

TEST(Configs, WarnOfAllThatIsPassedOverInAGate) {
  const std::vector<std::array<std::string, 3>> cases{
      {R"("allow": ["10.0.0.0/8"])", "open", "loadBalancers[0].allow"},
      {R"("source_ranges": ["10.0.0.0/8"])", "open", R"(did you mean "sourceRanges")"},
      {R"("spec": {"sourceRanges": ["10.0.0.0/8"]})", "open", "the keys here are name, ips"},
      {R"("sourceRanges": [], "SourceRanges": ["10.0.0.0/8"])", "open", "given twice"},
      {R"("ports": [{"port": 53, "proto": "udp"}])", "open", "ports[0].proto"},
      {R"("ports": [{"port": 80, "endPort": 90}])", "open", "ports[0].endPort"},
      {R"("ports": [{"port": 80}, null])", "open", "ports[1]: is empty"},
      {R"("sourceRanges": [null])", "[]", "admits nobody"},
      {R"("sourceRanges": [null, "10.0.0.0/8"])", "[10.0.0.0/8]", "sourceRanges[0]: is empty"},
      {R"("sourceRanges": ["10.0.0.0/8"], "loadBalancerSourceRanges": ["::/0"])", "[10.0.0.0/8]",
       "is ignored"}};
  for (const auto& [keys, sources, words] : cases) {
    EXPECT_THAT(gate_with(keys), testing::AllOf(testing::StartsWith(sources + ";"), HasSubstr(words)))
        << keys;
  }
  for (const char* patch :
       {R"({"loadBalancers": [null]})", R"({"sourceRanges": []})", R"({"ipam": {"loadBalancers": []}})"}) {
    std::vector<std::string> warnings;
    must(config_with(patch, &warnings));
    EXPECT_THAT(warnings, ElementsAre(HasSubstr("loadBalancers"))) << patch;
  }
}

TEST(Configs, HaveNoGateThatAdmitsEveryone) {
  const Config config = must(config_with(R"({"loadBalancers": [
      {"name": "open", "ips": ["1.1.1.1"], "sourceRanges": ["0.0.0.0/0", "::/0"]}, {"name": "bare", "ips": ["1.1.1.2"]},
      {"name": "web", "ips": [" 1.1.1.3 "], "sourceRanges": ["10.9.9.9/8"]}]})"));
  EXPECT_THAT(
      config.gates,
      ElementsAre(Gate{.name = "web", .addresses = {ip("1.1.1.3")}, .sources = {cidr("10.0.0.0/8")}}));
}

TEST(Configs, ReadWhatContainerdSends) {
  const Config config = must(config_with(R"({"runtimeConfig": {
      "bandwidth": {"IngressRate": 40000000000, "IngressBurst": 4294967295, "EgressRate": 1000, "EgressBurst": 80000},
      "dns": {"Servers": ["10.96.0.10"], "Searches": ["svc"], "Options": ["ndots:5"]},
      "portMappings": [{"HostPort": 53, "ContainerPort": 54, "Protocol": "UDP", "HostIP": ""}]}})"));
  EXPECT_EQ(config.port.bandwidth, (Bandwidth{RateLimit{40'000'000'000}, RateLimit{1000, 80000}}));
  EXPECT_EQ(config.pod.dns, (Dns{{"10.96.0.10"}, "", {"svc"}, {"ndots:5"}}));
  EXPECT_THAT(config.port.host_ports, ElementsAre(HostPort{{Protocol::udp, 53}, 54}));
}

TEST(Configs, ExpandVlanTrunksAndDottedLinkNames) {
  const Config config =
      must(config_with(R"({"vlanTrunk": [{"id": 7}, {"minID": 4092, "maxID": 4094}, {"id": 7}],
                                             "sysctl": {"net.ipv4.conf.eth0/1.rp_filter": 2}})"));
  EXPECT_THAT(config.port.vlans.trunk, ElementsAre(7, 4092, 4093, 4094));
  EXPECT_THAT(config.pod.sysctls.at(0).components, ElementsAre("net", "ipv4", "conf", "eth0.1", "rp_filter"));
}

TEST(HostPorts, ConflictWhereAPacketCouldMeanBoth) {
  const auto on = [](std::optional<IpAddress> address) { return HostPort{{Protocol::tcp, 80}, 80, address}; };
  EXPECT_TRUE(on(std::nullopt).conflicts_with(on(ip("::1"))));
  EXPECT_TRUE(on(ip("0.0.0.0")).conflicts_with(on(ip("10.0.0.1"))));
  EXPECT_FALSE(on(ip("0.0.0.0")).conflicts_with(on(ip("::"))));
  EXPECT_FALSE(on(ip("10.0.0.2")).conflicts_with(on(ip("10.0.0.1"))));
  EXPECT_FALSE(on(std::nullopt).conflicts_with({{Protocol::udp, 80}, 80}));
}

}  // namespace
}  // namespace kubenet
