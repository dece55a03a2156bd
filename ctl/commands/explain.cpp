#include "kubenet/base/collections.hpp"
#include "kubenet/ctl/commands/commands.hpp"
#include "kubenet/ctl/commands/common.hpp"
#include "kubenet/ctl/commands/ends.hpp"
#include "kubenet/node/ops/report.hpp"
#include "kubenet/node/ops/rulings.hpp"

#include <nlohmann/json.hpp>

namespace kubenet::ctl {
namespace {

struct ExplainOptions : ReportOptions {
  Host source;
  Destination destination;
};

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

std::string reason_for(const PolicyRuling& ruling) {
  using enum PolicyRuling::Ground;
  const std::string_view direction = policy::direction_names.name(ruling.direction);
  const std::string side = fmt::format(
      "{} {} {}", direction, ruling.direction == policy::Direction::egress ? "from" : "to", ruling.pod);
  switch (ruling.ground) {
    case elsewhere: return side + " is judged by that pod's own node; run explain there too";
    case not_isolated: return side + " is open: no policy isolates the pod";
    case own_node: return side + " is admitted: a pod's own node always reaches it";
    case itself: return side + " is admitted: a pod always reaches itself";
    case rule:
      return fmt::format("{} is admitted by {} rule {} of policy {}", side, direction, ruling.rule,
                         ruling.admitted_by);
    case unseen:
      return side + " is denied: the agent has not seen the pod yet, and its namespace has policies";
    case no_rule: break;
  }
  return fmt::format("{} is denied: the pod is isolated by {}, and no rule there admits it", side,
                     listed(ruling.isolated_by));
}

struct Explanation {
  Connection connection;
  std::vector<Ruling> gates;
  PolicyRulings policies;

  [[nodiscard]] std::string destination() const {
    return fmt::format("{}:{}", connection.destination.as_host(), connection.port);
  }
  [[nodiscard]] bool admits() const {
    return std::ranges::all_of(gates, [](const Ruling& ruling) { return ruling.admitted_by.has_value(); }) &&
           std::ranges::all_of(policies.of_ends, &PolicyRuling::admits);
  }
};

std::string explain_text(const Explanation& found) {
  std::string text = fmt::format(
      "{}: {} to {}\n", found.admits() ? styled("admitted", Style::green) : styled("dropped", Style::red),
      found.connection.source, found.destination());
  for (const Ruling& ruling : found.gates) {
    const std::string name = printable(ruling.by.gate.name);
    text += fmt::format("  {} {}\n",
                        ruling.by.network ? fmt::format("gate {} of network {}", name, *ruling.by.network)
                                          : "Service " + name,
                        reason_for(ruling, found.connection.source.family()));
  }
  if (found.gates.empty()) text += "  no gate covers this address and port\n";
  for (const PolicyRuling& ruling : found.policies.of_ends)
    text += "  " + printable(reason_for(ruling)) + '\n';
  if (found.policies.are_enforced &&
      !contains(found.policies.of_ends, policy::Direction::ingress, &PolicyRuling::direction))
    text +=
        "  no pod has that address; if a Service has it, policies judge by the pod behind it, so name that "
        "pod\n";
  return text;
}

Json explain_json(const Explanation& found) {
  Json gates = Json::array();
  for (const Ruling& ruling : found.gates) {
    gates.push_back({{"name", ruling.by.gate.name},
                     {"network", ruling.by.network ? Json(ruling.by.network->str()) : Json{}},
                     {"admitted", ruling.admitted_by.has_value()},
                     {"range", ruling.admitted_by ? Json(ruling.admitted_by->str()) : Json{}},
                     {"sourceRanges", texts_of(ruling.by.gate.sources)}});
  }
  Json policies = Json::array();
  for (const PolicyRuling& ruling : found.policies.of_ends) {
    const bool by_rule = ruling.ground == PolicyRuling::Ground::rule;
    policies.push_back({{"direction", policy::direction_names.name(ruling.direction)},
                        {"pod", ruling.pod},
                        {"admitted", ruling.admits()},
                        {"isolatedBy", ruling.isolated_by},
                        {"policy", by_rule ? Json(ruling.admitted_by) : Json{}},
                        {"rule", by_rule ? Json(ruling.rule) : Json{}},
                        {"reason", reason_for(ruling)}});
  }
  return {{"source", found.connection.source.str()},
          {"destination", found.destination()},
          {"admitted", found.admits()},
          {"gates", std::move(gates)},
          {"policies", std::move(policies)}};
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
  const auto* from = std::get_if<IpAddress>(&options.source);
  const auto* to = std::get_if<IpAddress>(&options.destination.host);
  if (from != nullptr && to != nullptr && from->family() != to->family())
    return wrong_usage(fmt::format("{} and {} are of different families", *from, *to));
  const ConfFolder folder = TRY(load_and_warn(options.conf_folder));
  Node node = TRY(Node::open());
  const NodeReport found = TRY(report(node));
  warn_of_pending_gates(folder.configs(), found);

  const Connection connection = TRY(resolve(node, options.source, options.destination));
  const Explanation explanation{connection, rulings_on(connection, found),
                                TRY(judge_by_policies(node, connection))};
  const Exit exit = explanation.admits() ? Exit::yes : Exit::no;
  if (options.format == Format::json) return json_answer(explain_json(explanation), exit);
  return Answer{explain_text(explanation), exit};
}

}  // namespace

Command explain_command() {
  const auto options = std::make_shared<ExplainOptions>();
  std::vector<Flag> flags{value_flag("SOURCE", "", "The client's address, or a pod as NAMESPACE/POD.",
                                     options->source, parse_host),
                          destination_operand(options->destination)};
  append(flags, options->flags());
  return {
      .name = "explain",
      .summary = "Tell whether gates and policies admit a connection, and why",
      .description =
          "Names each gate that covers the connection and the range that decides, and for each end that is a "
          "pod of this node, "
          "the policy and rule that admit it or the policies that isolate the pod. Exits 0 if it is "
          "admitted. It sends "
          "nothing and judges by the records; doctor tells whether the rules match them.",
      .examples = {{"Learn why a client is dropped", "kubenetctl explain 198.51.100.7 203.0.113.10:443"},
                   {"Learn which policy keeps one pod from another",
                    "kubenetctl explain shop/web shop/db:5432"},
                   {"Ask about UDP over IPv6", "kubenetctl explain 2001:db8:a::7 '[2001:db8::10]:53/udp'"}},
      .flags = std::move(flags),
      .run = [options] { return explain(*options); },
  };
}

}  // namespace kubenet::ctl
