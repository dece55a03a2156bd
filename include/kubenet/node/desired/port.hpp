#pragma once

#include "kubenet/netlink/shaping.hpp"
#include "kubenet/netlink/vlan.hpp"
#include "kubenet/node/model/attachment.hpp"

namespace kubenet {

// How a link sits on its bridge.
struct DesiredMembership {
  netlink::PortFlags flags;
  std::optional<netlink::Vlans> vlans;  // as the bridge has them, if absent
};

// The node's side of a pod.
struct DesiredPort {
  AttachmentId id;
  LinkName name;
  std::string pod_name;  // any text
  LinkName bridge;
  std::uint32_t mtu = 0;
  MacAddress mac;
  DesiredMembership membership;
  std::optional<netlink::TokenBucket> ingress;
  std::optional<netlink::TokenBucket> egress;  // on the pod's ifb link
  std::map<std::string, IpAddress> claims;
};

DesiredPort desired_port(const Attachment& pod);
std::optional<netlink::Vlans> desired_vlans(const VlanMembership& membership);

// An alternative name of the pod's veth. The kernel keeps it unique, finds it in one step, and drops it
// with the pod.
std::string claim_name(const Attachment& pod, const IpAddress& address);
std::optional<IpAddress> claimed_address(std::string name);

}  // namespace kubenet
