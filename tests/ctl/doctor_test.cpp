#include "helpers.hpp"

namespace kubenet::lab {
namespace {

class Doctor : public InstalledNode {
 protected:
  Doctor() { require(file_exists("/proc/sys/net/bridge"), "the kernel module br_netfilter"); }

  // "SEVERITY CHECK" of each finding. Also holds doctor to its exit status, its remedies and its manual.
  [[nodiscard]] Arguments findings() const {
    const Outcome said = node.ctl({"doctor", "-o", "json", "--cni-bin-dir", "/opt/cni/bin"});
    const Json report = Json::parse(said.out);
    const std::string manual = file_text(source_folder() / "docs/troubleshooting.md");
    Arguments found;
    for (const Json& finding : report["findings"]) {
      const std::string check = finding["check"];
      found.push_back(finding["severity"].get<std::string>() + " " + check);
      EXPECT_TRUE(finding["severity"] == "note" || !finding["remedy"].get<std::string>().empty()) << finding;
      EXPECT_THAT(manual, HasSubstr("`" + check + "`"));
    }
    EXPECT_EQ(said.status, !found.empty() && found[0].starts_with("fault") ? 1 : 0) << said;
    return found;
  }

  void sync() const { std::ignore = node.ctl({"sync"}).output(); }

  [[nodiscard]] std::string other_iptables() const {
    return GetParam() == Backend::nft ? "iptables-legacy" : "iptables-nft";
  }
};
ON_BOTH_BACKENDS(Doctor);

TEST_P(Doctor, IsQuietOnAHealthyNodeAndChangesNothing) {
  const Footprint before = node.footprint();
  EXPECT_THAT(findings(), ElementsAre("note not-applied"));
  EXPECT_TRUE(node.has_footprint(before));

  node.sh(R"(iptables-restore --noflush <<END
*nat
:KUBE-SERVICES -
:KUBE-MARK-MASQ -
:KUBE-POSTROUTING -
-A PREROUTING -j KUBE-SERVICES
-A POSTROUTING -j KUBE-POSTROUTING
-A KUBE-SERVICES -d 10.96.0.1 -j KUBE-MARK-MASQ
-A KUBE-MARK-MASQ -j MARK --or-mark 0x4000
-A KUBE-POSTROUTING -m mark ! --mark 0x4000/0x4000 -j RETURN
-A KUBE-POSTROUTING -j MARK --xor-mark 0x4000
-A KUBE-POSTROUTING -j MASQUERADE
COMMIT
*filter
:KUBE-FORWARD -
-A KUBE-FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT
COMMIT
END)");
  const Pod pod = node.add(patched(request_from(), host_ports({mapping(8080)})));
  EXPECT_THAT(findings(), IsEmpty());
  sync_services({web_service()}, {"--gate-node-ports"});
  EXPECT_THAT(node.ctl({"doctor"}), exits(0, {"healthy"}));
  node.del(pod);
  EXPECT_THAT(findings(), IsEmpty());
}

TEST_P(Doctor, ListsDriftUntilItsRemedyIsApplied) {
  const Pod pod = node.add(request_from());
  node.sh("iptables -t nat -F POSTROUTING; ip link set " + node.port_of(pod) +
          " type bridge_slave hairpin off");
  EXPECT_THAT(node.ctl({"doctor"}), exits(1, {"POSTROUTING", "hairpin", "kubenetctl sync"}));
  EXPECT_THAT(findings(), ElementsAre("fault drift"));
  sync();
  node.lose(pod);
  EXPECT_THAT(findings(), Contains("fault dead-pods"));
  EXPECT_THAT(node.ctl({"gc"}), exits(0));
  EXPECT_THAT(findings(), IsEmpty());
}

TEST_P(Doctor, MindsGatesThatAreNotInForceOrCloseAFamily) {
  install_with(
      {{"loadBalancers", {{{"ips", {balancer.v4, balancer.v6}}, {"sourceRanges", {"10.0.0.0/8"}}}}}});
  EXPECT_THAT(findings(), ElementsAre("fault not-applied"));
  sync_services({web_service()});
  EXPECT_THAT(findings(), ElementsAre("warning closed-family", "note node-ports"));
}

TEST_P(Doctor, SeesIntoTheOtherBackEnd) {
  sync();
  node.sh(other_iptables() + " -t nat -A OUTPUT -d 10.96.0.1 -j ACCEPT");
  EXPECT_THAT(findings(), ElementsAre("fault split-backends"));
  node.sh(other_iptables() + " -t nat -F; " + other_iptables() + " -P FORWARD DROP");
  EXPECT_THAT(findings(), ElementsAre("fault forward-policy"));
}

TEST_P(Doctor, CallsAClosedForwardChainAFaultWhenItCutsPodsOff) {
  const Pod pod = node.add(request_from());
  for (const char* closing : {"-P FORWARD DROP", "-P FORWARD ACCEPT; iptables -A FORWARD -j REJECT"}) {
    node.sh(std::string{"iptables "} + closing);
    for (const bool accept : {false, true}) {
      install_with({{"forwardAccept", accept}});
      sync();
      const Flow flow{pod, Outside::customer.v4, outside};
      EXPECT_TRUE(accept ? arrives(flow) : blocked(flow)) << closing;
      EXPECT_THAT(findings(), ElementsAre(accept ? "note forward-policy" : "fault forward-policy"))
          << closing;
    }
  }
}

TEST_P(Doctor, FindsOtherUsersOfItsMarkBits) {
  sync();
  node.sh("iptables -t mangle -A OUTPUT -j MARK --or-mark 0x10000");
  EXPECT_THAT(findings(), IsEmpty());
  for (const char* rule :
       {"-j MARK --or-mark 0x8000", "-j MARK --set-mark 0x4000", "-m mark --mark 0x8000/0x8000 -j DROP",
        "-j MARK --set-xmark 0/0x8000", "-j CONNMARK --or-mark 0x8000"}) {
    node.sh(std::string{"iptables -t mangle -F OUTPUT; iptables -t mangle -A OUTPUT -d 10.9.9.9 "} + rule);
    EXPECT_THAT(findings(), ElementsAre("fault mark-bit")) << rule;
  }
  install({"--iptables-drop-bit=20"});
  sync();
  EXPECT_THAT(findings(), IsEmpty());
}

TEST_P(Doctor, KnowsTheTrapsOfTheNode) {
  install({"--network-plugin-mtu=1500"});
  sync();
  node.ip("link set eth0 mtu 1400");
  EXPECT_THAT(node.ctl({"doctor"}), exits(1, {"--network-plugin-mtu 1400"}));
  put_file("/etc/cni/net.d/05-podman.conflist", file_text(fixture("podman.conflist")));
  put_file("/etc/cni/net.d/99-torn.conf", "{");
  node.sh("rm /opt/cni/bin/kubenet; mount -t tmpfs hidden /proc/sys/net/bridge");
  EXPECT_THAT(findings(),
              testing::UnorderedElementsAre("fault mtu", "fault config-order", "fault br-netfilter",
                                            "fault missing-plugin", "warning broken-config"));
  EXPECT_THAT(node.ctl({"doctor", "--cni-conf-dir=absent"}), exits(1, {"no config"}));
}

TEST_P(Doctor, WatchesARangeFill) {
  install_with({{"ipam", host_local({"10.244.0.0/29"})}});
  std::vector<Pod> pods;
  while (pods.size() < 4) pods.push_back(node.add(request_from()));
  EXPECT_THAT(findings(), ElementsAre("warning range-full"));
  pods.push_back(node.add(request_from()));
  EXPECT_THAT(findings(), ElementsAre("fault range-full"));
}

}  // namespace
}  // namespace kubenet::lab
