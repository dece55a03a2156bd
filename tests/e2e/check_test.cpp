// CHECK: each kind of drift is noticed, and what later plugins change is not drift.

#include "e2e/common.hpp"

namespace kubenet::lab {
namespace {

struct Drift {
  const char* script;  // sees $POD, $PORT and $ADDRESS
  const char* named;
};

class Check : public LabTest {
 protected:
  explicit Check(Backend backend = Backend::nft) : LabTest(backend) {}

  // Each new pod also proves that ADD has mended the node after the drift before it.
  void expect_noticed(const std::vector<Drift>& drifts) {
    const Json config = patched(dual_stack(every_feature(8080)),
                                patched(customers_only(), {{"portIsolation", true}, {"mtu", 1400}}));
    for (const Drift& drift : drifts) {
      SCOPED_TRACE(drift.script);
      const Pod pod = node.add(config);
      ASSERT_TRUE(node.check(pod).accepted());
      node.sh(fmt::format("POD={} PORT={} ADDRESS={}\n{}", pod.name(), node.port_of(pod), pod.address(),
                          drift.script));
      const Footprint drifted = node.footprint();
      EXPECT_TRUE(node.check(pod).refused(code::drift, {drift.named}));
      EXPECT_TRUE(node.has_footprint(drifted)) << "CHECK must only look";
      node.del(pod);
    }
  }
};

class CheckOfRules : public testing::WithParamInterface<Backend>, public Check {
 protected:
  CheckOfRules() : Check(GetParam()) {}
};
ON_BOTH_BACKENDS(CheckOfRules);

TEST_F(Check, NoticesDriftInThePod) {
  expect_noticed({{"ip -n $POD link delete eth0", ""},
                  {"ip -n $POD link set eth0 down", "eth0"},
                  {"ip -n $POD address delete $ADDRESS/24 dev eth0", "10.244.0."},
                  {"ip -n $POD -6 address flush dev eth0 scope global", "fd00:244::"},
                  {"ip -n $POD route delete default", "0.0.0.0/0"},
                  {"ip -n $POD -6 route delete default", "::/0"},
                  {"ip -n $POD route change default via 10.244.0.99", "0.0.0.0/0"}});
}

TEST_F(Check, NoticesDriftOfThePort) {
  expect_noticed({{"ip link set $PORT down", "down"},
                  {"ip link set $PORT nomaster", "cbr0"},
                  {"ip link set $PORT mtu 1300", "1300"},
                  {"bridge link set dev $PORT hairpin off", "hairpin"},
                  {"bridge link set dev $PORT isolated off", "isolat"},
                  {"tc qdisc delete dev $PORT root", "veth"},
                  {"tc qdisc delete dev $PORT ingress", "veth"},
                  {"ip link delete kifb${PORT#veth}", "kifb"}});
}

TEST_F(Check, NoticesDriftOfTheNode) {
  expect_noticed({{"ip link set cbr0 down", "cbr0"},
                  {"ip link set cbr0 mtu 1300", "1300"},
                  {"ip address delete 10.244.0.1/24 dev cbr0", "10.244.0.1"},
                  {"ip link delete cbr0", "cbr0"},
                  {"echo 0 > /proc/sys/net/ipv4/ip_forward", "forward"},
                  {"echo 0 > /proc/sys/net/ipv6/conf/all/forwarding", "forward"},
                  {"echo 0 > /proc/sys/net/ipv4/conf/cbr0/route_localnet", "route_localnet"},
                  {"rm /var/lib/cni/networks/lab/$ADDRESS", "lease"}});
}

TEST_P(CheckOfRules, NoticesDrift) {
  expect_noticed({{"iptables -t nat -F POSTROUTING", "POSTROUTING"},
                  {"ip6tables -t nat -F", "IPv6"},
                  {"iptables -t nat -F KUBENET-MARK-MASQ", "KUBENET-MARK-MASQ"},
                  {"iptables-save | grep -v 'udp.*--dport 8080' | iptables-restore", "8080"},
                  {"nft flush ruleset bridge", "bridge"}});
}

TEST_P(CheckOfRules, NoticesARuleEditedInPlaceWhichTheNextAddMends) {
  const Pod pod = node.add(network());
  const auto edit = [&] {
    node.sh(
        "iptables -t nat -R KUBENET-MASQ 1 -s 10.9.9.9 -j $(iptables -t nat -S | grep -om1 "
        "'KUBENET-MASQ-.*')");
  };
  edit();
  EXPECT_TRUE(node.check(node.add(network())).accepted());
  edit();
  EXPECT_TRUE(node.check(pod).refused(code::drift, {"KUBENET-MASQ"}));
}

TEST_P(CheckOfRules, PassesAPodThatWorksWhateverElseIsAmiss) {
  const Pod pod = node.add(dual_stack(patched(every_feature(8080), customers_only())));
  for (const std::string& drift :
       Arguments{"iptables -t mangle -F", "iptables -t nat -F KUBE-MARK-DROP",
                 "iptables -t nat -A KUBENET-MASQ -j RETURN",
                 "echo 1 > /proc/sys/net/ipv6/conf/cbr0/accept_ra", "ip link set cbr0 promisc on",
                 "ip link set cbr0 mtu 9000", "ip link set cbr0 address 02:00:00:00:00:01",
                 "ip link set " + node.port_of(pod) + " address 02:00:00:00:00:02",
                 R"(echo '{"version": 2}' > /var/lib/cni/kubenet/services.json)",
                 R"(echo '{"version": 2}' > /var/lib/cni/kubenet/networks/other.json)"}) {
    node.sh(drift);
    EXPECT_TRUE(node.check(pod).accepted()) << drift;
  }
}

TEST_P(CheckOfRules, GoesByTheRecordsAfterTheConfigHasChanged) {
  const Json first = dual_stack({{"mtu", 1500}});
  std::vector<Pod> pods{node.add(patched(first, host_ports({mapping(8080)})))};
  for (const Json& change :
       {Json{{"nonMasqueradeCIDRs", {"10.0.0.0/8"}}}, customers_only(), Json{{"mtu", 1450}},
        Json{{"mtu", nullptr}}, Json{{"hairpinMode", "promiscuous-bridge"}}, Json{{"ipMasq", false}},
        Json{{"forwardAccept", true}, {"iptablesMasqueradeBit", 13}}, Json{{"macspoofchk", true}},
        Json{{"iptablesBackend", GetParam() == Backend::nft ? "legacy" : "nft"}},
        Json{{"bridge", "cbr1"}, {"ipam", host_local({"10.245.0.0/24"})}}}) {
    pods.push_back(node.add(patched(first, change)));
    for (const Pod& pod : pods) EXPECT_TRUE(node.check(pod).accepted()) << change << " after " << pod.config;
  }
}

TEST_P(CheckOfRules, AcceptsRulesThatWereSavedAndRestored) {
  const Pod pod = node.add(
      patched(dual_stack(every_feature(8080)), patched(customers_only(), {{"forwardAccept", true}})));
  const Footprint before = node.footprint();
  node.sh("iptables-save | iptables-restore; ip6tables-save | ip6tables-restore");
  EXPECT_TRUE(node.check(pod).accepted());
  node.del(node.add(patched(pod.config, {{"runtimeConfig", nullptr}})));
  EXPECT_TRUE(node.has_footprint(before));
}

TEST_F(Check, AllowsForWhatLaterPluginsChange) {
  Pod pod = node.add(network({{"cniVersion", "1.0.0"}, {"sysctl", {{"net.ipv4.tcp_syn_retries", "3"}}}}));
  chain(node, pod, R"({"type": "tuning", "mtu": 1300, "mac": "02:00:00:00:00:42", "promisc": true,
                       "sysctl": {"net.ipv4.tcp_syn_retries": "4"}})"_json);
  chain(node, pod, {{"type", "sbr"}});
  ASSERT_EQ(pod.sh("ip route show default"), "") << "sbr has moved the routes to a table of its own";
  EXPECT_TRUE(node.check(pod).accepted());
}

TEST_F(Check, JudgesThePodByThePreviousResult) {
  Pod pod = node.add(network());
  pod.ip("route delete default");
  pod.result.erase("routes");
  EXPECT_TRUE(node.check(pod).accepted());
  pod.result["ips"].push_back({{"address", "10.9.0.2/24"}, {"interface", 2}});
  EXPECT_TRUE(node.check(pod).refused(code::drift, {"10.9.0.2"}));
}

TEST_F(Check, IgnoresTheFaultsOfOtherPods) {
  const Pod healthy = node.add(network());
  const Pod altered = node.add(network(host_ports({mapping(8080)})));
  node.lose(node.add(network(host_ports({mapping(8081)}))));
  node.ip("link set " + node.port_of(altered) + " down");
  EXPECT_TRUE(node.check(healthy).accepted());
}

TEST_F(Check, FailsForAPodThatIsNotAttached) {
  const Pod pod = node.add(network());
  node.del(pod);
  EXPECT_TRUE(node.check(pod).refused(code::drift));
}

TEST_F(Check, NoticesALeaseInAnothersName) {
  const Pod pod = node.add(network());
  put_file(lease_folder / pod.address(), "another\r\neth0");
  EXPECT_TRUE(node.check(pod).refused(code::drift, {"lease", pod.address()}));
}

}  // namespace
}  // namespace kubenet::lab
