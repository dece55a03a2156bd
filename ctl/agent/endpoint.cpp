#include "kubenet/ctl/agent/endpoint.hpp"

#include "kubenet/base/file.hpp"
#include "kubenet/base/ip.hpp"

#include <microhttpd.h>
#include <netdb.h>

namespace kubenet::agent {
namespace {

constexpr unsigned most_clients = 16;
constexpr unsigned client_idle_seconds = 10;

Result<FileDescriptor> listen_at(const IpAddress& host, std::uint16_t port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(host.str().c_str(), std::to_string(port).c_str(), &hints, &found)) {
    return fail(Errc::config, "{}", gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address{found, freeaddrinfo};
  FileDescriptor listener{socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
  if (!listener) return fail_errno("open a socket");
  const auto set = [&](int level, int name, int value) {
    setsockopt(listener.get(), level, name, &value, sizeof value);
  };
  set(SOL_SOCKET, SO_REUSEADDR, 1);
  if (host.family() == Family::ipv6) set(IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(listener.get(), address->ai_addr, address->ai_addrlen) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return fail_errno("listen");
  }
  return listener;
}

Result<FileDescriptor> listen_at(std::string_view address) {
  const auto [host, port] = TRY(HostAndPort::parse(address));
  if (host.empty()) {
    auto both = listen_at(IpAddress{Family::ipv6}, port);
    return failed_with(both, EAFNOSUPPORT) ? listen_at(IpAddress{Family::ipv4}, port) : std::move(both);
  }
  return listen_at(TRY(IpAddress::parse_host(host == "localhost" ? "127.0.0.1" : host)), port);
}

MHD_Result send_text(MHD_Connection* connection, unsigned status, std::string text) {
  const std::unique_ptr<MHD_Response, void (*)(MHD_Response*)> response{
      MHD_create_response_from_buffer(text.size(), text.data(), MHD_RESPMEM_MUST_COPY), MHD_destroy_response};
  if (!response) return MHD_NO;
  MHD_add_response_header(response.get(), "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
  MHD_add_response_header(response.get(), "Allow", "GET, HEAD");
  return MHD_queue_response(connection, status, response.get());
}

MHD_Result answer_request(void* context, MHD_Connection* connection, const char* path, const char* method,
                          const char* /*version*/, const char* /*body*/, std::size_t* /*body_size*/,
                          void** /*state*/) {
  const auto& pages = *static_cast<const Endpoint::Pages*>(context);
  const auto page = pages.find(path);
  if (page == pages.end()) return send_text(connection, MHD_HTTP_NOT_FOUND, "no such page\n");
  if (const std::string_view verb = method; verb != "GET" && verb != "HEAD") {
    return send_text(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "only GET is served\n");
  }
  Result<std::string> text = page->second();
  if (!text)
    return send_text(connection, MHD_HTTP_SERVICE_UNAVAILABLE, printable(text.error().message) + "\n");
  return send_text(connection, MHD_HTTP_OK, std::move(*text));
}

}  // namespace

Endpoint::Endpoint(Pages pages)
    : pages_(std::make_unique<Pages>(std::move(pages))), server_(nullptr, MHD_stop_daemon) {}

Result<Endpoint> Endpoint::open(std::string_view address, Pages pages) {
  FileDescriptor listener = TRY(listen_at(address));
  Endpoint endpoint{std::move(pages)};
  // A thread for each client, so that a slow scrape does not fail a probe.
  const unsigned flags = MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC;
  endpoint.server_.reset(MHD_start_daemon(flags, 0, nullptr, nullptr, answer_request, endpoint.pages_.get(),
                                          MHD_OPTION_LISTEN_SOCKET, listener.release(),  //
                                          MHD_OPTION_CONNECTION_LIMIT, most_clients,     //
                                          MHD_OPTION_CONNECTION_TIMEOUT, client_idle_seconds,
                                          MHD_OPTION_END));
  if (!endpoint.server_) return fail_errno("start the HTTP server");
  return endpoint;
}

}  // namespace kubenet::agent
