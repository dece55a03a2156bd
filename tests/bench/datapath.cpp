#include "bench.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

namespace kubenet::lab::bench {
namespace {

// Two pods on a node of their own. One thread plays both, so the scheduler has no part in the result.
class PodPair {
 public:
  PodPair(const Rig& rig, int node_number, bool by_reference)
      : node_(rig.outside, Backend::nft, node_number) {
    node_.move_in();
    node_.set_sysctl("bridge/bridge-nf-call-iptables", "1");
    for (Pod& pod : pods_)
      by_reference ? rig.add_with_reference(pod, rig.config()) : rig.add(pod, rig.config());
    stream_.emplace(Stream::open({pods_[0], pods_[1].address(), pods_[1]}).value());
    for (const Socket* end : {&stream_->client, &stream_->server})
      end->set_option(IPPROTO_TCP, TCP_NODELAY, 1);
  }

  void sample() {
    constexpr int count = 500;
    const double bulk = milliseconds_of([&] {
      for (int i = 0; i < count; ++i) pass(stream_->client, stream_->server, buffer_.size());
    });
    const double chatter = milliseconds_of([&] {
      for (int i = 0; i < count; ++i) {
        pass(stream_->client, stream_->server, 1);
        pass(stream_->server, stream_->client, 1);
      }
    });
    gigabits.push_back(static_cast<double>(count * buffer_.size()) * 8 / bulk / 1e6);
    round_trips.push_back(chatter * 1000 / count);
  }

  Samples gigabits;
  Samples round_trips;

 private:
  void pass(const Socket& from, const Socket& to, std::size_t size) {
    for (std::size_t sent = 0, received = 0; received < size;) {
      if (sent < size) sent += std::max<ssize_t>(send(from.fd(), buffer_.data(), size - sent, 0), 0);
      received += std::max<ssize_t>(recv(to.fd(), buffer_.data(), size - received, 0), 0);
    }
  }

  Node node_;
  std::array<Pod, 2> pods_;
  std::optional<Stream> stream_;
  std::vector<char> buffer_ = std::vector<char>(64 << 10);
};

}  // namespace

void measure_datapath(int rounds) {
  const Rig rig;
  PodPair ours{rig, 2, false};
  PodPair theirs{rig, 3, true};
  for (int i = 0; i < 50 * rounds; ++i) {
    ours.sample();
    theirs.sample();
  }
  fmt::print("\n| pod to pod | kubenet | reference | ratio |\n|---|--:|--:|--:|\n");
  for (const auto& [label, samples] : {std::pair{"TCP throughput, Gbit/s", &PodPair::gigabits},
                                       {"TCP round trip, µs", &PodPair::round_trips}}) {
    fmt::print("| {} | {:.2f} | {:.2f} | {:.2f}x |\n", label, median(ours.*samples), median(theirs.*samples),
               median(ours.*samples) / median(theirs.*samples));
  }
}

}  // namespace kubenet::lab::bench
