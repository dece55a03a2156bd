// containerd's ctr and podman, on the config that `kubenetctl install` writes.

#include "runtimes/machine.hpp"

namespace kubenet::lab {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

class Engines : public LabTest {
 protected:
  Engines() {
    machine.sh("kubenetctl install --network-plugin-mtu 1410 --pod-cidr " + pod_range.v4 + "," +
               pod_range.v6);
  }

  Machine machine{node};
};

TEST_F(Engines, CtrRunsAContainerThatReachesTheOutside) {
  machine.start({"containerd"});
  const Process server =
      outside.start({{"busybox", "httpd", "-f", "-v", "-h", scratch_folder / "workload/www"}});
  ASSERT_TRUE(eventually([&] { return fetches(outside, Outside::stranger.v4, 80); }));
  const std::string seen =
      machine.sh(fmt::format("ctr run --rm --cni {} probe sh -c 'ip address show eth0; wget -qO- {}'",
                             workload_image, Outside::stranger.v4));
  for (const char* expected : {"mtu 1410", "10.244.0.2/24", "fd00:244::2/64", "hello"})
    EXPECT_THAT(seen, HasSubstr(expected));
  EXPECT_THAT(server.err(), HasSubstr(node.address()));
  EXPECT_THAT(traces_of_pods(node), IsEmpty());
}

TEST_F(Engines, PodmanPublishesAPortOfAContainerOnTwoNetworks) {
  const Json second{{"cniVersion", "1.0.0"},
                    {"name", "second"},
                    {"plugins",
                     {{{"type", "kubenet"},
                       {"bridge", "cbr1"},
                       {"isGateway", true},
                       {"capabilities", {{"portMappings", true}}},
                       {"ipam", host_local({"10.245.0.0/24"})}}}}};
  put_file("/etc/cni/net.d/20-second.conflist", second.dump());
  machine.start({"podman"});
  machine.sh(
      "podman run --detach --name web --publish 8080:80 --network second"
      " --network kubenet:ip=10.244.0.77,mac=02:00:00:00:00:77 " +
      workload_image + " httpd -f -h /www");
  EXPECT_TRUE(eventually([&] { return fetches(node, "10.244.0.77", 80); }));
  EXPECT_THAT(node.sh("ip neighbour show 10.244.0.77"), HasSubstr("02:00:00:00:00:77"));
  EXPECT_TRUE(fetches(node, "10.245.0.2", 80));
  EXPECT_TRUE(fetches(node, "127.0.0.1", 8080));
  for (const Family family : both_families) EXPECT_TRUE(fetches(outside, node.address(family), 8080));
  machine.sh("podman rm --force --time 0 web");
  EXPECT_THAT(traces_of_pods(node), IsEmpty());
}

}  // namespace
}  // namespace kubenet::lab
