// Pods, Namespaces and NetworkPolicies, reduced to what policies need.
#pragma once

#include "kubenet/kube/mirror.hpp"
#include "kubenet/node/model/policy.hpp"

namespace kubenet::kube {

struct PodSummary {
  policy::Pod pod;  // without its namespace's labels
  bool is_local = false;
  bool is_terminating = false;
  std::string created;  // RFC 3339 in UTC, which sorts as text

  bool operator==(const PodSummary&) const = default;
};

using PodMirror = Mirror<PodSummary>;
using NamespaceMirror = Mirror<policy::Labels>;
using PolicyMirror = Mirror<policy::Policy>;

// Nothing for a pod that no policy can match: one on the host's network, one that has finished, and one on
// another node that has no address yet.
std::optional<PodSummary> summarise_pod(const ApiObject& pod, const std::string& node_name);
std::optional<policy::Labels> summarise_namespace(const ApiObject& space);

// What cannot be read admits nothing, and is logged. A policy whose own selector cannot be read isolates its
// whole namespace.
std::optional<policy::Policy> summarise_policy(const ApiObject& policy);

}  // namespace kubenet::kube
