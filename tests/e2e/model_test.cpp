// Random histories of a node, checked against a model of who holds what and which settings are in force.
// RC_PARAMS="seed=N max_success=M" explores further than the fixed seed does.

#include "e2e/common.hpp"
#include "e2e/stepper.hpp"

#include <rapidcheck.h>

#include <sstream>

namespace kubenet::lab {
namespace {

// Whom a gate admits.
enum class Audience { everyone, customers, strangers };

Arguments ranges_of(Audience audience) {
  if (audience == Audience::everyone) return {};
  return {audience == Audience::customers ? Outside::customer_range.v4 : Outside::stranger_range.v4};
}

// What an operator may change in a running network's config.
struct Settings {
  Audience audience = Audience::customers;
  bool masquerades = true;
  bool exempts_customers = false;
  bool forward_accept = false;
  bool promiscuous = false;
  int mtu = 0;

  static Settings drawn_from(int number) {
    return {.audience = static_cast<Audience>(number % 3),
            .masquerades = number % 5 != 0,
            .exempts_customers = number % 2 == 0,
            .forward_accept = number % 4 < 2,
            .promiscuous = number % 7 < 2,
            .mtu = std::array{0, 1400, 9000}.at(number / 3 % 3)};
  }

  [[nodiscard]] Json changes() const {
    return {{"loadBalancers", Json::array({gate(ranges_of(audience))})},
            {"ipMasq", masquerades},
            {"nonMasqueradeCIDRs", ranges_of(exempts_customers ? Audience::customers : Audience::everyone)},
            {"forwardAccept", forward_accept},
            {"hairpinMode", promiscuous ? "promiscuous-bridge" : "hairpin-veth"},
            {"mtu", mtu}};
  }

  bool operator==(const Settings&) const = default;
};

// Plays the runtime, the operator and other programs on a node with three addresses and one contested host
// port. Each event takes a number, which picks its pod, its settings or the step at which a call is killed.
class History {
 public:
  static constexpr std::size_t capacity = 3;

  History(const Outside& outside, const Node& node, Json network)
      : outside_(outside), node_(node), network_(std::move(network)) {
    reboot(0);
    node_.sh("rm -rf /var/lib/cni/*");
    configure({});
  }

  void add(int number) {
    const bool wants_port = number % 2 == 0;
    const bool port_is_taken = std::ranges::any_of(running_, has_port);
    Pod pod;
    pod.config = wants_port ? with_port() : config();
    const Reply reply = node_.call("ADD", pod, pod.config);
    if (running_.size() == capacity || (wants_port && port_is_taken)) {
      pod.vanish();
      EXPECT_TRUE(reply.refused(code::try_again));
      return;
    }
    ASSERT_TRUE(reply.accepted());
    pod.result = reply.json;
    EXPECT_TRUE(node_.check(pod).accepted());
    running_.push_back(pod);
    in_force_ = settings_;
  }

  void del(int number) {
    if (const auto pod = take_one(number)) {
      node_.del(*pod);
      pod->vanish();
    }
  }

  void lose(int number) {
    if (const auto pod = take_one(number)) abandon(*pod);
  }

  void collect(int /*number*/) { EXPECT_TRUE(node_.call("GC", keeping(config(), running_)).accepted()); }

  void kill_add(int number) {
    if (in_force_ != settings_) in_force_.reset();
    interrupt("ADD", Pod{}, number);
  }

  void kill_del(int number) {
    if (const auto pod = take_one(number)) interrupt("DEL", *pod, number);
  }

  void kill_collect(int number) {
    kill_at(number, node_.plugin("GC", nullptr, keeping(config(), running_).dump()));
  }

  void reconfigure(int number) { configure(Settings::drawn_from(number)); }

  void sync(int /*number*/) { run_sync({"sync"}); }

