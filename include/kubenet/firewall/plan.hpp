#pragma once

#include "kubenet/firewall/backend.hpp"
#include "kubenet/firewall/ruleset.hpp"

namespace kubenet::firewall {

// Reads each chain of a back end once.
class ChainCache {
 public:
  explicit ChainCache(std::unique_ptr<Backend> backend) : backend_(std::move(backend)) {}

  // Null if there is no such chain. Valid until the next lock() or commit().
  Result<const std::vector<StoredRule>*> rules(const ChainId& chain);

  Status lock();
  Status commit(const Transaction& transaction);
  [[nodiscard]] Backend& backend() { return *backend_; }

 private:
  std::unique_ptr<Backend> backend_;
  std::map<ChainId, std::optional<std::vector<StoredRule>>> read_;
  bool locked_ = false;
};

// What to make of the tables.
struct Goal {
  Ruleset rules;

  // In the order in which their jumps stand in a chain; those from kubenet's chains before those to them.
  std::span<const Hook> hooks;

  // The owners for whom `rules` is the whole truth. Others' rules stay, with all that they jump to.
  std::function<bool(const Owner&)> replaces;

  // Where to look for rules beyond the chains of `rules`: in these, and with `everywhere` in all of
  // kubenet's.
  std::vector<ChainId> also;
  bool everywhere = false;

  // Chains that are known to be right, and are neither read nor changed.
  std::function<bool(const ChainId&)> is_settled = [](const ChainId&) { return false; };
};

struct Plan {
  Transaction edits;

  // What Backend::weight() will say of each chain that was looked at, if nothing else jumps to it.
  std::map<ChainId, std::size_t> weights;

  void merge(Plan other);
};

// The fewest edits that meet the goal in one domain. Rules that stay keep their counters.
Result<Plan> make_plan(ChainCache& tables, Domain domain, const Ruleset& rules, const Goal& goal);

}  // namespace kubenet::firewall
