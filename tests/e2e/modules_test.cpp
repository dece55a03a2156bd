// A kernel that lacks some of the iptables extensions, as the cloud images of RHEL 10 do.

#include "e2e/common.hpp"
#include "e2e/stepper.hpp"

namespace kubenet::lab {
namespace {

class MissingModules : public BackendTest {
 protected:
  [[nodiscard]] Reply add_without(const Arguments& extensions, const Json& config) const {
    const Pod pod;
    return Reply{Stepper{node.plugin("ADD", &pod, config.dump())}.finish_without(extensions)};
  }

  [[nodiscard]] Reply status_without(const Arguments& extensions, const Json& config) const {
    return Reply{Stepper{node.plugin("STATUS", nullptr, config.dump())}.finish_without(extensions)};
  }

  // The severity and the text of doctor's findings on modules.
  [[nodiscard]] Arguments doctor_without(const Arguments& extensions, const Json& config) const {
    put_file("/etc/cni/net.d/10-lab.conf", config.dump());
    const Command doctor{{bin_folder() / "kubenetctl", "doctor", "-o", "json"}};
    const Json report = Json::parse(Stepper{node.here(doctor)}.finish_without(extensions).out);
    Arguments found;
    for (const Json& finding : report.at("findings")) {
      if (finding.at("check") == "kernel-modules") found.push_back(finding.dump());
    }
    return found;
  }
};
ON_BOTH_BACKENDS(MissingModules);

TEST_P(MissingModules, ForLoggingCostNoRefusal) {
  const Json config = dual_stack(patched(customers_only(), {{"ipSpoofCheck", true}}));
  Pod pod;
  pod.config = config;
  const Reply added{
      Stepper{node.plugin("ADD", &pod, config.dump())}.finish_without({"log", "limit", "NFLOG"})};
  ASSERT_TRUE(added.accepted());
  pod.result = added.json;
  EXPECT_THAT(node.sh("nft list chain bridge kubenet-ports spoofed"),
              AllOf(HasSubstr("drop"), testing::Not(HasSubstr("log"))));
  EXPECT_TRUE(node.check(pod).accepted());
  ASSERT_TRUE(arrives({pod, pod_gateway.v4, node}));
  pod.ip("address add 10.244.0.99/24 dev eth0");
  EXPECT_TRUE(blocked({pod, pod_gateway.v4, node, 80, "10.244.0.99"}));
}

TEST_P(MissingModules, AreALastingErrorThatStatusAndDoctorForesee) {
  const Json config = dual_stack(customers_only());
  for (const std::string extension : {"MASQUERADE", "conntrack", "iprange", "connmark"}) {
    const std::string module = "xt_" + extension;
    const Footprint before = node.footprint();
    EXPECT_TRUE(
        status_without({extension}, config).refused(code::unavailable, {module, "kernel-modules-extra"}));
    EXPECT_THAT(doctor_without({extension}, config),
                ElementsAre(AllOf(HasSubstr("fault"), HasSubstr(module))));
    EXPECT_TRUE(node.has_footprint(before));
    EXPECT_TRUE(add_without({extension}, config).refused(code::io, {module, "kernel-modules-extra"}));
    EXPECT_THAT(node.leases(), IsEmpty());
  }
  EXPECT_TRUE(node.call("STATUS", config).accepted());
  EXPECT_THAT(doctor_without({}, config), IsEmpty());
  EXPECT_TRUE(node.check(node.add(config)).accepted());
}

TEST_P(MissingModules, ThatOnlySomePodsNeedLeaveTheNodeReady) {
  EXPECT_TRUE(status_without({"DNAT"}, network()).accepted());
  EXPECT_THAT(doctor_without({"DNAT"}, network()),
              ElementsAre(AllOf(HasSubstr("warning"), HasSubstr("xt_nat"))));
  EXPECT_TRUE(add_without({"DNAT"}, network()).accepted());
  EXPECT_TRUE(add_without({"DNAT"}, network(host_ports({mapping(8080)}))).refused(code::io, {"xt_nat"}));
}

TEST_P(MissingModules, AreLookedForAgainWhenTheConfigChanges) {
  const Json plain = network({{"ipMasq", false}});
  node.add(plain);
  EXPECT_TRUE(status_without({"MASQUERADE"}, plain).accepted());
  EXPECT_TRUE(status_without({"MASQUERADE"}, network()).refused(code::unavailable, {"xt_MASQUERADE"}));
}

TEST_P(MissingModules, IncludeTheOneThatAllExtensionsNeedUnderNftables) {
  const Arguments all{"MASQUERADE", "conntrack", "iprange", "connmark", "CONNMARK", "mark", "MARK"};
  EXPECT_TRUE(status_without(all, network())
                  .refused(code::unavailable, {GetParam() == Backend::nft ? "nft_compat" : "xt_mark"}));
}

}  // namespace
}  // namespace kubenet::lab