  void sync_services(int number) {
    service_audience_ = static_cast<Audience>(number % 3);
    Json list = R"({"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Service",
        "metadata": {"namespace": "default", "name": "shop"},
        "spec": {"type": "LoadBalancer", "ports": [{"port": 443}]}}]})"_json;
    list["items"][0]["spec"]["loadBalancerSourceRanges"] = ranges_of(service_audience_);
    list["items"][0]["status"]["loadBalancer"]["ingress"] = Json::array({{{"ip", service_address}}});
    run_sync({"sync", "--services", "-"}, list.dump());
  }

  void add_foreign_rule(int number) {
    constexpr std::array places{"-t nat -I PREROUTING -j ACCEPT",  "-t nat -A POSTROUTING -j MASQUERADE",
                                "-t filter -I FORWARD -j DROP",    "-t filter -A FORWARD -j ACCEPT",
                                "-t mangle -I PREROUTING -j DROP", "-t mangle -A FORWARD -j RETURN"};
    node_.sh(fmt::format("iptables -w {} -p udp --dport {} -m comment --comment theirs",
                         places.at(number % places.size()), 9000 + number));
    foreign_ = foreign_rules();
  }

  void save_firewall(int /*number*/) { saved_ = node_.sh("iptables-save"); }

  void restore_firewall(int /*number*/) {
    std::ignore = node_.run({{"iptables-restore", "-w"}, saved_}).output();
    note_lost_rules();
  }

  void flush(int /*number*/) {
    flush_firewall(node_);
    note_lost_rules();
  }

  void lose_leases(int /*number*/) {
    std::filesystem::remove_all(lease_folder);
    for (const Pod& pod : running_) without_lease_.insert(pod.id);
  }

  void reboot(int /*number*/) {
    node_.reboot();
    for (const Pod& pod : std::exchange(running_, {})) pod.vanish();
    node_.ip(fmt::format("address add {} dev lo\naddress add {} dev lo", balancer.v4, service_address));
    note_lost_rules();
  }

  void check_invariants() const {
    std::set<std::string> addresses;
    for (const Pod& pod : running_) {
      EXPECT_TRUE(addresses.insert(pod.address()).second);
      EXPECT_EQ(source_seen({pod, pod_gateway.v4, node_}), pod.address());
      if (in_force_) check_pod(pod, *in_force_);
    }
    if (!foreign_.empty()) {
      EXPECT_EQ(foreign_rules(), foreign_);
    }
    if (!in_force_) return;
    check_gate(balancer.v4, in_force_->audience);
    check_gate(service_address, service_audience_);
  }

  // Ends every pod, and leaves the node with all that a network keeps once it has been used.
  void wind_up() {
    while (!running_.empty()) del(0);
    configure({});
    add(0);
    del(0);
    collect(0);
    if (service_audience_ != Audience::everyone) sync_services(0);
    node_.sh(R"(for table in nat filter mangle; do
        iptables -w -t $table -S | sed -n '/theirs/s/^-A/-D/p' | xargs -r -L1 iptables -w -t $table
      done)");
  }

 private:
  static constexpr const char* service_address = "198.18.0.81";

  static bool has_port(const Pod& pod) { return pod.config.contains("runtimeConfig"); }
  [[nodiscard]] Json config() const { return patched(network_, settings_.changes()); }
  [[nodiscard]] Json with_port() const { return patched(config(), every_feature(8080)); }
  [[nodiscard]] std::string foreign_rules() const {
    return node_.sh("iptables-save | sed -n /theirs/p | sort");
  }

  void configure(const Settings& settings) {
    settings_ = settings;
    put_file("/etc/cni/net.d/10-lab.conf", config().dump());
  }

  void run_sync(Arguments arguments, std::string input = "") {
    const Outcome outcome = node_.ctl(std::move(arguments), std::move(input));
    ASSERT_TRUE(outcome.ok()) << outcome;
    EXPECT_EQ(Json::parse(node_.ctl({"sync", "--dry-run", "-o", "json"}).output()).at("differences").dump(),
              "[]");
    in_force_ = settings_;
    without_lease_.clear();
  }

  void note_lost_rules() {
    in_force_.reset();
    foreign_ = foreign_rules();
  }

  void check_pod(const Pod& pod, const Settings& settings) const {
    const auto seen_as = [&](bool hidden) { return hidden ? node_.address() : pod.address(); };
    EXPECT_EQ(source_seen({pod, Outside::stranger.v4, outside_}), seen_as(settings.masquerades));
    EXPECT_EQ(source_seen({pod, Outside::customer.v4, outside_}),
              seen_as(settings.masquerades && !settings.exempts_customers));
    if (has_port(pod)) {
      EXPECT_TRUE(arrives({outside_, node_.address(), pod, 8080}));
    }
    if (!without_lease_.contains(pod.id)) {
      EXPECT_TRUE(node_.check(pod).accepted());
    }
  }

  void check_gate(const std::string& address, Audience audience) const {
    const auto expect = [&](const DualStack& client, bool welcome) {
      const Flow flow{outside_, address, node_, 443, client.v4, Protocol::tcp, 443};
      EXPECT_TRUE(welcome ? arrives(flow) : blocked(flow))
          << client.v4 << " to " << address << (welcome ? " is kept out" : " gets in");
    };
    expect(Outside::customer, audience != Audience::strangers);
    expect(Outside::stranger, audience != Audience::customers);
  }

  // After a killed call the runtime either sends DEL or forgets the pod.
  void interrupt(const std::string& verb, const Pod& pod, int step) const {
    kill_at(step, node_.plugin(verb, &pod, with_port().dump()));
    if (step % 2 == 0) {
      EXPECT_TRUE(node_.call("DEL", pod, config()).accepted());
    }
    abandon(pod);
  }

  static void abandon(const Pod& pod) {
    pod.sh("ip link delete eth0 || ! ip link show eth0");
    pod.vanish();
  }

  std::optional<Pod> take_one(int number) {
    if (running_.empty()) return std::nullopt;
    const auto chosen = running_.begin() + number % std::ssize(running_);
    Pod pod = *chosen;
    running_.erase(chosen);
    return pod;
  }

  const Outside& outside_;
  const Node& node_;
  Json network_;
  Settings settings_;                 // of the config that the runtime and `sync` see
  std::optional<Settings> in_force_;  // unknown from a loss of rules until the next ADD or `sync`
  Audience service_audience_ = Audience::everyone;
  std::vector<Pod> running_;
  std::set<std::string> without_lease_;
  std::string foreign_;
  std::string saved_;
};

