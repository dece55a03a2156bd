#include "admit.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/cni/ipam/host_local.hpp"
#include "kubenet/netlink/address.hpp"
#include "kubenet/node/apply/bridge.hpp"
#include "kubenet/node/apply/mtu.hpp"
#include "kubenet/node/apply/reconcile.hpp"
#include "kubenet/node/apply/survey.hpp"
#include "kubenet/node/apply/sysctls.hpp"
#include "kubenet/node/desired/desired.hpp"
#include "kubenet/node/ops/port_owners.hpp"
#include "kubenet/node/store/leases.hpp"

#include <netinet/in.h>

#include <linux/ip.h>

namespace kubenet {

class Admission::Attempt {
 public:
  Attempt(Admission& admission, Attachment& pod)
      : admission_(admission),
        node_(*admission.node_),
        config_(*admission.config_),
        pod_(pod),
        leases_(pod.lease_folder) {}

  Result<netlink::Link> run() {
    const Lock lock = TRY(node_.lock());
    TRY(describe_network());
    auto firewall = TRY(firewall::Firewall::open(records_.backend(), node_.waits()));
    TRY(judge_node(firewall));
    {
      const Lock lease_lock = uses_leases() ? TRY(leases_.lock()) : Lock{};
      if (uses_leases()) pod_.addresses = TRY(choose());
      TRY(check_addresses());
      TRY(check_host_ports_are_free(node_, firewall, pod_, records_.pods));
      TRY(record());
    }
    TRY(applied_ ? apply_pod(firewall, *applied_) : apply_everything(firewall));
    return ready_bridge();
  }

 private:
  [[nodiscard]] bool uses_leases() const { return config_.network.addressing == Addressing::host_local; }
  [[nodiscard]] LinkName gateway_name() const { return gateway_link(pod_.bridge, pod_.port.vlans.native); }

  Status describe_network() {
    records_.networks = TRY(node_.store().networks());
    bridge_ = TRY(find_bridge(node_.socket(), pod_.bridge));
    if (pod_.mtu == 0)
      pod_.mtu = config_.network.mtu ? *config_.network.mtu : TRY(automatic_mtu(node_.socket(), bridge_));

    network_ = updated_network(records_, config_.for_node(), config_.runtime_ranges);
    needs_pinning_ = TRY(adopt_bridge_mac(network_, bridge_, records_.networks));
    for (const PodAddress& address : pod_.addresses) network_.families.push_back(address.cidr.family());
    if (!pod_.port.host_ports.empty() && pod_.port.snat != Snat::none)
      network_.loopback_links.push_back(gateway_name());
    if (bridge_ && bridge_->ipv4_setting(IPV4_DEVCONF_ROUTE_LOCALNET) != 0)
      network_.loopback_links.push_back(pod_.bridge);
    sort_unique(network_.families);
    sort_unique(network_.loopback_links);
    network_changes_ = !contains(records_.networks, network_);

    const Network* earlier = records_.network(network_.name());
    const MarkBits earlier_bits = records_.mark_bits();
    gates_change_ = network_.gates_digest != (earlier != nullptr ? earlier->gates_digest : "");
    records_.put(network_);
    gates_change_ |= records_.mark_bits() != earlier_bits;
    return {};
  }

  // Keeps `applied_` if the node can be trusted to match its records. Otherwise reads them all.
  Status judge_node(firewall::Firewall& firewall) {
    applied_ = Applied::load(node_.paths().runtime);
    const AppliedBridge* known =
        !applied_ || !bridge_ ? nullptr : find_where(applied_->bridges, [&](const AppliedBridge& entry) {
          return entry.name == bridge_->name && entry.index == static_cast<std::uint32_t>(bridge_->index);
        });
    const bool leases_were_lost = uses_leases() && !leases_.last_reserved(0);
    if (applied_ && known != nullptr && !network_changes_ && !leases_were_lost &&
        TRY(weights_hold(firewall, *applied_))) {
      needs_survey_ = known->has_guests;
      return {};
    }
    if (applied_ && !gates_change_) intact_gates_ = TRY(intact_gates(firewall, *applied_));
    applied_.reset();
    needs_survey_ = true;
    return load_records();
  }

