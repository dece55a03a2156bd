// Random histories of a node, checked against a model of who holds what.
// RC_PARAMS="seed=N max_success=M" explores further than the fixed seed does.

#include "e2e/common.hpp"
#include "e2e/stepper.hpp"

#include <rapidcheck.h>

namespace kubenet::lab {
namespace {

enum class Action {
  add,
  add_with_port,
  del,
  lose,
  collect,
  kill_add,
  kill_del,
  kill_collect,
  flush,
  lose_leases,
  reboot
};
constexpr auto action_names = spellings<Action>({{Action::add, "add"},
                                                 {Action::add_with_port, "add_with_port"},
                                                 {Action::del, "del"},
                                                 {Action::lose, "lose"},
                                                 {Action::collect, "collect"},
                                                 {Action::kill_add, "kill_add"},
                                                 {Action::kill_del, "kill_del"},
                                                 {Action::kill_collect, "kill_collect"},
                                                 {Action::flush, "flush"},
                                                 {Action::lose_leases, "lose_leases"},
                                                 {Action::reboot, "reboot"}});

struct Event {
  Action action;
  int number;  // picks the pod, and the step of a kill
};

std::ostream& operator<<(std::ostream& stream, const Event& event) {
  return stream << action_names.name(event.action) << ' ' << event.number;
}

rc::Gen<Event> any_event() {
  const auto action = rc::gen::weightedElement<Action>({{4, Action::add},
                                                        {4, Action::add_with_port},
                                                        {2, Action::del},
                                                        {2, Action::lose},
                                                        {1, Action::collect},
                                                        {3, Action::kill_add},
                                                        {2, Action::kill_del},
                                                        {1, Action::kill_collect},
                                                        {1, Action::flush},
                                                        {1, Action::lose_leases},
                                                        {1, Action::reboot}});
  return rc::gen::construct<Event>(action, rc::gen::resize(rc::kNominalSize, rc::gen::inRange(1, 70)));
}

void hold(const testing::AssertionResult& invariant) {
  if (!invariant) RC_FAIL(invariant.message());
}

// Plays the runtime on a node with three addresses and one contested host port.
class History {
 public:
  static constexpr std::size_t capacity = 3;

  History(const Outside& outside, const Node& node, Json config)
      : outside_(outside), node_(node), config_(std::move(config)) {}

  void play(const Event& event) {
    switch (event.action) {
      case Action::add: return add(config_);
      case Action::add_with_port: return add(with_port());
      case Action::del: return with_one_taken(event, [&](const Pod& pod) { node_.del(pod); });
      case Action::lose: return with_one_taken(event, [&](const Pod& pod) { abandon(pod); });
      case Action::collect: return hold(node_.call("GC", keeping(config_, running_)).accepted());
      case Action::kill_add: return interrupt("ADD", Pod{}, event.number);
      case Action::kill_del:
        return with_one_taken(event, [&](const Pod& pod) { interrupt("DEL", pod, event.number); });
      case Action::kill_collect:
        kill_at(event.number, node_.plugin("GC", nullptr, keeping(config_, running_).dump()));
        return;
      case Action::flush: healed_ = false; return flush_firewall(node_);
      case Action::lose_leases: std::filesystem::remove_all(lease_folder); return;
      case Action::reboot:
        healed_ = false;
        running_.clear();
        return node_.reboot();
    }
  }

  void check_invariants() const {
    std::set<std::string> addresses;
    for (const Pod& pod : running_) {
      RC_ASSERT(addresses.insert(pod.address()).second);
      RC_ASSERT(source_seen({pod, pod_gateway.v4, node_}) == pod.address());
      if (!healed_) continue;
      RC_ASSERT(source_seen({pod, Outside::stranger.v4, outside_}) == node_.address());
      if (has_port(pod.config)) RC_ASSERT(arrives({outside_, node_.address(), pod, 8080}));
    }
    if (healed_) RC_ASSERT(node_.succeeds("iptables-save -t mangle | grep -q 'default/web.*KUBE-MARK-DROP'"));
  }

  // Ends every pod, and leaves the node with all that a network keeps once it has been used.
  void wind_up() {
    for (const Pod& pod : running_) node_.del(pod);
    node_.del(node_.add(with_port()));
    hold(node_.call("GC", keeping(config_, {})).accepted());
  }

 private:
  static bool has_port(const Json& config) { return config.contains("runtimeConfig"); }
  [[nodiscard]] Json with_port() const { return patched(config_, every_feature(8080)); }

  void add(const Json& config) {
    const bool port_taken =
        std::any_of(running_.begin(), running_.end(), [](const Pod& pod) { return has_port(pod.config); });
    Pod pod;
    const Reply reply = node_.call("ADD", pod, config);
    if (running_.size() == capacity || (has_port(config) && port_taken))
      return hold(reply.refused(code::try_again));
    hold(reply.accepted());
    pod.config = config;
    pod.result = reply.json;
    hold(node_.check(pod).accepted());
    running_.push_back(pod);
    healed_ = true;
  }

  // After a killed call the runtime either sends DEL or forgets the pod.
  void interrupt(const std::string& verb, const Pod& pod, int step) const {
    kill_at(step, node_.plugin(verb, &pod, with_port().dump()));
    if (step % 2 == 0) return hold(node_.call("DEL", pod, config_).accepted());
    abandon(pod);
  }

  static void abandon(const Pod& pod) {
    pod.sh("ip link delete eth0 || ! ip link show eth0");
    pod.vanish();
  }

  void with_one_taken(const Event& event, const std::function<void(const Pod&)>& end) {
    if (running_.empty()) return;
    const auto chosen = running_.begin() + event.number % std::ssize(running_);
    const Pod pod = *chosen;
    running_.erase(chosen);
    end(pod);
  }

  const Outside& outside_;
  const Node& node_;
  Json config_;
  std::vector<Pod> running_;
  bool healed_ = false;  // an ADD has succeeded since the rules were last lost
};

using Model = BackendTest;
ON_BOTH_BACKENDS(Model);

TEST_P(Model, NoHistoryBreaksAnInvariantOrLeavesATrace) {
  // Shrinking would reboot the node hundreds of times, until the lab itself gives out and hides the cause.
  setenv("RC_PARAMS", "seed=20 max_success=10 noshrink=1", 0);
  const Json config = network(patched(pool_of(History::capacity), customers_only()));
  History{outside, node, config}.wind_up();
  const Footprint used = node.footprint();
  EXPECT_TRUE(rc::check([&] {
    const auto events = *rc::gen::resize(40, rc::gen::container<std::vector<Event>>(any_event()));
    node.reboot();
    node.sh("rm -rf /var/lib/cni/*");
    History history{outside, node, config};
    for (const Event& event : events) {
      history.play(event);
      history.check_invariants();
    }
    history.wind_up();
    hold(node.has_footprint(used));
  }));
}

}  // namespace
}  // namespace kubenet::lab
