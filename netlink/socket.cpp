#include "kubenet/netlink/socket.hpp"

#include "message.hpp"

#include <sys/socket.h>
#include <unistd.h>

namespace kubenet::netlink {
namespace {

int set_option(int fd, int level, int option, int value) {
  return setsockopt(fd, level, option, &value, sizeof value);
}

void for_each_message(std::span<std::uint8_t> run, const auto& visit) {
  auto left = std::ssize(run);
  for (auto* at = reinterpret_cast<nlmsghdr*>(run.data()); NLMSG_OK(at, left); at = NLMSG_NEXT(at, left))
    visit(*at);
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
  const int protocol = bus == Bus::route ? NETLINK_ROUTE : NETLINK_NETFILTER;
  Socket socket{FileDescriptor{::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol)}};
  const sockaddr_nl any_port{.nl_family = AF_NETLINK};  // a socket without a port gets no events
  if (!socket.file_ ||
      bind(socket.fd(), reinterpret_cast<const sockaddr*>(&any_port), sizeof any_port) != 0) {
    return fail_errno("open a netlink socket");
  }
  set_option(socket.fd(), SOL_NETLINK, NETLINK_CAP_ACK, 1);
  set_option(socket.fd(), SOL_NETLINK, NETLINK_EXT_ACK, 1);
  // This lets dumps be filtered. Linux has it from 4.20.
  if (bus == Bus::route && set_option(socket.fd(), SOL_NETLINK, NETLINK_GET_STRICT_CHK, 1) != 0 &&
      errno != ENOPROTOOPT)
    return fail_errno("open a netlink socket");
  return socket;
}

Status Socket::request(const Message& message, const Handler& handler) {
  return exchange(message.bytes(), handler);
}

Status Socket::exchange(Bytes messages, const Handler& handler) {
  std::vector<std::uint8_t> numbered{messages.begin(), messages.end()};
  for_each_message(numbered, [sequence = ++sequence_](nlmsghdr& message) { message.nlmsg_seq = sequence; });
  TRY(send(numbered));
  Status outcome = await_outcome(handler);
  // A batch reports each message that failed, and a full queue would lose the next request's reply.
  while (!outcome && ignoring(receive([](const nlmsghdr&) {}), ENOBUFS, EMSGSIZE)) {
  }
  return outcome;
}

Status Socket::await_outcome(const Handler& handler) {
  std::optional<Status> outcome;
  bool interrupted = false;
  const Handler take = [&](const nlmsghdr& reply) {
    if (reply.nlmsg_seq != sequence_ || outcome) return;
    interrupted |= (reply.nlmsg_flags & NLM_F_DUMP_INTR) != 0;
    if (reply.nlmsg_type == NLMSG_ERROR || reply.nlmsg_type == NLMSG_DONE) {
      outcome = outcome_of(reply);
    } else if (handler) {
      handler(reply);
    }
  };
  // An overflow loses a batch's later errors, but not the first, which matters.
  while (!outcome) TRY(ignoring(receive(take), ENOBUFS));
  return *outcome && interrupted ? system_failure(EINTR, "finish a listing that the kernel keeps changing")
                                 : *outcome;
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
  const ssize_t size = recv(fd(), buffer_->data(), buffer_->size(), MSG_DONTWAIT | MSG_TRUNC);
  if (size < 0) return fail_errno("receive from the kernel");
  if (static_cast<std::size_t>(size) > buffer_->size())
    return system_failure(EMSGSIZE, "receive from the kernel");
  for_each_message(std::span{*buffer_}.first(size), handler);
  return {};
}

Status Socket::subscribe(int group) {
  if (set_option(fd(), SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, group) != 0)
    return fail_errno("subscribe to the kernel's events");
  return {};
}

}  // namespace kubenet::netlink
