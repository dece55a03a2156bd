#include "kubenet/node/apply/port.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/netlink/shaping.hpp"
#include "kubenet/netlink/vlan.hpp"

namespace kubenet {
namespace {

using netlink::Link;
using Kind = Difference::Kind;

std::string_view on_or_off(bool on) {
  return on ? "on" : "off";
}

Status repair_rate(netlink::Socket& socket, const Link& link, const netlink::TokenBucket& bucket,
                   std::string_view direction, LinkRepairs& repairs) {
  if (TRY(netlink::rate_limit(socket, link)) == bucket.bytes_per_second) return {};
  return repairs.repair(Kind::missing, fmt::format("{} bandwidth limit", direction),
                        [&] { return netlink::limit_rate(socket, link, bucket); });
}

// What the pod sends arrives at the veth, and only a sending link can be shaped. A limit on the pod's own
// link would be simpler, but the pod could remove it.
Status repair_egress(netlink::Socket& socket, const DesiredPort& port, const netlink::TokenBucket& bucket,
                     const Link& veth, LinkRepairs& repairs) {
  const LinkName name = port.id.ifb();
  if (!TRY(netlink::find_link(socket, name))) {
    TRY(repairs.repair(Kind::missing, fmt::format("link {} for its egress bandwidth limit", name),
                       [&] { return netlink::create_ifb(socket, name, port.mtu); }));
  }
  const auto ifb = TRY(netlink::find_link(socket, name));
  if (!ifb) return {};
  TRY(repair_rate(socket, *ifb, bucket, "egress", repairs));
  if (!ifb->up) {
    TRY(repairs.repair(Kind::wrong, fmt::format("{} is down", name),
                       [&] { return netlink::change_link(socket, *ifb, {.up = true}); }));
  }
  if (TRY(netlink::ingress_redirection(socket, veth)) == ifb->index) return {};
  return repairs.repair(Kind::missing, "redirection to its egress bandwidth limit",
                        [&] { return netlink::redirect_ingress(socket, veth, *ifb); });
}

// No difference is reported, as an old kernel has no such names, and there ADD asks the pods instead.
Status claim_addresses(netlink::Socket& socket, const DesiredPort& port, const Link& veth) {
  for (const auto& [name, address] : port.claims) {
    if (contains(veth.alternative_names, name)) continue;
    const Status claimed = netlink::add_alternative_name(socket, veth, name);
    if (failed_with(claimed, EEXIST))
      return fail(Errc::taken, "another pod on {} holds {}", port.bridge, address);
    TRY(ignoring(claimed, EOPNOTSUPP));
  }
  return {};
}

}  // namespace

Status LinkRepairs::repair(Kind kind, std::string detail, const std::function<Status()>& action) {
  return repairs_->repair({kind, subject_, std::move(detail)}, action);
}

Status LinkRepairs::change(std::string detail, const netlink::LinkChange& change, Harm harm) {
  return repairs_->repair({Kind::wrong, subject_, std::move(detail), harm},
                          [&] { return netlink::change_link(*socket_, *link_, change); });
}

Status LinkRepairs::set_mtu(std::uint32_t mtu, Harm harm) {
  if (link_->mtu == mtu) return {};
  return change(fmt::format("MTU is {}, not {}", link_->mtu, mtu), {.mtu = mtu}, harm);
}

Status LinkRepairs::bring_up() {
  return link_->up ? Status{} : change("is down", {.up = true});
}

Status LinkRepairs::join(const Link& bridge, const DesiredMembership& desired) {
  const netlink::PortFlags flags = desired.flags;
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
  return desired.vlans ? set_vlans(*desired.vlans) : Status{};
}

Status LinkRepairs::set_vlans(const netlink::Vlans& wanted) {
  netlink::Vlans surplus = TRY(netlink::port_vlans(*socket_, *link_));
  if (surplus == wanted) return {};
  std::erase_if(surplus, [&](const auto& entry) { return wanted.contains(entry.first); });
  return repair(Kind::wrong, "is in the wrong VLANs", [&]() -> Status {
    TRY(netlink::delete_vlans(*socket_, *link_, surplus));
    return netlink::add_vlans(*socket_, *link_, wanted);
  });
}

Status repair_port(netlink::Socket& socket, const DesiredPort& desired, const Link& veth, const Link& bridge,
                   Repairs& repairs) {
  LinkRepairs port{socket, veth, fmt::format("link {} of {}", veth.name, printable(desired.pod_name)),
                   repairs};
  TRY(port.set_mtu(desired.mtu));
  if (veth.mac != desired.mac)
    TRY(port.change(fmt::format("MAC is {}, not {}", veth.mac, desired.mac), {.mac = desired.mac},
                    Harm::none));
  TRY(port.join(bridge, desired.membership));
  if (desired.ingress) TRY(repair_rate(socket, veth, *desired.ingress, "ingress", port));
  if (desired.egress) TRY(repair_egress(socket, desired, *desired.egress, veth, port));
  if (repairs.applying()) TRY(claim_addresses(socket, desired, veth));
  return port.bring_up();
}

Status explain_full_bridge(Status joined, const LinkName& bridge) {
  if (!failed_with(joined, EXFULL)) return joined;
  return fail(Errc::try_again,
              "the bridge {} is full: it holds 1,023 ports; remove a pod or use another bridge", bridge);
}

}  // namespace kubenet
