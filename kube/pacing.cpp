#include "kubenet/kube/pacing.hpp"

#include <algorithm>
#include <random>
#include <utility>

namespace kubenet::kube {

Duration jittered(Duration most) {
  std::random_device source;
  return Duration{std::uniform_int_distribution{most.count() / 2, most.count()}(source)};
}

void rest(Duration time, const std::stop_token& stop) {
  Bell{}.wait_until(Clock::now() + time, stop);
}

Duration Backoff::next() {
  const Duration most = std::min(current_, longest_);
  current_ = 2 * most;
  return jittered(most);
}

void Throttle::take(std::size_t units, const std::stop_token& stop) {
  const Clock::time_point now = Clock::now();
  paid_until_ = std::max(paid_until_, now) + interval_ * static_cast<Clock::rep>(units);
  if (paid_until_ - credit_ > now) Bell{}.wait_until(paid_until_ - credit_, stop);
}

void Bell::ring() {
  const std::scoped_lock guard{mutex_};
  rung_ = true;
  changed_.notify_one();
}

void Bell::wait_until(Clock::time_point deadline, const std::stop_token& stop) {
  std::unique_lock guard{mutex_};
  changed_.wait_until(guard, stop, deadline, [this] { return std::exchange(rung_, false); });
}

}  // namespace kubenet::kube
