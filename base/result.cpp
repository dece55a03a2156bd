#include "kubenet/base/result.hpp"

#include <system_error>

namespace kubenet {

Error Error::during(std::string_view context) const {
  return {code, fmt::format("{}: {}", context, message), system};
}

// The context says what was tried, as in "write the file".
Failure system_failure(int number, std::string_view context) {
  const Error cause{Errc::io, std::generic_category().message(number), number};
  return Failure{context.empty() ? cause : cause.during(fmt::format("cannot {}", context))};
}

void Failures::add(const Error& error) {
  if (status_) {
    status_ = Failure{error};
  } else if (status_.error().message.find(error.message) == std::string::npos) {
    status_.error().message += "; " + error.message;
  }
}

}  // namespace kubenet
