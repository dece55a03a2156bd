#include "kubenet/base/collections.hpp"
#include "kubenet/node/desired/features.hpp"

namespace kubenet::features {

using namespace firewall;

Match PodSpan::as_source() const {
  if (span.first == span.last) return Source{Cidr::host(span.first)};
  return SourceSpan{span};
}

Match PodSpan::as_destination() const {
  if (span.first == span.last) return Destination{Cidr::host(span.first)};
  return DestinationSpan{span};
}

// The outside has no route back to pods, so they borrow the node's address.
void masquerade_network(Ruleset& rules, const Network& network, Family family,
                        std::span<const Cidr> outside) {
  // With br_netfilter, what pods send to their neighbours passes through here too.
  std::vector<Cidr> exempt{Cidr::multicast(family)};
  exempt.push_back(family == Family::ipv4 ? Cidr::host(Cidr::everything(family).last())
                                          : Cidr::link_local(family));
  for (const Range& range : network.ranges()) exempt.push_back(range.subnet);
  exempt.insert(exempt.end(), outside.begin(), outside.end());
  sort_unique(exempt);

  Chain chain{chains::id(family, Table::nat, chains::masquerade_of(network.name())),
              owners::network(network.name())};
  for (const Cidr& destination : exempt) {
    if (destination.family() == family) chain.add({Destination{destination}}, Return{});
  }
  chain.add({}, Masquerade{});
  rules.add(std::move(chain));
}

void masquerade_pods(Ruleset& rules, const Network& network, const PodSpan& pods) {
  Chain chain{chains::id(pods.family(), Table::nat, chains::masquerade), pods.owner};
  chain.add({pods.as_source(), Destination{pods.subnet, Sense::is_not}},
            Jump{chains::masquerade_of(network.name())});
  rules.add(std::move(chain));
}

}  // namespace kubenet::features
