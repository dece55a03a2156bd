#include "kubenet/kube/follower.hpp"

#include "kubenet/base/log.hpp"

namespace kubenet::kube {
namespace {

// A watch goes on from where it was if the server is busy or restarting, or if a sound connection broke.
// After any other failure the same watch might fail for ever, and hide every change.
bool may_resume_after(const Error& error, bool was_sound) {
  if (error.code == Errc::try_again || error.system == ECONNREFUSED) return true;
  return was_sound && error.code == Errc::io && error.system != ETIMEDOUT;
}

}  // namespace

Follower::Follower(Collection collection, CredentialSource source, Replica& replica, ApiMetrics metrics,
                   FollowerLimits limits)
    : collection_(std::move(collection)),
      source_(std::move(source)),
      replica_(replica),
      metrics_(metrics),
      limits_(limits),
      page_items_(limits.page_items),
      backoff_(limits.first_pause, limits.longest_pause) {}

void Follower::tell(std::function<void(const Contact&)> listener) {
  listener_ = std::move(listener);
  listener_(contact_);
}

void Follower::run(const std::stop_token& stop) {
  while (true) {
    if (failing_since_ && Clock::now() - *failing_since_ > limits_.longest_absence) version_.clear();
    const bool listing = version_.empty();
    const Status status = in_context(listing ? list_page(stop) : watch(stop), "cannot {} {}",
                                     listing ? "list" : "watch", collection_.resource);
    if (stop.stop_requested()) return;
    if (status) continue;

    // Only lasting success forgives, or a server that mixes good answers with bad ones would be flooded.
    if (live_since_ && Clock::now() - *live_since_ > limits_.longest_pause) backoff_.reset();
    const Duration pause = backoff_.next() + std::exchange(retry_after_, {});
    note_failure(status.error(), !listing, pause);
    rest(pause, stop);
  }
}

Status Follower::list_page(const std::stop_token& stop) {
  limits_.pages.take(1, stop);
  std::string body;
  const auto collect = [&](std::string_view piece) -> Status {
    if (body.size() + piece.size() <= limits_.page_bytes) {
      body += piece;
      return {};
    }
    page_items_ = (page_items_ + 1) / 2;
    return fail(Errc::decode, "a page is longer than {} bytes", limits_.page_bytes);
  };
  // Without a resourceVersion the list is the latest. A cached one could undo a change already enforced.
  TRY(get({.parameters = {{"limit", std::to_string(page_items_)},
                          {"continue", listing_ ? listing_->continue_token : ""}},
           .timeout = limits_.page_time},
          collect, stop));
  if (body.size() < limits_.page_bytes / 4) page_items_ = std::min(2 * page_items_, limits_.page_items);
  return take_page(body).or_else([this](const Error&) { start_over(); });
}

Status Follower::take_page(std::string_view text) {
  if (!listing_) {
    listing_ = Listing{Clock::now() + limits_.list_time};
    replica_.start_list();
  }
  const ListPage page = TRY(read_list_page(text, collection_, [this](const ApiObject& item) {
    if (++listing_->items <= limits_.list_items) replica_.add_listed(item);
  }));
  if (listing_->items > limits_.list_items)
    return fail(Errc::decode, "the list has more than {} items", limits_.list_items);
  if (!page.continue_token.empty()) {
    if (!listing_->past_tokens.insert(std::hash<std::string>{}(page.continue_token)).second) {
      return fail(Errc::decode, "the server repeats a continue token");
    }
    if (Clock::now() > listing_->deadline)
      return fail(Errc::decode, "the pages of the list do not come to an end");
    listing_->continue_token = page.continue_token;
    return {};
  }
  listing_.reset();
  version_ = page.resource_version;
  replica_.finish_list();
  note_contact();
  metrics_.lists.Increment();
  log::info("read the list of {} (resource version {})", collection_.resource, version_);
  return {};
}

Status Follower::watch(const std::stop_token& stop) {
  constexpr std::size_t block = 4096;
  limits_.watches.take(1, stop);
  std::optional<Clock::time_point> trial_end;
  bool proven = false;
  std::size_t bytes = 0;
  LineSplitter lines{limits_.event_bytes};
  const auto take = [&](std::string_view line) {
    limits_.blocks.take(1, stop);
    return take_event(line).map([&] { proven = true; });
  };
  const auto read = [&](std::string_view piece) -> Status {
    if (!trial_end) {
      trial_end = Clock::now() + limits_.watch_trial;
      metrics_.watches.Increment();
    }
    bytes += piece.size();
    limits_.blocks.take(std::exchange(bytes, bytes % block) / block, stop);
    TRY(lines.feed(piece, take));
    if (!proven && lines.is_between_lines() && Clock::now() > *trial_end) {
      proven = true;
      note_watch_contact();
    }
    return {};
  };

  const auto lifetime = std::chrono::ceil<std::chrono::seconds>(jittered(limits_.watch_time));
  Status status = get({.parameters = {{"watch", "true"},
                                      {"resourceVersion", version_},
                                      {"allowWatchBookmarks", "true"},
                                      {"timeoutSeconds", std::to_string(lifetime.count())}},
                       .timeout = lifetime + limits_.watch_grace},
                      read, stop);
  if (status) status = lines.feed("\n", take);  // what is left must be a whole event
  if (status && !proven) status = fail(Errc::unavailable, "the server ends each watch as soon as it begins");
  if (status) note_watch_contact();
  if (!status && !may_resume_after(status.error(), proven)) start_over();
  return status;
}

Status Follower::take_event(std::string_view line) {
  using Type = WatchEvent::Type;
  const WatchEvent event = TRY(read_watch_event(line, collection_));
  switch (event.type) {
    case Type::added:
    case Type::modified: replica_.put({event.key, *event.object}); break;
    case Type::deleted: replica_.erase(event.key); break;
    case Type::bookmark: break;
    case Type::error: return obey(event.refusal);
  }
  version_ = event.resource_version;
  note_watch_contact();
  metrics_.events.Increment();
  return {};
}

Status Follower::get(HttpRequest request, const BodyReader& read, const std::stop_token& stop) {
  refresh_credentials();
  request.path = collection_.path();
  request.parameters.emplace_back("fieldSelector", collection_.field_selector);
  const HttpResponse response = TRY(client_.get(credentials_, request, read, stop));
  if (response.status == http_ok) return {};
  Refusal refusal = read_refusal(response.status, response.complaint);
  refusal.retry_after = std::max(refusal.retry_after, response.retry_after);
  return obey(refusal);
}

Failure Follower::obey(const Refusal& refusal) {
  constexpr long bad_request = 400;  // as for a continue token that this server cannot decode
  constexpr long too_many_requests = 429;
  retry_after_ = std::min(refusal.retry_after, limits_.longest_retry_after);
  if (refusal.version_unknown || refusal.code == bad_request) start_over();
  return Failure{Error{refusal.code == too_many_requests ? Errc::try_again : Errc::unavailable, refusal.str(),
                       refusal.is_of_access() ? EACCES : 0}};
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
  contact_.last = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
  if (!watch_fails_) {
    if (!contact_.failure.empty()) log::info("the server answers for {} again", collection_.resource);
    contact_.failure.clear();
    failures_ = 0;
  }
  listener_(contact_);
  if (live_since_) return;
  live_since_ = Clock::now();
  replica_.set_live(true);
  failing_since_.reset();
}

void Follower::note_watch_contact() {
  watch_fails_ = false;
  note_contact();
}

// Watches expire and connections break in any cluster, so one failure alone is no outage.
void Follower::note_failure(const Error& error, bool of_watch, Duration pause) {
  constexpr std::chrono::seconds long_pause{5};
  if (!failing_since_) failing_since_ = Clock::now();
  live_since_.reset();
  replica_.set_live(false);
  metrics_.errors.Increment();
  watch_fails_ = of_watch;
  contact_.is_refused = error.system == EACCES;
  const bool is_outage = ++failures_ > 1 || contact_.is_refused || pause > long_pause;
  if (is_outage) contact_.failure = error.message;
  listener_(contact_);
  log::at(is_outage ? log::Level::warn : log::Level::info, "{}; trying again in {} ms", error.message,
          pause.count());
}

void Follower::start_over() {
  version_.clear();
  listing_.reset();
}

}  // namespace kubenet::kube
