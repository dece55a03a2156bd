#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

namespace kubenet {

// The first `digits` hexadecimal digits of the SHA-512 of the parts, joined by NUL bytes.
std::string digest(std::initializer_list<std::string_view> parts, std::size_t digits);

// Folds more bytes into a fast hash, which only notices change and is compared within one boot.
inline std::uint64_t fold_hash(std::uint64_t hash, std::span<const std::uint8_t> bytes) {
  constexpr std::uint64_t odd_multiplier = 0x9e3779b97f4a7c15;
  return hash * odd_multiplier +
         std::hash<std::string_view>{}({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace kubenet
