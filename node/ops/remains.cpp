#include "kubenet/base/collections.hpp"
#include "kubenet/netlink/namespace.hpp"
#include "kubenet/node/ops/teardown.hpp"
#include "kubenet/node/store/leases.hpp"

namespace kubenet {
namespace {

using netlink::Link;

// The port on the bridge that the container's link leads to, if another plugin made it. After an ADD that was
// refused because the name is in use, the link is another network's, and must stay.
Result<std::optional<Link>> guest_port_of(Node& node, const std::string& netns, const LinkName& ifname,
                                          const Link& bridge) {
  auto pod = netlink::Namespace::open(netns);
  if (!pod) return std::nullopt;
  const auto inner = TRY(netlink::find_link(pod->socket(), ifname));
  if (!inner || !leads_to_pod(*inner) || !inner->peer) return std::nullopt;
  auto port = TRY(netlink::find_link(node.socket(), *inner->peer));
  const bool is_its_peer = port && leads_to_pod(*port) && port->peer == inner->index;
  return is_its_peer && port->master == bridge.index && !AttachmentId::of_veth(port->name) ? port
                                                                                           : std::nullopt;
}

Status find_guest_links(Node& node, const NetworkSettings& network, const LinkName& ifname,
                        Remains& remains) {
  const auto bridge = TRY(netlink::find_link(node.socket(), network.bridge));
  if (!bridge) return {};
  const bool leases_prove_it = network.addressing == Addressing::host_local;
  if (leases_prove_it && !remains.addresses.empty()) {
    for (const PodVeth& veth : TRY(list_pod_veths(node.socket()))) {
      const auto is_leased = [&](const IpAddress& address) { return contains(remains.addresses, address); };
      if (veth.is_guest() && veth.port.master == bridge->index &&
          std::ranges::any_of(veth.addresses, is_leased)) {
        remains.guest_links.push_back(veth.port.name);
      }
    }
  }
  if (const auto port = remains.guest_links.empty() ? TRY(guest_port_of(node, remains.netns, ifname, *bridge))
                                                    : std::nullopt) {
    remains.guest_links.push_back(port->name);
    append(remains.addresses, TRY(addresses_behind(node.socket(), *port)));
  }
  return {};
}

}  // namespace

Remains Remains::of(Attachment record) {
  Remains remains{.id = record.key.id(),
                  .key = record.key,
                  .lease_folder = record.lease_folder,
                  .addresses = record.bare_addresses(),
                  .delegation = record.delegation,
                  .search_widely = false};
  remains.record = std::move(record);
  return remains;
}

Result<Remains> Remains::find(Node& node, const AttachmentKey& key, const NetworkSettings& network,
                              const std::string& netns) {
  Remains remains{.id = key.id(), .key = key, .lease_folder = network.lease_folder, .netns = netns};
  for (const Lease& lease : TRY(LeaseFolder{network.lease_folder}.leases())) {
    if (lease.holder && lease.holder->is(key)) remains.addresses.push_back(lease.address);
  }
  if (const auto veth = TRY(netlink::find_link(node.socket(), remains.id.veth()))) {
    append(remains.addresses, TRY(addresses_behind(node.socket(), *veth)));  // its leases may be torn
  } else {
    TRY(find_guest_links(node, network, key.ifname, remains));
  }
  sort_unique(remains.addresses);
  return remains;
}

}  // namespace kubenet
