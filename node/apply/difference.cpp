#include "kubenet/node/apply/difference.hpp"

namespace kubenet {

std::string Difference::str() const {
  if (kind == Kind::wrong) return fmt::format("{}: {}", subject, detail);
  const std::string_view state = kind == Kind::missing ? "missing" : "surplus";
  return detail.empty() ? fmt::format("{}: {}", subject, state)
                        : fmt::format("{}: {} {}", subject, state, detail);
}

Status Repairs::repair(Difference difference, const std::function<Status()>& action) {
  note(std::move(difference));
  return applying() ? action() : Status{};
}

}  // namespace kubenet
