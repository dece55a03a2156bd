#pragma once

#include "kubenet/ctl/input/conf_folder.hpp"
#include "kubenet/node/apply/mtu.hpp"
#include "kubenet/node/ops/collect.hpp"
#include "kubenet/node/ops/peers.hpp"
#include "kubenet/node/ops/report.hpp"

#include <map>
#include <set>

namespace kubenet::ctl {

// What other programs keep in one iptables back end.
struct ForeignRules {
  std::size_t count = 0;
  std::optional<firewall::ChainId> example;  // a chain that holds some
  bool has_kube_proxy = false;

  // Where a policy or a catch-all rule stops forwarded packets, with the words for it.
  std::map<Family, std::string> forward_blocks;

  struct MarkUse {
    firewall::ChainId chain;
    std::string rule;
    std::uint32_t bits;
  };
  std::vector<MarkUse> mark_uses;

  // Takes note of any rule in the back end, and passes over kubenet's.
  void note(const firewall::ChainId& chain, const firewall::Rule& rule);
};

// All that doctor judges, so that the judging needs no kernel.
struct Facts {
  ConfFolder folder;
  NodeReport node;
  std::vector<Difference> drift;  // of the networks that have been applied
  std::vector<Collected> dead;
  PeersReport peers;
  bool has_ungated_node_ports = false;
  std::string unenforced_policy;  // one that an agent without --network-policy has seen

  std::map<firewall::BackendKind, ForeignRules> foreign;
  std::map<LinkName, std::uint32_t> bridge_mtus;
  std::map<NetworkName, Uplink> uplinks;
  std::optional<bool> bridge_netfilter;  // bridge-nf-call-iptables; absent without the module
  std::set<Path> missing_plugins;
  std::map<NetworkName, std::string> range_conflicts;  // what else on the node uses the network's range

  struct {
    std::set<std::string> for_networks;
    std::set<std::string> for_capabilities;
    std::optional<std::string> untried;  // why, where kubenetctl may not make a namespace to try them in
  } missing_modules;

  std::vector<std::string> unknown;  // the errors that kept some of the above from being learnt
};

// Changes nothing. Plugins are looked for only if `bin_folder` is not empty.
Result<Facts> gather_facts(Node& node, const Path& conf_folder, const Path& bin_folder);

}  // namespace kubenet::ctl
