// The CNI protocol: versions, the shape of results, and refusals that change nothing.

#include "e2e/common.hpp"

namespace kubenet::lab {
namespace {

using Cni = LabTest;

TEST_F(Cni, VersionListsAllThatItSpeaksAndNeedsNoRealVariables) {
  const Environment as_podman{
      {"CNI_PATH", "dummy"}, {"CNI_NETNS", "dummy"}, {"CNI_IFNAME", "dummy"}, {"CNI_CONTAINERID", ""}};
  const Reply reply{run(node.plugin("VERSION", nullptr, R"({"cniVersion": "1.0.0"})", {as_podman}))};
  ASSERT_TRUE(reply.accepted());
  EXPECT_EQ(reply.json, R"({"cniVersion": "1.0.0",
      "supportedVersions": ["0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"]})"_json);
}

TEST_F(Cni, OldVersionsGetOneEntryPerFamily) {
  for (const char* version : {"0.1.0", "0.2.0"}) {
    Pod pod = node.add(dual_stack({{"cniVersion", version}}));
    EXPECT_EQ(pod.result["cniVersion"], version);
    EXPECT_THAT(pod.addresses("eth0"), ElementsAre(pod.result["ip4"]["ip"], pod.result["ip6"]["ip"]));
    EXPECT_EQ(pod.result["ip4"]["routes"], R"([{"dst": "0.0.0.0/0", "gw": "10.244.0.1"}])"_json);
    EXPECT_EQ(pod.result["ip6"]["gateway"], pod_gateway.v6);
    EXPECT_FALSE(pod.result.contains("ips") || pod.result.contains("interfaces"));
    pod.result = nullptr;
    node.del(pod);
  }
  EXPECT_THAT(node.leases(), IsEmpty());
}

TEST_F(Cni, LaterVersionsDescribeAllThreeLinks) {
  for (const std::string version : {"0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"}) {
    SCOPED_TRACE(version);
    Pod pod = node.add(dual_stack({{"cniVersion", version}, {"mtu", 1400}}));
    const auto described = [&](const Host& host, const std::string& name) {
      Json entry{{"name", name}, {"mac", host.link(name)["address"]}};
      if (&host == &pod) entry["sandbox"] = pod.path().string();
      if (version == "1.1.0") entry["mtu"] = 1400;
      return entry;
    };
    EXPECT_EQ(pod.result["cniVersion"], version);
    EXPECT_EQ(pod.result["interfaces"],
              Json({described(node, "cbr0"), described(node, node.port_of(pod)), described(pod, "eth0")}));
    Json ip{{"address", pod.addresses("eth0").at(1)}, {"gateway", pod_gateway.v6}, {"interface", 2}};
    if (version < "1") ip["version"] = "6";
    EXPECT_EQ(pod.result["ips"][1], ip);
    node.del(pod);
  }
}

TEST_F(Cni, AVerbNeedsTheVersionThatBroughtIt) {
  const Pod pod = node.add(network({{"cniVersion", "0.3.1"}}));
  EXPECT_TRUE(node.check(pod).refused(code::version, {"CHECK", "0.3.1"}));
  for (const char* verb : {"GC", "STATUS"}) {
    EXPECT_TRUE(node.call(verb, network({{"cniVersion", "1.0.0"}})).refused(code::version, {verb}));
  }
  EXPECT_TRUE(node.call("ADD", Pod{}, network({{"cniVersion", "2.0.0"}})).refused(code::version, {"2.0.0"}));
  EXPECT_THAT(node.leases(), SizeIs(1));
}

TEST_F(Cni, BadVariablesAreNamedAndChangeNothing) {
  const Pod pod;
  const Footprint before = node.footprint();
  const std::vector<Environment::value_type> faults{{"CNI_COMMAND", "UPDATE"},
                                                    {"CNI_CONTAINERID", ""},
                                                    {"CNI_IFNAME", ""},
                                                    {"CNI_NETNS", ""},
                                                    {"CNI_NETNS", "/run/netns/absent"},
                                                    {"CNI_NETNS", "/etc/passwd"},
                                                    {"CNI_NETNS", "/proc/self/ns/uts"},
                                                    {"CNI_ARGS", "IP=nonsense"},
                                                    {"CNI_ARGS", "MAC=nonsense"}};
  for (const auto& fault : faults) {
    EXPECT_TRUE(node.call("ADD", pod, network(), {{fault}}).refused(code::environment, {fault.first}))
        << fault.second;
  }
  EXPECT_TRUE(node.has_footprint(before));
}

TEST_F(Cni, BadKeysAreNamedWithTheirValueAndChangeNothing) {
  const Pod pod;
  const Footprint before = node.footprint();
  const Json faults = R"([
      [{"name": null}, "name"],
      [{"bridge": "sixteen-letters-x"}, "bridge", "sixteen-letters-x"],
      [{"bridge": "eth0"}, "bridge", "eth0"],
      [{"mtu": 67}, "mtu", "67"],
      [{"mtu": -5}, "mtu", "-5"],
      [{"mtu": 65536}, "mtu", "65536"],
      [{"mtu": 1400.5}, "mtu", "1400.5"],
      [{"mtu": 1279}, "mtu", "1279", "1280"],
      [{"ipMasq": "perhaps"}, "ipMasq", "perhaps"],
      [{"hairpinMode": "both"}, "hairpinMode", "both", "promiscuous-bridge"],
      [{"promiscMode": true}, "promiscMode", "hairpinMode"],
      [{"vlan": 4095}, "vlan", "4095"],
      [{"vlanTrunk": [{"minID": 9, "maxID": 3}]}, "vlanTrunk"],
      [{"disableContainerInterface": true}, "disableContainerInterface"],
      [{"iptablesBackend": "ebpf"}, "iptablesBackend", "ebpf", "legacy"],
      [{"iptablesDropBit": 32}, "iptablesDropBit", "32", "31"],
      [{"iptablesDropBit": 14}, "iptablesDropBit", "iptablesMasqueradeBit", "14"],
      [{"ingressPolicy": "shut"}, "ingressPolicy", "shut"],
      [{"logLevel": "loud"}, "logLevel", "loud"],
      [{"nonMasqueradeCIDRs": ["10.0.0.0/40"]}, "nonMasqueradeCIDRs", "10.0.0.0/40"],
      [{"loadBalancers": [{"name": "a", "ips": ["web.example"], "sourceRanges": ["10.0.0.0/8"]}]}, "ips", "web.example"],
      [{"loadBalancers": [{"name": "a", "ips": ["10.1.1.1"], "sourceRanges": ["10.0.0/8"]}]}, "sourceRanges", "10.0.0/8"],
      [{"ipam": {"ranges": null}}, "ipam"],
      [{"ipam": {"ranges": [[{"subnet": "10.244.0.0/31"}]]}}, "subnet", "10.244.0.0/31"],
      [{"ipam": {"ranges": [[{"subnet": "10.244.0.0/24", "rangeStart": "10.9.0.1"}]]}}, "rangeStart", "10.9.0.1"],
      [{"ipam": {"ranges": [[{"subnet": "10.244.0.0/24"}], [{"subnet": "10.244.0.0/25"}]]}}, "overlap"],
      [{"ipam": {"routes": [{"dst": "there"}]}}, "dst", "there"],
      [{"runtimeConfig": {"mac": "01:00:5e:00:00:01"}}, "mac", "01:00:5e:00:00:01"],
      [{"runtimeConfig": {"ips": ["10.9.9.9/24"]}}, "10.9.9.9"],
      [{"runtimeConfig": {"portMappings": [{"hostPort": 65536, "containerPort": 80}]}}, "hostPort", "65536"],
      [{"runtimeConfig": {"portMappings": [{"hostPort": 1, "containerPort": 1, "protocol": "gre"}]}}, "protocol", "gre"],
      [{"runtimeConfig": {"bandwidth": {"egressRate": -1}}}, "egressRate", "-1"]])"_json;
  for (const Json& fault : faults) {
    const Reply reply = node.call("ADD", pod, dual_stack(fault[0]));
    EXPECT_TRUE(reply.refused(code::config, Arguments(fault.begin() + 1, fault.end()))) << fault[0];
  }
  EXPECT_TRUE(node.has_footprint(before));
  EXPECT_THAT(pod.link_names(), ElementsAre("lo"));
  EXPECT_EQ(node.sysctl("ipv4/ip_forward"), "0");
}

