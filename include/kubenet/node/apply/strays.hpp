#pragma once

#include "kubenet/node/apply/node.hpp"

namespace kubenet {

// The pods of Kubernetes on this node: those among `pods`, and those that the kernel shows behind a veth
// without a record, because another plugin attached them or the record is lost. They refer to the arguments.
Result<std::vector<Resident>> find_residents(Node& node, const LocalPolicies& policies,
                                             std::span<const Attachment> pods);

}  // namespace kubenet
