#include "kubenet/node/apply/survey.hpp"

#include "kubenet/netlink/address.hpp"
#include "kubenet/node/desired/port.hpp"

namespace kubenet {

bool leads_to_pod(const netlink::Link& link) {
  return link.kind == "veth" && link.peer_namespace;
}

Result<std::vector<IpAddress>> addresses_behind(netlink::Socket& socket, const netlink::Link& port) {
  std::vector<IpAddress> addresses;
  for (const std::string& name : port.alternative_names) {
    if (const auto address = claimed_address(name)) addresses.push_back(*address);
  }
  if (!addresses.empty() || !leads_to_pod(port)) return addresses;
  auto configured = netlink::list_addresses(socket, port.peer, port.peer_namespace);
  if (failed_with(configured, EINVAL, ENODEV)) return addresses;  // the pod is just going
  if (failed_with(configured, EACCES)) return addresses;  // no pod: a namespace above this one's users
  for (const netlink::Address& address : TRY(std::move(configured)))
    addresses.push_back(address.cidr.address());
  return addresses;
}

Result<std::vector<Holder>> survey(netlink::Socket& socket) {
  std::vector<Holder> holders;
  for (netlink::Link& link : TRY(netlink::list_links(socket))) {
    if (!leads_to_pod(link)) continue;
    std::vector<IpAddress> addresses = TRY(addresses_behind(socket, link));
    holders.push_back({std::move(link), std::move(addresses)});
  }
  return holders;
}

}  // namespace kubenet
