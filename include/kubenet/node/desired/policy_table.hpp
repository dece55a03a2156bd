// NetworkPolicy, compiled. A pod's address leads through a map to one chain, which all pods with the same
// policies share. Its rules name peers only by sets, so a pod that comes, goes or is relabelled changes
// elements alone.
#pragma once

#include "kubenet/firewall/tables/model.hpp"
#include "kubenet/node/model/amendment.hpp"
#include "kubenet/node/model/local_policies.hpp"

namespace kubenet {

inline constexpr firewall::tables::TableId policy_table{firewall::tables::Layer::inet, "kubenet-policy"};

// The chain that counts and drops what the policies deny.
std::string refusal_chain(policy::Direction direction);

// Whether anything to or from the pod is denied.
bool is_isolated(const LocalPolicies& policies, const Resident& resident, policy::Direction direction);

// The pods that a set holds: those of some choices, or those that name a port, with its number.
struct PodGroup {
  std::vector<policy::PodChoice> choices;
  std::optional<policy::PortChoice> port;
  bool is_local = false;  // only this node's pods are ever looked up in it
};

// The chains and sets that do not depend on which pods are running.
struct PolicyFrame {
  firewall::tables::Table table{policy_table};
  std::map<std::string, PodGroup> groups;  // by the name of their sets, without the family
};

PolicyFrame compile(const LocalPolicies& policies);
std::string chain_for(std::span<const policy::Policy* const> isolating, policy::Direction direction);
using firewall::tables::set_name;
inline constexpr std::string_view selves_stem = "selves";

// The pods that the table is about.
struct Population {
  const LocalPolicies& policies;
  std::vector<Resident> residents;
  std::span<const policy::Pod> far_pods;
};

firewall::tables::Table whole_policy_table(const Population& now);

// All chains, and only those elements that differ from `before`, or that an amendment of the far pods
// touches. `now` has that amendment in it.
firewall::tables::Table changed_policy_table(const Population& before, const Population& now,
                                             const Amendment<policy::Pod>& far);

// Only the elements that the amendment touches.
firewall::tables::Table policy_table_for(const LocalPolicies& policies, const Amendment<policy::Pod>& far);

// Only the chains that a pod's packets pass, and every element with one of these addresses. Whatever else had
// one of them leaves nothing behind. Without a resident they are nobody's.
firewall::tables::Table policy_table_for(const LocalPolicies& policies, std::span<const IpAddress> addresses,
                                         const std::optional<Resident>& resident);

}  // namespace kubenet
