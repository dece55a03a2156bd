#pragma once

#include "support/process.hpp"

namespace kubenet::lab {

// A program held under ptrace, to be paused or killed between any two of its steps. A step is a system call
// that may change something outside the process: stopping before any other call is like stopping before
// the next step.
class Stepper {
 public:
  explicit Stepper(Command command);

  // Runs until the program is about to take step number `step`, from 1. False if it ends first.
  bool run_to(int step);

  Outcome kill() { return process_.stop(SIGKILL); }
  Outcome finish();

  // Runs it on a kernel that seems to lack these iptables extensions: their names are garbled on the way in.
  Outcome finish_without(const Arguments& extensions);

 private:
  // The signal that stopped it, or nothing if it has ended.
  [[nodiscard]] std::optional<int> await_stop() const;
  [[nodiscard]] bool entering_step() const;

  Process process_;
  int steps_ = 0;
};

// False if the program ends before that step.
bool kill_at(int step, Command command);

}  // namespace kubenet::lab
