#include "kubenet/node/apply/rules.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/node/apply/sysctls.hpp"
#include "kubenet/node/desired/chains.hpp"
#include "kubenet/node/desired/desired.hpp"

namespace kubenet {
namespace {

using firewall::ChainId;
using firewall::Goal;

bool is_watched(const ChainId& chain) {
  return firewall::is_own(chain) ? !chains::is_numerous(chain) : chain.name.starts_with("KUBE-MARK-");
}

void report_edits(const firewall::Transaction& edits, std::string_view where, Repairs& repairs) {
  for (const firewall::ChainEdit& edit : edits) {
    const std::string subject = fmt::format("{}{}", edit.chain, where);
    if (edit.create && edit.insert.empty()) repairs.note({Difference::Kind::missing, subject, "chain"});
    for (const auto& stored : edit.erase)
      repairs.note({Difference::Kind::surplus, subject, stored.rule.str()});
    for (const auto& insertion : edit.insert)
      repairs.note({Difference::Kind::missing, subject, insertion.rule.str()});
    if (edit.remove && edit.erase.empty()) repairs.note({Difference::Kind::surplus, subject, "chain"});
  }
}

}  // namespace

Result<Goal> node_goal(Node& node, const Records& records, std::function<bool(const AttachmentId&)> is_dead,
                       std::span<const ChainWeight> intact_gates) {
  NodeFacts facts{.has_ipv6 = kernel_has_ipv6()};
  facts.addresses = TRY(node.addresses(records.networks));
  for (const auto& [chain, weight] : intact_gates) {
    if (chain.name == chains::gates) facts.gated.push_back(firewall::family_of(chain.domain));
  }
  std::set<firewall::Owner> known = known_owners(records);
  for (const Attachment& pod : records.pods) {
    if (records.network(pod.key.network) != nullptr) known.insert(owners::pod(pod.key.id()));
  }
  Goal goal = empty_goal();
  goal.rules = desired_rules(records, facts);
  if (!intact_gates.empty()) goal.is_settled = chains::serves_gates;
  goal.replaces = [known = std::move(known), is_dead = std::move(is_dead)](const firewall::Owner& owner) {
    if (known.contains(owner)) return true;
    const auto pod = owners::pod_of(owner);
    return pod && is_dead(*pod);
  };
  return goal;
}

Goal pod_goal(const AttachmentId& id, firewall::Ruleset rules, std::vector<ChainId> also) {
  return {std::move(rules), chains::hooks(),
          [pod = owners::pod(id)](const firewall::Owner& owner) { return owner == pod; }, std::move(also)};
}

Goal empty_goal() {
  return {{}, chains::hooks(), [](const firewall::Owner&) { return true; }, chains::shared(), true};
}

Result<std::vector<ChainWeight>> repair_rules(firewall::Firewall& firewall, const Goal& goal,
                                              Repairs& repairs) {
  const firewall::Plan plan = TRY(repairs.applying() ? firewall.converge(goal) : firewall.plan(goal));
  report_edits(plan.edits, "", repairs);
  // Only afterwards, so that no gate is open while the rules move.
  report_edits(TRY(repairs.applying() ? firewall.evict(goal) : firewall.plan_eviction(goal)),
               " in the unused back end", repairs);
  std::vector<ChainWeight> watched;
  for (const auto& [chain, weight] : plan.weights) {
    if (!is_watched(chain)) continue;
    // Other programs' jumps come and go, so for a shared chain in nat only its being there counts.
    watched.push_back(
        {chain, firewall::is_own(chain) || chain.table == firewall::Table::mangle ? weight : 1});
  }
  return watched;
}

Result<bool> weights_hold(firewall::Firewall& firewall, const Applied& applied) {
  if (applied.backend != firewall.kind()) return false;
  for (const auto& [chain, expected] : applied.chains) {
    const std::size_t weight = TRY(firewall.weight(chain)).value_or(0);
    if (firewall::is_own(chain) ? weight != expected
                                : weight < expected || TRY(firewall.rules(chain)).empty())
      return false;
  }
  return true;
}

Result<std::vector<ChainWeight>> intact_gates(firewall::Firewall& firewall, Applied applied) {
  std::erase_if(applied.chains, [](const ChainWeight& entry) { return !chains::serves_gates(entry.chain); });
  if (!TRY(weights_hold(firewall, applied))) applied.chains.clear();
  return std::move(applied.chains);
}

void account_for(const firewall::Transaction& edits, Applied& applied) {
  const auto shift = [&](const ChainId& chain, int by) {
    if (auto* entry =
            find_where(applied.chains, [&](const ChainWeight& known) { return known.chain == chain; }))
      entry->weight += by;
  };
  const auto count = [&](const ChainId& chain, const firewall::Rule& rule, int by) {
    shift(chain, by);
    if (const auto* jump = rule.target_as<firewall::Jump>()) shift(chain.sibling(jump->chain), by);
  };
  for (const firewall::ChainEdit& edit : edits) {
    if (edit.create && is_watched(edit.chain)) applied.chains.push_back({edit.chain, 0});
  }
  for (const firewall::ChainEdit& edit : edits) {
    for (const auto& insertion : edit.insert) count(edit.chain, insertion.rule, +1);
    for (const auto& stored : edit.erase) count(edit.chain, stored.rule, -1);
  }
  std::erase_if(applied.chains, [](const ChainWeight& entry) { return entry.weight == 0; });
}

}  // namespace kubenet
