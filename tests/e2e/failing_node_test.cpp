// A node in trouble: each fault gives a bounded wait and an error that names it.

#include "e2e/common.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

namespace kubenet::lab {
namespace {

class FailingNode : public BackendTest {
 protected:
  // Gives the folder a file system of its own, small enough to fill.
  static void make_small(const Path& folder) {
    must(make_folders(folder));
    checked(mount("small", folder.c_str(), "tmpfs", 0, "size=256k"), "mount");
  }

  void expect_add_fails_but_del_works(const Path& folder) {
    make_small(folder);
    node.add(dual_stack(every_feature(9090)));
    const Footprint with_one = node.footprint();
    const Pod second = node.add(dual_stack(every_feature(8080)));
    const Footprint with_two = node.footprint();
    ASSERT_FALSE(node.succeeds(fmt::format("cat /dev/zero > {}/filler", folder.string())));
    EXPECT_TRUE(node.call("ADD", Pod{}, dual_stack(patched(every_feature(8081), customers_only())))
                    .refused(code::io, {"space", folder}));
    EXPECT_TRUE(node.has_footprint(with_two));
    ASSERT_FALSE(node.succeeds(fmt::format("cat /dev/zero >> {}/filler", folder.string())));
    node.del(second);
    EXPECT_TRUE(node.has_footprint(with_one));
    must(remove_file(folder / "filler"));
    EXPECT_TRUE(node.check(node.add(second.config)).accepted());
  }
};
ON_BOTH_BACKENDS(FailingNode);

// Makes a system call fail whenever its third argument has this value.
void fail_system_call(std::uint32_t number, std::uint32_t third, std::uint32_t error) {
  std::array<sock_filter, 6> program{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, third, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog filter{program.size(), program.data()};
  checked(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), "seccomp");
}

TEST_P(FailingNode, AFullDisk) {
  expect_add_fails_but_del_works("/var/lib/cni");
}

TEST_P(FailingNode, AFullLeaseDisk) {
  expect_add_fails_but_del_works("/var/lib/cni/networks");
}

TEST_P(FailingNode, AFullRunFolderLosesNothing) {
  make_small("/run/kubenet");
  const Pod first = node.add(dual_stack(every_feature(9090)));
  const Footprint before = node.footprint();
  ASSERT_FALSE(node.succeeds("cat /dev/zero > /run/kubenet/filler"));
  const Pod pod;
  const Reply reply = node.call("ADD", pod, dual_stack(every_feature(8080)));
  EXPECT_TRUE(reply.ok() || reply.refused(code::io, {"space"})) << reply;
  EXPECT_TRUE(node.call("DEL", pod, dual_stack()).accepted());
  EXPECT_TRUE(node.has_footprint(before));
  node.del(first);
  EXPECT_THAT(node.leases(), IsEmpty());
}

TEST_P(FailingNode, AReadOnlyDisk) {
  const Pod pod = node.add(network(host_ports({mapping(8080)})));
  const Footprint before = node.footprint();
  checked(mount(nullptr, "/var/lib/cni", nullptr, MS_REMOUNT | MS_BIND | MS_RDONLY, nullptr), "remount");
  EXPECT_TRUE(node.call("ADD", Pod{}, network()).refused(code::io, {"read-only", "/var/lib/cni"}));
  EXPECT_TRUE(node.has_footprint(before));
  EXPECT_TRUE(node.check(pod).accepted());

  // DEL does what it can, and its error makes the runtime come back for the lease.
  EXPECT_TRUE(node.call("DEL", pod, network()).refused(code::io, {"read-only"}));
  EXPECT_FALSE(pod.has_link("eth0"));
  checked(mount(nullptr, "/var/lib/cni", nullptr, MS_REMOUNT | MS_BIND, nullptr), "remount");
  node.del(pod);
  EXPECT_THAT(node.leases(), IsEmpty());
  EXPECT_THAT(node.rules(), Each(Not(HasSubstr("port 8080"))));
}

TEST_P(FailingNode, AHeldXtablesLockStopsTheLegacyBackEndAlone) {
  node.add(network(host_ports({mapping(9090)})));
  const Footprint before = node.footprint();
  FileDescriptor lock = must(open_file("/run/xtables.lock", O_RDWR | O_CREAT));
  checked(flock(lock.get(), LOCK_EX), "flock");
  const Pod pod;
  const Json config = network(host_ports({mapping(8080)}));
  const auto start = std::chrono::steady_clock::now();
  const Reply reply = node.call("ADD", pod, config);
  if (GetParam() == Backend::legacy) {
    EXPECT_TRUE(reply.refused(code::try_again, {"xtables.lock"}));
    EXPECT_GE(std::chrono::steady_clock::now() - start, 10s);
  } else {
    EXPECT_TRUE(reply.accepted());
  }
  lock.reset();
  EXPECT_TRUE(node.call("DEL", pod, config).accepted());
  EXPECT_TRUE(node.has_footprint(before));
}

TEST_P(FailingNode, AMissingNetfilterModule) {
  const Pod pod;
  Command add = node.plugin("ADD", &pod, network().dump());
  add.prepare = [enter = add.prepare, backend = GetParam()] {
    constexpr std::uint32_t get_table_info = 64;  // IPT_SO_GET_INFO
    enter();
    if (backend == Backend::nft) fail_system_call(SYS_socket, NETLINK_NETFILTER, EPROTONOSUPPORT);
    if (backend == Backend::legacy) fail_system_call(SYS_getsockopt, get_table_info, ENOPROTOOPT);
  };
  const Reply reply{run(add)};
  EXPECT_THAT(reply.json.value("msg", ""),
              HasSubstr(GetParam() == Backend::nft ? "nf_tables" : "modprobe -a ip_tables"))
      << reply;
  EXPECT_FALSE(pod.has_link("eth0"));
  EXPECT_THAT(node.leases(), IsEmpty());
}

using FailingHost = LabTest;

TEST_F(FailingHost, ALockOfThePluginThatStaysTaken) {
  node.add(network());
  const Footprint before = node.footprint();
  const FileDescriptor file = must(open_file("/run/kubenet/lock", O_RDWR));
  const struct flock everything { .l_type = F_WRLCK };
  checked(fcntl(file.get(), F_OFD_SETLK, &everything), "lock");
  EXPECT_TRUE(node.call("ADD", Pod{}, network()).refused(code::try_again, {"lock"}));
  EXPECT_TRUE(node.has_footprint(before));
}

TEST_F(FailingHost, Ipv6DisabledOnTheNodeIsNamedAndCostsIpv4Nothing) {
  node.set_sysctl("ipv6/conf/all/disable_ipv6", "1");
  const Footprint before = node.footprint();
  EXPECT_TRUE(node.call("ADD", Pod{}, dual_stack()).refused(code::config, {"disable_ipv6"}));
  EXPECT_TRUE(node.has_footprint(before));
  EXPECT_TRUE(arrives({node.add(network(customers_only())), Outside::stranger.v4, outside}));
}

TEST_F(FailingHost, Ipv6DisabledInThePodIsEnabled) {
  Pod pod;
  pod.set_sysctl("ipv6/conf/all/disable_ipv6", "1");
  node.add(pod, dual_stack());
  EXPECT_TRUE(arrives({pod, pod_gateway.v6, node}));
}

TEST_F(FailingHost, AKernelWithoutIpv6ServesIpv4AndNamesWhatIsMissing) {
  // Such a kernel has no IPv6 settings at all.
  checked(mount("none", "/proc/sys/net/ipv6", "tmpfs", MS_RDONLY, nullptr), "mount");
  const Pod pod = node.add(network(patched(every_feature(8080), customers_only())));
  EXPECT_TRUE(node.check(pod).accepted());
  const Footprint before = node.footprint();
  EXPECT_TRUE(node.call("ADD", Pod{}, dual_stack(customers_only())).refused(code::config, {"IPv6"}));
  EXPECT_TRUE(node.has_footprint(before));
}

TEST_F(FailingHost, MissingShapingModules) {
  if (node.succeeds("ip link add probe type ifb"))
    skip("this kernel has ifb; scripts/test-kernel boots one without");
  node.add(network());
  const Footprint before = node.footprint();
  EXPECT_TRUE(
      node.call("ADD", Pod{}, network({{"egressRate", 1'000'000}})).refused(code::io, {"ifb", "module"}));
  EXPECT_TRUE(
      node.call("ADD", Pod{}, network({{"ingressRate", 1'000'000}})).refused(code::io, {"tbf", "module"}));
  EXPECT_TRUE(node.has_footprint(before));
}

TEST_F(FailingHost, AFullBridge) {
  const Pod pod = node.add(network());
  std::string ports;
  for (int n = 0; n < 511; ++n) {
    ports += fmt::format("link add a{0} master cbr0 type veth peer b{0}\nlink set b{0} master cbr0\n", n);
  }
  node.ip(ports);
  const Reply reply = node.call("ADD", Pod{}, network());
  EXPECT_THAT(reply.json.value("msg", ""), AllOf(HasSubstr("cbr0"), HasSubstr("full"))) << reply;
  EXPECT_THAT(node.leases(), SizeIs(1));
  node.del(pod);
  node.add(network());
}

}  // namespace
}  // namespace kubenet::lab
