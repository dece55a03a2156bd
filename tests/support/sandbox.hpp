#pragma once

#include "support/harness.hpp"

namespace kubenet::lab {

// Both are private to the test, and shared by its nodes.
inline const Path scratch_folder = "/run/lab";
inline const Path namespace_folder = "/run/netns";

// Moves this process into a new network namespace without links, and a new mount namespace in which /run,
// /var/lib/cni, /etc/cni and /opt/cni are empty. An ordinary user becomes root of a user namespace first.
// There is no way back; the next Sandbox starts afresh. The process must have one thread.
class Sandbox {
 public:
  Sandbox();
};

// A further mount namespace with such empty folders, whose /sys shows the calling thread's network.
class PrivateFiles {
 public:
  PrivateFiles();

  // For a process with one thread.
  void enter() const;

  // How a file of this namespace is reached from any other.
  [[nodiscard]] Path reach(const Path& path) const;

 private:
  FileDescriptor namespace_;
  FileDescriptor root_;
};

bool has_legacy_iptables();

// Mounts over /run and /sys anew, as a boot would.
void renew_volatile_folders();

}  // namespace kubenet::lab
