#pragma once

#include "kubenet/netlink/link.hpp"

namespace kubenet::netlink {

struct TokenBucket {
  std::uint64_t bytes_per_second;
  std::uint32_t burst_bytes;
  std::uint32_t queue_bytes;
  std::uint32_t largest_packet;  // an offloaded send above this size, or the burst's, is split into frames
};

// Limits what the link sends, in place of any earlier limit.
Status limit_rate(Socket& socket, const Link& link, const TokenBucket& bucket);

// In bytes per second; nothing if the link has no limit.
Result<std::optional<std::uint64_t>> rate_limit(Socket& socket, const Link& link);

// Sends all that `from` receives through `to`, as only a sending link can be shaped.
Status redirect_ingress(Socket& socket, const Link& from, const Link& to);
Result<std::optional<LinkIndex>> ingress_redirection(Socket& socket, const Link& from);

}  // namespace kubenet::netlink
