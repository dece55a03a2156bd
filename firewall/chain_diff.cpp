#include "chain_diff.hpp"

#include "kubenet/base/collections.hpp"

namespace kubenet::firewall {
namespace {

template <typename T>
std::vector<std::optional<Owner>> attribute(std::span<const T> rules, const auto& rule_of) {
  std::vector<std::optional<Owner>> owners(rules.size());
  for (std::size_t i = 0; i < rules.size(); ++i) {
    const Rule& rule = rule_of(rules[i]);
    owners[i] = Owner::of(rule);
    const auto* marking = rule.target_as<MarkConnection>();
    if (i > 0 && marking != nullptr &&
        rule_of(rules[i - 1]) == Rule{{}, MarkPacket{marking->value, marking->mask}}) {
      owners[i - 1] = owners[i];  // see Chain::add_marking()
    }
  }
  return owners;
}

// One owner's rules in one chain.
struct Block {
  std::vector<const StoredRule*> actual;
  std::vector<const Rule*> wanted;
};

// Keeps a common subsequence. It is the longest one when rules were only added and removed, as they are
// while features emit them in a fixed order.
void diff_block(const Block& block, ChainEdit& edit) {
  auto next = block.actual.begin();
  std::vector<const Rule*> pending;
  const auto erase_up_to = [&](auto end) {
    for (; next != end; ++next) edit.erase.push_back(**next);
  };
  const auto insert_pending = [&](std::optional<RuleHandle> before) {
    for (const Rule* rule : std::exchange(pending, {})) edit.insert.push_back({*rule, before});
  };
  for (const Rule* rule : block.wanted) {
    const auto kept = std::find_if(next, block.actual.end(),
                                   [&](const StoredRule* stored) { return stored->rule == *rule; });
    if (kept == block.actual.end()) {
      pending.push_back(rule);
      continue;
    }
    erase_up_to(kept);
    insert_pending((*next++)->handle);
  }
  erase_up_to(block.actual.end());
  insert_pending(std::nullopt);
}

bool is_catch_all(const StoredRule& stored) {
  return stored.rule.refuses_everything();
}

bool ends_the_table(const StoredRule& stored) {
  return stored.rule.target_as<Accept>() != nullptr || stored.rule.target_as<Return>() != nullptr;
}

class HookDiff {
 public:
  HookDiff(const ChainId& chain, std::span<const StoredRule> actual) : actual_(actual), edit_{chain} {}

  void place(const HookGoal& goal) {
    const Hook& hook = *goal.hook;
    const Rule jump{hook.matches, Jump{hook.to}, Owner{"hook"}.comment({})};
    bool present = false;
    for (std::size_t i = 0; i < actual_.size(); ++i) {
      if (!Owner::of(actual_[i].rule) || actual_[i].rule.target() != jump.target()) continue;
      const bool fits = !present && actual_[i].rule == jump && !is_bypassed(hook, i);
      const bool stays = goal.wanted ? *goal.wanted && fits : true;
      if (stays) kept_.insert(i);
      present |= stays;
      if (stays && hook.placement != Placement::last) top_ = std::max(top_, i + 1);
    }
    if (goal.wanted.value_or(false) && !present) edit_.insert.push_back({jump, position(hook.placement)});
  }

  ChainEdit finish() && {
    for (std::size_t i = 0; i < actual_.size(); ++i) {
      const bool is_stray = (is_own(edit_.chain) || Owner::of(actual_[i].rule)) && !kept_.contains(i);
      if (is_stray) edit_.erase.push_back(actual_[i]);
    }
    return std::move(edit_);
  }

 private:
  [[nodiscard]] bool is_bypassed(const Hook& hook, std::size_t at) const {
    return hook.placement == Placement::stay_first && std::ranges::any_of(actual_.first(at), ends_the_table);
  }

  [[nodiscard]] std::optional<RuleHandle> position(Placement placement) const {
    const std::span<const StoredRule> rest = actual_.subspan(top_);
    const StoredRule* before = rest.empty() ? nullptr : &rest.front();
    if (placement == Placement::last) before = find_where(rest, is_catch_all);
    return before != nullptr ? std::optional{before->handle} : std::nullopt;
  }

  std::span<const StoredRule> actual_;
  ChainEdit edit_;
  std::set<std::size_t> kept_;
  std::size_t top_ = 0;  // just after the hooks placed so far
};

}  // namespace

std::vector<std::optional<Owner>> owners_of(std::span<const StoredRule> rules) {
  return attribute(rules, [](const StoredRule& stored) -> const Rule& { return stored.rule; });
}

ChainEdit diff_chain(const ChainId& chain, std::span<const StoredRule> actual, std::span<const Rule> wanted,
                     const std::function<bool(const std::optional<Owner>&)>& doomed) {
  ChainEdit edit{chain};
  if (std::ranges::equal(actual, wanted, {}, &StoredRule::rule)) return edit;
  std::map<std::optional<Owner>, Block> blocks;
  const auto wanted_owners = attribute(wanted, std::identity{});
  for (std::size_t i = 0; i < wanted.size(); ++i) blocks[wanted_owners[i]].wanted.push_back(&wanted[i]);
  const auto actual_owners = owners_of(actual);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (const auto block = blocks.find(actual_owners[i]); block != blocks.end()) {
      block->second.actual.push_back(&actual[i]);
    } else if (doomed(actual_owners[i])) {
      edit.erase.push_back(actual[i]);
    }
  }
  for (const auto& [owner, block] : blocks) diff_block(block, edit);
  return edit;
}

ChainEdit diff_hooks(const ChainId& chain, std::span<const StoredRule> actual,
                     std::span<const HookGoal> goals) {
  HookDiff diff{chain, actual};
  for (const HookGoal& goal : goals) diff.place(goal);
  return std::move(diff).finish();
}

}  // namespace kubenet::firewall
