#include "kubenet/netlink/socket.hpp"

#include "message.hpp"

#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <sys/socket.h>
#include <unistd.h>

namespace kubenet::netlink {
namespace {

int set_option(int fd, int level, int option, int value) {
  return setsockopt(fd, level, option, &value, sizeof value);
}

// The kernel's own words on why it refused.
std::string explanation_in(const nlmsghdr& reply) {
  if (reply.nlmsg_type != NLMSG_ERROR || (reply.nlmsg_flags & NLM_F_ACK_TLVS) == 0) return {};
  return Reply<nlmsgerr>{reply}.attributes.text(NLMSGERR_ATTR_MSG);
}

}  // namespace

Status outcome_of(const nlmsghdr& reply) {
  const int code = value_of<int>(payload_of(reply)).value_or(0);
  if (code >= 0) return {};
  Failure failure = system_failure(-code, "");
  if (const std::string why = explanation_in(reply); !why.empty()) {
    failure.value().message += fmt::format(" ({})", why);
  }
  return failure;
}

Result<Socket> Socket::open(Bus bus) {
  Handle handle{nl_socket_alloc(), nl_socket_free};
  if (!handle) throw std::bad_alloc();
  if (nl_connect(handle.get(), bus == Bus::route ? NETLINK_ROUTE : NETLINK_NETFILTER) < 0) {
    return fail_errno("open a netlink socket");
  }
  Socket socket{std::move(handle)};
  socket.buffer_ = std::make_unique_for_overwrite<Buffer>();
  set_option(socket.fd(), SOL_NETLINK, NETLINK_CAP_ACK, 1);
  set_option(socket.fd(), SOL_NETLINK, NETLINK_EXT_ACK, 1);
  if (bus == Bus::route)
    set_option(socket.fd(), SOL_NETLINK, NETLINK_GET_STRICT_CHK, 1);  // lets dumps be filtered
  return socket;
}

Status Socket::request(const Message& message, const Handler& handler) {
  return exchange(message.bytes(), handler);
}

Status Socket::exchange(Bytes messages, const Handler& handler) {
  TRY(send(messages));
  std::optional<Status> outcome;
  bool interrupted = false;
  while (!outcome) {
    TRY(receive([&](const nlmsghdr& reply) {
      interrupted |= (reply.nlmsg_flags & NLM_F_DUMP_INTR) != 0;
      if (reply.nlmsg_type != NLMSG_ERROR && reply.nlmsg_type != NLMSG_DONE) {
        if (handler) handler(reply);
      } else if (!outcome) {
        outcome = outcome_of(reply);
      }
    }));
  }
  if (!*outcome) discard_pending();  // a batch reports each message that failed
  return *outcome && interrupted ? system_failure(EINTR, "a netlink dump met a change") : *outcome;
}

Status Socket::send(Bytes messages) {
  // A batch must go in one datagram. Only the machine's root may exceed net.core.wmem_max.
  constexpr int always_fits = 16384;
  if (const int size = static_cast<int>(messages.size()); size > always_fits) {
    if (set_option(fd(), SOL_SOCKET, SO_SNDBUFFORCE, size) != 0)
      set_option(fd(), SOL_SOCKET, SO_SNDBUF, size);
  }
  iovec piece{const_cast<std::uint8_t*>(messages.data()), messages.size()};
  const msghdr envelope{.msg_iov = &piece, .msg_iovlen = 1};
  if (TEMP_FAILURE_RETRY(sendmsg(fd(), &envelope, 0)) >= 0) return {};
  if (errno == EMSGSIZE)
    return fail_errno("send {} bytes to the kernel, more than net.core.wmem_max allows", messages.size());
  return fail_errno("send to the kernel");
}

Status Socket::receive(const Handler& handler) {
  // The kernel answers while it is being asked, so waiting could only ever hang.
  ssize_t size = 0;
  do {
    size = recv(fd(), buffer_->data(), buffer_->size(), MSG_DONTWAIT | MSG_TRUNC);
  } while (size < 0 && errno == ENOBUFS);  // later replies were lost; the first, which matters, was not
  if (size < 0) return fail_errno("receive from the kernel");
  if (static_cast<std::size_t>(size) > buffer_->size())
    return system_failure(EMSGSIZE, "receive from the kernel");
  int left = static_cast<int>(size);
  for (auto* at = reinterpret_cast<nlmsghdr*>(buffer_->data()); nlmsg_ok(at, left) != 0;
       at = nlmsg_next(at, &left)) {
    handler(*at);
  }
  return {};
}

Status Socket::subscribe(int group) {
  if (nl_socket_add_membership(handle_.get(), group) < 0)
    return fail_errno("subscribe to the kernel's events");
  return {};
}

int Socket::fd() const {
  return nl_socket_get_fd(handle_.get());
}

void Socket::discard_pending() {
  while (receive([](const nlmsghdr&) {})) {
  }
}

}  // namespace kubenet::netlink
