#pragma once

#include "kubenet/base/ip.hpp"
#include "support/host.hpp"

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <set>

namespace kubenet::lab {

enum class Backend { nft, legacy };
inline constexpr auto backends = spellings<Backend>({{Backend::nft, "nft"}, {Backend::legacy, "legacy"}});

// One address or range of each family.
struct DualStack {
  std::string v4;
  std::string v6;

  const std::string& operator[](Family family) const { return family == Family::ipv4 ? v4 : v6; }
};

// The rest of the world: a switch that the nodes are plugged into, and their default router.
class Outside : public Host {
 public:
  static inline const DualStack router{"192.0.2.254", "2001:db8:1::fe"};

  // Two more of its addresses, which lie beyond the router as the nodes see it.
  static inline const DualStack customer{"198.51.100.20", "2001:db8:c::20"};
  static inline const DualStack customer_range{"198.51.100.0/24", "2001:db8:c::/48"};
  static inline const DualStack stranger{"203.0.113.30", "2001:db8:d::30"};
  static inline const DualStack stranger_range{"203.0.113.0/24", "2001:db8:d::/48"};

  Outside();
};

class Pod : public Host {
 public:
  // A new namespace, with a name of its own.
  Pod();

  // From the result.
  [[nodiscard]] std::string address(Family family = Family::ipv4) const;

  std::string id;
  std::string ifname = "eth0";
  Json config;  // of its ADD
  Json result;
};

struct CallOptions {
  Environment environment;  // replaces or adds CNI_* variables
  Arguments wrapper;        // a program that runs the plugin, such as prlimit
  Path plugin;              // kubenet if empty
};

// What a plugin answered.
struct Reply : Outcome {
  explicit Reply(Outcome outcome);

  // Whether this is a well-formed error with that code, whose text has each of the words in any letter case.
  [[nodiscard]] testing::AssertionResult refused(int code, const Arguments& naming = {}) const;
  [[nodiscard]] testing::AssertionResult accepted() const;

  Json json;  // null unless standard output is one JSON value
};

// All that pods and programs can leave on a node, a line each: links, addresses, routes, qdiscs, rules of
// both back ends and of the bridge family, leases and records of attachments.
using Footprint = std::set<std::string>;

// A host with its own /run, /var/lib/cni, /etc/cni and /opt/cni, and `eth0` plugged into the outside, for
// which the test plays the container runtime. On it `iptables` and its relatives use the given back end.
class Node : public Host {
 public:
  // Node 1 has 192.0.2.1 and 2001:db8:1::1, and is where the outside sends what it has no route for.
  Node(const Outside& outside, Backend backend, int number = 1);

  // Makes this process a resident, which sees the node's files and network.
  void move_in() const;

  // For the node that this process lives on: all but the disk is lost. Its pods keep their namespaces.
  void reboot() const;

  [[nodiscard]] Backend backend() const { return backend_; }
  [[nodiscard]] const std::string& address(Family family = Family::ipv4) const { return address_[family]; }

  // How this process reaches a file of a node that it does not live on.
  [[nodiscard]] Path file(const Path& path) const { return files_->reach(path); }

  // A call of the plugin, ready to start. `pod` is null for the verbs that take none.
  [[nodiscard]] Command plugin(const std::string& verb, const Pod* pod, std::string request,
                               const CallOptions& options = {}) const;
  [[nodiscard]] Reply call(const std::string& verb, const Json& request) const;

  // DEL and CHECK get the pod's result as prevResult, if it has one.
  [[nodiscard]] Reply call(const std::string& verb, const Pod& pod, Json request,
                           const CallOptions& options = {}) const;
  [[nodiscard]] Reply check(const Pod& pod) const { return call("CHECK", pod, pod.config); }

  // These throw unless the plugin succeeds.
  Pod add(const Json& config, const CallOptions& options = {}) const;
  void add(Pod& pod, const Json& config, const CallOptions& options = {}) const;
  void del(const Pod& pod, const CallOptions& options = {}) const;

  // Drops the pod's namespace without a DEL, and waits until its veth has gone.
  void lose(const Pod& pod) const;

  [[nodiscard]] Outcome ctl(Arguments arguments, std::string input = "") const;

  // The name of the node's end of the pod's veth.
  [[nodiscard]] std::string port_of(const Pod& pod) const;

  // The chains and rules of both families in one back end, without counters: "IPv4 nat -A OUTPUT ...".
  [[nodiscard]] std::vector<std::string> rules() const { return rules(backend_); }
  [[nodiscard]] std::vector<std::string> rules(Backend backend) const;

  // The leased addresses of all networks, sorted as text.
  [[nodiscard]] std::vector<std::string> leases() const;

  [[nodiscard]] Footprint footprint() const;

  // Lists the differences on failure.
  [[nodiscard]] testing::AssertionResult has_footprint(const Footprint& expected) const;

  // Sends what is addressed to address:port to the pod's port 80, from the top of the nat chains.
  void forward(const std::string& address, Port port, const Pod& pod) const;

 private:
  void boot() const;

  Host outside_;
  Backend backend_;
  int number_;
  DualStack address_;
};

// "iptables" or "ip6tables".
std::string iptables(Family family);

}  // namespace kubenet::lab
