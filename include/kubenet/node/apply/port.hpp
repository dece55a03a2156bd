#pragma once

#include "kubenet/netlink/link.hpp"
#include "kubenet/node/apply/difference.hpp"
#include "kubenet/node/desired/port.hpp"

namespace kubenet {

// Repairs differences in the attributes of one link.
class LinkRepairs {
 public:
  LinkRepairs(netlink::Socket& socket, const netlink::Link& link, std::string subject, Repairs& repairs)
      : socket_(&socket), link_(&link), subject_(std::move(subject)), repairs_(&repairs) {}

  Status change(std::string detail, const netlink::LinkChange& change, Harm harm = Harm::to_pods);
  Status repair(Difference::Kind kind, std::string detail, const std::function<Status()>& action);
  Status set_mtu(std::uint32_t mtu, Harm harm = Harm::to_pods);
  Status bring_up();

  Status join(const netlink::Link& bridge, const DesiredMembership& desired);

 private:
  Status set_vlans(const netlink::Vlans& wanted);

  netlink::Socket* socket_;
  const netlink::Link* link_;
  std::string subject_;
  Repairs* repairs_;
};

// The node's side of a pod: its place on the bridge, its claims and its limits. The link comes up last.
Status repair_port(netlink::Socket& socket, const DesiredPort& desired, const netlink::Link& veth,
                   const netlink::Link& bridge, Repairs& repairs);

// Says in words that a bridge has no room for another port, if that is why joining it failed.
Status explain_full_bridge(Status joined, const LinkName& bridge);

}  // namespace kubenet
