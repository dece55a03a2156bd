#pragma once

#include "bench.hpp"

namespace kubenet::lab::bench {

// One connection between two pods. One thread plays both, so the scheduler has no part in the result.
class TcpMeter {
 public:
  TcpMeter(const Pod& client, const Pod& server);

  void sample();

  Samples gigabits;
  Samples round_trips;

 private:
  void pass(const Socket& from, const Socket& to, std::size_t size);

  Stream stream_;
  std::vector<char> buffer_ = std::vector<char>(64 << 10);
};

inline const std::array tcp_measures{std::pair{"TCP throughput, Gbit/s", &TcpMeter::gigabits},
                                     std::pair{"TCP round trip, µs", &TcpMeter::round_trips}};

}  // namespace kubenet::lab::bench
