#include "tcp_meter.hpp"

namespace kubenet::lab::bench {
namespace {

// Two pods on a node of their own.
class PodPair {
 public:
  PodPair(const Rig& rig, int node_number, bool by_reference)
      : node_(rig.outside, Backend::nft, node_number) {
    node_.move_in();
    node_.set_sysctl("bridge/bridge-nf-call-iptables", "1");
    for (Pod& pod : pods_)
      by_reference ? rig.add_with_reference(pod, rig.config()) : rig.add(pod, rig.config());
  }

  [[nodiscard]] TcpMeter connect() const { return {pods_[0], pods_[1]}; }

 private:
  Node node_;
  std::array<Pod, 2> pods_;
};

}  // namespace

void measure_datapath(int rounds) {
  const Rig rig;
  const PodPair our_pods{rig, 2, false};
  const PodPair their_pods{rig, 3, true};
  TcpMeter ours = our_pods.connect();
  TcpMeter theirs = their_pods.connect();
  for (int i = 0; i < 50 * rounds; ++i) {
    ours.sample();
    theirs.sample();
  }
  fmt::print("\n| pod to pod | kubenet | reference | ratio |\n|---|--:|--:|--:|\n");
  for (const auto& [label, samples] : tcp_measures) {
    fmt::print("| {} | {:.2f} | {:.2f} | {:.2f}x |\n", label, median(ours.*samples), median(theirs.*samples),
               median(ours.*samples) / median(theirs.*samples));
  }
}

}  // namespace kubenet::lab::bench
