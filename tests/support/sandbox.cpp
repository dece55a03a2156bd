#include "support/sandbox.hpp"

#include "support/process.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <array>
#include <cstring>

namespace kubenet::lab {
namespace {

namespace fs = std::filesystem;

constexpr std::array cni_folders{"/var/lib/cni", "/etc/cni", "/opt/cni"};

FileDescriptor current_mounts() {
  return must(open_file("/proc/thread-self/ns/mnt", O_RDONLY));
}

void mount_empty(const Path& folder) {
  checked(mount("lab", folder.c_str(), "tmpfs", 0, "mode=755"), "mount over " + folder.string());
}

void carry_over(const Path& from, const Path& to) {
  if (fs::is_symlink(from)) return fs::copy_symlink(from, to);
  if (fs::is_directory(from)) {
    fs::create_directory(to);
  } else {
    put_file(to, "");
  }
  checked(mount(from.c_str(), to.c_str(), nullptr, MS_BIND | MS_REC, nullptr), "bind " + to.string());
}

// Hides a folder under a writable one that shows only the entries in `kept`.
void cover(const Path& folder, const std::vector<std::string>& kept) {
  const FileDescriptor hidden = must(open_file(folder, O_PATH));
  mount_empty(folder);
  for (const std::string& name : kept) {
    carry_over(fmt::format("/proc/self/fd/{}/{}", hidden.get(), name), folder / name);
  }
}

// A mount needs a folder to go on, which must not be created on the host.
void provide_mount_point(const Path& folder) {
  if (fs::exists(folder)) return;
  const Path parent = folder.parent_path();
  cover(parent, must(list_folder(parent)));
  fs::create_directory(folder);
}

bool become_root_of_user_namespace() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  return unshare(CLONE_NEWUSER) == 0 && write_in_place("/proc/self/setgroups", "deny", 0) &&
         write_in_place("/proc/self/uid_map", fmt::format("0 {} 1", user), 0) &&
         write_in_place("/proc/self/gid_map", fmt::format("0 {} 1", group), 0);
}

// The kernel does not load these modules on demand, but iptables does, where it runs as root proper.
void load_legacy_iptables() {
  if (!has_legacy_iptables()) run(shell("iptables-legacy -S; ip6tables-legacy -S"));
}

// The mount namespace from which each Sandbox starts.
FileDescriptor leave_the_host() {
  constexpr int both = CLONE_NEWNS | CLONE_NEWNET;
  const bool left = unshare(both) == 0 || (become_root_of_user_namespace() && unshare(both) == 0);
  require(left, fmt::format("root, or user namespaces ({})", std::strerror(errno)));
  checked(mount(nullptr, "/", nullptr, MS_PRIVATE | MS_REC, nullptr), "make the mounts private");
  for (const char* folder : cni_folders) provide_mount_point(folder);

  setenv("PATH", (environment("PATH") + ":/usr/sbin:/sbin").c_str(), 1);
  for (const char* variable : {"http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY",
                               "ALL_PROXY", "KUBECONFIG", "KUBERNETES_SERVICE_HOST"}) {
    unsetenv(variable);
  }
  mount_empty("/run");
  load_legacy_iptables();
  return current_mounts();
}

void show_own_network_in_sys() {
  const auto cgroups = open_file("/sys/fs/cgroup", O_PATH);
  // A user namespace may not mount sysfs where a container hides parts of it; it cannot write there either.
  if (mount("lab", "/sys", "sysfs", MS_RDONLY, nullptr) != 0 || !cgroups) return;
  carry_over(fmt::format("/proc/self/fd/{}/.", cgroups->get()), "/sys/fs/cgroup");
}

}  // namespace

Sandbox::Sandbox() {
  static const FileDescriptor pristine = leave_the_host();
  checked(setns(pristine.get(), CLONE_NEWNS), "return to the pristine mounts");
  checked(unshare(CLONE_NEWNS | CLONE_NEWNET), "unshare");
  mount_empty("/run");
  for (const char* folder : cni_folders) mount_empty(folder);
  for (const Path& folder : {scratch_folder, namespace_folder}) {
    fs::create_directory(folder);
    mount_empty(folder);
  }
  checked(mount(nullptr, namespace_folder.c_str(), nullptr, MS_SHARED, nullptr), "share the namespaces");
  show_own_network_in_sys();
  fs::current_path(scratch_folder);
}

PrivateFiles::PrivateFiles() {
  const FileDescriptor previous = current_mounts();
  checked(unshare(CLONE_NEWNS), "unshare");
  renew_volatile_folders();
  for (const char* folder : cni_folders) mount_empty(folder);
  namespace_ = current_mounts();
  root_ = must(open_file("/", O_PATH));
  checked(setns(previous.get(), CLONE_NEWNS), "return to the previous mounts");
  fs::current_path(scratch_folder);
}

void PrivateFiles::enter() const {
  checked(setns(namespace_.get(), CLONE_NEWNS), "setns");
  checked(chdir(scratch_folder.c_str()), "chdir");
}

Path PrivateFiles::reach(const Path& path) const {
  return fmt::format("/proc/self/fd/{}", root_.get()) / path.relative_path();
}

bool has_legacy_iptables() {
  return file_exists("/proc/net/ip_tables_names") && file_exists("/proc/net/ip6_tables_names");
}

void renew_volatile_folders() {
  cover("/run", {scratch_folder.filename(), namespace_folder.filename()});
  show_own_network_in_sys();
}

}  // namespace kubenet::lab
