#include "kubenet/node/apply/strays.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/node/apply/held_addresses.hpp"

namespace kubenet {

Result<std::vector<Resident>> find_residents(Node& node, const LocalPolicies& policies,
                                             std::span<const Attachment> pods) {
  std::vector<Resident> recorded = residents_of(policies, pods, {});
  const auto is_explained = [&](const policy::Pod& pod) {
    return pod.addresses.empty() || contains(recorded, &pod, &Resident::pod);
  };
  if (std::ranges::all_of(policies.pods, is_explained)) return recorded;

  std::set<LinkName> known;
  for (const Attachment& pod : pods) known.insert(pod.key.id().veth());
  std::vector<IpAddress> strays;
  for (const netlink::Link& link : TRY(netlink::list_links(node.socket()))) {
    if (leads_to_pod(link) && !known.contains(link.name))
      append(strays, TRY(addresses_behind(node.socket(), link)));
  }
  return residents_of(policies, pods, strays);
}

}  // namespace kubenet
