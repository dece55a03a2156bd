#include "kubenet/netlink/namespace.hpp"

#include "kubenet/base/log.hpp"
#include "message.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/net_namespace.h>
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

std::optional<NamespaceId> read_namespace_id(const nlmsghdr& reply) {
  const auto id = Reply<rtgenmsg>{reply}.attributes.get<NamespaceId>(NETNSA_NSID);
  return id == NamespaceId{NETNSA_NSID_NOT_ASSIGNED} ? std::nullopt : id;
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

Result<std::optional<NamespaceId>> Namespace::id_of_opener() {
  return namespace_id(socket_, here_.get());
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

Result<std::vector<NamespaceId>> list_namespace_ids(Socket& socket) {
  const Message message{RTM_GETNSID, NLM_F_DUMP, rtgenmsg{}};
  return in_context(socket.dump<NamespaceId>(message, read_namespace_id), "cannot list the namespaces");
}

Result<std::optional<NamespaceId>> namespace_id(Socket& socket, int namespace_fd) {
  Message message{RTM_GETNSID, 0, rtgenmsg{}};
  message.put(NETNSA_FD, namespace_fd);
  std::optional<NamespaceId> id;
  TRY(in_context(socket.request(message, [&](const nlmsghdr& reply) { id = read_namespace_id(reply); }),
                 "cannot look up a namespace"));
  return id;
}

}  // namespace kubenet::netlink
