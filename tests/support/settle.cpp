// A packet crosses a veth by joining the queue of the processor that sent it, which is served in order.
// So when a marker has come through that queue, each packet ahead of it has moved on by one link.

#include "support/settle.hpp"

#include "support/host.hpp"

#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <mutex>

namespace kubenet::lab {
namespace {

// Far more than a handshake crosses, with neighbour discovery on each link and in each direction.
constexpr int most_links_crossed = 48;

// A socket that sends to itself, in a namespace where no test's rules reach it.
FileDescriptor open_marker_socket() {
  const Visit returning{"/proc/thread-self/ns/net"};
  checked(unshare(CLONE_NEWNET), "unshare");
  FileDescriptor marker{checked(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket")};
  ifreq loopback{.ifr_ifrn = {"lo"}};
  loopback.ifr_flags = IFF_UP;
  checked(ioctl(marker.get(), SIOCSIFFLAGS, &loopback), "bring lo up");
  const sockaddr_in own{.sin_family = AF_INET, .sin_port = htons(9), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  checked(bind(marker.get(), reinterpret_cast<const sockaddr*>(&own), sizeof own), "bind");
  checked(connect(marker.get(), reinterpret_cast<const sockaddr*>(&own), sizeof own), "connect");
  return marker;
}

void pass_markers_through(int processor, const FileDescriptor& marker) {
  cpu_set_t only{};
  CPU_SET(processor, &only);
  checked(sched_setaffinity(0, sizeof only, &only), "sched_setaffinity");
  for (int round = 0; round < most_links_crossed; ++round) {
    checked(send(marker.get(), nullptr, 0, 0), "send a marker");
    checked(TEMP_FAILURE_RETRY(recv(marker.get(), nullptr, 0, 0)), "receive a marker");
  }
}

}  // namespace

void settle_packets() {
  static std::mutex one_at_a_time;
  const std::scoped_lock lock{one_at_a_time};
  static const FileDescriptor marker = open_marker_socket();
  cpu_set_t usable{};
  checked(sched_getaffinity(0, sizeof usable, &usable), "sched_getaffinity");
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (CPU_ISSET(processor, &usable)) pass_markers_through(processor, marker);
  }
  checked(sched_setaffinity(0, sizeof usable, &usable), "sched_setaffinity");
}

}  // namespace kubenet::lab
