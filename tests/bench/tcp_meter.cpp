#include "tcp_meter.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

namespace kubenet::lab::bench {

TcpMeter::TcpMeter(const Pod& client, const Pod& server)
    : stream_(Stream::open({client, server.address(), server}).value()) {
  for (const Socket* end : {&stream_.client, &stream_.server}) end->set_option(IPPROTO_TCP, TCP_NODELAY, 1);
}

void TcpMeter::sample() {
  constexpr int count = 500;
  const double bulk = milliseconds_of([&] {
    for (int i = 0; i < count; ++i) pass(stream_.client, stream_.server, buffer_.size());
  });
  const double chatter = milliseconds_of([&] {
    for (int i = 0; i < count; ++i) {
      pass(stream_.client, stream_.server, 1);
      pass(stream_.server, stream_.client, 1);
    }
  });
  gigabits.push_back(static_cast<double>(count * buffer_.size()) * 8 / bulk / 1e6);
  round_trips.push_back(chatter * 1000 / count);
}

void TcpMeter::pass(const Socket& from, const Socket& to, std::size_t size) {
  for (std::size_t sent = 0, received = 0; received < size;) {
    if (sent < size) sent += std::max<ssize_t>(send(from.fd(), buffer_.data(), size - sent, 0), 0);
    received += std::max<ssize_t>(recv(to.fd(), buffer_.data(), size - received, 0), 0);
  }
}

}  // namespace kubenet::lab::bench
