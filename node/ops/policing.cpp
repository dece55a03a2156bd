#include "kubenet/node/ops/policing.hpp"

#include "kubenet/base/log.hpp"
#include "kubenet/base/wait.hpp"
#include "kubenet/netlink/conntrack.hpp"

namespace kubenet {

void await_agent(Node& node, const Attachment& pod) {
  constexpr std::chrono::seconds patience{1};
  if (!policy::namespace_of(pod.pod_name) || !node.has_policy_agent()) return;
  const auto is_recorded = [&]() -> Result<bool> {
    const LocalPolicies* policies = node.store().policies().value_or(nullptr);
    return policies != nullptr && policies->pod_of(pod) != nullptr;
  };
  if (wait_until(patience, is_recorded).value_or(false)) return;
  log::warn(
      "the agent has not seen the pod {} yet; until it does, the pod is closed if its namespace has any "
      "policy",
      cite(pod.pod_name));
}

Status forget_admissions(Node& node, std::span<const IpAddress> addresses) {
  if (addresses.empty() || !node.store().has_policies()) return {};
  auto conntrack = TRY(netlink::Socket::open(netlink::Bus::netfilter));
  return netlink::forget_connections_of(conntrack, addresses);
}

}  // namespace kubenet
