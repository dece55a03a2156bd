#include "call.hpp"
#include "kubenet/base/collections.hpp"
#include "kubenet/netlink/address.hpp"
#include "kubenet/netlink/route.hpp"
#include "kubenet/node/apply/bridge.hpp"
#include "kubenet/node/apply/port.hpp"
#include "kubenet/node/apply/reconcile.hpp"
#include "kubenet/node/apply/survey.hpp"
#include "kubenet/node/apply/sysctls.hpp"
#include "kubenet/node/ops/delegate.hpp"

namespace kubenet {
namespace {

// The node's side is judged by a dry run of the repairs, and the pod's side by prevResult.
class Inspection {
 public:
  Inspection(Node& node, const Call& call, const CniResult& previous, AttachmentKey key,
             netlink::Namespace& netns)
      : node_(node), call_(call), previous_(previous), key_(std::move(key)), netns_(netns) {}

  Result<std::vector<Difference>> run() {
    const auto inner = TRY(netlink::find_link(netns_.socket(), key_.ifname));
    const auto port = inner && leads_to_pod(*inner) && inner->peer
                          ? TRY(netlink::find_link(node_.socket(), *inner->peer))
                          : std::nullopt;
    if (!inner || !port || port->peer != inner->index) {
      note(Difference::Kind::missing, inner ? "veth pair" : "");
      return found_.take();
    }
    TRY(inspect_pod_side(*inner));
    TRY(inspect_node_side(*port));
    return found_.take();
  }

 private:
  void note(Difference::Kind kind, std::string detail) {
    found_.note({kind, fmt::format("link {} of the container", key_.ifname), std::move(detail)});
  }

  [[nodiscard]] std::vector<PodAddress> promised_addresses() const {
    std::vector<PodAddress> addresses;
    for (const auto& [address, index] : previous_.addresses) {
      const ResultInterface* on =
          index && *index < previous_.interfaces.size() ? &previous_.interfaces[*index] : nullptr;
      if (on != nullptr && on->name == key_.ifname.str() && !on->sandbox.empty())
        addresses.push_back(address);
    }
    return addresses;
  }

  // Its MTU, MAC and sysctls, and the table that a route is in, are for later plugins to change.
  Status inspect_pod_side(const netlink::Link& inner) {
    if (!inner.up && !call_.config.pod.leave_down) note(Difference::Kind::wrong, "is down");
    const auto addresses = TRY(netlink::list_addresses(netns_.socket(), inner.index));
    for (const PodAddress& address : promised_addresses()) {
      if (!contains(addresses, address.cidr, &netlink::Address::cidr))
        note(Difference::Kind::missing, fmt::format("address {}", address.cidr));
    }
    std::vector<netlink::Route> routes;
    for (const Family family : both_families)
      append(routes, TRY(netlink::list_routes(netns_.socket(), family)));
    for (const PodRoute& promised : previous_.routes) {
      const auto fits = [&](const netlink::Route& route) {
        return route.destination == promised.destination &&
               (!promised.gateway || route.gateway == promised.gateway);
      };
      if (std::ranges::none_of(routes, fits))
        note(Difference::Kind::missing, fmt::format("route to {}", promised.destination));
    }
    return {};
  }

  // The record with what the config says now. A runtime need not repeat its runtimeConfig.
  [[nodiscard]] Attachment expected(Attachment pod) const {
    const PortSettings recorded = std::exchange(pod.port, call_.config.port);
    if (pod.port.host_ports.empty()) pod.port.host_ports = recorded.host_ports;
    if (pod.port.bandwidth == Bandwidth{}) pod.port.bandwidth = recorded.bandwidth;
    pod.bridge = call_.config.network.bridge;
    pod.mtu = call_.config.network.mtu.value_or(pod.mtu);
    return pod;
  }

  // For a pod of the reference plugins, or one whose record is lost.
  [[nodiscard]] Attachment reconstructed(const netlink::Link& port) const {
    const NetworkSettings& network = call_.config.network;
    return {.key = key_,
            .bridge = network.bridge,
            .mtu = network.mtu.value_or(port.mtu),
            .node_mac = port.mac,
            .port = {.hairpin = network.promiscuous ? port.port.hairpin : call_.config.port.hairpin,
                     .isolated = call_.config.port.isolated,
                     .vlans = call_.config.port.vlans},
            .addresses = promised_addresses(),
            .node_is_gateway = network.is_gateway,
            .lease_folder = network.lease_folder};
  }

