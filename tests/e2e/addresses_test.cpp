// The built-in host-local: its keys, its order, and its files.

#include "e2e/common.hpp"

#include <fcntl.h>
#include <sys/file.h>

namespace kubenet::lab {
namespace {

class HostLocal : public LabTest {
 protected:
  [[nodiscard]] Json with_ranges(const char* sets) const {
    return network({{"ipam", {{"ranges", Json::parse(sets)}}}});
  }
};

std::map<std::string, std::string> files_in(const Path& folder) {
  std::map<std::string, std::string> files;
  for (const std::string& name : must(list_folder(folder))) files[name] = file_text(folder / name);
  return files;
}

TEST_F(HostLocal, AFreedAddressRestsUntilTheRangeWrapsAround) {
  const Json config = network(pool_of(3));
  const Pod first = node.add(config);
  EXPECT_EQ(first.address(), "10.244.0.2");
  node.del(first);
  EXPECT_EQ(node.add(config).address(), "10.244.0.3");
  EXPECT_EQ(node.add(config).address(), "10.244.0.4");
  EXPECT_EQ(node.add(config).address(), "10.244.0.2");
  EXPECT_TRUE(node.call("ADD", Pod{}, config).refused(code::try_again, {"10.244.0."}));
}

TEST_F(HostLocal, BoundsAndGatewayAreHonoured) {
  const Json config = with_ranges(
      R"([[{"subnet": "10.244.0.0/24", "rangeStart": "10.244.0.10", "rangeEnd": "10.244.0.12", "gateway": "10.244.0.11"}]])");
  EXPECT_EQ(node.add(config).address(), "10.244.0.10");
  const Pod pod = node.add(config);
  EXPECT_EQ(pod.address(), "10.244.0.12");
  EXPECT_THAT(node.addresses("cbr0"), ElementsAre("10.244.0.11/24"));
  EXPECT_TRUE(arrives({pod, Outside::stranger.v4, outside}));
}

TEST_F(HostLocal, ASetSpillsIntoItsNextSubnet) {
  const Json config = with_ranges(R"([[{"subnet": "10.244.0.0/30"}, {"subnet": "10.244.9.0/30"}]])");
  const Pod first = node.add(config);
  const Pod second = node.add(config);
  EXPECT_EQ(second.address(), "10.244.9.2");
  EXPECT_EQ(source_seen({first, second.address(), second}), first.address());
  EXPECT_EQ(source_seen({second, Outside::stranger.v4, outside}), node.address());
}

TEST_F(HostLocal, EachSetGivesOneAddressTheRuntimesFirst) {
  const Pod pod = node.add(network(R"({"ipam": {"subnet": "10.243.0.0/24"},
      "runtimeConfig": {"ipRanges": [[{"subnet": "10.242.0.0/24"}]]}})"_json));
  EXPECT_THAT(pod.addresses("eth0"), ElementsAre("10.242.0.2/24", "10.243.0.2/24", "10.244.0.2/24"));
}

TEST_F(HostLocal, RangesMayComeFromTheRuntimeAlone) {
  const Json config = network({{"ipam", {{"ranges", nullptr}}}});
  Pod pod =
      node.add(patched(config, R"({"runtimeConfig": {"ipRanges": [[{"Subnet": "10.242.0.0/24"}]]}})"_json));
  EXPECT_EQ(source_seen({pod, Outside::stranger.v4, outside}), node.address());
  pod.config = config;
  node.del(pod);
  EXPECT_THAT(node.leases(), IsEmpty());
}

TEST_F(HostLocal, AFullSetReleasesWhatTheOthersGave) {
  const Json config = network({{"ipam", host_local({pod_range.v6, "10.244.0.0/30"})}});
  node.add(config);
  EXPECT_TRUE(node.call("ADD", Pod{}, config).refused(code::try_again));
  EXPECT_THAT(node.leases(), ElementsAre("10.244.0.2", "fd00:244::2"));
}

TEST_F(HostLocal, AnAddressMayBeRequestedInThreeWays) {
  EXPECT_THAT(node.add(dual_stack(runtime("ips", {"fd00:244::70/64", "10.244.0.70"}))).addresses("eth0"),
              ElementsAre("10.244.0.70/24", "fd00:244::70/64"));
  EXPECT_EQ(node.add(dual_stack(R"({"args": {"cni": {"ips": ["10.244.0.71"]}}})"_json)).address(),
            "10.244.0.71");
  EXPECT_EQ(
      node.add(dual_stack(), {{{"CNI_ARGS", "K8S_POD_NAME=a;IP=10.244.0.72;IgnoreUnknown=true"}}}).address(),
      "10.244.0.72");
}

TEST_F(HostLocal, ARequestedAddressMustBeFree) {
  const Json config = network(runtime("ips", {"10.244.0.70"}));
  const Pod owner = node.add(config);
  EXPECT_TRUE(node.call("ADD", Pod{}, config).refused(code::try_again, {"10.244.0.70"}));
  EXPECT_TRUE(node.call("ADD", Pod{}, network(runtime("ips", {pod_gateway.v4})))
                  .refused(code::config, {pod_gateway.v4}));
  node.lose(owner);
  EXPECT_EQ(node.add(config).address(), "10.244.0.70");
}

TEST_F(HostLocal, FilesMatchTheReferencePluginsByteForByte) {
  const Json ours = dual_stack({{"cniVersion", "1.0.0"}, {"ipam", {{"dataDir", "/run/ours"}}}});
  const Json theirs = patched(ours, {{"ipam", {{"dataDir", "/run/theirs"}}}});
  const CallOptions by_reference{.plugin = reference("host-local")};
  const std::vector<Pod> pods{node.add(ours), node.add(ours), node.add(ours)};
  for (const Pod& pod : pods) ASSERT_TRUE(node.call("ADD", pod, theirs, by_reference).accepted());
  node.del(pods[1]);
  ASSERT_TRUE(node.call("DEL", pods[1], theirs, by_reference).accepted());
  EXPECT_THAT(files_in("/run/ours/lab"), SizeIs(7));
  EXPECT_EQ(files_in("/run/ours/lab"), files_in("/run/theirs/lab"));
  EXPECT_THAT(node.leases(), IsEmpty());
}

TEST_F(HostLocal, WaitsForTheLockThatTheReferencePluginTakes) {
  FileDescriptor lock = must(open_file(lease_folder / "lock", O_RDWR | O_CREAT));
  checked(flock(lock.get(), LOCK_EX), "flock");
  const Pod pod;
  Process add{node.plugin("ADD", &pod, network().dump())};
  EXPECT_FALSE(eventually([&] { return !add.running() || !node.leases().empty(); }, 300ms));
  lock.reset();
  EXPECT_TRUE(Reply{add.wait()}.accepted());
}

}  // namespace
}  // namespace kubenet::lab
