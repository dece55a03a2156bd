#include "kubenet/firewall/plan.hpp"

#include "chain_diff.hpp"
#include "kubenet/base/collections.hpp"

namespace kubenet::firewall {
namespace {

class Planner {
 public:
  Planner(ChainCache& tables, Domain domain, const Ruleset& rules, const Goal& goal)
      : tables_(&tables), domain_(domain), rules_(&rules), goal_(&goal) {}

  Result<Plan> run() && {
    TRY(read_chains());
    TRY(read_hooked_chains());
    TRY(find_foreign_jumps());
    spare_what_others_need();
    edit_chains();
    edit_hooks(false);
    edit_hooks(true);
    TRY(create_jump_targets());
    return finish();
  }

 private:
  struct ChainState {
    bool exists = false;
    std::span<const StoredRule> actual;
    std::span<const Rule> wanted;
    std::size_t jumps = 0;          // from the chains that were read
    std::size_t foreign_jumps = 0;  // from elsewhere; known only where nothing is wanted
    bool holds_hooks = false;       // and nothing else of kubenet's
    bool spared = false;
    ChainEdit edit;

    [[nodiscard]] std::size_t final_size() const {
      return actual.size() + edit.insert.size() - edit.erase.size();
    }
  };

  [[nodiscard]] bool is_replaced(const std::optional<Owner>& owner) const {
    return owner && goal_->replaces(*owner);
  }

  Result<ChainState*> read(const ChainId& chain) {
    if (const auto known = chains_.find(chain); known != chains_.end()) return &known->second;
    const std::vector<StoredRule>* actual = TRY(tables_->rules(chain));
    ChainState& state = chains_[chain] = {.exists = actual != nullptr, .edit = {chain}};
    state.holds_hooks = contains(goal_->hooks, chain, &Hook::from);
    if (actual != nullptr) state.actual = *actual;
    if (const auto wanted = rules_->chains.find(chain); wanted != rules_->chains.end())
      state.wanted = wanted->second;
    if (rules_->yielding.contains(chain) && contains(owners_of(state.actual), std::nullopt))
      state.wanted = {};
    return &state;
  }

  Result<std::vector<ChainId>> starting_points() {
    std::vector<ChainId> chains = goal_->also;
    for (const auto& [chain, rules] : rules_->chains) chains.push_back(chain);
    if (goal_->everywhere) {
      for (const Hook& hook : goal_->hooks) chains.push_back(hook.from.sibling(hook.to));
      for (ChainId& chain : TRY(tables_->backend().chains(domain_))) {
        if (is_own(chain)) chains.push_back(std::move(chain));
      }
    }
    std::erase_if(chains, [&](const ChainId& chain) { return chain.domain != domain_; });
    return chains;
  }

  // Follows the jumps of rules that may go, since their targets may then be left unused.
  Status read_chains() {
    for (std::vector<ChainId> queue = TRY(starting_points()); !queue.empty();) {
      const ChainId chain = std::move(queue.back());
      queue.pop_back();
      if (chains_.contains(chain) || goal_->is_settled(chain)) continue;
      const ChainState* state = TRY(read(chain));
      for (const StoredRule& stored : state->actual) {
        const auto* jump = stored.rule.target_as<Jump>();
        if (jump == nullptr) continue;
        const auto owner = Owner::of(stored.rule);
        if (is_replaced(owner) || (owner && goal_->everywhere)) queue.push_back(chain.sibling(jump->chain));
      }
    }
    return {};
  }

  Status read_hooked_chains() {
    std::set<ChainId> in_play;
    for (const auto& [chain, state] : chains_) {
      if (state.exists || !state.wanted.empty()) in_play.insert(chain);
    }
    for (const Hook& hook : goal_->hooks) {
      if (hook.from.domain != domain_ || !in_play.contains(hook.from.sibling(hook.to))) continue;
      TRY(read(hook.from));
      in_play.insert(hook.from);
    }
    return {};
  }

  // The state of the chain that a rule jumps to, if it was read.
  ChainState* target_of(const ChainId& from, const Rule& rule) {
    const auto* jump = rule.target_as<Jump>();
    const auto found = jump == nullptr ? chains_.end() : chains_.find(from.sibling(jump->chain));
    return found == chains_.end() ? nullptr : &found->second;
  }

  Status find_foreign_jumps() {
    for (const auto& [chain, state] : chains_) {
      for (const StoredRule& stored : state.actual) {
        if (ChainState* target = target_of(chain, stored.rule)) ++target->jumps;
      }
    }
    for (auto& [chain, state] : chains_) {
      if (!state.exists || !state.wanted.empty() || chain.is_built_in()) continue;
      const std::size_t weight = TRY(tables_->backend().weight(chain)).value_or(0);
      state.foreign_jumps = weight - std::min(weight, state.actual.size() + state.jumps);
    }
    return {};
  }

