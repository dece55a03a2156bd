#pragma once

#include <fmt/format.h>
#include <tl/expected.hpp>

#include <cerrno>
#include <concepts>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace kubenet {

enum class Errc {
  version,      // a protocol or record version that this release does not speak
  environment,  // a bad CNI_* variable
  io,           // the kernel, the disk or another program failed
  decode,       // input that is not well formed
  config,       // well-formed input that cannot be honoured
  try_again,    // a lock or a helper took too long
  taken,        // an address or a host port is held, perhaps by a dead pod
  unavailable,  // no pod can be added now
  drift,        // the node is not as it should be
};

struct Error {
  Errc code;
  std::string message;
  int system = 0;  // errno, where the kernel gave one

  // The same error, with what was being attempted in front.
  [[nodiscard]] Error during(std::string_view context) const;
};

template <typename T>
using Result = tl::expected<T, Error>;
using Status = Result<void>;
using Failure = tl::unexpected<Error>;

template <typename... Args>
[[nodiscard]] Failure fail(Errc code, fmt::format_string<Args...> format, Args&&... args) {
  return Failure{Error{code, fmt::format(format, std::forward<Args>(args)...)}};
}

// "context: No such file or directory", with the number kept for callers that expect it.
[[nodiscard]] Failure system_failure(int number, std::string_view context);

template <typename... Args>
[[nodiscard]] Failure fail_errno(fmt::format_string<Args...> format, Args&&... args) {
  const int number = errno;
  return system_failure(number, fmt::format(format, std::forward<Args>(args)...));
}

template <typename T, typename... Args>
[[nodiscard]] Result<T> in_context(Result<T> result, fmt::format_string<Args...> format, Args&&... args) {
  if (result) return result;
  return Failure{result.error().during(fmt::format(format, std::forward<Args>(args)...))};
}

template <typename T>
[[nodiscard]] bool failed_with(const Result<T>& result, std::same_as<int> auto... numbers) {
  return !result && ((result.error().system == numbers) || ...);
}

// Success in place of the given errno values, for steps whose work may be done already.
[[nodiscard]] Status ignoring(Status status, std::same_as<int> auto... numbers) {
  return failed_with(status, numbers...) ? Status{} : std::move(status);
}

// For work that carries on past failures and reports them all, under the first one's code.
class Failures {
 public:
  template <typename T>
  bool note(const Result<T>& result) {
    if (!result) add(result.error());
    return result.has_value();
  }
  [[nodiscard]] Status status() const { return status_; }

 private:
  void add(const Error& error);

  Status status_;
};

namespace detail {
template <typename T>
T take(Result<T>& result) {
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}
}  // namespace detail

// Yields the value of a Result, or returns its error from the enclosing function.
#define TRY(...) KUBENET_TRY(KUBENET_UNIQUE(__COUNTER__), __VA_ARGS__)
#define KUBENET_UNIQUE(n) KUBENET_PASTE(n)
#define KUBENET_PASTE(n) tried_##n
#define KUBENET_TRY(name, ...)                                         \
  ({                                                                   \
    auto name = (__VA_ARGS__);                                         \
    if (!(name)) return ::kubenet::Failure{std::move((name).error())}; \
    ::kubenet::detail::take(name);                                     \
  })

template <typename T>
concept Printable = requires(const T& value) {
  { value.str() } -> std::convertible_to<std::string_view>;
};

template <typename... Visitors>
struct Overloaded : Visitors... {
  using Visitors::operator()...;
};
template <typename... Visitors>
Overloaded(Visitors...) -> Overloaded<Visitors...>;

}  // namespace kubenet

template <kubenet::Printable T>
struct fmt::formatter<T> : fmt::formatter<std::string_view> {
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::formatter<std::string_view>::format(value.str(), context);
  }
};
