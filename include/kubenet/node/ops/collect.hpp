#pragma once

#include "kubenet/node/apply/difference.hpp"
#include "kubenet/node/apply/node.hpp"

namespace kubenet {

// A dead pod, or a lease that no pod holds.
struct Collected {
  NetworkName network;  // empty if only a torn record was left
  std::string name;     // of the pod, else of the container; any text
  std::vector<IpAddress> addresses;
};

// Releases what dead pods hold, on the recorded networks and on those in `unrecorded`.
// It carries on past failures and reports them at the end.
Result<std::vector<Collected>> collect_dead(Node& node, Mode mode,
                                            std::span<const NetworkSettings> unrecorded = {});

// The part of that which is safe to do unasked and needs no other program: the dead pods that have a record
// and no IPAM plugin.
Status collect_recorded(Node& node);

}  // namespace kubenet
