#pragma once

#include "kubenet/base/file.hpp"
#include "kubenet/base/ip.hpp"

#include <functional>
#include <memory>

struct nlmsghdr;

namespace kubenet::netlink {

class Message;

enum class Bus { route, netfilter };

// A netlink socket. It stays in the namespace that it was opened in.
class Socket {
 public:
  using Handler = std::function<void(const nlmsghdr&)>;

  static Result<Socket> open(Bus bus);

  // Sends a request and hands each reply to `handler`. Errors carry errno and the kernel's explanation.
  Status request(const Message& message, const Handler& handler = {});

  // The same for ready-made messages, of which the last to be answered asks for an acknowledgement or a dump.
  // It numbers them, and passes over late replies to earlier ones. A dump that a change has cut across ends
  // in EINTR.
  Status exchange(Bytes messages, const Handler& handler = {});

  // Collects what `parse` makes of a dump, and starts again when a change cuts across it.
  template <typename T>
  Result<std::vector<T>> dump(const Message& message,
                              const std::function<std::optional<T>(const nlmsghdr&)>& parse) {
    for (int attempts_left = 100;; --attempts_left) {
      std::vector<T> found;
      const Status status = request(message, [&](const nlmsghdr& reply) {
        if (auto value = parse(reply)) found.push_back(std::move(*value));
      });
      if (status) return found;
      if (!failed_with(status, EINTR) || attempts_left == 0) return Failure{status.error()};
    }
  }

  Status send(Bytes messages);

  // Hands over the messages of one datagram, acknowledgements and errors included. Never waits: it fails
  // with EAGAIN when none is left. ENOBUFS says that the queue overflowed and messages were lost. The socket
  // stays usable, but loses more until it has been read empty, so a subscriber does that and then looks for
  // itself.
  Status receive(const Handler& handler);

  // Events carry the numbers of other programs' requests, so ask through another socket.
  Status subscribe(int group);
  [[nodiscard]] int fd() const { return file_.get(); }

 private:
  using Buffer = std::array<std::uint8_t, 32768>;  // the largest datagram that a dump produces
  explicit Socket(FileDescriptor file) : file_(std::move(file)) {}

  Status await_outcome(const Handler& handler);

  FileDescriptor file_;
  std::unique_ptr<Buffer> buffer_ = std::make_unique_for_overwrite<Buffer>();
  std::uint32_t sequence_ = 0;  // of the latest exchange
};

// The outcome that an NLMSG_ERROR or NLMSG_DONE message reports.
Status outcome_of(const nlmsghdr& reply);

}  // namespace kubenet::netlink
