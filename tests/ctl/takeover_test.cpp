// install on a node that has run the reference plugins or flannel.

#include "helpers.hpp"

namespace kubenet::lab {
namespace {

class InstallOver : public LabTest {
 protected:
  [[nodiscard]] Outcome install(Arguments flags) const {
    flags.insert(flags.begin(), "install");
    return node.ctl(std::move(flags));
  }

  [[nodiscard]] Outcome convert(const Json& list, Arguments flags = {}) const {
    put_file("old.conflist", list.dump());
    flags.insert(flags.end(), {"--from", "old.conflist"});
    return install(std::move(flags));
  }

  static Json list_with(const std::vector<Json>& entries) {
    return {{"cniVersion", "1.0.0"}, {"name", "mynet"}, {"plugins", entries}};
  }

  static Json bridge_entry() {
    return {{"type", "bridge"},
            {"bridge", "cni0"},
            {"isDefaultGateway", true},
            {"ipam", {{"type", "host-local"}, {"subnet", pod_range.v4}, {"rangeStart", "10.244.0.100"}}}};
  }

  static Json published() { return Json::parse(file_text(installed_conflist)); }

  [[nodiscard]] Pod old_pod(const Json& request) const {
    return node.add(patched({{"cniVersion", "1.0.0"}, {"name", "mynet"}}, request),
                    {.plugin = reference_folder() / "bridge"});
  }

  void expect_new_pod_beside(const Pod& old, const Json& request) const {
    const Pod fresh = node.add(request);
    EXPECT_NE(fresh.address(), old.address());
    EXPECT_TRUE(arrives({fresh, old.address(), old}));
    for (const Pod* pod : {&old, &fresh}) EXPECT_TRUE(arrives({node, pod->address(), *pod}));
  }

  static void put_subnet_file() {
    put_file(
        "/run/flannel/subnet.env",
        "FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_SUBNET=10.244.0.1/24\nFLANNEL_IPV6_NETWORK=fd00:244::/56\n"
        "FLANNEL_IPV6_SUBNET=fd00:244::1/64\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n");
  }

  // What flannel's plugin makes of that file and of a delegate of this type. It sets isGateway for `bridge`
  // alone.
  static Json flannels_request(const std::string& type) {
    Json request = R"({"cniVersion": "0.3.1", "hairpinMode": true, "ipMasq": false,
        "ipam": {"ranges": [[{"subnet": "10.244.0.0/24"}], [{"subnet": "fd00:244::/64"}]],
                 "routes": [{"dst": "10.244.0.0/16"}, {"dst": "fd00:244::/56"}], "type": "host-local"},
        "isDefaultGateway": true, "mtu": 1450, "name": "cbr0"})"_json;
    request["type"] = type;
    if (type == "bridge") request["isGateway"] = true;
    return request;
  }

  Json flannel = Json::parse(file_text(fixture("flannel.conflist")));
};

TEST_F(InstallOver, StartsFromTheListThatAReleaseKept) {
  const std::string kept = file_text(source_folder() / "tests/formats/2/10-kubenet.converted");
  put_file("/etc/cni/net.d/10-kubenet.converted", kept);
  ASSERT_THAT(install({"--pod-cidr", pod_range.v4}), exits(0));
  EXPECT_EQ(published(), Json::parse(kept));
}

TEST_F(InstallOver, LaterFlagsAndPatchesStartFromTheConvertedList) {
  ASSERT_THAT(convert(list_with({bridge_entry(), {{"type", "dnsname"}}}), {"--hairpin-mode=hairpin-veth"}),
              exits(0));
  const Json converted = published();
  put_file("patches/conflist+json.yaml", "- {op: add, path: /plugins/-, value: {type: sbr}}");
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(install({"--pod-cidr", pod_range.v4, "--patches=patches", "--network-plugin-mtu=1300"}),
                exits(0, {"10-kubenet.converted"}));
    EXPECT_EQ(published()["plugins"].size(), 3U);
    EXPECT_EQ(request_from()["mtu"], 1300);
  }
  must(remove_file(installed_conflist));
  EXPECT_THAT(install({"--pod-cidr", pod_range.v4}), exits(0));
  EXPECT_EQ(published(), converted);

  EXPECT_THAT(node.ctl({"uninstall"}), exits(0));
  EXPECT_THAT(must(list_folder("/etc/cni/net.d")), IsEmpty());
}

TEST_F(InstallOver, AConfigThatTheFirstReleaseConvertedIsKeptToo) {
  const Json converted = list_with({patched(bridge_entry(), {{"type", "kubenet"}})});
  put_file(installed_conflist, converted.dump());
  EXPECT_THAT(install({"--pod-cidr", pod_range.v4}), exits(0));
  EXPECT_EQ(published(), converted);
}

TEST_F(InstallOver, APatchedStandardConfigIsNotTakenForAConvertedOne) {
  put_file("patches/kubenet.yaml", "bridge: patched");
  EXPECT_THAT(install({"--pod-cidr", pod_range.v4, "--patches=patches"}), exits(0));
  EXPECT_THAT(install({"--pod-cidr", pod_range.v4}), exits(0));
  EXPECT_EQ(request_from()["bridge"], "cbr0");
}

TEST_F(InstallOver, AnotherIpamIsKept) {
  ASSERT_THAT(convert(list_with({{{"type", "bridge"}, {"ipam", {{"type", "dhcp"}}}}})), exits(0));
  EXPECT_THAT(install({"--pod-cidr", pod_range.v4}), exits(0));
  EXPECT_EQ(request_from()["ipam"], Json({{"type", "dhcp"}}));
}

