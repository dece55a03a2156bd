#include "kubenet/cni/ipam/address_book.hpp"

#include "kubenet/node/apply/held_addresses.hpp"
#include "kubenet/node/desired/port.hpp"

namespace kubenet {

// Those of pods on this bridge, or that were on it before it was deleted.
Result<std::set<IpAddress>> TakenAddresses::surveyed_addresses() {
  std::set<IpAddress> held;
  for (const PodVeth& holder : TRY(list_pod_veths(node_->socket()))) {
    if (!holder.port.master || (*bridge_ && holder.port.master == (*bridge_)->index))
      held.insert(holder.addresses.begin(), holder.addresses.end());
  }
  for (const Attachment& other : recorded_) {
    if (other.key.network != pod_->key.network || other.key == pod_->key) continue;
    for (const PodAddress& address : other.addresses) held.insert(address.cidr.address());
  }
  return held;
}

Result<bool> TakenAddresses::contains(const IpAddress& address) {
  if (LeaseFolder{pod_->lease_folder}.is_leased(address)) return true;
  if (claims_suffice_) {
    const auto claimant = netlink::find_link_by_alternative_name(node_->socket(), claim_name(*pod_, address));
    if (!failed_with(claimant, EINVAL)) return TRY(claimant).has_value();
    claims_suffice_ = false;  // a kernel before 5.5
  }
  if (!surveyed_) surveyed_ = TRY(surveyed_addresses());
  return surveyed_->contains(address);
}

}  // namespace kubenet
