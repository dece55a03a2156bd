// The Applier's frame: its lock, its firewall, and the order in which scopes are committed.
#include "kubenet/node/apply/applier.hpp"

#include "kubenet/node/apply/bridge.hpp"
#include "kubenet/node/apply/peers.hpp"
#include "kubenet/node/apply/rules.hpp"

namespace kubenet {

Status Outcome::status() const {
  Failures failures;
  failures.note(of_node);
  failures.note(of_routes);
  return failures.status();
}

Applier::Applier(Node& node, Lock lock, Mode mode)
    : node_(&node),
      lock_(std::move(lock)),
      mode_(mode),
      networks_(node.paths().runtime / "applied.json"),
      gates_(node.paths().runtime / "applied-gates.json"),
      repairs_(mode) {
  records_.networks = node.store().networks(unreadable_);
}

Result<Applier> Applier::begin(Node& node, Mode mode) {
  return Applier{node, mode == Mode::glance ? Lock{} : TRY(lock_if_possible(node.lock())), mode};
}

Result<firewall::Firewall*> Applier::open_firewall(std::optional<firewall::BackendKind> kind) {
  const auto access = repairs_.applying() ? firewall::Access::write : firewall::Access::read;
  if (!firewall_) firewall_ = TRY(firewall::Firewall::open(kind, node_->waits(), access));
  return &*firewall_;
}

Result<firewall::Firewall*> Applier::firewall() {
  return open_firewall(records_.backend());
}

// Rules stay where they are until a repair moves them, even if the node now calls for the other back end.
Result<firewall::Firewall*> Applier::firewall_last_used() {
  const Applied* applied = networks_.applied();
  return applied != nullptr ? open_firewall(applied->backend) : firewall();
}

Result<bool> Applier::is_fresh(Probe& probe) {
  return probe.holds(*TRY(firewall()));
}

Result<std::optional<AppliedBridge>> Applier::trusted(const netlink::Link& bridge) {
  if (!TRY(is_fresh(networks_))) return std::nullopt;
  for (const AppliedBridge& known : networks_.applied()->bridges) {
    if (known.name == bridge.name && known.index == static_cast<std::uint32_t>(bridge.index)) return known;
  }
  return std::nullopt;
}

void Applier::suspect(const Scope& scope) {
  if (std::holds_alternative<scopes::Gates>(scope)) gates_.forget();
  if (std::holds_alternative<scopes::Networks>(scope)) networks_.forget();
  if (std::holds_alternative<scopes::Peers>(scope)) news_.routes_are_due = true;
  if (const auto* some = std::get_if<scopes::SomeGates>(&scope)) news_.gate_changes.push_back(*some);
}

Status Applier::distrust_networks() {
  networks_.forget();
  return networks_.withdraw();
}

Result<firewall::Transaction> Applier::meet(const firewall::Goal& goal, Probe& probe) {
  firewall::Firewall& tables = *TRY(firewall());
  firewall::Transaction edits = TRY(repairs_.applying() ? probe.converge(tables, goal) : tables.plan(goal));
  report_edits(edits, repairs_);
  if (!goal.searches) return edits;
  // Only afterwards, so that no gate is open while the rules move.
  const auto evicted = repairs_.applying() ? tables.evict(goal) : tables.plan_eviction(goal);
  if (!evicted) probe.forget();
  report_edits(TRY(evicted), repairs_, " in the unused back end");
  return edits;
}

// Gates come first, since the networks' KUBE-MARK-* chains depend on whether there are any.
bool Applier::commit() {
  failures_.note(save());  // on a full disk the news is still enforced, if only until the next repair
  const bool has_gates = failures_.note(commit_stale_gates());
  const bool has_networks = failures_.note(commit_stale_networks());
  if (std::exchange(news_.routes_are_due, false)) {
    route_failures_.note(commit(scopes::Peers{}));
  } else if (!news_.peer_ranges.empty()) {
    failures_.note(commit(scopes::SomePeers{std::exchange(news_.peer_ranges, {})}));
  }
  if (!has_gates || !has_networks) return false;
  for (const Network& network : std::exchange(news_.retired, {})) {
    failures_.note(repairs_.repair({Difference::Kind::surplus, fmt::format("network {}", network.name()),
                                    "record, as its config is gone"},
                                   [&] { return node_->store().remove(network.name()); }));
  }
  return true;
}

Status Applier::commit(const Scope& scope) {
  return std::visit([this](const auto& chosen) { return commit_scope(chosen); }, scope);
}

Status Applier::remove_everything() {
  for (const Network& network : records_.networks) TRY(turn_off_route_localnet(node_->socket(), network));
  TRY(gates_.withdraw());
  TRY(open_firewall(firewall::BackendKind::nft));
  TRY(meet(no_rules(), networks_));
  return repair_peer_routes(node_->socket(), {}, repairs_);
}

Outcome Applier::finish() {
  if (repairs_.applying()) {
    gates_.store();
    networks_.store();
  }
  failures_.note(unreadable_.status());
  return {repairs_.take(), failures_.status(), route_failures_.status()};
}

}  // namespace kubenet