TEST_F(Cni, TheNodesOwnNamespaceIsNoPod) {
  const Pod running = node.add(network());
  const Footprint before = node.footprint();
  for (const std::string& own : {node.path().string(), std::string{"/proc/self/ns/net"}}) {
    const CallOptions as_pod{{{"CNI_NETNS", own}}};
    Pod pod;
    EXPECT_TRUE(node.call("DEL", pod, network(), as_pod).accepted());
    pod.ifname = "eth1";
    EXPECT_TRUE(node.call("ADD", pod, network(), as_pod).refused(code::environment, {"CNI_NETNS"}));
  }
  EXPECT_TRUE(node.has_footprint(before));
}

TEST_F(Cni, ANamespaceMayBeNamedThroughAProcess) {
  Pod pod;
  const Process holder = pod.start(shell("echo inside; exec sleep 600"));
  ASSERT_TRUE(eventually([&] { return !holder.out().empty(); }));
  node.add(pod, network(), {{{"CNI_NETNS", fmt::format("/proc/{}/ns/net", holder.pid())}, {"CNI_ARGS", ""}}});
  EXPECT_TRUE(arrives({node, pod.address(), pod}));
}

TEST_F(Cni, ASecondAddHarmsNothing) {
  const Pod pod = node.add(network(host_ports({mapping(8080)})));
  const Footprint before = node.footprint();
  EXPECT_TRUE(node.call("ADD", pod, pod.config).refused(code::environment, {"eth0"}));
  EXPECT_TRUE(node.call("ADD", pod, network(), {{{"CNI_CONTAINERID", "other"}}})
                  .refused(code::environment, {"eth0"}));
  EXPECT_TRUE(node.has_footprint(before));
  EXPECT_TRUE(arrives({outside, node.address(), pod, 8080}));
}

