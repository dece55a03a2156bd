#include "kubenet/netlink/link.hpp"

#include "message.hpp"

#include <poll.h>
#include <sys/socket.h>

namespace kubenet::netlink {
namespace {

bool announces_deletion(const nlmsghdr& message, LinkIndex index) {
  if (message.nlmsg_type != RTM_DELLINK) return false;
  const ifinfomsg header = Reply<ifinfomsg>{message}.header;
  // The bridge announces, in its own family, that it has lost a port.
  return header.ifi_family == AF_UNSPEC && LinkIndex{header.ifi_index} == index;
}

// The kernel announces a link's end, and then keeps its deleter waiting for some 20 times as long.
// So a child makes the request, and this process only listens. False if the child did not get that far.
Result<bool> deleted_by_child(const Message& request, LinkIndex index) {
  Socket events = TRY(Socket::open(Bus::route));
  TRY(events.subscribe(RTNLGRP_LINK));
  const FileDescriptor child = TRY(detach(events.fd(), [&] { (void)events.send(request.bytes()); }));

  constexpr int patience_ms = 10'000;
  std::array<pollfd, 2> watched{{{events.fd(), POLLIN, 0}, {child.get(), 0, 0}}};
  bool gone = false;
  while (!gone && poll(watched.data(), watched.size(), patience_ms) > 0 &&
         (watched[0].revents & POLLIN) != 0) {
    const auto note = [&](const nlmsghdr& message) { gone |= announces_deletion(message, index); };
    TRY(ignoring(events.receive(note), ENOBUFS));
  }
  return gone;
}

}  // namespace

Status delete_link(Socket& socket, const LinkName& name, Waits waits) {
  const auto link = TRY(find_link(socket, name));
  if (!link) return {};
  const Message request{RTM_DELLINK, 0, link_header(link->index)};
  if (waits == Waits::detached && deleted_by_child(request, link->index).value_or(false)) return {};
  return in_context(ignoring(socket.request(request), ENODEV), "cannot delete the link {}", name);
}

}  // namespace kubenet::netlink
