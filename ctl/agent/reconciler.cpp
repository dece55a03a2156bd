#include "kubenet/ctl/agent/reconciler.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/ctl/input/conf_folder.hpp"
#include "kubenet/ctl/setup/publish.hpp"
#include "kubenet/node/ops/collect.hpp"

#include <malloc.h>

namespace kubenet::agent {
namespace {

constexpr kube::Duration first_retry{500};
constexpr kube::Duration shortest_breather{20};
constexpr kube::Duration longest_breather{500};
constexpr std::chrono::minutes longest_healthy_pass{5};

void log_differences(std::span<const Difference> differences, kube::Duration time) {
  constexpr std::size_t most_shown = 5;
  const log::Level level = differences.empty() ? log::Level::debug : log::Level::info;
  log::at(level, "synced in {} ms; differences closed: {}", time.count(), differences.size());
  for (std::size_t i = 0; i < differences.size(); ++i) {
    log::at(i < most_shown ? log::Level::info : log::Level::debug, "  {}", differences[i]);
  }
}

kube::Duration time_since(kube::Clock::time_point start) {
  return std::chrono::ceil<kube::Duration>(kube::Clock::now() - start);
}

}  // namespace

Reconciler::Reconciler(AgentOptions options, Node node, ClusterView& cluster, Metrics& metrics)
    : options_(std::move(options)), node_(std::move(node)), cluster_(cluster), metrics_(metrics.sync()) {}

void Reconciler::run(const std::stop_token& stop) {
  kube::Backoff retries{first_retry, options_.sync_period};
  for (kube::Clock::time_point due = kube::Clock::now(); !stop.stop_requested();
       cluster_.changed.wait_until(due, stop)) {
    const kube::Clock::time_point start = kube::Clock::now();
    const bool thorough = start >= due;
    Inputs inputs = read_inputs();
    if (!thorough && inputs == last_) continue;

    note_outcome(pass(inputs, thorough), inputs);
    last_ = std::move(inputs);
    malloc_trim(0);  // a pass needs several times the memory of the wait for the next
    if (thorough) due = kube::Clock::now() + options_.sync_period;
    if (last_failed_) {
      due = std::min(due, kube::Clock::now() + retries.next());
    } else {
      retries.reset();
    }
    // Changes pile up into one pass meanwhile, and plugin calls get their turn at the node's lock.
    kube::rest(std::clamp(time_since(start) / 2, shortest_breather, longest_breather), stop);
  }
}

Status Reconciler::health() const {
  const std::scoped_lock guard{mutex_};
  if (!busy_since_ || time_since(*busy_since_) < longest_healthy_pass) return {};
  return fail(Errc::try_again, "a sync has been running for over {} minutes", longest_healthy_pass.count());
}

Status Reconciler::readiness() const {
  const std::scoped_lock guard{mutex_};
  return readiness_;
}

Reconciler::Inputs Reconciler::read_inputs() {
  Inputs inputs{options_.setup.pod_cidrs, cluster_.services.state().revision};
  if (inputs.pod_ranges.empty()) {
    // The pods on a node outlive its Node object, so the last ranges stay until others replace them.
    inputs.pod_ranges = cluster_.nodes.view([this](const kube::NodeMirror::Content& nodes) {
      const auto own = nodes.find(options_.node_name);
      return own == nodes.end() || own->second.pod_ranges.empty() ? last_.pod_ranges : own->second.pod_ranges;
    });
  }
  if (!options_.node_routes) {
    inputs.peers.emplace();
  } else if (cluster_.nodes.state().revision != 0) {
    inputs.peers = read_peers(inputs.pod_ranges);
  }
  return inputs;
}

std::vector<Peer> Reconciler::read_peers(std::span<const Cidr> own_ranges) {
  kube::PeerPlan plan = cluster_.nodes.view([&](const kube::NodeMirror::Content& nodes) {
    return kube::plan_peers(nodes, options_.node_name, own_ranges);
  });
  for (const std::string& problem : plan.problems) {
    if (!contains(peer_problems_, problem)) log::warn("{}", problem);
  }
  peer_problems_ = std::move(plan.problems);
  metrics_.peers.Set(static_cast<double>(plan.peers.size()));
  return std::move(plan.peers);
}

ServiceGates Reconciler::read_services() {
  return cluster_.services.view([this](const kube::ServiceMirror::Content& services) {
    ServiceGates gates{.gate_node_ports = options_.gate_node_ports};
    gates.gates.reserve(services.size());
    std::size_t faulty = 0;
    for (const auto& [name, service] : services) {
      if (service.gate) gates.gates.push_back(*service.gate);
      if (service.faulty) ++faulty;
    }
    metrics_.faulty_services.Set(static_cast<double>(faulty));
    return gates;
  });
}

Status Reconciler::awaited(const Inputs& inputs) const {
  if (inputs.services_revision == 0) return fail(Errc::unavailable, "waiting for the list of Services");
  if (inputs.pod_ranges.empty()) {
    return fail(Errc::unavailable,
                "waiting for a Node named {} with spec.podCIDRs; see --node-name and --pod-cidr",
                cite(options_.node_name));
  }
  if (!inputs.peers) return fail(Errc::unavailable, "waiting for the list of Nodes");
  return {};
}

Status Reconciler::pass(const Inputs& inputs, bool thorough) {
  {
    const std::scoped_lock guard{mutex_};
    busy_since_ = kube::Clock::now();
  }
  // No step holds up a later one: gates are due even where the config cannot be written or read.
  Failures failures;
  if (thorough || last_failed_ || inputs.pod_ranges != last_.pod_ranges) failures.note(publish_files(inputs));
  const Result<ctl::ConfFolder> folder = ctl::load_conf_folder(options_.setup.conf_folder);
  if (failures.note(folder)) failures.note(folder->status());
  failures.note(sync_node(folder ? folder->sync_request() : SyncRequest{}, inputs));
  if (thorough) failures.note(collect(folder ? folder->networks() : std::vector<NetworkSettings>{}));
  return failures.status();
}

Status Reconciler::publish_files(const Inputs& inputs) {
  std::vector<ctl::Publication> files = TRY(ctl::plugin_files(options_.setup.bin_folder));
  std::vector<std::string> warnings;
  if (!inputs.pod_ranges.empty()) {
    ctl::SetupOptions setup = options_.setup;
    setup.ranges_may_change = setup.pod_cidrs.empty();  // a Node that is registered anew gets others
    setup.pod_cidrs = inputs.pod_ranges;
    ctl::Conflist conflist = TRY(ctl::render_conflist(setup));
    files.push_back(ctl::conflist_file(setup.conf_folder, conflist));
    warnings = std::move(conflist.warnings);
  }
  const std::vector<Path> changed = TRY(ctl::publish(std::move(files)));
  if (changed.empty()) return {};
  for (const Path& path : changed) log::info("published {}", path.native());
  for (const std::string& warning : warnings) log::warn("{}", warning);
  return {};
}

Status Reconciler::sync_node(SyncRequest request, const Inputs& inputs) {
  // Out of touch with the server and with no news to deliver, the agent defends what is stored instead,
  // which an operator may have replaced through `kubenetctl sync`.
  const bool services_due =
      cluster_.services.state().live || last_failed_ || inputs.services_revision != last_.services_revision;
  if (inputs.services_revision != 0 && services_due) request.services = read_services();
  request.peers = inputs.peers;

  const kube::Clock::time_point start = kube::Clock::now();
  const Result<std::vector<Difference>> differences = sync(node_, std::move(request), Mode::apply);
  metrics_.duration.Observe(std::chrono::duration<double>(kube::Clock::now() - start).count());
  if (!differences) return Failure{differences.error()};
  metrics_.changes.Increment(static_cast<double>(differences->size()));
  log_differences(*differences, time_since(start));
  return {};
}

Status Reconciler::collect(std::span<const NetworkSettings> networks) {
  for (const Collected& dead : TRY(collect_dead(node_, Mode::apply, networks))) {
    metrics_.collected.Increment();
    log::info("released what the dead pod {} held", cite(dead.name));
  }
  return {};
}

void Reconciler::note_outcome(const Status& outcome, const Inputs& inputs) {
  last_failed_ = !outcome;
  if (outcome) {
    metrics_.last_success.SetToCurrentTime();
  } else {
    metrics_.errors.Increment();
    log::error("{}", outcome.error().message);
  }
  const Status readiness = outcome ? awaited(inputs) : outcome;
  const auto state = [](const Status& status) { return status ? "ready" : status.error().message; };
  if (outcome && state(readiness) != state(this->readiness())) log::info("{}", state(readiness));

  const std::scoped_lock guard{mutex_};
  busy_since_.reset();
  readiness_ = readiness;
}

}  // namespace kubenet::agent
