#pragma once

#include "kubenet/cni/config/config.hpp"
#include "support/harness.hpp"

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

namespace kubenet {

using lab::must;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

template <Printable T>
void PrintTo(const T& value, std::ostream* out) {
  *out << value.str();
}

inline IpAddress ip(std::string_view text) {
  return must(IpAddress::parse(text));
}

inline Cidr cidr(std::string_view text) {
  return must(Cidr::parse(text));
}

template <typename T>
std::string error_of(const Result<T>& result) {
  return result ? "no error" : result.error().message;
}

// A small network's entry, changed by a JSON merge patch.
inline Result<Config> config_with(std::string_view patch, std::vector<std::string>* warnings = nullptr) {
  Json entry = Json::parse(
      R"({"name": "net", "bridge": "br0", "ipam": {"type": "host-local", "subnet": "10.1.0.0/24"}})");
  entry.merge_patch(Json::parse(patch));
  std::vector<std::string> unread;
  return parse_config(entry, warnings != nullptr ? *warnings : unread);
}

}  // namespace kubenet
