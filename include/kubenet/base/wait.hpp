#pragma once

#include "kubenet/base/result.hpp"

#include <chrono>
#include <functional>

namespace kubenet {

// Asks until the answer is yes or the time is up, at first after microseconds and later at leisure.
Result<bool> wait_until(std::chrono::milliseconds limit, const std::function<Result<bool>()>& condition);

}  // namespace kubenet
