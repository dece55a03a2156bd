#pragma once

#include "kubenet/base/ip.hpp"

namespace kubenet {

class MacAddress {
 public:
  // Accepts the colon, hyphen and dot notations, and only addresses that a link can hold.
  static Result<MacAddress> parse(std::string_view text);
  static std::optional<MacAddress> from_bytes(Bytes bytes);

  // Unicast and locally administered. It never starts with fe, which libvirt keeps for its own side of a
  // link and refuses for a guest, so a virtual machine can take over a pod's address.
  static Result<MacAddress> random();

  // That byte, which must be of a unicast address, and then a digest of the parts.
  static MacAddress derived(std::uint8_t first, std::initializer_list<std::string_view> parts);

  [[nodiscard]] Bytes bytes() const { return bytes_; }
  // The IPv6 address that a link with this MAC gives itself.
  [[nodiscard]] IpAddress link_local_address() const;
  [[nodiscard]] std::string str() const;
  auto operator<=>(const MacAddress&) const = default;

 private:
  std::array<std::uint8_t, 6> bytes_{};
};

}  // namespace kubenet
