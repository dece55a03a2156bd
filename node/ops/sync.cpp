#include "kubenet/node/ops/sync.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/node/apply/bridge.hpp"
#include "kubenet/node/apply/reconcile.hpp"

namespace kubenet {
namespace {

void take_configs(Records& records, SyncRequest& request) {
  for (NetworkConfig& config : request.configs) {
    Network network = updated_network(records, config);
    if (request.conf_folder) network.conf_folder = *request.conf_folder;
    records.gates[network.name()] = std::move(config.gates);
    records.put(std::move(network));
  }
}

// Pods without a record count too, which is why the bridge must have no ports at all.
Result<std::vector<Network>> abandoned_networks(Node& node, const Records& records,
                                                const SyncRequest& request) {
  std::vector<Network> abandoned;
  for (const Network& network : records.networks) {
    const auto is_its_config = [&](const NetworkConfig& config) {
      return config.network.name == network.name();
    };
    const auto is_its_pod = [&](const Attachment& pod) { return pod.key.network == network.name(); };
    if (network.conf_folder != request.conf_folder || std::ranges::any_of(request.configs, is_its_config) ||
        std::ranges::any_of(records.pods, is_its_pod)) {
      continue;
    }
    const auto has_a_successor = [&](const NetworkConfig& config) {
      return config.network.bridge == network.settings.bridge;
    };
    const auto bridge = TRY(netlink::find_link(node.socket(), network.settings.bridge));
    if (!bridge || std::ranges::any_of(request.configs, has_a_successor) ||
        TRY(netlink::list_links(node.socket(), bridge->index)).empty()) {
      abandoned.push_back(network);
    }
  }
  return abandoned;
}

Status adopt_bridge(Node& node, Network& network, std::span<const Network> networks, Mode mode) {
  const auto bridge = TRY(find_bridge(node.socket(), network.settings.bridge));
  const bool is_news = TRY(adopt_bridge_mac(network, bridge, networks));
  return is_news && mode == Mode::apply ? pin_bridge_mac(node.socket(), network, bridge) : Status{};
}

}  // namespace

Result<std::vector<Difference>> sync(Node& node, SyncRequest request, Mode mode) {
  const Lock lock = TRY(node.lock());
  const Records stored = TRY(Records::load(node.store()));
  Records records = stored;
  records.pods = TRY(node.live_pods());
  take_configs(records, request);
  if (request.services) {
    std::ranges::stable_sort(request.services->gates, {}, &Gate::name);
    records.services = std::move(request.services);
  }
  if (request.peers) records.peers = std::move(request.peers);
  const std::vector<Network> abandoned = TRY(abandoned_networks(node, records, request));
  for (const Network& network : abandoned) records.retire(network.name());

  Failures lesser;
  // A bridge of the wrong kind is reported by reconcile().
  for (Network& network : records.networks) (void)adopt_bridge(node, network, records.networks, mode);
  if (mode == Mode::apply) {
    TRY(Applied::withdraw(node.paths().runtime));
    // On a full disk the new gates are still enforced, if only until the next repair.
    lesser.note(records.save_changes(node.store(), stored));
    for (const Network& network : abandoned) TRY(close_loopback(node.socket(), network));
  }
  auto firewall = TRY(firewall::Firewall::open(records.backend(), node.waits()));
  Repairs repairs{mode};
  TRY(reconcile(node, firewall, records, repairs, lesser));
  for (const Network& network : abandoned) {
    lesser.note(repairs.close({Difference::Kind::surplus, fmt::format("network {}", network.name()),
                               "record, as its config is gone"},
                              [&] { return node.store().remove(network.name()); }));
  }
  TRY(lesser.status());
  return repairs.take();
}

}  // namespace kubenet