  // A chain that nobody wants keeps its rules while a rule that stays depends on them: one of an owner that
  // is not being replaced, or, for a KUBE-MARK-* chain, one of another program.
  void spare_what_others_need() {
    for (auto& [chain, state] : chains_) {
      if (!is_own(chain) && state.foreign_jumps > 0) spare(state);
      for (const StoredRule& stored : state.actual) {
        ChainState* target = target_of(chain, stored.rule);
        if (target == nullptr) continue;
        const auto owner = Owner::of(stored.rule);
        const bool stays =
            owner ? !state.holds_hooks && !is_replaced(owner) : !is_own(chain) && !is_own(target->edit.chain);
        if (stays) spare(*target);
      }
    }
  }

  void spare(ChainState& state) {
    if (!state.wanted.empty() || std::exchange(state.spared, true)) return;
    for (const StoredRule& stored : state.actual) {
      if (ChainState* target = target_of(state.edit.chain, stored.rule)) spare(*target);
    }
  }

  void edit_chains() {
    for (auto& entry : chains_) {
      const ChainId& chain = entry.first;
      ChainState& state = entry.second;
      if (state.holds_hooks) continue;
      state.edit = diff_chain(chain, state.actual, state.wanted, [&](const std::optional<Owner>& owner) {
        return owner ? !state.spared && is_replaced(owner) : is_own(chain);
      });
    }
  }

  // In kubenet's own chains first, since a hook from a built-in chain depends on what they will hold.
  void edit_hooks(bool built_in) {
    for (auto& [chain, state] : chains_) {
      if (!state.holds_hooks || chain.is_built_in() != built_in) continue;
      std::vector<HookGoal> goals;
      for (const Hook& hook : goal_->hooks) {
        if (hook.from != chain) continue;
        const auto target = chains_.find(chain.sibling(hook.to));
        goals.push_back(
            {&hook, target == chains_.end() ? std::nullopt : std::optional{target->second.final_size() > 0}});
      }
      state.edit = diff_hooks(chain, state.actual, goals, goal_->everywhere);
    }
  }

  // Such as the operator's admin chain, of which kubenet wants only that it exists.
  Status create_jump_targets() {
    std::vector<ChainId> unread;
    for (const auto& [chain, state] : chains_) {
      for (const Insertion& insertion : state.edit.insert) {
        const auto* jump = insertion.rule.target_as<Jump>();
        if (jump != nullptr && target_of(chain, insertion.rule) == nullptr)
          unread.push_back(chain.sibling(jump->chain));
      }
    }
    sort_unique(unread);
    for (const ChainId& chain : unread) {
      if (!TRY(tables_->backend().weight(chain))) chains_[chain].edit = {chain};
    }
    return {};
  }

  // Brings each chain's count of jumps up to date, and returns the chains that lose one.
  std::set<const ChainState*> recount_jumps() {
    std::set<const ChainState*> abandoned;
    for (const auto& [chain, state] : chains_) {
      for (const Insertion& insertion : state.edit.insert) {
        if (ChainState* target = target_of(chain, insertion.rule)) ++target->jumps;
      }
      for (const StoredRule& stored : state.edit.erase) {
        if (ChainState* target = target_of(chain, stored.rule)) {
          --target->jumps;
          abandoned.insert(target);
        }
      }
    }
    return abandoned;
  }

  Plan finish() {
    Plan plan;
    const auto abandoned = recount_jumps();
    for (auto& [chain, state] : chains_) {
      ChainEdit& edit = state.edit;
      const std::size_t weight = state.final_size() + state.jumps;
      const bool touched = !edit.erase.empty() || abandoned.contains(&state);
      const bool removable = chain.is_built_in() ? domain_ == Domain::bridge : is_own(chain) || touched;
      edit.create = !state.exists && weight > 0;
      edit.remove = state.exists && removable && weight + state.foreign_jumps == 0;
      if (weight > 0 && !chain.is_built_in()) plan.weights[chain] = weight;
      if (edit.create || edit.remove || !edit.insert.empty() || !edit.erase.empty())
        plan.edits.push_back(std::move(edit));
    }
    return plan;
  }

  ChainCache* tables_;
  Domain domain_;
  const Ruleset* rules_;
  const Goal* goal_;
  std::map<ChainId, ChainState> chains_;
};

}  // namespace

Result<const std::vector<StoredRule>*> ChainCache::rules(const ChainId& chain) {
  auto found = read_.find(chain);
  if (found == read_.end()) found = read_.emplace(chain, TRY(backend_->rules(chain))).first;
  return found->second ? &*found->second : nullptr;
}

Status ChainCache::lock() {
  if (locked_) return {};
  TRY(backend_->lock());
  locked_ = true;
  read_.clear();
  return {};
}

Status ChainCache::commit(const Transaction& transaction) {
  if (!transaction.empty()) read_.clear();
  return backend_->commit(transaction);
}

void Plan::merge(Plan other) {
  append(edits, std::move(other.edits));
  weights.merge(other.weights);
}

Result<Plan> make_plan(ChainCache& tables, Domain domain, const Ruleset& rules, const Goal& goal) {
  return Planner{tables, domain, rules, goal}.run();
}

}  // namespace kubenet::firewall
