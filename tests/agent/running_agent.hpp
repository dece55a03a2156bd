#pragma once

#include "support/lab.hpp"

namespace kubenet::lab {

inline const Path agent_conflist = "/etc/cni/net.d/10-kubenet.conflist";

// `kubenetctl agent` on a node. Its log is printed if the test has failed.
class RunningAgent {
 public:
  RunningAgent(const Node& node, const Arguments& flags, Environment environment = {});
  RunningAgent(const RunningAgent&) = delete;
  RunningAgent& operator=(const RunningAgent&) = delete;
  ~RunningAgent();

  // The status is 0 while nothing listens.
  struct Page {
    long status = 0;
    std::string text;
  };
  [[nodiscard]] Page get(const std::string& path) const;

  // The value of a series such as `gates` or `errors_total{source="sync"}`; -1 if there is none.
  [[nodiscard]] double metric(const std::string& series) const;

  [[nodiscard]] bool becomes_ready() const;
  [[nodiscard]] bool comes_to_be_unready_for(std::string_view words) const;
  [[nodiscard]] bool comes_to_report(const std::string& series, double value) const;
  [[nodiscard]] bool comes_to_log(std::string_view words) const;

  // Waits until a sync that began after this call has ended. Needs a short --sync-period.
  void await_sync() const;

  // Adds a pod as a runtime would, with the plugin and the config that the agent published.
  [[nodiscard]] Pod add_pod() const;

  // Sends SIGTERM, and expects a clean end.
  void stop();

  Process process;

 private:
  const Node& node_;
};

// The request that a runtime makes of the config that the agent published.
Json published_config(const Node& node);

// Whether a first packet from `source` gets through the load balancer's address to the pod.
bool admits(const Outside& outside, const std::string& source, const Pod& pod);

}  // namespace kubenet::lab
