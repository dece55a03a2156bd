// Addresses on a node where other plugins have pods too.

#include "e2e/common.hpp"

#include <fcntl.h>

#include <csignal>

namespace kubenet::lab {
namespace {

class OtherPlugins : public LabTest {
 protected:
  [[nodiscard]] Json pool(int addresses, const Json& changes = Json::object()) const {
    return patched(network(patched(pool_of(addresses), {{"cniVersion", "1.0.0"}})), changes);
  }

  // The request of a reference plugin that shares the network's leases.
  Json request_of(const std::string& type, const Json& changes = Json::object()) {
    Json request{{"cniVersion", "1.0.0"}, {"name", "lab"}, {"type", type}, {"ipam", pool(2)["ipam"]}};
    if (type == "bridge") request["bridge"] = "cbr0";
    if (type == "macvlan") request["master"] = "eth0";
    if (type == "host-device") {
      request["device"] = fmt::format("device{}", ++devices_);
      node.ip(fmt::format("link add device{} type ifb", devices_));
    }
    return patched(request, changes);
  }

  Pod add_by(const std::string& type, const Json& changes = Json::object()) {
    return node.add(request_of(type, changes), {.plugin = reference(type)});
  }

  // It is given the config, as no ADD may have recorded the network.
  [[nodiscard]] bool gc_would_free(const std::string& address) const {
    put_file("/etc/cni/net.d/lab.conf", pool(2).dump());
    return node.ctl({"gc", "--dry-run"}).output().find(address) != std::string::npos;
  }

  // The kernel ends a namespace in its own time.
  [[nodiscard]] bool comes_to_free(const std::string& address) const {
    return eventually([&] { return gc_would_free(address); });
  }

  [[nodiscard]] testing::AssertionResult is_full(const Json& config) const {
    return node.call("ADD", Pod{}, config).refused(code::try_again, {"no address is free"});
  }

  // A change of request for a pod whose address is in no lease.
  static Json fixed(const std::string& address) {
    const Json entry{{"address", address + "/24"}, {"gateway", pod_gateway.v4}};
    return {{"cniVersion", "1.0.0"},
            {"name", "other"},
            {"ipam", {{"type", "static"}, {"addresses", Json::array({entry})}}}};
  }

