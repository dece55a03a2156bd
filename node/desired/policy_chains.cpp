// The chains of the policy table, and the sets that they refer to.
#include "kubenet/base/collections.hpp"
#include "kubenet/base/hash.hpp"
#include "kubenet/node/desired/policy_table.hpp"
#include "neighbour_discovery.hpp"
#include "refusal_log.hpp"

namespace kubenet {
namespace {

namespace tables = firewall::tables;
using policy::Direction;
using Steps = std::vector<tables::Step>;

constexpr std::size_t name_digits = 20;

tables::Field subject_field(Direction direction, Family family) {
  return direction == Direction::egress ? tables::source_of(family) : tables::destination_of(family);
}

tables::Field peer_field(Direction direction, Family family) {
  return direction == Direction::egress ? tables::destination_of(family) : tables::source_of(family);
}

tables::Chain entry_chain(tables::Hook hook, std::span<const Direction> directions) {
  using namespace tables;
  Chain chain{hook, {{{IsEstablished{}, Verdict::accept()}}}};
  if (hook.point == HookPoint::output) chain.rules.push_back({{IsFromNode{}, Verdict::accept()}});
  for (const Direction direction : directions) {
    for (const Family family : both_families) {
      const std::string map = set_name(policy::direction_names.name(direction), family);
      chain.rules.push_back(
          {{is_of(family, Layer::inet), VerdictFrom{subject_field(direction, family), map}}});
      // This hook must come after IPVS's, which leaves no room ahead of SNAT.
      if (hook.point == HookPoint::input)
        chain.rules.push_back({{is_of(family, Layer::inet), VerdictFromHiddenSource{family, map}}});
    }
  }
  return chain;
}

// What always passes is looked for only here, so that an admitted packet does not pay for it.
tables::Chain refusing(Direction direction) {
  using namespace tables;
  Chain chain;
  for (const Family family : both_families) {
    chain.rules.push_back(
        {{is_of(family, Layer::inet),
          IsIn{{source_of(family), destination_of(family)}, set_name(selves_stem, family)}, Verdict::back()},
         "a pod reaches itself"});
  }
  append(chain.rules, neighbour_discovery(Layer::inet, Verdict::back()));
  chain.rules.push_back(
      log_refusal(direction == Direction::egress ? refusal::Cause::egress : refusal::Cause::ingress));
  chain.rules.push_back({{Count{}, Verdict::drop()}});
  return chain;
}

// Forwarded packets, bridged ones among them, are seen after DNAT and before SNAT. IPVS takes a Service's
// packets at priority 99 of input, and sends them on through output with the client's address.
void add_fixed_parts(tables::Table& table) {
  using namespace tables;
  table.chains["forward"] = entry_chain({HookPoint::forward, -5}, policy::both_directions);
  table.chains["input"] = entry_chain({HookPoint::input, 110}, std::array{Direction::egress});
  table.chains["output"] = entry_chain({HookPoint::output, -5}, policy::both_directions);
  for (const Direction direction : policy::both_directions)
    table.chains[refusal_chain(direction)] = refusing(direction);
  for (const Family family : both_families) {
    table.sets[set_name(selves_stem, family)] = {{source_of(family), destination_of(family)}};
    for (const Direction direction : policy::both_directions) {
      table.sets[set_name(policy::direction_names.name(direction), family)] = {
          {subject_field(direction, family)}, Set::Kind::verdicts};
    }
  }
}

// Sets are named after what they hold, so that rules which mean the same pods share them.
class RuleCompiler {
 public:
  RuleCompiler(PolicyFrame& frame, Direction direction, Family family)
      : frame_(&frame), direction_(direction), family_(family) {}

  // The ways in which a packet can match the rule.
  std::vector<Steps> compile(const policy::Rule& rule) {
    std::vector<Steps> ways;
    // Even where no peer is of this family, since a group's pods fill its sets of both.
    const std::vector<Steps> ports = port_tests(rule);
    for (const Steps& peer : peer_tests(rule)) {
      for (const Steps& port : ports) {
        Steps& steps = ways.emplace_back(Steps{is_of(family_, tables::Layer::inet)});
        append(steps, port);
        append(steps, peer);
        steps.emplace_back(tables::Verdict::back());
      }
    }
    return ways;
  }

