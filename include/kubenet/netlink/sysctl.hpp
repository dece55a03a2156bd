#pragma once

#include "kubenet/base/result.hpp"

#include <optional>

namespace kubenet::netlink {

// Keys are paths below /proc/sys, such as "net/ipv4/ip_forward", in the calling thread's namespace.

// Without the final newline; nothing if this kernel has no such key.
Result<std::optional<std::string>> read_sysctl(std::string_view key);
Status write_sysctl(std::string_view key, std::string_view value);
bool sysctl_exists(std::string_view key);

// The IPV4_DEVCONF_* number of a setting in net/ipv4/conf/LINK, such as "arp_filter", if netlink can set it.
std::optional<int> ipv4_setting_id(std::string_view name);

}  // namespace kubenet::netlink
