#pragma once

#include "kubenet/ctl/agent/fault_board.hpp"

namespace kubenet::agent {

// Where an agent without --network-policy leaves the name of a policy that it has seen, for doctor.
inline Path unenforced_policy_note(const StatePaths& paths) {
  return paths.runtime / "unenforced-policy";
}

// Asks now and then whether the cluster has any NetworkPolicy, and says so. It needs no right to: a refusal
// is no error.
void look_out_for_policies(const kube::CredentialSource& credentials, const StatePaths& paths,
                           FaultBoard& board, kube::Duration period, const std::stop_token& stop);

}  // namespace kubenet::agent
