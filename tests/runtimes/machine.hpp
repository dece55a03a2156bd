#pragma once

#include "support/lab.hpp"

namespace kubenet::lab {

inline const std::string workload_image = "localhost/workload:1";

// Real runtimes on a node of the lab, by way of the script `machine`. They need root proper.
class Machine {
 public:
  explicit Machine(const Node& node);
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine();

  // A component of components.sh, with its arguments.
  void start(const Arguments& component) const;

  // containerd with these image archives, the control plane, the kubelet, and kube-proxy in that mode.
  void start_cluster(const std::string& proxy_mode, const Arguments& images = {}) const;

  // The network namespace of the kubelet's one pod that has its own, as the test can reach it.
  [[nodiscard]] Path only_pods_network() const;

  // A script that must succeed, with ctr, podman, kubectl and kubenetctl at hand.
  std::string sh(const std::string& commands, const std::string& input = "") const;
  [[nodiscard]] Process spawn(const std::string& commands, const std::string& input = "") const;

 private:
  [[nodiscard]] Command script(Arguments arguments, const std::string& input = "") const;

  const Node& node_;
  Process boot_;
};

// Packs the programs under test, and gives the archive's path.
std::string agent_image();

// Whether the workload's web page comes from there.
bool fetches(const Host& client, const std::string& address, int port, const std::string& source = "",
             Duration patience = packet_patience);

// The patience of a fetch that is expected to fail, or that will be repeated.
inline constexpr Duration briefly = 500ms;

// What the node holds for pods.
std::vector<std::string> traces_of_pods(const Node& node);

}  // namespace kubenet::lab
