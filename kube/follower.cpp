#include "kubenet/kube/follower.hpp"

#include "kubenet/base/log.hpp"

namespace kubenet::kube {

Follower::Follower(Collection collection, CredentialSource source, Replica& replica, ApiMetrics metrics,
                   FollowerLimits limits)
    : collection_(std::move(collection)),
      source_(std::move(source)),
      replica_(replica),
      metrics_(metrics),
      limits_(limits),
      backoff_(limits.first_pause, limits.longest_pause) {}

void Follower::run(const std::stop_token& stop) {
  while (true) {
    if (failing_since_ && Clock::now() - *failing_since_ > limits_.longest_absence) version_.clear();
    const bool listing = version_.empty();
    const Status status = in_context(listing ? list_page(stop) : watch(stop), "{} {}",
                                     listing ? "list" : "watch", collection_.resource);
    if (stop.stop_requested()) return;
    if (status && listing) continue;

    // A watch that ended well pauses too, or a server that ends each at once would be flooded.
    const Duration pause = backoff_.next() + std::exchange(retry_after_, {});
    if (!status) note_failure(status.error(), pause);
    rest(pause, stop);
  }
}

Status Follower::list_page(const std::stop_token& stop) {
  std::string body;
  const auto collect = [&](std::string_view piece) -> Status {
    if (body.size() + piece.size() <= limits_.page_bytes) {
      body += piece;
      return {};
    }
    limits_.page_items = (limits_.page_items + 1) / 2;
    return fail(Errc::decode, "a page is longer than {} bytes", limits_.page_bytes);
  };
  // Without a resourceVersion the list is the latest. A cached one could undo a change already enforced.
  TRY(get({.parameters = {{"limit", std::to_string(limits_.page_items)}, {"continue", continue_token_}},
           .timeout = limits_.page_time},
          collect, stop));

  const std::string asked_with = std::exchange(continue_token_, {});  // after a bad page, begin anew
  if (asked_with.empty()) replica_.start_list();
  const ListPage page = TRY(read_list_page(body, [&](const ApiObject& item) { replica_.add_listed(item); }));
  if (!asked_with.empty() && page.continue_token == asked_with) {
    return fail(Errc::decode, "the server repeats its continue token");
  }
  note_contact();
  continue_token_ = page.continue_token;
  if (!continue_token_.empty()) return {};

  version_ = page.resource_version;
  replica_.finish_list();
  metrics_.lists.Increment();
  log::info("listed {} at version {}", collection_.resource, version_);
  return {};
}

Status Follower::watch(const std::stop_token& stop) {
  const auto lifetime = std::chrono::ceil<std::chrono::seconds>(jittered(limits_.watch_time));
  const Clock::time_point start = Clock::now();
  bool established = false;
  LineSplitter lines{limits_.event_bytes};
  const auto read = [&](std::string_view piece) {
    if (!std::exchange(established, true)) {
      metrics_.watches.Increment();
      replica_.set_live(true);
    }
    note_contact();
    Status status = lines.feed(piece, [this](std::string_view line) { return take_event(line); });
    // A change that cannot be read must not be skipped, and would only be sent again.
    if (!status && status.error().code != Errc::unavailable) start_over();
    return status;
  };
  Status status = get({.parameters = {{"watch", "true"},
                                      {"resourceVersion", version_},
                                      {"allowWatchBookmarks", "true"},
                                      {"timeoutSeconds", std::to_string(lifetime.count())}},
                       .timeout = lifetime + limits_.watch_grace},
                      read, stop);
  if (established && Clock::now() - start > limits_.longest_pause) backoff_.reset();
  if (status) note_contact();
  return status;
}

Status Follower::take_event(std::string_view line) {
  using Type = WatchEvent::Type;
  const WatchEvent event = TRY(read_watch_event(line));
  switch (event.type) {
    case Type::added:
    case Type::modified: replica_.put({event.key, *event.object}); break;
    case Type::deleted: replica_.erase(event.key); break;
    case Type::bookmark: break;
    case Type::error: return obey(event.refusal);
  }
  version_ = event.resource_version;
  backoff_.reset();
  metrics_.events.Increment();
  return {};
}

Status Follower::get(HttpRequest request, const BodyReader& read, const std::stop_token& stop) {
  refresh_credentials();
  request.path = "/api/v1/" + collection_.resource;
  request.parameters.emplace_back("fieldSelector", collection_.field_selector);
  const HttpResponse response = TRY(client_.get(credentials_, request, read, stop));
  if (response.status == http_ok) return {};
  Refusal refusal = read_refusal(response.status, response.complaint);
  refusal.retry_after = std::max(refusal.retry_after, response.retry_after);
  return obey(refusal);
}

Failure Follower::obey(const Refusal& refusal) {
  constexpr long bad_request = 400;  // as for a continue token that this server cannot decode
  retry_after_ = std::min(refusal.retry_after, limits_.longest_retry_after);
  if (refusal.version_unknown || refusal.code == bad_request) start_over();
  return fail(Errc::unavailable, "{}", refusal);
}

void Follower::refresh_credentials() {
  if (Result<Credentials> fresh = source_()) {
    credentials_ = std::move(*fresh);
  } else {
    log::warn("{}; the last credentials stay in use", fresh.error().message);
  }
}

void Follower::note_contact() {
  metrics_.last_contact.SetToCurrentTime();
  if (std::exchange(failing_since_, std::nullopt)) log::info("following {} again", collection_.resource);
}

void Follower::note_failure(const Error& error, Duration pause) {
  if (!failing_since_) failing_since_ = Clock::now();
  replica_.set_live(false);
  metrics_.errors.Increment();
  log::warn("{}; trying again in {} ms", error.message, pause.count());
}

void Follower::start_over() {
  version_.clear();
  continue_token_.clear();
}

}  // namespace kubenet::kube