TEST_F(Cni, LogsStayOffStandardOutput) {
  const Path log = scratch_folder / "logs/kubenet.log";
  const Reply reply = node.call("ADD", Pod{}, network({{"logLevel", "debug"}, {"logFile", log.string()}}));
  EXPECT_TRUE(reply.json.contains("ips")) << reply;
  ASSERT_THAT(lines_of(reply.err), Not(IsEmpty()));
  EXPECT_THAT(lines_of(file_text(log)), SizeIs(lines_of(reply.err).size()));
  EXPECT_EQ(node.call("ADD", Pod{}, network()).err, "");
}

TEST_F(Cni, ALogFileThatCannotBeWrittenFailsNoPod) {
  EXPECT_TRUE(
      node.call("ADD", Pod{}, network({{"logLevel", "debug"}, {"logFile", "/proc/none/log"}})).accepted());
}

TEST_F(Cni, DnsComesFromTheRuntimeElseTheConfigElseResolvConf) {
  const Path file = scratch_folder / "resolv.conf";
  put_file(file, "# note\nnameserver 10.0.0.3\ndomain three\nsearch a b\noptions ndots:3\n");
  Json config = network({{"ipam", {{"resolvConf", file.string()}}}});
  EXPECT_EQ(
      node.add(config).result["dns"],
      R"({"nameservers": ["10.0.0.3"], "domain": "three", "search": ["a", "b"], "options": ["ndots:3"]})"_json);
  config["dns"] = R"({"nameservers": ["10.0.0.2"], "search": ["two"]})"_json;
  EXPECT_EQ(node.add(config).result["dns"], config["dns"]);
  config["runtimeConfig"]["dns"] =
      R"({"Servers": ["10.0.0.1"], "Searches": ["one"], "Options": ["ndots:5"]})"_json;
  EXPECT_EQ(node.add(config).result["dns"],
            R"({"nameservers": ["10.0.0.1"], "search": ["one"], "options": ["ndots:5"]})"_json);
}

TEST_F(Cni, AnswersAsTheLoopbackPlugin) {
  const Json request = R"({"cniVersion": "1.0.0", "name": "cni-loopback", "type": "loopback"})"_json;
  const Footprint before = node.footprint();
  Pod ours;
  Pod theirs;
  ours.ifname = theirs.ifname = "lo";
  node.add(ours, request);
  node.add(theirs, request, {.plugin = reference("loopback")});
  theirs.result["interfaces"][0]["sandbox"] = ours.path().string();
  EXPECT_EQ(ours.result["interfaces"], theirs.result["interfaces"]);
  EXPECT_EQ(ours.result["ips"], theirs.result["ips"]);
  EXPECT_TRUE(arrives({ours, "127.0.0.1", ours}));
  EXPECT_TRUE(node.check(ours).accepted());

  node.del(ours);
  EXPECT_TRUE(node.check(ours).refused(code::drift, {"lo"}));
  node.del(ours, {{{"CNI_NETNS", ""}}});
  node.del(ours, {{{"CNI_NETNS", node.path()}}});
  EXPECT_TRUE(arrives({node, "127.0.0.1", node}));
  EXPECT_TRUE(node.has_footprint(before));
}

}  // namespace
}  // namespace kubenet::lab
