#include "helpers.hpp"

#include <sys/inotify.h>
#include <unistd.h>

namespace kubenet::lab {
namespace {

class Install : public LabTest {
 protected:
  [[nodiscard]] Outcome install(Arguments flags = {}) const {
    flags.insert(flags.begin(), {"install", "--pod-cidr", pod_range.v4});
    return node.ctl(std::move(flags));
  }

  [[nodiscard]] Outcome install_static_pod(Arguments flags = {}) const {
    flags.insert(flags.begin(), {"install", "--static-pod-dir", "kube/manifests", "--image",
                                 "localhost/kubenet:1", "--kubeconfig", "kube/kubelet.conf"});
    return node.ctl(std::move(flags));
  }

  [[nodiscard]] std::string published() const { return node.sh("find /etc/cni /opt/cni -type f | sort"); }
};

// "EVENT NAME" for all that happens in a folder during `work`.
Arguments events_in(const Path& folder, const std::function<void()>& work) {
  must(make_folders(folder));
  const FileDescriptor watcher{checked(inotify_init1(IN_NONBLOCK | IN_CLOEXEC), "inotify_init1")};
  checked(inotify_add_watch(watcher.get(), folder.c_str(), IN_CREATE | IN_MOVE | IN_DELETE),
          "inotify_add_watch");
  work();
  static constexpr auto names = spellings<std::uint32_t>(
      {{IN_CREATE, "create"}, {IN_MOVED_FROM, "from"}, {IN_MOVED_TO, "to"}, {IN_DELETE, "delete"}});
  alignas(inotify_event) std::array<char, 4096> buffer{};
  const ssize_t length = read(watcher.get(), buffer.data(), buffer.size());
  Arguments events;
  for (ssize_t offset = 0; offset < length;) {
    const auto* event = reinterpret_cast<const inotify_event*>(&buffer.at(offset));
    events.push_back(fmt::format("{} {}", names.name(event->mask), static_cast<const char*>(event->name)));
    offset += static_cast<ssize_t>(sizeof(inotify_event) + event->len);
  }
  return events;
}

TEST_F(Install, ChangesFilesOnlyAndItsFlagsReachThePod) {
  const Footprint before = node.footprint();
  EXPECT_THAT(install({"--network-plugin-mtu=1400", "--hairpin-mode=promiscuous-bridge",
                       "--iptables-drop-bit=3", "--non-masquerade-cidr", Outside::customer_range.v4}),
              exits(0));
  EXPECT_TRUE(node.has_footprint(before));
  EXPECT_EQ(published(), "/etc/cni/net.d/10-kubenet.conflist\n/opt/cni/bin/kubenet\n/opt/cni/bin/loopback\n");

  const Pod pod = node.add(request_from(), {.plugin = "/opt/cni/bin/kubenet"});
  EXPECT_EQ(pod.link("eth0")["mtu"], 1400);
  EXPECT_THAT(node.link("cbr0")["flags"].dump(), HasSubstr("PROMISC"));
  EXPECT_THAT(node.sh("iptables -t nat -S KUBE-MARK-DROP"), HasSubstr("0x8/0x8"));
  EXPECT_EQ(source_seen({pod, Outside::stranger.v4, outside}), node.address());
  outside.ip("route add " + pod_range.v4 + " via " + node.address());
  EXPECT_EQ(source_seen({pod, Outside::customer.v4, outside}), pod.address());
}

TEST_F(Install, RenamesTheConfigIntoPlaceAndOnlyWhenItChanges) {
  const auto run_install = [&] { EXPECT_THAT(install(), exits(0)); };
  EXPECT_THAT(events_in("/etc/cni/net.d", run_install),
              ElementsAre("create 10-kubenet.conflist.tmp", "from 10-kubenet.conflist.tmp",
                          "to 10-kubenet.conflist"));
  EXPECT_THAT(events_in("/etc/cni/net.d", run_install), IsEmpty());
  EXPECT_THAT(events_in("/opt/cni/bin", run_install), IsEmpty());
}

TEST_F(Install, InParallelLeavesOneWholeConfig) {
  in_parallel(6, [&](int i) {
    EXPECT_THAT(install({"--network-plugin-mtu", std::to_string(1400 + i)}), exits(0));
  });
  EXPECT_THAT(request_from()["mtu"].get<int>(), AllOf(testing::Ge(1400), testing::Lt(1406)));
  EXPECT_THAT(published(), Not(HasSubstr(".tmp")));
}

TEST_F(Install, PublishesNothingAfterAFailure) {
  EXPECT_THAT(node.ctl({"install"}), exits(2, {"--pod-cidr"}));
  EXPECT_THAT(install({"--iptables-drop-bit=14"}), exits(2, {"iptablesDropBit"}));
  EXPECT_THAT(install({"--image=x"}), exits(2, {"--static-pod-dir"}));
  EXPECT_THAT(install({"--patches", "absent"}), exits(1, {"absent"}));
  EXPECT_THAT(install({"--from", "absent"}), exits(1, {"absent"}));
  EXPECT_THAT(install({"--dry-run"}), exits(0, {"would write", pod_range.v4}));
  put_file("patches/agent.yaml", "spec: {containers: null}");
  EXPECT_THAT(install_static_pod({"--patches=patches", "--pod-cidr", pod_range.v4}),
              exits(1, {"containers"}));
  node.sh("mount -t tmpfs -o size=4k full /etc/cni; head -c 4096 /dev/zero > /etc/cni/filler");
  EXPECT_THAT(install(), exits(1, {"No space"}));
  EXPECT_EQ(published(), "/etc/cni/filler\n");
}

TEST_F(Install, UpgradesItsOwnLoopbackAndLeavesAnother) {
  put_file("/opt/cni/bin/kubenet", "old release", 0755);
  put_file("/opt/cni/bin/loopback", "old release", 0755);
  EXPECT_THAT(install(), exits(0));
  EXPECT_TRUE(node.succeeds("cmp /opt/cni/bin/loopback " + (bin_folder() / "kubenet").string()));

  put_file("/opt/cni/bin/loopback", "reference", 0755);
  EXPECT_THAT(install(), exits(0));
  EXPECT_THAT(node.ctl({"uninstall"}), exits(0));
  EXPECT_EQ(published(), "/opt/cni/bin/loopback\n");
  EXPECT_EQ(file_text("/opt/cni/bin/loopback"), "reference");
}

TEST_F(Install, ConvertsAConfigWhoseLeasesLiveOn) {
  Json old = Json::parse(file_text(fixture("podman.conflist")));
  old["plugins"].push_back({{"type", "dnsname"}});
  put_file("/etc/cni/net.d/05-podman.conflist", old.dump());
  const Pod before =
      node.add(request_from("/etc/cni/net.d/05-podman.conflist"), {.plugin = reference_folder() / "bridge"});

  EXPECT_THAT(node.ctl({"install", "--from", "/etc/cni/net.d/05-podman.conflist"}),
              exits(0, {"absorbed portmap", "kept dnsname", "needs the plugin \"dnsname\"",
                        "05-podman.conflist sorts first"}));
  const Pod after = node.add(request_from());
  EXPECT_NE(after.address(), before.address());
  EXPECT_TRUE(arrives({after, before.address(), before}));
}

TEST_F(Install, ShowsTheKubeletNothingButTheWholeManifest) {
  put_file("kube/kubelet.conf", "users: [{user: {client-key: /var/lib/kubelet/pki/current.pem}}]");
  put_file("patches/agent.yaml", "spec: {containers: [{name: agent, resources: {limits: {memory: 128Mi}}}]}");
  const auto run_install = [&] {
    EXPECT_THAT(install_static_pod({"--patches=patches", "--node-routes", "--node-name=$(X)"}), exits(0));
  };
  EXPECT_THAT(events_in("kube/manifests", run_install), ElementsAre("to kubenet-agent.yaml"));
  EXPECT_FALSE(file_exists(installed_conflist)) << "the agent writes it once the Node has a range";

  const Json pod = Json::parse(file_text("kube/manifests/kubenet-agent.yaml"))["spec"];
  const Json& container = pod["containers"][0];
  EXPECT_EQ(container["image"], "localhost/kubenet:1");
  EXPECT_EQ(container["resources"]["limits"]["memory"], "128Mi");
  EXPECT_THAT(container["args"].get<Arguments>(),
              testing::IsSupersetOf({"--kubeconfig=/run/lab/kube/kubelet.conf", "--patches=/run/lab/patches",
                                     "--node-routes=true", "--node-name=$$(X)"}));
  EXPECT_THAT(pod["volumes"].dump(), HasSubstr("\"/var/lib/kubelet/pki\""));

  EXPECT_THAT(node.ctl({"uninstall", "--static-pod-dir=kube/manifests"}), exits(0));
  EXPECT_THAT(must(list_folder("kube/manifests")), IsEmpty());
}

TEST_F(Install, ReachesAManifestFolderThatIsAMountOfItsOwn) {
  node.sh("mkdir -p kube/manifests; mount -t tmpfs manifests kube/manifests");
  EXPECT_THAT(
      events_in("kube/manifests", [&] { EXPECT_THAT(install_static_pod(), exits(0, {"kubelet.conf"})); }),
      ElementsAre("create .kubenet-agent.yaml.tmp", "from .kubenet-agent.yaml.tmp", "to kubenet-agent.yaml"));
}

}  // namespace
}  // namespace kubenet::lab
