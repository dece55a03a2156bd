#include "kubenet/node/desired/chains.hpp"
#include "kubenet/node/desired/desired.hpp"
#include "unit/values.hpp"

namespace kubenet {
namespace {

using firewall::Table;

Records records_of(std::string_view patch) {
  Records records;
  const Config config = must(config_with(patch));
  records.put(updated_network(records, config.for_node()));
  records.gates[config.network.name] = config.gates;
  return records;
}

std::vector<std::string> rules_in(const firewall::Ruleset& rules, Table table, std::string_view chain) {
  std::vector<std::string> lines;
  if (const auto found = rules.chains.find(chains::id(Family::ipv4, table, chain));
      found != rules.chains.end()) {
    for (const firewall::Rule& rule : found->second) lines.push_back(rule.str());
  }
  return lines;
}

Attachment pod_at(std::string_view address) {
  return {.key = {NetworkName::trusted("net"), ContainerId::trusted("abc"), LinkName::trusted("eth0")},
          .bridge = LinkName::trusted("br0"),
          .addresses = {{cidr(address)}}};
}

TEST(DesiredRules, AreNoneForAPlainBridge) {
  EXPECT_THAT(desired_rules(records_of("{}"), {}).chains, IsEmpty());
}

TEST(DesiredRules, MasqueradeOnlyWhatPodsCanHold) {
  const auto records = records_of(
      R"({"ipMasq": true, "ipam": {"rangeStart": "10.1.0.100", "rangeEnd": "10.1.0.120", "gateway": "10.1.0.110"}})");
  EXPECT_THAT(rules_in(desired_rules(records, {}), Table::nat, chains::masquerade),
              ElementsAre(HasSubstr("--src-range 10.1.0.100-10.1.0.109"),
                          HasSubstr("--src-range 10.1.0.111-10.1.0.120")));
}

TEST(DesiredRules, GrowOnlyForAPodOutsideTheRanges) {
  const Network network = records_of(R"({"ipMasq": true, "forwardAccept": true})").networks.at(0);
  EXPECT_THAT(pod_rules(pod_at("10.1.0.5/24"), network).chains, IsEmpty());
  EXPECT_THAT(rules_in(pod_rules(pod_at("10.7.0.5/24"), network), Table::nat, chains::masquerade),
              ElementsAre(HasSubstr("-s 10.7.0.5/32 ! -d 10.7.0.0/24")));
}

TEST(DesiredRules, ExemptOtherNodesInFewRules) {
  Records records = records_of(R"({"ipMasq": true})");
  records.peers.emplace();
  for (int i = 0; i < 256; ++i) records.peers->push_back({cidr(fmt::format("10.9.{}.0/24", i))});
  EXPECT_THAT(
      rules_in(desired_rules(records, {}), Table::nat, chains::masquerade_of(records.networks[0].name())),
      ElementsAre(HasSubstr("10.1.0.0/24"), HasSubstr("10.9.0.0/16"), HasSubstr("224.0.0.0/4"),
                  HasSubstr("255.255.255.255/32"), HasSubstr("MASQUERADE")));
}

TEST(DesiredRules, HoldTheUtilChainsWhenAGateExists) {
  const auto has_them = [](const std::string& keys) {
    return !rules_in(desired_rules(records_of("{" + keys + "}"), {}), Table::nat, chains::kube_mark_drop)
                .empty();
  };
  const std::string gate = R"("loadBalancers": [{"ips": ["1.1.1.1"], "sourceRanges": ["10.0.0.0/8"]}])";
  EXPECT_FALSE(has_them(""));
  EXPECT_TRUE(has_them(gate));
  EXPECT_TRUE(has_them(R"("makeIPTablesUtilChains": true)"));
  EXPECT_FALSE(has_them(gate + R"(, "makeIPTablesUtilChains": false)"));
}

TEST(DesiredRules, SayNothingOfGatesWhoseRecordIsLost) {
  Records records = records_of("{}");
  const NetworkName name = records.networks[0].name();
  EXPECT_THAT(known_owners(records),
              testing::UnorderedElementsAre(owners::node(), owners::network(name), owners::gates(name)));
  records.gates.clear();
  EXPECT_THAT(known_owners(records), testing::UnorderedElementsAre(owners::node(), owners::network(name)));
}

TEST(Comments, HoldNothingThatAProgramWouldInterpret) {
  const firewall::Owner owner{"node"};
  EXPECT_EQ(owner.comment("a/b\" -j ACCEPT\n$(x)"), "kubenet:node a/b_ -j ACCEPT___x_");
  EXPECT_EQ(owner.comment(std::string(500, 'x')).size(), 127U);
}

}  // namespace
}  // namespace kubenet
