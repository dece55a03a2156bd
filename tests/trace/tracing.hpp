#pragma once

#include "ctl/helpers.hpp"

namespace kubenet::lab {

inline std::string at_port(const std::string& address, std::string_view port) {
  return fmt::format("{}:{}", must(IpAddress::parse(address)).as_host(), port);
}

// `kubenetctl trace` for an outside client, once it is ready for the packet.
inline Process waiting_trace(const Node& node, const std::string& source, const std::string& destination) {
  Process trace = node.start({{bin_folder() / "kubenetctl", "trace", source, destination, "--timeout=90s"}});
  if (!eventually([&] { return !trace.err().empty(); }) || !trace.running())
    throw std::runtime_error{trace.err()};
  return trace;
}

inline Socket listening(const Host& host, Family family, Protocol protocol = Protocol::tcp) {
  Socket socket{host, protocol, any_address(family), 80};
  if (protocol == Protocol::tcp) socket.listen();
  return socket;
}

}  // namespace kubenet::lab
