#include "kubenet/base/wait.hpp"

#include <thread>

namespace kubenet {

Result<bool> wait_until(std::chrono::milliseconds limit, const std::function<Result<bool>()>& condition) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + limit;
  for (auto pause = 20us; !TRY(condition()); pause = std::min(pause * 5 / 4, 10'000us)) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    std::this_thread::sleep_for(pause);
  }
  return true;
}

}  // namespace kubenet
