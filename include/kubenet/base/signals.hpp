#pragma once

#include <csignal>

namespace kubenet {

// Blocks SIGTERM and SIGINT for good, in this thread and in those that it starts, which leaves them to
// await(). The first process of a container would otherwise ignore them.
class StopSignals {
 public:
  StopSignals() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGTERM);
    sigaddset(&signals_, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  void await() const {
    int received = 0;
    sigwait(&signals_, &received);
  }

 private:
  sigset_t signals_{};
};

}  // namespace kubenet
