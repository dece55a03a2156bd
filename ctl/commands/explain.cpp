#include "kubenet/base/collections.hpp"
#include "kubenet/ctl/commands/commands.hpp"
#include "kubenet/ctl/commands/common.hpp"
#include "kubenet/netlink/route.hpp"
#include "kubenet/node/ops/report.hpp"

#include <nlohmann/json.hpp>

namespace kubenet::ctl {
namespace {

struct Endpoint {
  IpAddress address;
  Port port;

  [[nodiscard]] std::string str() const { return fmt::format("{}:{}", address.as_host(), port); }
};

struct ExplainOptions : ReportOptions {
  IpAddress source;
  Endpoint destination;
};

Result<Endpoint> parse_endpoint(std::string_view text) {
  text = trim(text);
  const std::size_t slash = text.find('/');
  const auto [host, number] = TRY(HostAndPort::parse(text.substr(0, slash)));
  // Without brackets, the last group of an IPv6 address would pass for a port.
  if (host.find(':') != std::string::npos && !host.ends_with(']')) {
    return fail(Errc::config, "{} needs brackets and a port, as in [2001:db8::10]:443", cite(text));
  }
  if (number == 0) return fail(Errc::config, "0 is not a port from 1 to 65535");
  const std::string_view name = slash == std::string_view::npos ? "tcp" : text.substr(slash + 1);
  const auto protocol = port_protocols.parse(name);
  if (!protocol) return fail(Errc::config, "{} is not one of {}", cite(name), port_protocols.list());
  return Endpoint{TRY(IpAddress::parse_host(host)), {*protocol, number}};
}

struct Ruling {
  const GateReport& by;
  std::optional<Cidr> admitted_by;
};

std::vector<Ruling> rulings_on(const Connection& connection, const NodeReport& node) {
  std::vector<Ruling> rulings;
  for (const GateReport& report : node.gates) {
    for (const GateDecision& decision : decide({&report.gate, 1}, connection, node.addresses)) {
      rulings.push_back({report, decision.admitted_by});
    }
  }
  return rulings;
}

std::string reason_for(const Ruling& ruling, Family family) {
  const std::vector<Cidr>& sources = ruling.by.gate.sources;
  if (ruling.admitted_by) {
    const bool is_listed =
        std::ranges::any_of(sources, [&](const Cidr& range) { return range.overlaps(*ruling.admitted_by); });
    return fmt::format("admits it by {}{}", *ruling.admitted_by,
                       is_listed ? "" : ", its own address, as one of its ranges holds the node");
  }
  if (sources.empty()) return "denies it: it has no valid source range";
  if (!std::ranges::any_of(sources, [&](const Cidr& range) { return range.family() == family; })) {
    return fmt::format("denies it: it has no {} range, only {}", family_names.name(family), listed(sources));
  }
  return fmt::format("denies it: it admits only {}", listed(sources));
}

std::string explain_text(const ExplainOptions& options, std::span<const Ruling> rulings, bool admitted) {
  std::string text = fmt::format("{}: {} to {}\n",
                                 admitted ? styled("admitted", Style::green) : styled("dropped", Style::red),
                                 options.source, options.destination);
  for (const Ruling& ruling : rulings) {
    const std::string name = printable(ruling.by.gate.name);
    text += fmt::format("  {} {}\n",
                        ruling.by.network ? fmt::format("gate {} of network {}", name, *ruling.by.network)
                                          : "Service " + name,
                        reason_for(ruling, options.source.family()));
  }
  return rulings.empty() ? text + "  no gate covers this address and port\n" : text;
}

Json explain_json(const ExplainOptions& options, std::span<const Ruling> rulings, bool admitted) {
  Json gates = Json::array();
  for (const Ruling& ruling : rulings) {
    gates.push_back({{"name", ruling.by.gate.name},
                     {"network", ruling.by.network ? Json(ruling.by.network->str()) : Json{}},
                     {"admitted", ruling.admitted_by.has_value()},
                     {"range", ruling.admitted_by ? Json(ruling.admitted_by->str()) : Json{}},
                     {"sourceRanges", texts_of(ruling.by.gate.sources)}});
  }
  return {{"source", options.source.str()},
          {"destination", options.destination.str()},
          {"admitted", admitted},
          {"gates", std::move(gates)}};
}

void warn_of_pending_gates(std::span<const NetworkConfig> configs, const NodeReport& node) {
  for (const NetworkConfig& config : configs) {
    std::vector<Gate> stored;
    for (const GateReport& report : node.gates) {
      if (report.network == config.network.name) stored.push_back(report.gate);
    }
    if (!std::ranges::is_permutation(stored, config.gates)) {
      warn(fmt::format("the gates in the config of network {} are not those in force; run 'kubenetctl sync'",
                       config.network.name));
    }
  }
}

Result<Answer> explain(const ExplainOptions& options) {
  const Endpoint& to = options.destination;
  if (options.source.family() != to.address.family()) {
    return wrong_usage(fmt::format("{} and {} are of different families", options.source, to.address));
  }
  const ConfFolder folder = TRY(load_and_warn(options.conf_folder));
  Node node = TRY(Node::open());
  const NodeReport found = TRY(report(node));
  warn_of_pending_gates(folder.configs(), found);

  const Connection connection{options.source, to.address, to.port,
                              TRY(netlink::is_local(node.socket(), to.address))};
  const std::vector<Ruling> rulings = rulings_on(connection, found);
  const bool admitted =
      std::ranges::all_of(rulings, [](const Ruling& ruling) { return ruling.admitted_by.has_value(); });
  const Exit exit = admitted ? Exit::yes : Exit::no;
  if (options.format == Format::json) return json_answer(explain_json(options, rulings, admitted), exit);
  return Answer{explain_text(options, rulings, admitted), exit};
}

}  // namespace

Command explain_command() {
  const auto options = std::make_shared<ExplainOptions>();
  std::vector<Flag> flags{
      value_flag("SOURCE", "", "The client's address.", options->source, IpAddress::parse_host),
      value_flag(
          "ADDRESS:PORT[/PROTOCOL]", "",
          "What it dials, with an IPv6 address in brackets. The protocol is tcp (the default), udp or sctp.",
          options->destination, parse_endpoint)};
  append(flags, options->flags());
  return {
      .name = "explain",
      .summary = "Tell whether the gates admit a connection, and why",
      .description =
          "Names each gate that covers the connection and the range that decides. Exits 0 if it is admitted. "
          "It "
          "judges by the stored gates; doctor tells whether the rules match them.",
      .examples = {{"Learn why a client is dropped", "kubenetctl explain 198.51.100.7 203.0.113.10:443"},
                   {"The same for UDP over IPv6",
                    "kubenetctl explain 2001:db8:a::7 '[2001:db8::10]:53/udp'"}},
      .flags = std::move(flags),
      .run = [options] { return explain(*options); },
  };
}

}  // namespace kubenet::ctl
