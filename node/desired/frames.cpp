#include "kubenet/node/desired/features.hpp"

namespace kubenet::features {

using namespace firewall;

void check_spoofing(Ruleset& rules, const Attachment& pod) {
  const AttachmentId id = pod.key.id();
  Chain chain{chains::bridge_id(chains::spoof_check), owners::pod(id)};
  chain.add({InLink{id.veth()}, SourceMac{pod.pod_mac, Sense::is_not}}, Drop{}, pod.display_name());
  rules.add(std::move(chain));
}

// br_netfilter readdresses a DNATed frame to the pod that it is now for, but leaves it marked as the node's.
// A promiscuous bridge then passes a copy up as well, which the node would route to that pod a second time.
void suppress_duplicates(Ruleset& rules, const PodSpan& pods, const MacAddress& bridge) {
  const bool is_one_pod = pods.span.first == pods.span.last;
  std::vector<Match> copy{SentToHost{}, DestinationMac{bridge, Sense::is_not}, Source{pods.subnet},
                          Destination{is_one_pod ? Cidr::host(pods.span.first) : pods.subnet}};
  if (!is_one_pod && pods.gateway) copy.emplace_back(Destination{Cidr::host(*pods.gateway), Sense::is_not});
  Chain chain{chains::bridge_id(chains::duplicates), pods.owner};
  chain.add(std::move(copy), Drop{});
  rules.add(std::move(chain));
}

}  // namespace kubenet::features