TEST_F(InstallOver, APlainInstallAdoptsTheNetworkThatHoldsItsRange) {
  const Pod old = old_pod(patched(bridge_entry(), {{"ipam", {{"rangeStart", nullptr}}}}));
  EXPECT_THAT(install({"--pod-cidr", pod_range.v4}), exits(0, {"cni0", "mynet"}));
  expect_new_pod_beside(old, request_from());
  node.reboot();
  EXPECT_THAT(install({"--pod-cidr", pod_range.v4}), exits(0));
  EXPECT_EQ(request_from()["name"], "mynet");
}

TEST_F(InstallOver, ABridgeWhoseAddressesComeFromElsewhereIsNotAdopted) {
  node.ip("link add docker0 up type bridge\naddress add 10.244.0.1/24 dev docker0");
  EXPECT_THAT(install({"--pod-cidr", pod_range.v4}), exits(0, {"no pod can be added", "docker0"}));
  EXPECT_EQ(request_from()["bridge"], "cbr0");
}

TEST_F(InstallOver, FlannelsListBecomesTheRequestThatFlannelSent) {
  put_subnet_file();
  const Pod old = old_pod(flannels_request("bridge"));
  EXPECT_THAT(convert(flannel), exits(0, {"subnet.env", "flanneld", "absorbed portmap"}));
  EXPECT_EQ(request_from(), patched(flannels_request("bridge"),
                                    R"({"type": "kubenet", "capabilities": {"portMappings": true}})"_json));
  expect_new_pod_beside(old, request_from());
}

TEST_F(InstallOver, FlannelsListNeedsARangeFromSomewhere) {
  EXPECT_THAT(convert(flannel), exits(1, {"/run/flannel/subnet.env", "--pod-cidr"}));
  EXPECT_THAT(convert(flannel, {"--pod-cidr", pod_range.v4}), exits(0, {"masqueraded"}));
  EXPECT_EQ(source_seen({node.add(request_from()), Outside::stranger.v4, outside}), node.address());

  flannel["plugins"][0]["subnetFile"] = "typed.env";
  put_file("typed.env",
           "\xef\xbb\xbf"
           "FLANNEL_SUBNET = 10.244.7.1/24\r\n# a note\r\nFLANNEL_IPMASQ=false\r\n");
  EXPECT_THAT(convert(flannel), exits(0));
  EXPECT_EQ(request_from()["ipam"]["ranges"][0][0]["subnet"], "10.244.7.0/24");
  EXPECT_EQ(request_from()["ipMasq"], true);
  put_file("typed.env", "FLANNEL_SUBNET=10.244.7.1/24\nFLANNEL_MTU=big");
  EXPECT_THAT(convert(flannel), exits(1, {"typed.env", "FLANNEL_MTU", "big"}));
}

TEST_F(InstallOver, KubenetServesAsFlannelsDelegate) {
  put_subnet_file();
  const Pod old = old_pod(flannels_request("bridge"));
  flannel["plugins"] = R"([{"type": "flannel", "capabilities": {"portMappings": true},
      "delegate": {"type": "kubenet", "hairpinMode": true, "isDefaultGateway": true}}])"_json;
  put_file("/etc/cni/net.d/10-flannel.conflist", flannel.dump());
  const Json request = flannels_request("kubenet");
  expect_new_pod_beside(old, request);

  Pod pod = node.add(patched(request, host_ports({mapping(8080)})));
  EXPECT_EQ(pod.link("eth0")["mtu"], 1450);
  EXPECT_THAT(pod.sh("ip route"), HasSubstr("10.244.0.0/16 via 10.244.0.1"));
  EXPECT_TRUE(arrives({outside, node.address(), pod, 8080}));
  EXPECT_THAT(node.ctl({"sync"}), exits(0));
  const Footprint synced = node.footprint();
  must(remove_file("/run/flannel/subnet.env"));
  EXPECT_THAT(node.ctl({"sync"}), exits(0));
  EXPECT_TRUE(node.has_footprint(synced)) << "the network was retired";

  const std::string address = pod.address();
  pod.result = nullptr;  // flannel repeats the request that it saved at ADD
  node.del(pod);
  EXPECT_THAT(node.leases(), Not(Contains(address)));
}

TEST_F(InstallOver, AListThatCannotBeConvertedGetsTheWayOut) {
  for (const Json& entry :
       {Json{{"type", "ptp"}}, R"({"type": "flannel", "delegate": {"type": "ipvlan"}})"_json}) {
    EXPECT_THAT(convert(list_with({entry})), exits(1, {"drain the node", "kubenetctl install --pod-cidr"}));
  }
  EXPECT_FALSE(file_exists(installed_conflist));
}

TEST_F(InstallOver, EntriesOfTheSubfolderAreConvertedAndRunOnlyOnce) {
  put_file("/etc/cni/net.d/20-mynet.conflist", R"({"cniVersion": "1.0.0", "name": "mynet"})");
  put_file("/etc/cni/net.d/mynet/1.conf", bridge_entry().dump());
  put_file("/etc/cni/net.d/mynet/2.conf", R"({"type": "portmap", "capabilities": {"portMappings": true}})");
  EXPECT_THAT(install({"--from", "/etc/cni/net.d/20-mynet.conflist"}),
              exits(0, {"mynet/2.conf", "absorbed portmap"}));
  EXPECT_EQ(published()["plugins"].size(), 1U);
  EXPECT_EQ(published()["loadOnlyInlinedPlugins"], true);

  EXPECT_THAT(convert(list_with({bridge_entry()})), exits(0, {"adds /etc/cni/net.d/mynet/1.conf"}));
}

}  // namespace
}  // namespace kubenet::lab
