#pragma once

#include "kubenet/cni/config/config.hpp"
#include "kubenet/netlink/link.hpp"
#include "kubenet/node/apply/node.hpp"

namespace kubenet {

// The part of an ADD that concerns the whole node, and the state that lets a failed ADD take it back.
class Admission {
 public:
  Admission(Node& node, const Config& config) : node_(&node), config_(&config) {}

  // Under the node lock: gives the pod its MTU and, from host-local, its addresses, and refuses what cannot
  // be had. Then stores its record and leases, and readies the rules and the bridge, which it returns. It is
  // called a second time once an IPAM plugin has given the addresses.
  Result<netlink::Link> admit(Attachment& pod);

  [[nodiscard]] bool has_changed_anything() const { return has_begun_; }

  // Puts the network back as it was before, unless another pod has come to rely on the change.
  Status revert_network();

 private:
  class Attempt;

  struct Before {
    std::optional<Network> network;
    std::optional<std::vector<Gate>> gates;
    std::vector<AttachmentId> attachments;
    bool had_bridge = false;
  };

  Node* node_;
  const Config* config_;
  bool has_begun_ = false;
  std::optional<Before> before_;  // if the network's record has been changed
  Network stored_;
};

}  // namespace kubenet
