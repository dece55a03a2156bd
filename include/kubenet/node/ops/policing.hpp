// What ADD and DEL do for the network policies outside the node's lock.
#pragma once

#include "kubenet/node/apply/node.hpp"

namespace kubenet {

// Gives a running agent a moment to record a pod that the scheduler has only just sent here. Without the
// agent, or once that moment is over, the pod is policed as one that it has not seen.
void await_agent(Node& node, const Attachment& pod);

// A connection is judged only when it begins, so those of a pod that has gone must not serve the next pod
// with its address.
Status forget_admissions(Node& node, std::span<const IpAddress> addresses);

}  // namespace kubenet
