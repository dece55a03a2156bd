// The Applier's work on kubenet's own tables for pods and networks.
#include "own_tables.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/base/hash.hpp"
#include "kubenet/node/apply/rules.hpp"
#include "kubenet/node/desired/chains.hpp"

namespace kubenet {
namespace {

namespace tables = firewall::tables;

bool has_elements(const tables::Table& table) {
  return std::ranges::any_of(table.sets, [](const auto& entry) { return !entry.second.elements.empty(); });
}

// While the record is lost, any namespace may hold a policy.
LocalPolicies closed_to(const Attachment& pod) {
  return {.guarded_namespaces = {std::string{policy::namespace_of(pod.pod_name).value_or("")}}};
}

}  // namespace

// A table that comes, goes or is rewritten changes the digest that the probe expects. It cannot just be taken
// anew, or a flush before this change would pass unseen.
Result<tables::Edits> Applier::OwnTables::converge(const tables::Table& desired) {
  const bool applying = applier_->repairs_.applying();
  tables::Tables kernel = applier_->node_->tables();
  tables::Edits edits = TRY(applying ? kernel.converge(desired) : kernel.plan(desired));
  report_edits(edits, desired, applier_->repairs_);
  const bool outdates_probe = desired.id.layer == tables::Layer::bridge && edits.changes_more_than_elements();
  if (applying && outdates_probe) TRY(applier_->distrust_networks());
  return edits;
}

Status Applier::OwnTables::meet(const tables::Table& desired) {
  TRY(converge(desired));
  return {};
}

// Whatever has emptied the chains of an excerpt has probably emptied other pods' too, which opens them.
Status Applier::OwnTables::meet_or_repair(const tables::Table& part_of_policy_table) {
  const Result<tables::Edits> edits = converge(part_of_policy_table);
  if (!edits && edits.error().code != Errc::drift) return Failure{edits.error()};
  if (edits && !(part_of_policy_table.is_excerpt && edits->changes_more_than_elements())) return {};
  if (applier_->repairs_.applying()) return commit_policies();
  if (!edits)
    applier_->repairs_.note({Difference::Kind::wrong, policy_table.str(), "is missing, or lacks a set"});
  return {};
}

Result<std::uint64_t> Applier::OwnTables::digest() {
  tables::Tables kernel = applier_->node_->tables();
  const std::array parts{TRY(kernel.digest(ports_table, ports_entry)),
                         TRY(kernel.digest(duplicates_table, duplicates_entry))};
  return parts == decltype(parts){} ? 0 : fold_hash(0, bytes_of(parts));
}

// What the records cannot explain stays while its pod lives.
Status Applier::OwnTables::commit_ports(const Result<const LocalPolicies*>& policies) {
  const std::vector<Attachment>& pods = applier_->live_pods();
  tables::Table desired = desired_ports_table(pods, policies.value_or(nullptr));
  desired.spares = [&](const tables::Key& key) {
    const auto id = pod_of_port_element(key);
    if (!id ||
        (policies && contains(pods, id->str(), [](const Attachment& pod) { return pod.key.id().str(); })))
      return false;
    return applier_->node_->is_alive(*id).value_or(true);
  };
  return meet(desired);
}

Status Applier::OwnTables::commit_port(const AttachmentId& id, tables::Table desired) {
  desired.spares = [&](const tables::Key& key) { return pod_of_port_element(key) != id; };
  return meet(desired);
}

Status Applier::OwnTables::commit_bridge_tables() {
  TRY(commit_ports(policies()));
  return meet(desired_duplicates_table(applier_->records_.networks, applier_->live_pods()));
}

Status Applier::OwnTables::commit_duplicates_of(const Attachment& pod) {
  const Network* network = applier_->records_.network(pod.key.network);
  if (network == nullptr || !has_own_duplicates(pod, *network) || !applier_->repairs_.applying()) return {};
  return meet(desired_duplicates_table(applier_->records_.networks, applier_->live_pods()));
}

Result<bool> Applier::OwnTables::is_checked_as_in_release_0_1(const Attachment& pod) {
  if (applier_->repairs_.applying() || !pod.port.mac_spoof_check) return false;
  return contains(TRY(TRY(applier_->firewall())->rules(chains::bridge_id(chains::spoof_check))),
                  owners::pod(pod.key.id()),
                  [](const firewall::StoredRule& stored) { return firewall::Owner::of(stored.rule); });
}

Status Applier::OwnTables::commit_pod(const Attachment& pod) {
  const bool may_be_policed = policy::namespace_of(pod.pod_name) || store_->has_policies();
  const LocalPolicies closed = closed_to(pod);
  const LocalPolicies* local = may_be_policed ? policies().value_or(&closed) : nullptr;
  // A running pod keeps the rules that the lost record gave it, and nothing is left to judge them by.
  if (local == &closed && !applier_->repairs_.applying()) return {};
  if (local != nullptr)
    TRY(meet_or_repair(policy_table_for(*local, pod.addresses_with_link_local(), resident_of(*local, pod))));

  if (local != nullptr || pod.port.ip_spoof_check || pod.port.mac_spoof_check) {
    tables::Table port = desired_ports_table({&pod, 1}, local);
    if (has_elements(port) && !TRY(is_checked_as_in_release_0_1(pod)))
      TRY(commit_port(pod.key.id(), std::move(port)));
  }
  return commit_duplicates_of(pod);
}

Status Applier::OwnTables::remove_pod(const AttachmentId& id, const Attachment* record) {
  const bool is_policed = store_->has_policies();
  if (record == nullptr || is_policed || record->port.ip_spoof_check || record->port.mac_spoof_check)
    TRY(commit_port(id, desired_ports_table({}, nullptr)));
  if (record == nullptr) return {};
  TRY(commit_duplicates_of(*record));
  const auto local = is_policed ? policies() : nullptr;
  // No pod is kept from ending by a record that is lost. The next ADD clears its own addresses in any case.
  if (!local || *local == nullptr) return {};

  std::vector<IpAddress> addresses = record->addresses_with_link_local();
  for (const Attachment& heir : applier_->live_pods()) {
    for (const IpAddress& taken : heir.addresses_with_link_local()) std::erase(addresses, taken);
  }
  const Resident leaving{.pod = (*local)->pod_of(*record)};
  return meet_or_repair(policy_table_for(**local, addresses, leaving));
}

Status Applier::OwnTables::remove_all() {
  for (const tables::TableId& id : {policy_table, ports_table, duplicates_table}) TRY(meet({id}));
  return {};
}

}  // namespace kubenet
