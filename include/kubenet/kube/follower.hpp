#pragma once

#include "kubenet/kube/http.hpp"
#include "kubenet/kube/metrics.hpp"
#include "kubenet/kube/mirror.hpp"

#include <set>

namespace kubenet::kube {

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

  // A server that refuses a watch often says 200 first. One that sends no event is believed after this time.
  Duration watch_trial = std::chrono::seconds{1};

  // A server that was away this long may be back from a backup, and would keep silent on a version that it
  // has yet to reach.
  Duration longest_absence = std::chrono::minutes{1};

  std::size_t page_items = 250;
  std::size_t page_bytes = 16 * mebibyte;
  std::size_t event_bytes = 8 * mebibyte;  // etcd refuses objects over 1.5 MiB

  // A list that goes beyond either is taken to have no end.
  Duration list_time = std::chrono::minutes{5};  // for which a continue token usually lasts
  std::size_t list_items = 200'000;

  // The pace while nothing fails. What a watch sends is counted in blocks of 4 KiB, and an event is one more.
  Throttle pages{Duration{200}, 20};
  Throttle watches{Duration{1000}, 8};
  Throttle blocks{std::chrono::microseconds{500}, 10'000};
};

// How a Follower stands with the server.
struct Contact {
  std::optional<std::chrono::sys_seconds> last;
  std::string failure;      // empty unless requests keep failing
  bool is_refused = false;  // for who it is, or for what it may do
};

// Keeps a replica equal to a collection: lists it page by page, then watches it from the list's version.
// Contact is a complete list, a good event, or a watch that has passed its trial.
class Follower {
 public:
  Follower(Collection collection, CredentialSource source, Replica& replica, ApiMetrics metrics,
           FollowerLimits limits = {});

  // The listener is called at once, and then by run() at each contact and each failure.
  void tell(std::function<void(const Contact&)> listener);

  // Outlasts every failure.
  void run(const std::stop_token& stop);

 private:
  struct Listing {
    Clock::time_point deadline;
    std::size_t items = 0;
    std::string continue_token;
    std::set<std::size_t> past_tokens;  // as hashes
  };

  Status list_page(const std::stop_token& stop);
  Status take_page(std::string_view text);
  Status watch(const std::stop_token& stop);
  Status take_event(std::string_view line);
  Status get(HttpRequest request, const BodyReader& read, const std::stop_token& stop);
  Failure obey(const Refusal& refusal);
  void refresh_credentials();
  void note_contact();
  void note_watch_contact();
  void note_failure(const Error& error, bool of_watch, Duration pause);
  void start_over();

  Collection collection_;
  CredentialSource source_;
  Replica& replica_;
  ApiMetrics metrics_;
  FollowerLimits limits_;
  HttpClient client_;
  Credentials credentials_;

  std::string version_;             // to watch from; empty while a list is needed
  std::optional<Listing> listing_;  // between its pages
  std::size_t page_items_;
  Backoff backoff_;
  Duration retry_after_{};
  std::optional<Clock::time_point> live_since_;
  std::optional<Clock::time_point> failing_since_;

  std::function<void(const Contact&)> listener_ = [](const Contact&) {};
  Contact contact_;
  unsigned failures_ = 0;     // in a row
  bool watch_fails_ = false;  // so that a good list does not end the row
};

}  // namespace kubenet::kube
