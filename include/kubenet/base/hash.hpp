#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace kubenet {

// The first `digits` hexadecimal digits of the SHA-512 of the parts, joined by NUL bytes.
std::string digest(std::initializer_list<std::string_view> parts, std::size_t digits);

}  // namespace kubenet