  Status inspect_node_side(const netlink::Link& port) {
    const Lock lock = TRY(node_.lock());
    const auto record = TRY(node_.store().attachment(key_.id()));
    if (record && port.name != key_.id().veth())
      note(Difference::Kind::wrong, fmt::format("does not lead to {}", key_.id().veth()));
    const Attachment pod = record ? expected(*record) : reconstructed(port);

    Records records = TRY(Records::load(node_.store()));
    const bool network_is_known = records.network(key_.network) != nullptr;
    const auto& asked = call_.config.runtime_ranges;
    const Network network = updated_network(records, call_.config.for_node(),
                                            asked.empty() ? std::nullopt : std::optional{asked});
    records.put(network);
    records.gates[network.name()] = call_.config.gates;

    TRY(repair_leases(pod, found_));
    TRY(repair_node_sysctls(node_.socket(), network, found_));
    TRY(inspect_links(records, pod, port));
    if (record) records.pods.push_back(pod);
    return record || network_is_known ? inspect_rules(records) : Status{};
  }

  Status inspect_links(const Records& records, const Attachment& pod, const netlink::Link& port) {
    auto bridge = TRY(find_bridge(node_.socket(), pod.bridge));
    bridge = TRY(repair_bridge(node_.socket(), desired_bridge(pod.bridge, records.networks, {&pod, 1}),
                               bridge, found_));
    if (!bridge) return {};
    const auto* promised = find_where(previous_.interfaces, [&](const ResultInterface& interface) {
      return interface.name == bridge->name.str() && interface.sandbox.empty() && !interface.mac.empty();
    });
    if (promised != nullptr && !equal_ignoring_case(promised->mac, bridge->mac.str())) {
      found_.note({Difference::Kind::wrong, fmt::format("bridge {}", bridge->name),
                   fmt::format("MAC is {}, not {}", bridge->mac, printable(promised->mac))});
    }
    return repair_port(node_.socket(), pod, port, *bridge, found_);
  }

  // What is wrong with other pods' rules is for their own CHECK to say.
  Status inspect_rules(const Records& records) {
    auto firewall = TRY(firewall::Firewall::open(records.backend(), node_.waits()));
    TRY(repair_rules(firewall, TRY(node_goal(node_, records, [](const AttachmentId&) { return false; })),
                     found_));
    return {};
  }

  Node& node_;
  const Call& call_;
  const CniResult& previous_;
  AttachmentKey key_;
  netlink::Namespace& netns_;
  Repairs found_{Mode::dry_run};
};

Failure drift_error(std::span<const Difference> differences) {
  constexpr std::size_t most_listed = 8;
  const std::size_t listed = std::min(differences.size(), most_listed);
  const std::string more =
      listed < differences.size() ? fmt::format(", and {} more", differences.size() - listed) : "";
  return fail(Errc::drift, "{}{}; `kubenetctl sync` repairs the node's side",
              fmt::join(differences.first(listed), "; "), more);
}

}  // namespace

Status check(Node& node, const Call& call) {
  const AttachmentKey key = TRY(call.key());
  netlink::Namespace netns = TRY(call.open_pod());
  if (!call.previous) return fail(Errc::config, "prevResult: CHECK needs the result of the ADD");
  const Lock lock = TRY(node.lock_attachment(key.id()));
  const auto differences = TRY(Inspection{node, call, *call.previous, key, netns}.run());
  if (!differences.empty()) {
    // The probe of an ADD might miss what was found here.
    const Lock node_lock = TRY(node.lock());
    TRY(Applied::withdraw(node.paths().runtime));
    return drift_error(differences);
  }
  if (call.delegation)
    TRY(TRY(Delegate::find(*call.delegation)).call(Command::check, &key, call.environment.netns));
  return {};
}

}  // namespace kubenet
