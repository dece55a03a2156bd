#include "kubenet/node/apply/reconcile.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/netlink/address.hpp"
#include "kubenet/node/apply/bridge.hpp"
#include "kubenet/node/apply/peers.hpp"
#include "kubenet/node/apply/port.hpp"
#include "kubenet/node/apply/survey.hpp"
#include "kubenet/node/apply/sysctls.hpp"
#include "kubenet/node/store/leases.hpp"

namespace kubenet {
namespace {

using netlink::Link;

// A call that is running for the pod is making or removing its port, and is only kept from losing its bridge.
Status repair_pod(Node& node, const Attachment& pod, const Link& bridge, Repairs& repairs) {
  const AttachmentId id = pod.key.id();
  const auto idle = TRY(node.try_lock_attachment(id));
  const auto veth = TRY(netlink::find_link(node.socket(), id.veth()));
  if (!veth || (!idle && veth->master)) return {};
  return ignoring(repair_port(node.socket(), pod, *veth, bridge, repairs), ENODEV);
}

bool holds_lease_on(const Holder& holder, const LinkName& bridge, std::span<const Network> networks) {
  return std::ranges::any_of(networks, [&](const Network& network) {
    const LeaseFolder leases{network.settings.lease_folder};
    return network.settings.bridge == bridge && !network.settings.vlan && leases.exists() &&
           std::ranges::any_of(holder.addresses,
                               [&](const IpAddress& address) { return leases.is_leased(address); });
  });
}

// Pods without a record, such as those of the bridge plugin, are known by their leases.
Status reattach_orphans(Node& node, const Records& records, const Link& bridge, Repairs& repairs) {
  const Attachment* model =
      find_where(records.pods, [&](const Attachment& pod) { return pod.bridge == bridge.name; });
  const auto flags =
      model != nullptr ? netlink::PortFlags{model->port.hairpin, model->port.isolated} : netlink::PortFlags{};
  for (const Holder& holder : TRY(survey(node.socket()))) {
    if (holder.port.master || !holder.port.name.str().starts_with("veth") ||
        !holds_lease_on(holder, bridge.name, records.networks))
      continue;
    // The ptp plugin routes to its pods through an address on the veth.
    if (std::ranges::any_of(TRY(netlink::list_addresses(node.socket(), holder.port.index)),
                            &netlink::Address::global))
      continue;
    LinkRepairs port{node.socket(), holder.port, fmt::format("link {}", printable(holder.port.name.str())),
                     repairs};
    TRY(port.join(bridge, flags, {}));
  }
  return {};
}

// A bridge that no pod needs is kept in order, but not made.
Result<std::optional<AppliedBridge>> repair_bridge_and_pods(Node& node, const Records& records,
                                                            const LinkName& name, Repairs& repairs,
                                                            Failures& lesser) {
  const auto found = TRY(find_bridge(node.socket(), name));
  if (!found && !contains(records.pods, name, &Attachment::bridge)) return std::nullopt;
  const auto bridge =
      TRY(repair_bridge(node.socket(), desired_bridge(name, records.networks, records.pods), found, repairs));
  if (!bridge) return std::nullopt;
  for (const Attachment& pod : records.pods) {
    if (pod.bridge == name) lesser.note(repair_pod(node, pod, *bridge, repairs));
  }
  if (!found) lesser.note(reattach_orphans(node, records, *bridge, repairs));
  const auto is_guest = [](const Link& port) {
    return leads_to_pod(port) && !AttachmentId::of_veth(port.name);
  };
  const bool has_guests =
      std::ranges::any_of(TRY(netlink::list_links(node.socket(), bridge->index)), is_guest);
  return AppliedBridge{name, static_cast<std::uint32_t>(bridge->index), has_guests};
}

std::vector<LinkName> bridges_in(const Records& records) {
  std::vector<LinkName> names;
  for (const Network& network : records.networks) names.push_back(network.settings.bridge);
  for (const Attachment& pod : records.pods) names.push_back(pod.bridge);
  sort_unique(names);
  return names;
}

Result<firewall::Goal> goal_without_the_dead(Node& node, const Records& records,
                                             std::span<const ChainWeight> intact_gates = {}) {
  return node_goal(
      node, records, [&node](const AttachmentId& id) { return !node.is_alive(id).value_or(true); },
      intact_gates);
}

}  // namespace

Status reconcile(Node& node, firewall::Firewall& firewall, const Records& records, Repairs& repairs,
                 Failures& lesser, std::vector<ChainWeight> intact_gates) {
  if (repairs.applying()) TRY(Applied::withdraw(node.paths().runtime));
  Applied applied{.backend = firewall.kind()};
  applied.chains =
      TRY(repair_rules(firewall, TRY(goal_without_the_dead(node, records, intact_gates)), repairs));
  append(applied.chains, std::move(intact_gates));

  for (const Network& network : records.networks)
    lesser.note(repair_node_sysctls(node.socket(), network, repairs));
  for (const Attachment& pod : records.pods) lesser.note(repair_leases(pod, repairs));
  for (const LinkName& name : bridges_in(records)) {
    const auto bridge = repair_bridge_and_pods(node, records, name, repairs, lesser);
    if (lesser.note(bridge) && *bridge) applied.bridges.push_back(**bridge);
  }
  if (records.peers) lesser.note(repair_peer_routes(node.socket(), *records.peers, repairs));
  if (repairs.applying()) applied.store(node.paths().runtime);
  return {};
}

Status repair_leases(const Attachment& pod, Repairs& repairs) {
  if (pod.lease_folder.empty()) return {};
  const LeaseFolder leases{pod.lease_folder};
  for (const PodAddress& held : pod.addresses) {
    const IpAddress& address = held.cidr.address();
    if (TRY(leases.content(address)) == lease_content(pod.key)) continue;
    TRY(repairs.close(
        {Difference::Kind::missing, fmt::format("lease {} of {}", address, printable(pod.display_name()))},
        [&]() -> Status {
          const Lock lock = TRY(leases.lock());
          if (TRY(leases.belongs_to_another(address, pod.key))) {
            return fail(Errc::io, "{} holds {}, but its lease names another container",
                        printable(pod.display_name()), address);
          }
          return leases.write(address, pod.key);
        }));
  }
  return {};
}

Status retire_network(Node& node, const Network& network) {
  Records records = TRY(Records::load(node.store()));
  records.pods = TRY(node.live_pods());
  auto firewall = TRY(firewall::Firewall::open(records.backend(), node.waits()));
  records.retire(network.name());
  TRY(Applied::withdraw(node.paths().runtime));
  TRY(close_loopback(node.socket(), network));
  Repairs repairs{Mode::apply};
  TRY(repair_rules(firewall, TRY(goal_without_the_dead(node, records)), repairs));
  return node.store().remove(network.name());
}

}  // namespace kubenet
