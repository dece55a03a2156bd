#pragma once

#include "kubenet/node/apply/rules.hpp"

namespace kubenet {

// Compares the whole node with the records, which must hold all live pods, and closes the differences.
// The caller holds the node lock. Rules that cannot be written are an error at once, since links must not
// be opened without them. Other failures, each about one bridge, pod or route, are noted in `lesser`.
// With `intact_gates` the gates are taken on trust, and the records hold none.
Status reconcile(Node& node, firewall::Firewall& firewall, const Records& records, Repairs& repairs,
                 Failures& lesser, std::vector<ChainWeight> intact_gates = {});

// Writes the pod's leases again where they are lost or torn.
Status repair_leases(const Attachment& pod, Repairs& repairs);

// Removes the network's rules and then its records. The caller holds the node lock.
Status retire_network(Node& node, const Network& network);

}  // namespace kubenet
