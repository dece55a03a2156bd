// Judges the records, and the agent that keeps those of the cluster.
#include "kubenet/ctl/cli/terminal.hpp"
#include "remedies.hpp"

namespace kubenet::ctl {
namespace {

using agent::Trouble;

void prescribe_for_record(const Facts& facts, const DamagedRecord& record, Finding& finding) {
  const bool is_journal = record.file.extension() == ".journal";
  // While a journal is torn its record reads as it was before that line, which may be all that is due.
  if (is_journal) finding.commands.push_back("rm " + shell_word(record.file.native()));
  const std::string_view first = is_journal ? "remove it; then " : "";
  if (record.kind == RecordKind::pod) {
    finding.remedy =
        fmt::format("restart that pod if it still runs, then run '{}'", ctl_command(facts, "gc"));
  } else if (record.kind == RecordKind::config) {
    finding.remedy = fmt::format(
        "run '{}', which writes it again from the network's config; if that config is gone, "
        "put it back first",
        ctl_command(facts, "sync"));
  } else if (facts.has_agent()) {
    finding.remedy = fmt::format(
        "{}the agent writes it again within its --sync-period, once it has the API server's lists", first);
  } else if (record.kind == RecordKind::cluster) {
    finding.remedy = fmt::format("{}start the agent, which writes it again", first);
  } else {
    finding.remedy =
        "start the agent, or give the Services again as below; add --gate-node-ports if you use it";
    finding.commands.emplace_back("kubectl get services -A -o json > services.json");
    finding.commands.push_back(ctl_command(facts, "sync --services services.json"));
  }
}

void check_records(const Facts& facts, Findings& findings) {
  for (const DamagedRecord& record : facts.damaged_records) {
    Finding& finding =
        findings.emplace_back(Finding{Severity::fault, "damaged-record",
                                      fmt::format("the record {} {}", record.file.native(), record.problem)});
    if (record.kind == RecordKind::services)
      finding.details.emplace_back(
          "gates of Services cannot be checked or restored without it, so they may be open");
    prescribe_for_record(facts, record, finding);
  }
}

std::string last_contact_of(const agent::Condition& agent, agent::WallTime now) {
  if (!agent.last_contact) return "it has not had all of its lists since the node started";
  return fmt::format("its last contact was {} ago", agent::age_of(*agent.last_contact, now));
}

void check_contact(const Facts& facts, const agent::Condition& agent, Findings& findings) {
  const auto report = [&](Trouble trouble, std::string_view what, std::string remedy) {
    std::vector<std::string> reasons = agent.messages_of(trouble);
    if (reasons.empty()) return;
    findings.push_back({Severity::fault, "agent-contact",
                        fmt::format("{}, so gates, policies and routes do not follow the cluster; {}", what,
                                    last_contact_of(agent, facts.now)),
                        std::move(remedy), std::move(reasons)});
  };
  report(
      Trouble::server_refuses, fmt::format("the API server {} refuses the agent", agent.server),
      "after a 401, renew the agent's token or certificate; after a 403, let its account list and watch what "
      "is named above. It needs no restart");
  report(Trouble::server_lost, fmt::format("the agent is out of touch with the API server {}", agent.server),
         "see that the server runs and that this node reaches that address; the agent keeps trying");
}

void check_agents_work(const agent::Condition& agent, Findings& findings) {
  const auto report = [&](Trouble trouble, Finding finding) {
    finding.details = agent.messages_of(trouble);
    if (!finding.details.empty()) findings.push_back(std::move(finding));
  };
  if (!agent.why_out_of_touch()) {
    report(Trouble::waiting,
           {Severity::fault, "agent-unready", "the agent has not set up the node yet",
            "after a start this passes within seconds; if it does not, supply what it waits for"});
  }
  for (const Trouble trouble : {Trouble::sync_fails, Trouble::route_fails}) {
    report(trouble, {Severity::fault, "agent-unready", "the agent cannot bring the node to its desired state",
                     "remove that cause; the agent keeps trying"});
  }
  report(Trouble::sync_hangs, {Severity::fault, "agent-unready", "the agent is stuck", "restart the agent"});
  report(Trouble::repairs_undone,
         {Severity::warning, "repairs-undone", "another program fights the agent",
          "the agent's log names what it repairs; stop the program that removes it"});
  report(Trouble::service_invalid,
         {Severity::warning, "invalid-service", "some Services cannot be gated as they are written",
          "correct these Services"});
}

void check_agent(const Facts& facts, const agent::Condition& agent, Findings& findings) {
  const std::string silence = agent::age_of(agent.written, facts.now);
  switch (agent.pulse) {
    case agent::Condition::Pulse::stopped:
      findings.push_back(
          {Severity::warning, "agent-stopped",
           fmt::format(
               "the agent stopped about {} ago, so gates, policies and routes do not follow the cluster",
               silence),
           fmt::format("start the agent; if this node is to do without one, run 'rm {}'",
                       agent::condition_file({}).native())});
      return;
    case agent::Condition::Pulse::silent:
      findings.push_back(
          {Severity::fault, "agent-stopped",
           fmt::format("the agent's process is there, but has given no sign of life for {}", silence),
           "restart the agent"});
      return;
    case agent::Condition::Pulse::running: break;
  }
  check_contact(facts, agent, findings);
  check_agents_work(agent, findings);
}

}  // namespace

Findings check_records_and_agent(const Facts& facts) {
  Findings findings;
  if (facts.agent) check_agent(facts, *facts.agent, findings);
  check_records(facts, findings);
  return findings;
}

}  // namespace kubenet::ctl