  Status load_records() {
    stored_ = TRY(intact_gates_.empty() ? Records::load(node_.store())
                                        : Records::load_without_gates(node_.store()));
    records_ = stored_;
    records_.put(network_);
    if (intact_gates_.empty()) records_.gates[network_.name()] = config_.gates;
    records_.pods = TRY(node_.live_pods());
    std::erase_if(records_.pods, [&](const Attachment& other) { return other.key == pod_.key; });
    return {};
  }

  // The addresses of pods on this bridge, or that were on it before it was deleted.
  Result<std::set<IpAddress>> surveyed_addresses() {
    std::set<IpAddress> held;
    for (const Holder& holder : TRY(survey(node_.socket()))) {
      if (!holder.port.master || (bridge_ && holder.port.master == bridge_->index))
        held.insert(holder.addresses.begin(), holder.addresses.end());
    }
    for (const Attachment& other : records_.pods) {
      if (other.key.network != pod_.key.network) continue;
      for (const PodAddress& address : other.addresses) held.insert(address.cidr.address());
    }
    return held;
  }

  // A lease is one witness, and the kernel another, in case the lease was lost.
  Result<bool> is_taken(const IpAddress& address) {
    if (leases_.is_leased(address)) return true;
    if (!needs_survey_) {
      const auto claimant = netlink::find_link_by_alternative_name(node_.socket(), claim_name(pod_, address));
      if (!failed_with(claimant, EINVAL)) return TRY(claimant).has_value();
      needs_survey_ = true;
    }
    if (!surveyed_) surveyed_ = TRY(surveyed_addresses());
    return surveyed_->contains(address);
  }

  Result<std::vector<PodAddress>> choose() {
    return choose_addresses(network_.range_sets(), config_.pod.requested_addresses,
                            {[&](std::size_t set) { return leases_.last_reserved(set); },
                             [&](const IpAddress& address) { return is_taken(address); }});
  }

  Status check_addresses() {
    if (pod_.primary_address(Family::ipv6) != nullptr) {
      TRY(check_ipv6_is_enabled(network_));
      if (pod_.mtu < least_ipv6_mtu)
        return fail(Errc::config, "mtu: {} is too small for IPv6, which needs {}", pod_.mtu, least_ipv6_mtu);
    }
    gateway_ =
        gateway_name() == pod_.bridge ? bridge_ : TRY(netlink::find_link(node_.socket(), gateway_name()));
    if (!gateway_ || !pod_.node_is_gateway) return {};
    in_the_way_ = TRY(addresses_in_the_way(node_.socket(), pod_, *gateway_, records_.networks));
    if (in_the_way_.empty() || config_.force_address) return {};
    return fail(Errc::config,
                "bridge: {} already has the address {}, and not {}; set forceAddress to replace it, or use "
                "another bridge",
                gateway_->name, in_the_way_.front(), fmt::join(gateway_addresses(pod_), ", "));
  }

  // The record comes first: whatever a kill leaves from here on, DEL finds through it.
  Status record() {
    admission_.has_begun_ = true;
    rules_ = pod_rules(pod_, network_);
    if (!applied_ || !rules_.chains.empty()) TRY(Applied::withdraw(node_.paths().runtime));
    TRY(node_.store().save(pod_));
    for (std::size_t set = 0; uses_leases() && set < pod_.addresses.size(); ++set) {
      const IpAddress& address = pod_.addresses[set].cidr.address();
      TRY(leases_.write(address, pod_.key));
      TRY(leases_.set_last_reserved(set, address));
    }
    if (needs_pinning_) TRY(pin_bridge_mac(node_.socket(), network_, bridge_));
    for (const Cidr& address : in_the_way_) {
      if (gateway_) TRY(netlink::delete_address(node_.socket(), *gateway_, address));
    }
    return {};
  }

