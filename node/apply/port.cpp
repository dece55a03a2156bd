#include "kubenet/node/apply/port.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/netlink/shaping.hpp"
#include "kubenet/netlink/vlan.hpp"
#include "kubenet/node/apply/survey.hpp"

namespace kubenet {
namespace {

using netlink::Link;
using Kind = Difference::Kind;

std::string_view on_or_off(bool on) {
  return on ? "on" : "off";
}

netlink::Vlans wanted_vlans(const VlanMembership& membership) {
  constexpr std::uint16_t default_vlan = 1;
  netlink::Vlans vlans;
  if (membership.keep_default)
    vlans[default_vlan] = membership.native ? netlink::Tagging::untagged : netlink::Tagging::native;
  for (const std::uint16_t id : membership.trunk) vlans[id] = netlink::Tagging::tagged;
  if (membership.native) vlans[*membership.native] = netlink::Tagging::native;
  return vlans;
}

netlink::TokenBucket bucket_for(const RateLimit& limit, std::uint32_t mtu) {
  const std::uint64_t rate = std::max<std::uint64_t>(limit.bits_per_second / 8, 1);
  const auto narrow = [](std::uint64_t bytes) {
    return static_cast<std::uint32_t>(std::min<std::uint64_t>(bytes, INT32_MAX));
  };
  const std::uint64_t frame = mtu + 64;  // a bucket that cannot hold one lets nothing through
  const std::uint64_t burst =
      std::max(limit.burst_bits ? *limit.burst_bits / 8 : rate / 50, 2 * frame);  // else 20 ms
  const std::uint64_t one_offloaded_send = 96 << 10;
  return {rate, narrow(burst), narrow(std::max(burst + rate / 40, one_offloaded_send))};  // queues for 25 ms
}

Status repair_rate(netlink::Socket& socket, const Link& link, const netlink::TokenBucket& bucket,
                   std::string_view direction, LinkRepairs& repairs) {
  if (TRY(netlink::rate_limit(socket, link)) == bucket.bytes_per_second) return {};
  return repairs.close(Kind::missing, fmt::format("{} bandwidth limit", direction),
                       [&] { return netlink::limit_rate(socket, link, bucket); });
}

// What the pod sends arrives at the veth, and only a sending link can be shaped. A limit on the pod's own
// link would be simpler, but the pod could remove it.
Status repair_egress(netlink::Socket& socket, const Attachment& pod, const RateLimit& limit, const Link& veth,
                     LinkRepairs& repairs) {
  const LinkName name = pod.key.id().ifb();
  if (!TRY(netlink::find_link(socket, name))) {
    TRY(repairs.close(Kind::missing, fmt::format("link {} for its egress bandwidth limit", name),
                      [&] { return netlink::create_ifb(socket, name, pod.mtu); }));
  }
  const auto ifb = TRY(netlink::find_link(socket, name));
  if (!ifb) return {};
  TRY(repair_rate(socket, *ifb, bucket_for(limit, pod.mtu), "egress", repairs));
  if (!ifb->up) {
    TRY(repairs.close(Kind::wrong, fmt::format("{} is down", name),
                      [&] { return netlink::change_link(socket, *ifb, {.up = true}); }));
  }
  if (TRY(netlink::ingress_redirection(socket, veth)) == ifb->index) return {};
  return repairs.close(Kind::missing, "redirection to its egress bandwidth limit",
                       [&] { return netlink::redirect_ingress(socket, veth, *ifb); });
}

// No difference is reported, as an old kernel has no such names and is surveyed instead.
Status claim_addresses(netlink::Socket& socket, const Attachment& pod, const Link& veth) {
  for (const PodAddress& address : pod.addresses) {
    const std::string name = claim_name(pod, address.cidr.address());
    if (contains(veth.alternative_names, name)) continue;
    const Status claimed = netlink::add_alternative_name(socket, veth, name);
    if (failed_with(claimed, EEXIST))
      return fail(Errc::taken, "another pod on {} holds {}", pod.bridge, address.cidr.address());
    TRY(ignoring(claimed, EOPNOTSUPP));
  }
  return {};
}

}  // namespace

Status LinkRepairs::close(Kind kind, std::string detail, const std::function<Status()>& repair) {
  return repairs_->close({kind, subject_, std::move(detail)}, repair);
}

Status LinkRepairs::change(std::string detail, const netlink::LinkChange& change) {
  return close(Kind::wrong, std::move(detail),
               [&] { return netlink::change_link(*socket_, *link_, change); });
}

Status LinkRepairs::set_mtu(std::uint32_t mtu) {
  return link_->mtu == mtu ? Status{}
                           : change(fmt::format("MTU is {}, not {}", link_->mtu, mtu), {.mtu = mtu});
}

Status LinkRepairs::bring_up() {
  return link_->up ? Status{} : change("is down", {.up = true});
}

Status LinkRepairs::join(const Link& bridge, netlink::PortFlags flags, const VlanMembership& vlans) {
  const bool is_port = link_->master == bridge.index;
  if (!is_port) {
    TRY(explain_full_bridge(
        change(fmt::format("is not a port of the bridge {}", bridge.name), {.master = bridge.index}),
        bridge.name));
    if (!repairs_->applying()) return {};
  }
  if (const netlink::PortFlags actual = is_port ? link_->port : netlink::PortFlags{}; actual != flags) {
    TRY(change(actual.hairpin != flags.hairpin
                   ? fmt::format("hairpin mode is {}", on_or_off(actual.hairpin))
                   : fmt::format("port isolation is {}", on_or_off(actual.isolated)),
               {.port = flags}));
  }
  return vlans.any() ? set_vlans(vlans) : Status{};
}

Status LinkRepairs::set_vlans(const VlanMembership& vlans) {
  const netlink::Vlans wanted = wanted_vlans(vlans);
  netlink::Vlans surplus = TRY(netlink::port_vlans(*socket_, *link_));
  if (surplus == wanted) return {};
  std::erase_if(surplus, [&](const auto& entry) { return wanted.contains(entry.first); });
  return close(Kind::wrong, "is in the wrong VLANs", [&]() -> Status {
    TRY(netlink::delete_vlans(*socket_, *link_, surplus));
    return netlink::add_vlans(*socket_, *link_, wanted);
  });
}

Status repair_port(netlink::Socket& socket, const Attachment& pod, const Link& veth, const Link& bridge,
                   Repairs& repairs) {
  LinkRepairs port{socket, veth, fmt::format("link {} of {}", veth.name, printable(pod.display_name())),
                   repairs};
  TRY(port.set_mtu(pod.mtu));
  if (veth.mac != pod.node_mac)
    TRY(port.change(fmt::format("MAC is {}, not {}", veth.mac, pod.node_mac), {.mac = pod.node_mac}));
  TRY(port.join(bridge, {pod.port.hairpin, pod.port.isolated}, pod.port.vlans));
  if (const auto& limit = pod.port.bandwidth.ingress)
    TRY(repair_rate(socket, veth, bucket_for(*limit, pod.mtu), "ingress", port));
  if (const auto& limit = pod.port.bandwidth.egress) TRY(repair_egress(socket, pod, *limit, veth, port));
  if (repairs.applying() && !pod.lease_folder.empty()) TRY(claim_addresses(socket, pod, veth));
  return port.bring_up();
}

Status explain_full_bridge(Status joined, const LinkName& bridge) {
  if (!failed_with(joined, EXFULL)) return joined;
  return fail(Errc::try_again,
              "the bridge {} is full: it holds 1,023 ports; remove a pod or use another bridge", bridge);
}

}  // namespace kubenet
