#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stop_token>

namespace kubenet::kube {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::milliseconds;

// A random time from half of `most` to all of it, so that the nodes of a cluster do not act in step.
Duration jittered(Duration most);

// Returns early when a stop is requested.
void rest(Duration time, const std::stop_token& stop);

// Pauses that double up to a ceiling.
class Backoff {
 public:
  Backoff(Duration first, Duration longest) : first_(first), longest_(longest), current_(first) {}

  Duration next();
  void reset() { current_ = first_; }

 private:
  Duration first_;
  Duration longest_;
  Duration current_;
};

// Lets `burst` units of work pass at once, and from then on one for each `interval`.
class Throttle {
 public:
  Throttle(Clock::duration interval, std::size_t burst) : interval_(interval), credit_(interval * burst) {}

  // Rests until it is the turn of these units.
  void take(std::size_t units, const std::stop_token& stop);

 private:
  Clock::duration interval_;
  Clock::duration credit_;
  Clock::time_point paid_until_ = Clock::now();
};

// Any number of rings wake the one who waits once.
class Bell {
 public:
  void ring();
  void wait_until(Clock::time_point deadline, const std::stop_token& stop);

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool rung_ = false;
};

}  // namespace kubenet::kube