  Status apply_pod(firewall::Firewall& firewall, Applied& applied) {
    if (rules_.chains.empty()) return {};
    account_for(TRY(firewall.converge(pod_goal(pod_.key.id(), std::move(rules_)))).edits, applied);
    applied.store(node_.paths().runtime);
    return {};
  }

  Status remember_network() {
    admission_.stored_ = network_;
    if (admission_.before_) return {};
    Before before{.had_bridge = bridge_.has_value()};
    before.attachments = TRY(node_.store().attachment_ids());
    if (const Network* earlier = stored_.network(network_.name())) before.network = *earlier;
    if (const auto gates = stored_.gates.find(network_.name()); gates != stored_.gates.end())
      before.gates = gates->second;
    admission_.before_ = std::move(before);
    return {};
  }

  // What is wrong with other pods is no reason to refuse this one.
  Status apply_everything(firewall::Firewall& firewall) {
    if (network_changes_) TRY(remember_network());
    TRY(records_.save_changes(node_.store(), stored_));
    records_.pods.push_back(pod_);
    Repairs repairs{Mode::apply};
    Failures lesser;
    TRY(reconcile(node_, firewall, records_, repairs, lesser, std::move(intact_gates_)));
    if (!lesser.status()) log::warn("{}", lesser.status().error().message);
    for (const Difference& difference : repairs.take()) log::info("applied: {}", difference);
    bridge_ = TRY(find_bridge(node_.socket(), pod_.bridge));
    return {};
  }

  Result<netlink::Link> ready_bridge() {
    Repairs repairs{Mode::apply};
    TRY(repair_node_sysctls(node_.socket(), network_, repairs));
    const auto bridge = TRY(repair_bridge(
        node_.socket(), desired_bridge(pod_.bridge, records_.networks, {&pod_, 1}), bridge_, repairs));
    return bridge.value_or(netlink::Link{});
  }

  Admission& admission_;
  Node& node_;
  const Config& config_;
  Attachment& pod_;
  LeaseFolder leases_;

  Records stored_;   // as they were found; read only if the node is not trusted
  Records records_;  // as they are to be; only the networks if it is
  Network network_;
  bool network_changes_ = false;
  bool gates_change_ = false;
  std::optional<Applied> applied_;
  std::vector<ChainWeight> intact_gates_;
  firewall::Ruleset rules_;

  std::optional<netlink::Link> bridge_;
  std::optional<netlink::Link> gateway_;
  bool needs_pinning_ = false;
  std::vector<Cidr> in_the_way_;
  bool needs_survey_ = false;
  std::optional<std::set<IpAddress>> surveyed_;
};

Result<netlink::Link> Admission::admit(Attachment& pod) {
  return Attempt{*this, pod}.run();
}

Status Admission::revert_network() {
  if (!before_) return {};
  const Lock lock = TRY(node_->lock());
  const Records stored = TRY(Records::load(node_->store()));
  Records records = stored;
  records.pods = TRY(node_->live_pods());
  const auto relies_on_it = [&](const Attachment& pod) {
    return pod.key.network == stored_.name() &&
           (!before_->network || !contains(before_->attachments, pod.key.id()));
  };
  if (!contains(stored.networks, stored_) || std::ranges::any_of(records.pods, relies_on_it)) return {};

  Repairs repairs{Mode::apply};
  if (!before_->had_bridge)
    TRY(remove_bridge_if_unused(node_->socket(), stored_.settings.bridge, node_->waits(), repairs));
  // With a bridge that was there before, it may only be the record that was lost, and not the pods.
  if (!before_->network) return before_->had_bridge ? Status{} : retire_network(*node_, stored_);

  // route_localnet may be on by now, so its shield stays.
  before_->network->loopback_links = stored_.loopback_links;
  records.put(*before_->network);
  if (before_->gates) records.gates[stored_.name()] = *before_->gates;
  TRY(Applied::withdraw(node_->paths().runtime));
  TRY(records.save_changes(node_->store(), stored));
  auto firewall = TRY(firewall::Firewall::open(records.backend(), node_->waits()));
  Failures lesser;
  TRY(reconcile(*node_, firewall, records, repairs, lesser));
  return lesser.status();
}

}  // namespace kubenet
