#include "kubenet/netlink/namespace.hpp"

#include "kubenet/base/log.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cstdlib>

namespace kubenet::netlink {
namespace {

class Visit {
 public:
  explicit Visit(const FileDescriptor& home) : home_(home.get()) {}
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() {
    if (setns(home_, CLONE_NEWNET) == 0) return;
    log::error("cannot return to the node's namespace");
    std::abort();  // all that follows would be done to the pod
  }

 private:
  int home_;
};

template <typename Work>
auto inside(const FileDescriptor& there, const FileDescriptor& here, const Work& work) -> decltype(work()) {
  if (setns(there.get(), CLONE_NEWNET) != 0) return fail_errno("enter the namespace");
  const Visit visit{here};
  return work();
}

bool is_network_namespace(const FileDescriptor& file) {
  struct statfs system {};
  return fstatfs(file.get(), &system) == 0 && system.f_type == NSFS_MAGIC &&
         ioctl(file.get(), NS_GET_NSTYPE) == CLONE_NEWNET;
}

Result<bool> same_file(const FileDescriptor& a, const FileDescriptor& b) {
  struct stat first {};
  struct stat second {};
  if (fstat(a.get(), &first) != 0 || fstat(b.get(), &second) != 0) return fail_errno("compare namespaces");
  return first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

}  // namespace

Result<Namespace> Namespace::open(const Path& path) {
  FileDescriptor there = TRY(open_file(path, O_RDONLY | O_NONBLOCK | O_NOCTTY));
  if (!is_network_namespace(there))
    return fail(Errc::io, "{} is not a network namespace", cite(path.native()));
  FileDescriptor here = TRY(open_file("/proc/thread-self/ns/net", O_RDONLY));
  if (TRY(same_file(here, there))) {
    return fail(Errc::io, "{} is the node's own namespace, not a pod's", cite(path.native()));
  }
  Socket socket = TRY(inside(there, here, [] { return Socket::open(Bus::route); }));
  return Namespace{std::move(here), std::move(there), std::move(socket)};
}

Status Namespace::run(const std::function<Status()>& work) const {
  return inside(there_, here_, work);
}

Status in_scratch_namespace(const std::function<Status()>& work) {
  const FileDescriptor here = TRY(open_file("/proc/thread-self/ns/net", O_RDONLY));
  if (unshare(CLONE_NEWNET) != 0)
    return fail_errno("make a network namespace to try the kernel's modules in");
  const Visit visit{here};
  return work();
}

}  // namespace kubenet::netlink
