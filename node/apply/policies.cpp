// The Applier's work on the policies: their records, and their table as a whole.
#include "kubenet/base/collections.hpp"
#include "kubenet/node/apply/strays.hpp"
#include "kubenet/node/apply/sysctls.hpp"
#include "own_tables.hpp"

namespace kubenet {

Result<const LocalPolicies*> Applier::OwnTables::policies() {
  const LocalPolicies* stored = TRY(store_->policies());
  if (stored != nullptr) return stored;
  if (!store_->has_policies() && !TRY(applier_->node_->has_policy_table())) return nullptr;
  return fail(Errc::io,
              "the record of the network policies is lost, so their rules stay as they are and new pods "
              "start closed; `kubenetctl agent` writes it again");
}

Result<Population> Applier::OwnTables::population(const LocalPolicies& policies,
                                                  std::span<const policy::Pod> far_pods) {
  return Population{policies, TRY(find_residents(*applier_->node_, policies, applier_->live_pods())),
                    far_pods};
}

Status Applier::OwnTables::enforce(const LocalPolicies& policies, std::span<const policy::Pod> far_pods) {
  TRY(meet(whole_policy_table(TRY(population(policies, far_pods)))));
  TRY(commit_ports(&policies));
  // Not an error of this scope: a pod can still be added, and is policed towards everything but its
  // neighbours.
  applier_->failures_.note(require_bridge_netfilter(applier_->repairs_));
  return {};
}

// With neither the record nor the table, nothing tells which pods may be open.
Status Applier::OwnTables::close_all_if_unguarded() {
  if (TRY(applier_->node_->has_policy_table())) return {};
  std::set<std::string> namespaces;
  for (const Attachment& pod : applier_->live_pods())
    namespaces.emplace(policy::namespace_of(pod.pod_name).value_or(""));
  return enforce({.guarded_namespaces = {namespaces.begin(), namespaces.end()}}, {});
}

Status Applier::OwnTables::commit_policies() {
  const auto local = policies();
  if (!applier_->failures_.note(local)) return close_all_if_unguarded();
  if (*local == nullptr) return {};
  const auto* far_pods = store_->far_pods().value_or(nullptr);
  if (far_pods != nullptr) return enforce(**local, *far_pods);
  applier_->failures_.note(Status{fail(Errc::io,
                                       "the record of other nodes' pods is lost, so no policy admits them; "
                                       "`kubenetctl agent` writes it again")});
  return enforce(**local, {});
}

Status Applier::OwnTables::commit_outline() {
  TRY(commit_bridge_tables());
  const LocalPolicies* local = policies().value_or(nullptr);
  if (local == nullptr) return {};
  const Population now = TRY(population(*local, {}));
  return meet_or_repair(changed_policy_table(now, now, {}));
}

// The table goes first: without its record it would be taken for one whose record is lost.
Status Applier::OwnTables::turn_off() {
  if (policies() == nullptr) return {};
  TRY(meet({policy_table}));
  TRY(commit_ports(nullptr));
  TRY(store_->far_pods_.remove());
  return store_->policies_.remove();
}

// Stored even if the kernel refuses it, so that no pod is added unpoliced.
Status Applier::OwnTables::replace_all(LocalPolicies local, std::vector<policy::Pod> far_pods) {
  Failures failures;
  failures.note(enforce(local, far_pods));
  const auto* stored = store_->far_pods().value_or(nullptr);
  if (stored == nullptr || *stored != far_pods) failures.note(store_->far_pods_.replace(std::move(far_pods)));
  failures.note(store_->policies_.replace(std::move(local)));
  return failures.status();
}

Result<Amendment<policy::Pod>> Applier::OwnTables::amend_far_pods(const PolicyNews& news) {
  const auto* stored = TRY(store_->far_pods());
  if (stored == nullptr) return fail(Errc::io, "the record of other nodes' pods is lost");
  Amendment<policy::Pod> amendment = amendment_for(*stored, news.far_changes);
  if (!amendment.empty()) TRY(store_->far_pods_.amend(amendment));
  return amendment;
}

Status Applier::OwnTables::change_local(LocalPolicies local, const Amendment<policy::Pod>& far) {
  const LocalPolicies* stored = TRY(policies());
  const auto* far_pods = TRY(store_->far_pods());
  if (stored == nullptr || far_pods == nullptr)
    return fail(Errc::io, "a record of the network policies is lost");
  Status met =
      meet(changed_policy_table(TRY(population(*stored, {})), TRY(population(local, *far_pods)), far));
  met = !met && met.error().code == Errc::drift ? enforce(local, *far_pods)
                                                : met.and_then([&] { return commit_ports(&local); });
  TRY(store_->policies_.replace(std::move(local)));
  return met;
}

// Where one IPAM serves the whole cluster, a pod here may hold an address that a far pod's status still
// shows.
bool Applier::OwnTables::touches_a_pod_here(const Amendment<policy::Pod>& far) {
  const auto is_held_here = [&](const IpAddress& address) {
    const auto could_give_it = [&](const Network& network) {
      return network.settings.addressing == Addressing::delegated || network.can_lease(address);
    };
    const auto holds_it = [&](const Attachment& pod) { return contains(pod.bare_addresses(), address); };
    return std::ranges::any_of(applier_->records_.networks, could_give_it) &&
           std::ranges::any_of(applier_->live_pods(), holds_it);
  };
  const auto is_contested = [&](const policy::Pod& pod) {
    return std::ranges::any_of(pod.addresses, is_held_here);
  };
  return std::ranges::any_of(far.gone, is_contested) || std::ranges::any_of(far.come, is_contested);
}

Status Applier::OwnTables::deliver_changes(std::optional<LocalPolicies> local,
                                           const Amendment<policy::Pod>& far) {
  if (local) return change_local(std::move(*local), far);
  const LocalPolicies* stored = TRY(policies());
  if (stored == nullptr) return fail(Errc::io, "the record of the network policies is lost");
  const firewall::tables::Table touched = policy_table_for(*stored, far);
  return touched.sets.empty() ? Status{} : meet_or_repair(touched);
}

Status Applier::OwnTables::deliver(PolicyNews news) {
  if (news.are_off) return turn_off();
  if (news.local && news.far_pods) return replace_all(std::move(*news.local), std::move(*news.far_pods));
  const Amendment<policy::Pod> far = TRY(amend_far_pods(news));
  if (!touches_a_pod_here(far)) return deliver_changes(std::move(news.local), far);
  TRY(deliver_changes(std::move(news.local), {}));
  return commit_policies();
}

}  // namespace kubenet
