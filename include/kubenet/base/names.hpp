#pragma once

#include "kubenet/base/result.hpp"

#include <compare>

namespace kubenet {

// A name that has passed its kind's checks, and so is safe in a path, a rule or a terminal.
template <typename Kind>
class Name {
 public:
  Name() = default;

  static Result<Name> parse(std::string_view text) {
    TRY(Kind::check(text));
    return Name{text};
  }

  // For names that the kernel reported or that this program composed from checked parts.
  static Name trusted(std::string_view text) { return Name{text}; }

  [[nodiscard]] const std::string& str() const { return text_; }
  auto operator<=>(const Name&) const = default;

 private:
  explicit Name(std::string_view text) : text_(text) {}

  std::string text_;
};

struct LinkKind {
  static Status check(std::string_view text);
};
struct NetworkKind {
  static Status check(std::string_view text);
};
struct ContainerKind {
  static Status check(std::string_view text);
};

using LinkName = Name<LinkKind>;
using NetworkName = Name<NetworkKind>;
using ContainerId = Name<ContainerKind>;

}  // namespace kubenet
