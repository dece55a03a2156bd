#pragma once

#include "kubenet/base/file.hpp"
#include "kubenet/netlink/socket.hpp"

namespace kubenet::netlink {

// A network namespace other than the one that this thread runs in.
class Namespace {
 public:
  // Refuses the thread's own namespace, and a file that no namespace is mounted on.
  static Result<Namespace> open(const Path& path);

  // A socket in that namespace.
  [[nodiscard]] Socket& socket() { return socket_; }
  [[nodiscard]] int fd() const { return there_.get(); }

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

}  // namespace kubenet::netlink
