#include "kubenet/ctl/doctor/facts.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/ctl/agent/policy_lookout.hpp"
#include "kubenet/firewall/reader.hpp"
#include "kubenet/netlink/sysctl.hpp"
#include "kubenet/node/apply/subnet_conflicts.hpp"
#include "kubenet/node/ops/modules.hpp"

#include <unistd.h>

namespace kubenet::ctl {
namespace {

// A rule that replaces the whole mark lays claim only to the bits that it sets.
template <typename Change, typename Test>
std::uint32_t bits_used(const firewall::Rule& rule) {
  std::uint32_t bits = 0;
  if (const auto* change = rule.target_as<Change>())
    bits = change->value | (change->mask == UINT32_MAX ? 0 : change->mask);
  if (const auto* test = rule.match<Test>()) bits |= test->value;
  return bits;
}

Status learn_foreign_rules(std::unique_ptr<firewall::Backend> backend, ForeignRules& foreign) {
  TRY(backend->for_each_rule(
      [&](const firewall::ChainId& chain, const firewall::Rule& rule) { foreign.note(chain, rule); }));
  firewall::ChainCache tables{std::move(backend)};
  for (const Family family : both_families) {
    const firewall::ChainId forward{firewall::domain_of(family), firewall::Table::filter, "FORWARD"};
    const std::vector<firewall::StoredRule>* rules = TRY(tables.rules(forward));
    if (rules == nullptr) continue;
    firewall::ChainsBeyond beyond;
    TRY(read_beyond(tables, forward, *rules, firewall::Follow::blankets, beyond));
    const auto* last_word = find_where(
        *rules, [&](const firewall::StoredRule& stored) { return is_catch_all(stored.rule, beyond, false); });
    if (TRY(tables.backend().drops_by_default(forward))) {
      foreign.forward_blocks[family] = "has the policy DROP";
    } else if (last_word != nullptr) {
      foreign.forward_blocks[family] =
          fmt::format("has a rule that refuses everything ({})", last_word->rule);
    }
  }
  return {};
}

Status learn_links(netlink::Socket& socket, Facts& facts) {
  for (const NetworkReport& report : facts.node.networks) {
    const auto bridge = TRY(netlink::find_link(socket, report.network.settings.bridge));
    if (bridge) facts.bridge_mtus[bridge->name] = bridge->mtu;
    if (const auto uplink = TRY(find_uplink(socket, report.network)))
      facts.uplinks.emplace(report.network.name(), *uplink);
  }
  if (const auto value = TRY(netlink::read_sysctl("net/bridge/bridge-nf-call-iptables"))) {
    facts.bridge_netfilter = *value != "0";
  }
  return {};
}

Status learn_modules(Node& node, Facts& facts) {
  for (const NetworkConfig& config : facts.folder.configs()) {
    auto missing = missing_for_network(node, config);
    if (failed_with(missing, EPERM)) {
      facts.missing_modules.untried = missing.error().message;
      return {};
    }
    facts.missing_modules.for_networks.merge(TRY(std::move(missing)));
    facts.missing_modules.for_capabilities.merge(TRY(missing_for_capabilities(node, config)));
  }
  return {};
}

Status learn_range_conflicts(netlink::Socket& socket, Facts& facts) {
  for (const NetworkSettings& network : facts.folder.networks()) {
    const Network as_configured{.settings = network};
    Status fits = check_ranges_fit_node(socket, as_configured).and_then([&] {
      return check_no_link_shares_ranges(socket, as_configured);
    });
    if (!fits && fits.error().code != Errc::config) return fits;
    if (!fits) facts.range_conflicts[network.name] = fits.error().message;
  }
  return {};
}

// A config that nothing has applied yet is left out: all of it would count as drift.
Status learn_drift(Node& node, Facts& facts) {
  SyncRequest request = facts.folder.sync_request();
  std::erase_if(request.configs, [&](const NetworkConfig& config) {
    return std::ranges::any_of(facts.node.networks, [&](const NetworkReport& report) {
      return !report.recorded && report.network.name() == config.network.name;
    });
  });
  Outcome outcome = TRY(sync(node, std::move(request), Mode::dry_run));
  facts.drift = std::move(outcome.differences);
  return outcome.status();
}

Status learn_leftovers(Node& node, Facts& facts) {
  facts.dead = TRY(collect_dead(node, Mode::dry_run, facts.folder.networks()));
  if (!facts.node.policies)
    facts.unenforced_policy = read_file(agent::unenforced_policy_note(node.paths())).value_or("");
  const ServiceGates* services = node.store().service_gates().value_or(nullptr);
  facts.has_ungated_node_ports =
      services != nullptr && !services->gate_node_ports &&
      std::ranges::any_of(services->gates, [](const Gate& gate) { return !gate.node_ports.empty(); });
  return {};
}

std::set<Path> find_missing_plugins(const ConfFolder& folder, const Path& bin_folder) {
  std::set<Path> missing;
  for (const ConfFile& file : folder.files) {
    if (file.configs.empty()) continue;
    std::vector<std::string> types = file.plugin_types;
    for (const Config& config : file.configs) {
      if (config.network.addressing == Addressing::delegated) types.push_back(config.ipam_type);
    }
    for (const std::string& type : types) {
      if (access((bin_folder / type).c_str(), X_OK) != 0) missing.insert(bin_folder / type);
    }
  }
  return missing;
}

}  // namespace

void ForeignRules::note(const firewall::ChainId& chain, const firewall::Rule& rule) {
  if (is_own(chain) || firewall::Owner::of(rule)) return;
  const std::uint32_t bits = bits_used<firewall::MarkPacket, firewall::PacketMark>(rule) |
                             bits_used<firewall::MarkConnection, firewall::ConnectionMark>(rule);
  if (bits != 0) mark_uses.push_back({chain, rule.str(), bits});
  if (chain.name.starts_with("KUBE-MARK-")) return;  // whose first rule does not tell who wrote it

  ++count;
  if (!example) example = chain;
  has_kube_proxy = has_kube_proxy || chain.name == "KUBE-SERVICES";
}

Result<Facts> gather_facts(Node& node, const Path& conf_folder, const Path& bin_folder) {
  Facts facts{.folder = TRY(load_conf_folder(conf_folder))};
  facts.node = TRY(report(node, facts.folder.configs()));
  if (!bin_folder.empty()) facts.missing_plugins = find_missing_plugins(facts.folder, bin_folder);

  // A sick node is where doctor is needed, so one failure does not end the examination.
  const auto attempt = [&](const Status& status) {
    if (!status) facts.unknown.push_back(status.error().message);
  };
  attempt(learn_drift(node, facts));
  attempt(learn_leftovers(node, facts));
  attempt(report_peers(node).map([&](PeersReport peers) { facts.peers = std::move(peers); }));
  attempt(learn_modules(node, facts));
  attempt(learn_links(node.socket(), facts));
  attempt(learn_range_conflicts(node.socket(), facts));
  attempt(learn_foreign_rules(firewall::nft_backend(), facts.foreign[firewall::BackendKind::nft]));
  attempt(learn_foreign_rules(firewall::legacy_backend(), facts.foreign[firewall::BackendKind::legacy]));
  return facts;
}

}  // namespace kubenet::ctl
