#pragma once

#include "kubenet/base/file.hpp"
#include "kubenet/netlink/link.hpp"

namespace kubenet::netlink {

// A network namespace other than the one that this thread runs in.
class Namespace {
 public:
  // Refuses the thread's own namespace, and a file that no namespace is mounted on.
  static Result<Namespace> open(const Path& path);

  // A socket in that namespace.
  [[nodiscard]] Socket& socket() { return socket_; }
  [[nodiscard]] int fd() const { return there_.get(); }

  // The number by which it knows the namespace that it was opened from, if it has one.
  Result<std::optional<NamespaceId>> id_of_opener();

  // Runs `work` with this thread inside, for /proc/sys.
  [[nodiscard]] Status run(const std::function<Status()>& work) const;

 private:
  Namespace(FileDescriptor here, FileDescriptor there, Socket socket)
      : here_(std::move(here)), there_(std::move(there)), socket_(std::move(socket)) {}

  FileDescriptor here_;
  FileDescriptor there_;
  Socket socket_;
};

// Runs `work` with this thread in a new, empty namespace, which ends with all that was made in it.
Status in_scratch_namespace(const std::function<Status()>& work);

// A namespace numbers another once a link of its own has its peer or its parent there, or has moved there.
// The number lasts as long as both namespaces do.
Result<std::vector<NamespaceId>> list_namespace_ids(Socket& socket);
Result<std::optional<NamespaceId>> namespace_id(Socket& socket, int namespace_fd);

}  // namespace kubenet::netlink
