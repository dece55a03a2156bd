#include "kubenet/ctl/agent/endpoint.hpp"

#include "kubenet/base/ip.hpp"
#include "kubenet/ctl/agent/url.hpp"

#include <civetweb.h>

namespace kubenet::agent {
namespace {

// In civetweb's notation, which gives other characters a meaning and so must not see the user's text.
Result<std::string> listening_port(std::string_view address) {
  const std::size_t colon = address.rfind(':');
  const auto port =
      colon == std::string_view::npos ? std::nullopt : parse_unsigned(address.substr(colon + 1));
  if (!port || *port > UINT16_MAX)
    return fail(Errc::config, "it must be ADDRESS:PORT, such as 127.0.0.1:9620");
  std::string_view host = address.substr(0, colon);
  if (host.empty()) return fmt::format("+{}", *port);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const IpAddress ip = TRY(IpAddress::parse(host == "localhost" ? "127.0.0.1" : host));
  return fmt::format("{}:{}", bracket_ipv6(ip.str()), *port);
}

int send_text(mg_connection* connection, int status, std::string_view text) {
  const std::string head = fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n"
      "Allow: GET, HEAD\r\nConnection: close\r\n\r\n",
      status, mg_get_response_code_text(connection, status), text.size());
  mg_write(connection, head.data(), head.size());
  if (std::string_view{mg_get_request_info(connection)->request_method} != "HEAD") {
    mg_write(connection, text.data(), text.size());
  }
  return status;
}

int answer_request(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  const auto& pages = *static_cast<const Endpoint::Pages*>(request.user_data);
  const auto page = pages.find(request.local_uri != nullptr ? request.local_uri : "");
  if (page == pages.end()) return send_text(connection, 404, "no such page\n");
  const std::string_view method = request.request_method;
  if (method != "GET" && method != "HEAD") return send_text(connection, 405, "only GET is served\n");
  const Result<std::string> text = page->second();
  return text ? send_text(connection, 200, *text) : send_text(connection, 503, text.error().message + "\n");
}

}  // namespace

Endpoint::Endpoint(Pages pages)
    : pages_(std::make_unique<Pages>(std::move(pages))), server_(nullptr, mg_stop) {}

Result<Endpoint> Endpoint::open(std::string_view address, Pages pages) {
  const std::string port = TRY(listening_port(address));
  // Several threads, so that a slow scrape does not fail a probe.
  auto options = std::to_array<const char*>(
      {"listening_ports", port.c_str(), "num_threads", "4", "request_timeout_ms", "5000", nullptr});
  mg_callbacks callbacks{};
  callbacks.begin_request = answer_request;

  // The library tells why it cannot listen only through its log, on the calling thread.
  static thread_local std::string first_complaint;
  first_complaint.clear();
  callbacks.log_message = [](const mg_connection* /*connection*/, const char* message) {
    if (first_complaint.empty()) first_complaint = message;
    return 1;
  };

  Endpoint endpoint{std::move(pages)};
  endpoint.server_.reset(mg_start(&callbacks, endpoint.pages_.get(), options.data()));
  if (!endpoint.server_) return fail(Errc::io, "{}", first_complaint);
  return endpoint;
}

}  // namespace kubenet::agent
