#pragma once

#include "kubenet/firewall/ruleset.hpp"
#include "kubenet/node/store/records.hpp"

namespace kubenet {

// What the rules depend on besides the records.
struct NodeFacts {
  std::vector<IpAddress> addresses;
  bool has_ipv6 = true;       // in the kernel
  std::vector<Family> gated;  // by gates that are in place, and were left out of the records
};

// The rules of the node, its networks, its gates and its pods.
firewall::Ruleset desired_rules(const Records& records, const NodeFacts& facts);

// The rules that one pod adds to those. Most add none.
firewall::Ruleset pod_rules(const Attachment& pod, const Network& network);

// The owners, pods aside, for whom desired_rules() is the whole truth.
std::set<firewall::Owner> known_owners(const Records& records);

}  // namespace kubenet
