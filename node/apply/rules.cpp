#include "kubenet/node/apply/rules.hpp"

namespace kubenet {
namespace {

// A way round a guard is a fault of the node, but it keeps no pod from working.
Difference describe(const firewall::Obstacle& obstacle, const std::string& subject) {
  const bool opens = obstacle.effect == firewall::Obstacle::Effect::opens;
  return {Difference::Kind::wrong, subject,
          fmt::format("the rule '{}' stands ahead of {}, and {}", obstacle.rule, obstacle.ahead_of,
                      opens ? "can let packets skip it" : "refuses packets before they get there"),
          opens ? Harm::none : Harm::to_pods};
}

// A rule that only moves ahead of an obstacle is neither missing nor surplus.
firewall::ChainEdit without_moves(firewall::ChainEdit edit) {
  std::erase_if(edit.insert, [&](const firewall::Insertion& insertion) {
    return std::erase_if(edit.erase,
                         [&](const firewall::StoredRule& old) { return old.rule == insertion.rule; }) > 0;
  });
  return edit;
}

void report_edit(const firewall::ChainEdit& edit, const std::string& subject, Repairs& repairs) {
  using Kind = Difference::Kind;
  for (const firewall::Obstacle& obstacle : edit.obstacles) repairs.note(describe(obstacle, subject));
  if (edit.create && edit.insert.empty()) repairs.note({Kind::missing, subject, "chain"});
  for (const auto& stored : edit.erase) repairs.note({Kind::surplus, subject, stored.rule.str(), Harm::none});
  for (const auto& insertion : edit.insert) repairs.note({Kind::missing, subject, insertion.rule.str()});
  if (edit.remove && edit.erase.empty()) repairs.note({Kind::surplus, subject, "chain", Harm::none});
}

}  // namespace

void report_edits(const firewall::Transaction& edits, Repairs& repairs, std::string_view where) {
  for (const firewall::ChainEdit& edit : edits) {
    const std::string subject = fmt::format("{}{}", edit.chain, where);
    if (edit.obstacles.empty()) report_edit(edit, subject, repairs);
    if (!edit.obstacles.empty()) report_edit(without_moves(edit), subject, repairs);
  }
}

firewall::Transaction additions_in(firewall::Transaction edits) {
  std::erase_if(edits, [](const firewall::ChainEdit& edit) { return !edit.create && edit.insert.empty(); });
  for (firewall::ChainEdit& edit : edits) {
    if (edit.obstacles.empty()) edit.erase.clear();
  }
  return edits;
}

}  // namespace kubenet
