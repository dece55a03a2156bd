// The Applier's scopes of gates.
#include "kubenet/node/apply/applier.hpp"
#include "kubenet/node/apply/sysctls.hpp"
#include "kubenet/node/desired/chains.hpp"
#include "kubenet/node/model/refusal.hpp"

namespace kubenet {

Result<Facts> Applier::facts_for_gates() {
  Facts facts{.has_ipv6 = kernel_has_ipv6()};
  facts.addresses = TRY(node_->addresses(records_.networks));
  facts.gates_log = file_exists(refusal::gate_log_note(node_->paths().runtime));
  return facts;
}

Status Applier::meet_gates(const firewall::Goal& goal) {
  for (const firewall::ChainEdit& edit : TRY(meet(goal, gates_))) {
    if (edit.chain.name != chains::gates || !(edit.create || edit.remove)) continue;
    gated_[family_of(edit.chain.domain)] = edit.create;
    networks_.forget();
    if (repairs_.applying()) TRY(networks_.withdraw());
  }
  return {};
}

// Without a list, the gates of Services stay as they are.
Status Applier::try_gates_with(const ServiceGates* services) try {
  records_.services.reset();
  if (services != nullptr) TRY(check_list_limit(count_destinations(services->gates)));
  if (services != nullptr) records_.services = *services;
  return meet_gates(all_gates(records_, TRY(facts_for_gates())));
} catch (const std::bad_alloc&) {
  return fail(Errc::io, "out of memory");
}

// A new list that fails gives way to the stored one, and that to none, so that neither holds up a config's
// gates.
Status Applier::commit_scope(const scopes::Gates& /*scope*/) {
  Store& store = node_->store();
  Failures left_undone;
  load_config_gates(left_undone);
  const auto stored = store.service_gates();
  std::optional<ServiceGates> offered = std::exchange(news_.services, std::nullopt);
  for (const scopes::SomeGates& change : std::exchange(news_.gate_changes, {})) {
    if (change.network || change.amendment.empty() || !stored || *stored == nullptr) continue;
    if (!offered) offered = **stored;
    kubenet::amend(offered->gates, change.amendment);
  }
  if (!stored && stored.error().code == Errc::version) offered.reset();

  Status met;
  if (offered &&
      failures_.note(in_context(try_gates_with(&*offered), "the new Service list is not in force"))) {
    if (repairs_.applying()) left_undone.note(store.services_.replace(std::move(*offered)));
  } else if (!left_undone.note(stored) || *stored == nullptr ||
             !left_undone.note(
                 in_context(try_gates_with(*stored), "the stored Service list is not in force"))) {
    met = try_gates_with(nullptr);
  }
  if (!failures_.note(left_undone.status()) || !unreadable_.status()) gates_.forget();
  return met;
}

Status Applier::commit_scope(const scopes::SomeGates& scope) {
  Store& store = node_->store();
  const bool of_services = !scope.network && !scope.amendment.empty();
  const ServiceGates* services = of_services ? TRY(store.service_gates()) : nullptr;
  const std::span<const Gate> before = services != nullptr ? services->gates : scope.amendment.gone;
  const bool node_ports = services != nullptr && services->gate_node_ports;
  TRY(meet_gates(amended_gates(before, node_ports, scope, records_.mark_bits(), TRY(facts_for_gates()))));
  if (!of_services || !repairs_.applying()) return {};
  Status stored = store.services_.amend(scope.amendment);
  if (!stored) gates_.forget();
  return stored;
}

Status Applier::commit_stale_gates() {
  if (!TRY(is_fresh(gates_))) return commit(scopes::Gates{});
  Failures failures;
  for (const scopes::SomeGates& change : std::exchange(news_.gate_changes, {})) {
    if (!failures.note(commit(change))) gates_.forget();
  }
  return failures.status();
}

}  // namespace kubenet
