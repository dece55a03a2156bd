#pragma once

#include "kubenet/kube/http.hpp"
#include "kubenet/kube/metrics.hpp"
#include "kubenet/kube/mirror.hpp"

namespace kubenet::kube {

// Objects of the core API group, in all namespaces.
struct Collection {
  std::string resource;        // such as "services"
  std::string field_selector;  // every object if empty
};

// Asked before every request, since tokens and certificates rotate.
using CredentialSource = std::function<Result<Credentials>()>;

struct FollowerLimits {
  Duration first_pause{100};
  Duration longest_pause = std::chrono::seconds{10};
  Duration longest_retry_after = std::chrono::minutes{5};
  Duration page_time = std::chrono::seconds{70};  // the server gives up at 60

  // The server is asked to end a watch within watch_time. One that outlasts that by watch_grace is dead.
  Duration watch_time = std::chrono::seconds{90};
  Duration watch_grace = std::chrono::seconds{10};

  // A server that was away this long may be back from a backup, and would keep silent on a version that it
  // has yet to reach.
  Duration longest_absence = std::chrono::minutes{1};

  std::size_t page_items = 250;
  std::size_t page_bytes = 16 * mebibyte;
  std::size_t event_bytes = 8 * mebibyte;  // etcd refuses objects over 1.5 MiB
};

// Keeps a replica equal to a collection: lists it page by page, then watches it from the list's version.
class Follower {
 public:
  Follower(Collection collection, CredentialSource source, Replica& replica, ApiMetrics metrics,
           FollowerLimits limits = {});

  // Outlasts every failure.
  void run(const std::stop_token& stop);

 private:
  Status list_page(const std::stop_token& stop);
  Status watch(const std::stop_token& stop);
  Status take_event(std::string_view line);
  Status get(HttpRequest request, const BodyReader& read, const std::stop_token& stop);
  Failure obey(const Refusal& refusal);
  void refresh_credentials();
  void note_contact();
  void note_failure(const Error& error, Duration pause);
  void start_over();

  Collection collection_;
  CredentialSource source_;
  Replica& replica_;
  ApiMetrics metrics_;
  FollowerLimits limits_;
  HttpClient client_;
  Credentials credentials_;

  std::string version_;         // to watch from; empty while a list is needed
  std::string continue_token_;  // of the list in progress
  Backoff backoff_;
  Duration retry_after_{};
  std::optional<Clock::time_point> failing_since_;
};

}  // namespace kubenet::kube
