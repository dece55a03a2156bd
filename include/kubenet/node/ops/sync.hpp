#pragma once

#include "kubenet/node/apply/difference.hpp"
#include "kubenet/node/apply/node.hpp"
#include "kubenet/node/model/network.hpp"

namespace kubenet {

// News for the node's records. What is absent stays as it is stored.
struct SyncRequest {
  std::vector<NetworkConfig> configs;

  // The folder of which `configs` is the whole content. A network that an earlier sync saw there
  // is retired once its config and its last pod are gone.
  std::optional<Path> conf_folder;

  std::optional<ServiceGates> services;
  std::optional<std::vector<Peer>> peers;
};

// Stores the news, then compares everything and brings links, settings, leases, routes and rules to their
// desired state. Returns the differences that it found. A dry run stores and changes nothing.
// A failure to repair one thing does not hold up the others; it is reported at the end.
Result<std::vector<Difference>> sync(Node& node, SyncRequest request, Mode mode);

}  // namespace kubenet