struct Event {
  std::string_view name;
  void (History::*play)(int);
  int number = 0;
};

std::ostream& operator<<(std::ostream& stream, const Event& event) {
  return stream << event.name << ' ' << event.number;
}

rc::Gen<Event> any_event() {
  const auto kind = rc::gen::weightedElement<Event>({{10, {"add", &History::add}},
                                                     {2, {"del", &History::del}},
                                                     {2, {"lose", &History::lose}},
                                                     {1, {"collect", &History::collect}},
                                                     {3, {"kill_add", &History::kill_add}},
                                                     {2, {"kill_del", &History::kill_del}},
                                                     {1, {"kill_collect", &History::kill_collect}},
                                                     {4, {"reconfigure", &History::reconfigure}},
                                                     {2, {"sync", &History::sync}},
                                                     {2, {"sync_services", &History::sync_services}},
                                                     {2, {"add_foreign_rule", &History::add_foreign_rule}},
                                                     {3, {"save_firewall", &History::save_firewall}},
                                                     {2, {"restore_firewall", &History::restore_firewall}},
                                                     {1, {"flush", &History::flush}},
                                                     {1, {"lose_leases", &History::lose_leases}},
                                                     {1, {"reboot", &History::reboot}}});
  const auto numbered = [](Event event, int number) { return Event{event.name, event.play, number}; };
  return rc::gen::apply(numbered, kind, rc::gen::resize(rc::kNominalSize, rc::gen::inRange(1, 90)));
}

using Model = BackendTest;
ON_BOTH_BACKENDS(Model);

TEST_P(Model, NoHistoryBreaksAnInvariantOrLeavesATrace) {
  // Shrinking would reboot the node hundreds of times, until the lab itself gives out and hides the cause.
  setenv("RC_PARAMS", "seed=20 max_success=5 noshrink=1", 0);
  const Json config = network(pool_of(History::capacity));
  History{outside, node, config}.wind_up();
  const Footprint used = node.footprint();
  // rapidcheck would report a failure from a second run of the history, in which a race may not recur. So
  // faults go to gtest as they happen.
  const bool held = rc::check([&] {
    const auto events = *rc::gen::container<std::vector<Event>>(30, any_event());
    RC_ASSERT(!HasFailure());
    History history{outside, node, config};
    std::ostringstream played;
    for (const Event& event : events) {
      played << event << ", ";
      SCOPED_TRACE(played.str());
      EXPECT_NO_THROW(std::invoke(event.play, history, event.number));
      EXPECT_NO_THROW(history.check_invariants());
      RC_ASSERT(!HasFailure());
    }
    SCOPED_TRACE(played.str());
    EXPECT_NO_THROW(history.wind_up());
    EXPECT_TRUE(node.has_footprint(used));
  });
  EXPECT_TRUE(held);
}

}  // namespace
}  // namespace kubenet::lab
