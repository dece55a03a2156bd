#include "kubenet/node/desired/port.hpp"

#include "kubenet/node/model/network.hpp"

namespace kubenet {
namespace {

constexpr std::string_view claim_prefix = "kubenet-";

netlink::TokenBucket bucket_for(const RateLimit& limit, std::uint32_t mtu) {
  const std::uint64_t rate = std::max<std::uint64_t>(limit.bits_per_second / 8, 1);
  const auto narrow = [](std::uint64_t bytes) {
    return static_cast<std::uint32_t>(std::min<std::uint64_t>(bytes, INT32_MAX));
  };
  const std::uint64_t frame = mtu + 64;  // a bucket that cannot hold one lets nothing through
  const std::uint64_t burst =
      std::max(limit.burst_bits ? *limit.burst_bits / 8 : rate / 50, 2 * frame);  // else 20 ms
  const std::uint64_t queue = std::max(rate / 40, 5 * frame);  // 25 ms; with fewer frames TCP falls short
  // An offloaded send that does not fit the queue would be lost whole, each time that TCP tried it.
  return {rate, narrow(burst), narrow(queue), narrow(std::max(queue / 4, 2 * frame))};
}

}  // namespace

DesiredPort desired_port(const Attachment& pod) {
  const AttachmentId id = pod.key.id();
  DesiredPort port{id,
                   id.veth(),
                   pod.display_name(),
                   pod.bridge,
                   pod.mtu,
                   pod.node_mac,
                   {{pod.port.hairpin, pod.port.isolated}, desired_vlans(pod.port.vlans)}};
  if (const auto& limit = pod.port.bandwidth.ingress) port.ingress = bucket_for(*limit, pod.mtu);
  if (const auto& limit = pod.port.bandwidth.egress) port.egress = bucket_for(*limit, pod.mtu);
  if (pod.lease_folder.empty()) return port;
  for (const auto& [cidr, gateway] : pod.addresses)
    port.claims[claim_name(pod, cidr.address())] = cidr.address();
  return port;
}

std::optional<netlink::Vlans> desired_vlans(const VlanMembership& membership) {
  if (!membership.any()) return std::nullopt;
  constexpr std::uint16_t default_vlan = 1;
  netlink::Vlans vlans;
  if (membership.keep_default)
    vlans[default_vlan] = membership.native ? netlink::Tagging::untagged : netlink::Tagging::native;
  for (const std::uint16_t id : membership.trunk) vlans[id] = netlink::Tagging::tagged;
  if (membership.native) vlans[*membership.native] = netlink::Tagging::native;
  return vlans;
}

std::string claim_name(const Attachment& pod, const IpAddress& address) {
  std::string name =
      fmt::format("{}{}-{}", claim_prefix, gateway_link(pod.bridge, pod.port.vlans.native), address);
  std::ranges::replace(name, ':', '_');  // tools take a colon for an address label
  return name;
}

std::optional<IpAddress> claimed_address(std::string name) {
  std::ranges::replace(name, '_', ':');
  const auto address = IpAddress::parse(name.substr(name.rfind('-') + 1));
  return name.starts_with(claim_prefix) && address ? std::optional{*address} : std::nullopt;
}

}  // namespace kubenet
