#pragma once

#include "kubenet/ctl/agent/agent.hpp"
#include "kubenet/ctl/agent/metrics.hpp"
#include "kubenet/kube/cluster.hpp"
#include "kubenet/node/ops/sync.hpp"

namespace kubenet::agent {

// The cluster as far as it is known.
struct ClusterView {
  kube::Bell changed;
  kube::ServiceMirror services{kube::summarise_service, changed};
  kube::NodeMirror nodes{kube::summarise_node, changed};
};

// The agent's work on the node: publishes the plugin and its config, syncs, and collects dead pods.
class Reconciler {
 public:
  Reconciler(AgentOptions options, Node node, ClusterView& cluster, Metrics& metrics);

  // A pass follows each change in the cluster, and a thorough one each sync period.
  void run(const std::stop_token& stop);

  // For any thread. Neither depends on the API server once its lists have come.
  [[nodiscard]] Status health() const;
  [[nodiscard]] Status readiness() const;

 private:
  // What a pass works from. Absent parts are not known yet.
  struct Inputs {
    std::vector<Cidr> pod_ranges;
    std::uint64_t services_revision = 0;
    std::optional<std::vector<Peer>> peers;

    bool operator==(const Inputs&) const = default;
  };

  [[nodiscard]] Inputs read_inputs();
  [[nodiscard]] std::vector<Peer> read_peers(std::span<const Cidr> own_ranges);
  [[nodiscard]] ServiceGates read_services();
  [[nodiscard]] Status awaited(const Inputs& inputs) const;

  Status pass(const Inputs& inputs, bool thorough);
  Status publish_files(const Inputs& inputs);
  Status sync_node(SyncRequest request, const Inputs& inputs);
  Status collect(std::span<const NetworkSettings> networks);
  void note_outcome(const Status& outcome, const Inputs& inputs);

  AgentOptions options_;
  Node node_;
  ClusterView& cluster_;
  SyncMetrics metrics_;

  Inputs last_;  // of the last pass
  bool last_failed_ = false;
  std::vector<std::string> peer_problems_;  // logged already

  mutable std::mutex mutex_;
  std::optional<kube::Clock::time_point> busy_since_;
  Status readiness_ = fail(Errc::unavailable, "the first sync has not ended");
};

}  // namespace kubenet::agent