 private:
  std::vector<Steps> peer_tests(const policy::Rule& rule) {
    if (rule.any_peer) return {{}};
    const tables::Field field = peer_field(direction_, family_);
    std::vector<Steps> tests;
    if (!rule.pods.empty()) {
      const std::string stem = "pods-" + digest({fmt::format("{}", fmt::join(rule.pods, ";"))}, name_digits);
      tests.push_back({group(stem, {rule.pods}, {field})});
    }
    std::vector<IpSpan> spans;
    for (const policy::Block& block : rule.blocks) {
      if (block.cidr.family() == family_) append(spans, block.spans());
    }
    if (spans.empty()) return tests;
    const std::string name =
        set_name("blocks-" + digest({fmt::format("{}", fmt::join(spans, ";"))}, name_digits), family_);
    frame_->table.sets.try_emplace(name, tables::Set::of_spans(field, std::move(spans)));
    tests.push_back({tables::IsIn{{field}, name}});
    return tests;
  }

  std::vector<Steps> port_tests(const policy::Rule& rule) {
    using namespace tables;
    if (rule.any_port) return {{}};
    std::vector<Steps> tests;
    for (const policy::PortChoice& choice : rule.ports) {
      Steps& steps = tests.emplace_back(Steps{Is{Field::protocol, choice.protocol}});
      if (choice.name) {
        steps.push_back(named_port(choice));
      } else if (choice.first == choice.last) {
        steps.emplace_back(Is{Field::destination_port, Value::word(choice.first)});
      } else if (choice.first > 0 || choice.last < UINT16_MAX) {
        steps.emplace_back(
            IsBetween{Field::destination_port, Value::word(choice.first), Value::word(choice.last)});
      }
    }
    return tests;
  }

  tables::Step named_port(const policy::PortChoice& choice) {
    const std::string stem =
        "port-" + digest({policy::direction_names.name(direction_), port_protocols.name(choice.protocol),
                          choice.name.value_or("")},
                         name_digits);
    return group(stem, {.port = choice, .is_local = direction_ == Direction::ingress},
                 {tables::destination_of(family_), tables::Field::destination_port});
  }

  tables::Step group(const std::string& stem, const PodGroup& members,
                     const std::vector<tables::Field>& fields) {
    frame_->groups.try_emplace(stem, members);
    frame_->table.sets.try_emplace(set_name(stem, family_), tables::Set{fields});
    return tables::IsIn{fields, set_name(stem, family_)};
  }

  PolicyFrame* frame_;
  Direction direction_;
  Family family_;
};

tables::Chain chain_of_policies(PolicyFrame& frame, std::span<const policy::Policy* const> policies,
                                Direction direction) {
  tables::Chain chain;
  for (const policy::Policy* policy : policies) {
    for (std::size_t number = 1; const policy::Rule& rule : policy->rules(direction).value()) {
      const std::string comment = fmt::format("rule {} of {}", number++, policy->name);
      for (const Family family : both_families) {
        for (Steps& steps : RuleCompiler{frame, direction, family}.compile(rule))
          chain.rules.push_back({std::move(steps), comment});
      }
    }
  }
  chain.rules.push_back({{tables::Verdict::go_to(refusal_chain(direction))}});
  return chain;
}

}  // namespace

std::string refusal_chain(Direction direction) {
  return fmt::format("refuse-{}", policy::direction_names.name(direction));
}

std::string chain_for(std::span<const policy::Policy* const> isolating, Direction direction) {
  std::string names;
  for (const policy::Policy* policy : isolating) names += policy->name + '\n';
  return fmt::format("{}-{}", policy::direction_names.name(direction), digest({names}, name_digits));
}

PolicyFrame compile(const LocalPolicies& policies) {
  PolicyFrame frame;
  add_fixed_parts(frame.table);
  for (const policy::Pod& pod : policies.pods) {
    for (const Direction direction : policy::both_directions) {
      const auto isolating = policy::isolating(policies.policies, pod, direction);
      if (isolating.empty()) continue;
      const auto [chain, is_new] = frame.table.chains.try_emplace(chain_for(isolating, direction));
      if (is_new) chain->second = chain_of_policies(frame, isolating, direction);
    }
  }
  return frame;
}

}  // namespace kubenet
