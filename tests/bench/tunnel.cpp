#include "tcp_meter.hpp"

namespace kubenet::lab::bench {
namespace {

enum class Way {
  direct,
  tunnel,
  plain_vxlan,  // made by hand, on nodes with the rules of their network
  bare_vxlan,   // and on nodes without any rule, connection tracking or bridge netfilter
};

// Two nodes on one link, with a pod each.
class NodePair {
 public:
  NodePair(const Rig& rig, Way way)
      : way_(way),
        first_(2 + 2 * static_cast<int>(way)),
        nodes_{Node{rig.outside, Backend::nft, first_}, Node{rig.outside, Backend::nft, first_ + 1}} {
    for (const int side : {0, 1}) {
      const bool is_by_hand = way == Way::plain_vxlan || way == Way::bare_vxlan;
      is_by_hand ? make_vxlan(side) : write_records(side);
      nodes_.at(side).add(pods_.at(side), config(rig, side));
    }
  }

  [[nodiscard]] TcpMeter connect() const { return {pods_[0], pods_[1]}; }

 private:
  [[nodiscard]] std::string range(int side) const { return fmt::format("10.244.{}.0/24", first_ + side); }

  [[nodiscard]] Json config(const Rig& rig, int side) const {
    const bool has_rules = way_ != Way::bare_vxlan;
    return patched(rig.config(), {{"ipMasq", has_rules},
                                  {"forwardAccept", has_rules},
                                  {"bridgeNetfilter", has_rules},
                                  {"nonMasqueradeCIDRs", Json::array({range(1 - side)})},
                                  {"mtu", way_ == Way::direct ? 1500 : 1450},
                                  {"ipam", host_local({range(side)})}});
  }

  // As an agent would. The first ADD then sets up the route and the tunnel.
  void write_records(int side) const {
    const Node& node = nodes_.at(side);
    const std::string& other = nodes_.at(1 - side).address();
    const Path folder = node.file("/var/lib/cni") / "kubenet";
    const Json peer{{"pods", range(1 - side)}, {"via", other}, {"endpoint", other}};
    put_file(folder / "peers.json", Json{{"version", 1}, {"peers", Json::array({peer})}}.dump());
    if (way_ == Way::direct) return;
    const Json tunnel{{"version", 1},
                      {"mode", "always"},
                      {"port", 4789},
                      {"addresses", Json::array({node.address()})},
                      {"carriers", Json::array({"IPv4"})},
                      {"podRanges", Json::array({range(side)})}};
    put_file(folder / "tunnel.json", tunnel.dump());
  }

  void make_vxlan(int side) const {
    nodes_.at(side).ip(fmt::format(R"(
        link add vx address 02:00:00:00:01:0{0} mtu 1450 up type vxlan id 1 dstport 4789 local {2} remote {3} nolearning
        address add 172.16.0.{0}/24 dev vx
        neighbour add 172.16.0.{1} lladdr 02:00:00:00:01:0{1} dev vx
        route add {4} via 172.16.0.{1})",
                                   1 + side, 2 - side, nodes_.at(side).address(),
                                   nodes_.at(1 - side).address(), range(1 - side)));
  }

  Way way_;
  int first_;
  std::array<Node, 2> nodes_;
  std::array<Pod, 2> pods_;
};

}  // namespace

void measure_tunnel(int rounds) {
  const Rig rig;
  const std::array pairs{NodePair{rig, Way::direct}, NodePair{rig, Way::tunnel},
                         NodePair{rig, Way::plain_vxlan}, NodePair{rig, Way::bare_vxlan}};
  std::array meters{pairs[0].connect(), pairs[1].connect(), pairs[2].connect(), pairs[3].connect()};
  for (int i = 0; i < 50 * rounds; ++i) {
    for (TcpMeter& meter : meters) meter.sample();
  }
  fmt::print(
      "\n| node to node | direct | tunnel | plain VXLAN | bare VXLAN | tunnel to plain | tunnel to bare |\n"
      "|---|--:|--:|--:|--:|--:|--:|\n");
  for (const auto& measure : tcp_measures) {
    const auto of = [&](Way way) { return median(meters.at(static_cast<std::size_t>(way)).*measure.second); };
    fmt::print("| {} | {:.2f} | {:.2f} | {:.2f} | {:.2f} | {:.2f}x | {:.2f}x |\n", measure.first,
               of(Way::direct), of(Way::tunnel), of(Way::plain_vxlan), of(Way::bare_vxlan),
               of(Way::tunnel) / of(Way::plain_vxlan), of(Way::tunnel) / of(Way::bare_vxlan));
  }
}

}  // namespace kubenet::lab::bench
