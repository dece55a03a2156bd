#pragma once

#include "kubenet/netlink/link.hpp"
#include "kubenet/node/apply/node.hpp"
#include "kubenet/node/store/leases.hpp"

#include <set>

namespace kubenet {

// Which addresses a new pod cannot have. A lease is one witness, and the kernel another, in case the lease
// was lost.
class TakenAddresses {
 public:
  // `claims_suffice` if every pod on the bridge claims its addresses, so that no namespace need be asked.
  // `recorded` are the live pods, as far as they were read.
  TakenAddresses(Node& node, const Attachment& pod, const std::optional<netlink::Link>& bridge,
                 bool claims_suffice, std::span<const Attachment> recorded)
      : node_(&node), pod_(&pod), bridge_(&bridge), claims_suffice_(claims_suffice), recorded_(recorded) {}

  Result<bool> contains(const IpAddress& address);

 private:
  Result<std::set<IpAddress>> surveyed_addresses();

  Node* node_;
  const Attachment* pod_;
  const std::optional<netlink::Link>* bridge_;
  bool claims_suffice_;
  std::span<const Attachment> recorded_;
  std::optional<std::set<IpAddress>> surveyed_;
};

}  // namespace kubenet
