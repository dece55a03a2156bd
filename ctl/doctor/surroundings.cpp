#include "kubenet/base/collections.hpp"
#include "kubenet/ctl/cli/terminal.hpp"
#include "kubenet/ctl/doctor/findings.hpp"
#include "kubenet/ctl/setup/names.hpp"
#include "kubenet/firewall/modules.hpp"

namespace kubenet::ctl {
namespace {

using firewall::backend_names;

// The networks as they are meant to be: a config outranks the record of its last use.
std::vector<NetworkSettings> intended_networks(const Facts& facts) {
  std::vector<NetworkSettings> networks = facts.folder.networks();
  for (const NetworkReport& report : facts.node.networks) {
    const auto same = [&](const NetworkSettings& network) { return network.name == report.network.name(); };
    if (std::ranges::none_of(networks, same)) networks.push_back(report.network.settings);
  }
  return networks;
}

bool may_carry(const NetworkSettings& network, Family family) {
  return network.ranges.empty() || std::ranges::any_of(network.ranges, [&](const RangeSet& set) {
           return set.at(0).subnet.family() == family;
         });
}

void check_config_order(const Facts& facts, Findings& findings) {
  const std::vector<ConfFile>& files = facts.folder.files;
  const ConfFile* ours = find_where(files, [](const ConfFile& file) { return file.may_be_ours; });
  if (ours == nullptr || ours == &files.front()) return;
  // A config that someone named by hand may be meant as a second network.
  findings.push_back({ours->path.filename() == conflist_name ? Severity::fault : Severity::warning,
                      "config-order",
                      fmt::format("{} sorts first, so Kubernetes pods use it and not {}",
                                  files.front().path.native(), ours->path.filename().native()),
                      "move it out of the folder, or rename it so that it sorts later"});
}

void check_backends(const Facts& facts, Findings& findings) {
  for (const auto& [backend, foreign] : facts.foreign) {
    if (backend == facts.node.backend || !foreign.example) continue;
    findings.push_back(
        {Severity::fault, "split-backends",
         fmt::format(
             "rules are split across the two iptables back ends: kubenet uses {}, but {} holds {} of other "
             "programs, such as in {}",
             backend_names.name(facts.node.backend), backend_names.name(backend),
             counted(foreign.count, "rule"), *foreign.example),
         fmt::format(
             "if 'iptables-{0}-save' shows only leftovers, remove them; else move all programs to one back "
             "end, kubenet with --iptables-backend {0}",
             backend_names.name(backend))});
  }
}

void check_kernel_modules(const Facts& facts, Findings& findings) {
  const auto& [for_networks, for_capabilities, untried] = facts.missing_modules;
  const auto report = [&](Severity severity, std::string_view pods, const firewall::Modules& missing) {
    if (missing.empty()) return;
    findings.push_back(
        {severity, "kernel-modules",
         fmt::format("{} cannot start, as the kernel cannot load {}", pods, fmt::join(missing, ", ")),
         firewall::remedy_for(missing)});
  };
  report(Severity::fault, "pods", for_networks);
  if (!std::ranges::includes(for_networks, for_capabilities))
    report(Severity::warning, "pods with host ports or bandwidth limits", for_capabilities);
  if (untried) {
    findings.push_back({Severity::note, "kernel-modules", "the kernel's modules were not tried: " + *untried,
                        "run doctor as root on the node itself"});
  }
}

void check_bridge_netfilter(const Facts& facts, Findings& findings) {
  const std::vector<NetworkSettings> networks = intended_networks(facts);
  const bool wanted = std::ranges::any_of(networks, &NetworkSettings::bridge_netfilter);
  const bool has_services =
      std::ranges::any_of(facts.foreign, [](const auto& backend) { return backend.second.has_kube_proxy; });
  if (!facts.bridge_netfilter) {
    findings.push_back(
        {wanted || has_services ? Severity::fault : Severity::note, "br-netfilter",
         "the kernel module br_netfilter is missing, so a pod gets no reply from a Service's pod on "
         "the same bridge",
         "run 'modprobe br_netfilter', list it in /etc/modules-load.d, then run 'kubenetctl sync'"});
  } else if (!*facts.bridge_netfilter && has_services && !wanted && !networks.empty()) {
    findings.push_back({Severity::fault, "br-netfilter",
                        "bridge-nf-call-iptables of br_netfilter is off, which kube-proxy's Services need",
                        "set \"bridgeNetfilter\": true in the config, then run 'kubenetctl sync'"});
  }
}

// A packet must pass both back ends, and forwardAccept speaks only in ours.
Finding judge_forward_block(const std::string& block, bool in_our_backend, const NetworkSettings& network) {
  if (!in_our_backend) {
    return {Severity::fault, "forward-policy",
            fmt::format("{}, out of reach of the rules of network {}", block, network.name),
            "set that policy to ACCEPT, or move kubenet to that back end with --iptables-backend"};
  }
  if (network.forward_accept) {
    return {Severity::note, "forward-policy",
            fmt::format("{}; forwardAccept admits the pods of network {}", block, network.name)};
  }
  return {Severity::fault, "forward-policy",
          fmt::format("{}, which cuts off the pods of network {}", block, network.name),
          "set \"forwardAccept\": true in the config, then run 'kubenetctl sync'"};
}

void check_forwarding(const Facts& facts, Findings& findings) {
  const std::vector<NetworkSettings> networks = intended_networks(facts);
  for (const auto& [backend, foreign] : facts.foreign) {
    for (const auto& [family, how] : foreign.forward_blocks) {
      const std::string block = fmt::format("the {} FORWARD chain of iptables-{} {}",
                                            family_names.name(family), backend_names.name(backend), how);
      for (const NetworkSettings& network : networks) {
        if (network.is_gateway && may_carry(network, family)) {
          findings.push_back(judge_forward_block(block, backend == facts.node.backend, network));
        }
      }
    }
  }
}

void check_mtus(const Facts& facts, Findings& findings) {
  for (const NetworkSettings& network : intended_networks(facts)) {
    if (!facts.uplinks.contains(network.name)) continue;
    const Uplink& uplink = facts.uplinks.at(network.name);
    const auto bridge = facts.bridge_mtus.find(network.bridge);
    const std::uint32_t mtu = network.mtu.value_or(bridge == facts.bridge_mtus.end() ? 0 : bridge->second);
    if (mtu <= uplink.mtu || !network.is_gateway) continue;
    findings.push_back(
        {Severity::fault, "mtu",
         fmt::format("the MTU {} of network {} is above the {} of the uplink {}, so large packets can vanish",
                     mtu, network.name, uplink.mtu, uplink.name),
         fmt::format("install with --network-plugin-mtu {0}, or set \"mtu\": {0}; then restart the pods",
                     uplink.mtu)});
  }
}

void check_range_conflicts(const Facts& facts, Findings& findings) {
  for (const auto& [network, conflict] : facts.range_conflicts) {
    findings.push_back({Severity::fault, "range-conflict", fmt::format("network {}: {}", network, conflict),
                        "change the config or the link, then run 'kubenetctl doctor' again"});
  }
}

// Kubernetes' own chains use each bit for what kubenet does, unless the two were set crosswise.
bool shares_drop_bit(const firewall::ChainId& chain) {
  return chain.name == "KUBE-MARK-DROP" || chain.name == "KUBE-FIREWALL";
}
bool shares_masquerade_bit(const firewall::ChainId& chain) {
  return chain.name.starts_with("KUBE-") && !shares_drop_bit(chain);
}

void check_mark_bits(const Facts& facts, Findings& findings) {
  const auto check = [&](std::string_view purpose, unsigned bit, auto shares_it) {
    Finding clash{
        Severity::fault, "mark-bit",
        fmt::format("another program uses mark bit {} ({:#x}), kubenet's {} bit", bit, 1U << bit, purpose),
        fmt::format("choose a free bit with --iptables-{}-bit, or change the other program's mark", purpose)};
    for (const auto& backend : facts.foreign) {
      for (const auto& [chain, rule, bits] : backend.second.mark_uses) {
        if ((bits >> bit & 1) != 0 && !shares_it(chain))
          clash.details.push_back(fmt::format("{}: {}", chain, rule));
      }
    }
    if (!clash.details.empty()) findings.push_back(std::move(clash));
  };
  check("drop", facts.node.mark_bits.drop, shares_drop_bit);
  check("masquerade", facts.node.mark_bits.masquerade, shares_masquerade_bit);
}

}  // namespace

Findings check_surroundings(const Facts& facts) {
  Findings findings;
  for (const auto check : {check_config_order, check_backends, check_kernel_modules, check_bridge_netfilter,
                           check_forwarding, check_mtus, check_range_conflicts, check_mark_bits}) {
    check(facts, findings);
  }
  return findings;
}

}  // namespace kubenet::ctl
