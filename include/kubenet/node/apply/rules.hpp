#pragma once

#include "kubenet/firewall/firewall.hpp"
#include "kubenet/node/apply/difference.hpp"
#include "kubenet/node/apply/node.hpp"
#include "kubenet/node/store/applied.hpp"
#include "kubenet/node/store/records.hpp"

namespace kubenet {

// All that the records ask for. Other pods' rules go if `is_dead` says so, and stay otherwise.
// Given `intact_gates`, it leaves all gates alone.
Result<firewall::Goal> node_goal(Node& node, const Records& records,
                                 std::function<bool(const AttachmentId&)> is_dead,
                                 std::span<const ChainWeight> intact_gates = {});

// These rules for one pod, looked for in their own chains and in `also`.
firewall::Goal pod_goal(const AttachmentId& id, firewall::Ruleset rules,
                        std::vector<firewall::ChainId> also = {});

// No rule of kubenet's at all.
firewall::Goal empty_goal();

// Meets the goal in the chosen back end and clears the other. Returns what a later probe should find.
Result<std::vector<ChainWeight>> repair_rules(firewall::Firewall& firewall, const firewall::Goal& goal,
                                              Repairs& repairs);

// The cheap probe: whether no rule has come or gone in the chains that it watches.
Result<bool> weights_hold(firewall::Firewall& firewall, const Applied& applied);

// The same probe for the gates alone. Returns their part of `applied` if it holds.
Result<std::vector<ChainWeight>> intact_gates(firewall::Firewall& firewall, Applied applied);

// Adjusts what the probe expects by these edits, without looking again, so that no drift is taken for the
// norm.
void account_for(const firewall::Transaction& edits, Applied& applied);

}  // namespace kubenet
