#include "helpers.hpp"

namespace kubenet::lab {
namespace {

class Sync : public InstalledNode {
 protected:
  void expect_gated(const Pod& pod) const {
    for (const Family family : both_families) {
      EXPECT_TRUE(arrives(dial(pod, Outside::customer, family)));
      EXPECT_TRUE(blocked(dial(pod, Outside::stranger, family)));
    }
  }
};
ON_BOTH_BACKENDS(Sync);

TEST_P(Sync, EnforcesAndLiftsSourceRanges) {
  const Pod pod = serving_pod();
  EXPECT_THAT(node.ctl({"sync", "--services", "-"},
                       service_list({balancer_service("bad", {"198.18.0.9"}, {"office"}), web_service()})),
              exits(0, {"default/bad", "\"office\""}));
  expect_gated(pod);
  EXPECT_THAT(node.ctl({"sync"}), exits(0, {"in its desired state"}));
  expect_gated(pod);
  sync_services({});
  EXPECT_TRUE(arrives(dial(pod, Outside::stranger)));
}

TEST_P(Sync, ChangesNothingOnABadListOrInADryRun) {
  const Pod pod = serving_pod();
  sync_services({web_service()});
  const Footprint before = node.footprint();
  for (const char* text : {"", "{}", "apiVersion: v1\nitems:\n- kind: Service\n"}) {
    EXPECT_THAT(node.ctl({"sync", "--services", "-"}, text), exits(1, {"nothing was changed"}));
  }
  EXPECT_THAT(node.ctl({"sync", "--services", "absent.json"}), exits(1, {"absent.json"}));
  EXPECT_THAT(node.ctl({"sync", "--gate-node-ports"}), exits(2, {"--services"}));
  EXPECT_THAT(node.ctl({"sync", "--services", "-", "--dry-run"}, service_list({})),
              exits(0, {"- IPv4 mangle", Outside::customer_range.v4, "Would make"}));
  EXPECT_THAT(node.ctl({"sync"}), exits(0, {"in its desired state"}));
  EXPECT_TRUE(node.has_footprint(before));
}

TEST_P(Sync, KeepsTheGatesOfABrokenConfig) {
  install_with(
      {{"loadBalancers",
        {{{"name", "shop"}, {"ips", {balancer.v4}}, {"sourceRanges", {Outside::customer_range.v4}}}}}});
  EXPECT_THAT(node.ctl({"sync"}), exits(0));
  const Flow stranger{outside, balancer.v4, node, 80, Outside::stranger.v4};
  node.ip("address add " + balancer.v4 + " dev lo");

  const std::string whole = file_text(installed_conflist);
  for (const std::string& broken : {std::string{}, whole.substr(0, whole.size() / 2)}) {
    put_file(installed_conflist, broken);
    EXPECT_THAT(node.ctl({"sync"}), exits(1, {"10-kubenet.conflist"}));
    EXPECT_TRUE(blocked(stranger));
  }
  must(remove_file(installed_conflist));
  EXPECT_THAT(node.ctl({"sync"}), exits(0));
  EXPECT_TRUE(arrives(stranger));
}

TEST_P(Sync, RemembersNodePortGatesAcrossAReboot) {
  sync_services({web_service()}, {"--gate-node-ports"});
  node.reboot();
  const Json report = Json::parse(node.ctl({"sync", "-o", "json"}).output());
  EXPECT_EQ(report["differences"].at(0)["kind"], "missing");
  const auto from = [&](const DualStack& source) {
    return Flow{outside, node.address(), node, 30443, source.v4, Protocol::tcp, 30443};
  };
  EXPECT_TRUE(arrives(from(Outside::customer)));
  EXPECT_TRUE(blocked(from(Outside::stranger)));
  EXPECT_THAT(node.ctl({"explain", Outside::stranger.v4, node.address() + ":30443"}),
              exits(1, {"default/web"}));
  sync_services({web_service()});
  EXPECT_TRUE(arrives(from(Outside::stranger)));
}

}  // namespace
}  // namespace kubenet::lab