 private:
  int devices_ = 0;
};

class PodOf : public OtherPlugins, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(, PodOf, testing::Values("bridge", "ptp", "macvlan", "host-device"),
                         [](const auto& plugin) {
                           std::string name = plugin.param;
                           std::erase(name, '-');
                           return name;
                         });

TEST_P(PodOf, KeepsItsLeaseWhateverItDoesWithItsLink) {
  const Pod theirs = add_by(GetParam());
  node.add(pool(2));
  for (const char* deed :
       {"link set lo up", "link set eth0 down", "link set eth0 name nic", "address flush dev nic",
        "link add vm up type bridge\nlink set nic master vm up\naddress add 169.254.75.10/32 dev vm",
        "address add 10.9.9.9/24 dev nic"}) {
    SCOPED_TRACE(deed);
    theirs.ip(deed);
    EXPECT_TRUE(is_full(pool(2)));
    EXPECT_THAT(node.ctl({"gc"}).output(), HasSubstr("No dead pod"));
    EXPECT_TRUE(node.call("GC", pool(2, {{"cniVersion", "1.1.0"}})).accepted());
    ASSERT_THAT(node.leases(), Contains(theirs.address()));
  }
  must(write_in_place(lease_folder / theirs.address(), "", O_TRUNC));
  EXPECT_TRUE(is_full(pool(2))) << "with a torn lease";
}

TEST_P(PodOf, GivesWayOnceItIsDeadBesideOneThatLives) {
  add_by(GetParam());
  const Pod dead = add_by(GetParam());
  // A veth outlasts its namespace's number by a moment, in which nothing shows that its pod is dead.
  dead.sh("ip -o link show type veth").empty() ? dead.vanish() : node.lose(dead);
  ASSERT_TRUE(comes_to_free(dead.address()));
  EXPECT_EQ(node.add(pool(2)).address(), dead.address());
  EXPECT_TRUE(is_full(pool(2)));
}

TEST_P(PodOf, KeepsItsAddressUnderAnotherNetworksName) {
  node.del(node.add(pool(2)));
  const Pod theirs = add_by(GetParam(), {{"name", "other"}});
  theirs.ip("address flush dev eth0");
  EXPECT_NE(node.add(pool(2)).address(), theirs.address());
  EXPECT_TRUE(is_full(pool(2)));
  theirs.vanish();
  EXPECT_TRUE(eventually([&] { return node.call("ADD", Pod{}, pool(2)).ok(); }))
      << "its lease is still there";
}

TEST_P(PodOf, KeepsAnAddressThatHasNoLease) {
  add_by(GetParam(), fixed("10.244.0.3"));
  EXPECT_EQ(node.add(pool(3)).address(), "10.244.0.2");
  EXPECT_EQ(node.add(pool(3)).address(), "10.244.0.4");
}

TEST_P(PodOf, IsDeadAfterARebootWhateverHasStartedSince) {
  const std::array old{add_by(GetParam()), add_by(GetParam())};
  node.reboot();
  for (const Pod& pod : old) pod.vanish();
  add_by("macvlan", {{"name", "layer2"}, {"ipam", nullptr}});
  for (const Pod& pod : old) ASSERT_TRUE(comes_to_free(pod.address()));
  node.add(pool(2));
  node.add(pool(2));
  EXPECT_TRUE(is_full(pool(2)));
}

TEST_F(OtherPlugins, APodThatJoinsLaterWithAnAddressOfItsOwnKeepsIt) {
  node.add(pool(5));
  add_by("bridge", fixed("10.244.0.3"));
  add_by("bridge", patched(fixed("10.244.0.4"), {{"bridge", "elsewhere"}}));
  node.add(network(patched(fixed("10.244.0.5"), {{"bridge", "cbr1"}, {"isDefaultGateway", false}})));
  EXPECT_EQ(node.add(pool(5)).address(), "10.244.0.6");
  EXPECT_TRUE(node.call("ADD", Pod{}, pool(5, runtime("ips", {"10.244.0.3"}))).refused(code::try_again));
}

TEST_F(OtherPlugins, AnAddressFromAnIpamPluginMustBeFreeToo) {
  const Json plain{{"bridge", "cbr1"}, {"isDefaultGateway", false}};
  node.add(pool(1));
  add_by("bridge", fixed("10.244.0.3"));
  for (const char* held : {"10.244.0.2", "10.244.0.3"})
    EXPECT_TRUE(
        node.call("ADD", Pod{}, network(patched(fixed(held), plain))).refused(code::try_again, {held}));
  EXPECT_THAT(node.leases(), ElementsAre("10.244.0.2"));
}

TEST_F(OtherPlugins, AnAddressOfTheNodeIsPassedOver) {
  node.ip("link add tunnel up type bridge\naddress add 10.244.0.2/32 dev tunnel");
  EXPECT_EQ(node.add(network()).address(), "10.244.0.3");
}

TEST_F(OtherPlugins, AnOrdinaryAddLooksAtNoProcess) {
  add_by("macvlan");
  node.add(network());
  node.add(network(),
           {while_traced, {require_program("strace"), "-o", scratch_folder / "trace", "--trace=%file"}});
  EXPECT_FALSE(node.succeeds("grep '\"/proc/[0-9]' trace"));
}

TEST_F(OtherPlugins, TwoOfOurNetworksInOneRangeShareNoAddress) {
  const Json plain = pool(2, {{"isDefaultGateway", false}});
  const Json twin =
      patched(plain, {{"name", "twin"}, {"bridge", "cbr1"}, {"ipam", {{"dataDir", "/run/twin"}}}});
  node.del(node.add(twin));
  const Pod first = node.add(plain);
  EXPECT_NE(node.add(twin).address(), first.address());
  EXPECT_TRUE(is_full(plain));
  EXPECT_TRUE(is_full(twin));
}

TEST_F(OtherPlugins, APodThatOnlyAProcessKeepsAliveKeepsItsLease) {
  const Pod theirs = add_by("macvlan");
  Process inhabitant = theirs.start({{"sleep", "600"}});
  ASSERT_TRUE(
      eventually([&] { return file_text(fmt::format("/proc/{}/comm", inhabitant.pid())) == "sleep\n"; }));
  theirs.vanish();
  EXPECT_TRUE(is_full(pool(1)));
  inhabitant.stop(SIGKILL);
  EXPECT_TRUE(comes_to_free(theirs.address()));
}

// ptp asks for the address before it makes any link.
TEST_F(OtherPlugins, AnAddInProgressKeepsItsLease) {
  put_file("plugins/slow",
           fmt::format("#!/bin/sh\n{}\ntouch leased\nexec sleep 600\n", reference("host-local").string()),
           0755);
  const Pod pod;
  std::optional<Process> adding{
      node.plugin("ADD", &pod, request_of("ptp", {{"ipam", {{"type", "slow"}}}}).dump(),
                  {.environment = {{"CNI_PATH", scratch_folder / "plugins"}}, .plugin = reference("ptp")})};
  ASSERT_TRUE(eventually([] { return file_exists("leased"); }));
  EXPECT_TRUE(is_full(pool(1)));
  EXPECT_FALSE(gc_would_free("10.244.0.2"));
  adding.reset();
  EXPECT_TRUE(comes_to_free("10.244.0.2"));
}

TEST_F(OtherPlugins, AProgramInAContainerFreesOnlyOurOwnDead) {
  const Pod theirs = add_by("macvlan");
  const Pod ours = node.add(pool(2));
  node.lose(ours);
  node.sh(fmt::format("unshare --mount --pid --fork --mount-proc sh -c 'umount -l {} && exec {} gc'",
                      namespace_folder.string(), (bin_folder() / "kubenetctl").string()));
  EXPECT_THAT(node.leases(), ElementsAre(theirs.address()));
}

TEST_F(OtherPlugins, GcTakesAnUnlistedPodOffTheBridgeButLeavesOneThatItCannotRemove) {
  add_by("bridge");
  const Pod elsewhere = add_by("macvlan");
  EXPECT_TRUE(node.call("GC", keeping(pool(2, {{"cniVersion", "1.1.0"}}), {})).accepted());
  EXPECT_THAT(node.leases(), ElementsAre(elsewhere.address()));
}

TEST_F(OtherPlugins, UninstallMindsOnlyOurPods) {
  const Pod theirs = add_by("bridge", {{"isDefaultGateway", true}, {"ipMasq", true}});
  const Pod ours = node.add(pool(2));
  const Outcome refusal = node.ctl({"uninstall"});
  EXPECT_EQ(refusal.status, 1);
  EXPECT_THAT(refusal.err, AllOf(HasSubstr(ours.id), Not(HasSubstr(node.port_of(theirs)))));
  node.del(ours);
  EXPECT_TRUE(node.ctl({"uninstall"}).ok());
  EXPECT_THAT(node.leases(), ElementsAre(theirs.address()));
  EXPECT_EQ(source_seen({theirs, Outside::stranger.v4, outside}), node.address());
}

}  // namespace
}  // namespace kubenet::lab
