#include "kubenet/node/ops/collect.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/node/ops/sweep.hpp"

namespace kubenet {

Result<std::vector<Collected>> collect_dead(Node& node, Mode mode,
                                            std::span<const NetworkSettings> unrecorded) {
  const Lock lock = TRY(lock_if_possible(node.lock_collection()));
  std::vector<NetworkSettings> networks{unrecorded.begin(), unrecorded.end()};
  Failures unreadable;  // which any sync reports; the leases of such a network stay
  for (Network& network : node.store().networks(unreadable)) {
    if (!contains(networks, network.settings.lease_folder, &NetworkSettings::lease_folder))
      networks.push_back(std::move(network.settings));
  }
  Sweep sweep{node, mode};
  sweep.records([](const Attachment&) { return true; });
  for (const NetworkSettings& network : networks) sweep.leases(network);
  sweep.unrecorded_remains();
  return sweep.outcome();
}

Status collect_recorded(Node& node) {
  const Lock lock = TRY(node.lock_collection());
  Sweep sweep{node, Mode::apply};
  sweep.records([](const Attachment& pod) { return !pod.delegation; });
  TRY(sweep.outcome());
  return {};
}

}  // namespace kubenet
