#include "kubenet/node/apply/rules.hpp"

namespace kubenet {

void report_edits(const firewall::Transaction& edits, Repairs& repairs, std::string_view where) {
  using Kind = Difference::Kind;
  for (const firewall::ChainEdit& edit : edits) {
    const std::string subject = fmt::format("{}{}", edit.chain, where);
    if (edit.create && edit.insert.empty()) repairs.note({Kind::missing, subject, "chain"});
    for (const auto& stored : edit.erase)
      repairs.note({Kind::surplus, subject, stored.rule.str(), Harm::none});
    for (const auto& insertion : edit.insert) repairs.note({Kind::missing, subject, insertion.rule.str()});
    if (edit.remove && edit.erase.empty()) repairs.note({Kind::surplus, subject, "chain", Harm::none});
  }
}

firewall::Transaction additions_in(firewall::Transaction edits) {
  std::erase_if(edits, [](const firewall::ChainEdit& edit) { return !edit.create && edit.insert.empty(); });
  for (firewall::ChainEdit& edit : edits) edit.erase.clear();
  return edits;
}

}  // namespace kubenet
