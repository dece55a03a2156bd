#include "kubenet/kube/messages.hpp"

#include "kubenet/base/collections.hpp"

#include <nlohmann/json.hpp>

namespace kubenet::kube {
namespace {

constexpr long http_gone = 410;
constexpr std::size_t longest_server_message = 400;

// The server's own limit. With ours, one odd object could hold up the whole list.
constexpr std::size_t deepest_page = 10'000;

constexpr auto event_types = spellings<WatchEvent::Type>({{WatchEvent::Type::added, "ADDED"},
                                                          {WatchEvent::Type::modified, "MODIFIED"},
                                                          {WatchEvent::Type::deleted, "DELETED"},
                                                          {WatchEvent::Type::bookmark, "BOOKMARK"},
                                                          {WatchEvent::Type::error, "ERROR"}});

std::string filled_text(const Field& field) {
  std::string text = field.required().text().value_or("");
  if (text.empty()) field.reject("must not be empty");
  return text;
}

std::string key_of(const Field& object) {
  const Field metadata = object["metadata"];
  const std::string name = filled_text(metadata["name"]);
  const std::string space = metadata["namespace"].text().value_or("");
  return space.empty() ? name : fmt::format("{}/{}", space, name);
}

// The items of a list leave out both keys.
void check_type(const Field& object, const std::string& api_version, const std::string& kind) {
  for (const auto& [key, wanted] : {std::pair{"kind", kind}, {"apiVersion", api_version}}) {
    if (object[key].text().value_or(wanted) != wanted) object[key].reject("must be " + cite(wanted));
  }
}

// Reads as much as there is: a refusal is not to be lost over its form.
Refusal refusal_in(const Json& status) {
  Diagnostics ignored;
  const Field root{status, ignored};
  const Field details = root["details"];
  const std::vector<Field> causes = details["causes"].items();
  const auto is_too_new = [](const Field& cause) {
    return cause["reason"].text() == "ResourceVersionTooLarge";
  };

  Refusal refusal;
  refusal.code = root["code"].number<std::uint16_t>().value_or(0);
  refusal.message = root["message"].text().value_or("");
  refusal.retry_after =
      std::chrono::seconds{details["retryAfterSeconds"].number<std::uint32_t>().value_or(0)};
  refusal.version_unknown = refusal.code == http_gone || find_where(causes, is_too_new) != nullptr;
  return refusal;
}

}  // namespace

std::string Collection::path() const {
  return fmt::format("/{}/{}/{}", api_version.find('/') == std::string::npos ? "api" : "apis", api_version,
                     resource);
}

Result<ListPage> read_list_page(std::string_view text, const Collection& of,
                                const std::function<void(const ApiObject&)>& take) {
  TRY(screen_json(text, deepest_page));
  Diagnostics diagnostics;
  bool in_items = false;
  const auto keep = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (event == Json::parse_event_t::key && depth == 1) in_items = value == "items";
    if (event != Json::parse_event_t::object_end || depth != 2 || !in_items) return true;
    const Field item{value, diagnostics};
    check_type(item, of.api_version, of.kind);
    std::string key = key_of(item);
    if (diagnostics.status) take({std::move(key), value});
    return false;
  };
  const Json rest = Json::parse(text, keep, /*allow_exceptions=*/false);
  if (rest.is_discarded()) return fail(Errc::decode, "the response is not JSON: {}", cite(text));
  TRY(in_context(diagnostics.status, "an item of the list"));

  const Field root{rest, diagnostics};
  if (!rest.contains("items") || !(rest["items"].is_null() || rest["items"] == Json::array())) {
    return fail(Errc::decode, "the response is not a list of objects: {}", cite(text));
  }
  (void)root["kind"].required();
  check_type(root, of.api_version, of.kind + "List");
  const Field metadata = root["metadata"];
  ListPage page{filled_text(metadata["resourceVersion"]), metadata["continue"].text().value_or("")};
  TRY(diagnostics.status);
  return page;
}

bool Refusal::is_of_access() const {
  constexpr long unauthorized = 401;
  constexpr long forbidden = 403;
  return code == unauthorized || code == forbidden;
}

std::string Refusal::str() const {
  return fmt::format("the server answers {}{}{}", code, message.empty() ? "" : ": ",
                     printable(std::string_view{message}.substr(0, longest_server_message)));
}

Refusal read_refusal(long http_status, std::string_view body) {
  const Result<Json> status = parse_json(body);
  Refusal refusal = status ? refusal_in(*status) : Refusal{.message = std::string{trim(body)}};
  refusal.code = http_status;
  refusal.version_unknown |= http_status == http_gone;
  return refusal;
}

Result<WatchEvent> read_watch_event(std::string_view line, const Collection& of) {
  using Type = WatchEvent::Type;
  const Document document = TRY(Document::parse(line));
  Diagnostics diagnostics;
  const Field root{document.json(), diagnostics};
  const Field object = root["object"].required();
  const std::optional<Type> type = root["type"].required().choice(event_types);
  TRY(diagnostics.status);
  if (!type) return fail(Errc::decode, "an event has no type");

  WatchEvent event{*type, document, object.json()};
  if (type == Type::error) {
    event.refusal = refusal_in(*object.json());
  } else {
    check_type(object, of.api_version, of.kind);
    event.resource_version = filled_text(object["metadata"]["resourceVersion"]);
    if (type != Type::bookmark) event.key = key_of(object);
  }
  TRY(diagnostics.status);
  return event;
}

Status LineSplitter::feed(std::string_view piece, const std::function<Status(std::string_view)>& take) {
  while (true) {
    const std::size_t end = piece.find('\n');
    const std::string_view part = piece.substr(0, end);
    if (line_.size() + part.size() > longest_) {
      return fail(Errc::decode, "an event is longer than {} bytes", longest_);
    }
    line_ += part;
    if (end == std::string_view::npos) return {};
    if (const std::string line = std::exchange(line_, {}); !trim(line).empty()) TRY(take(line));
    piece.remove_prefix(end + 1);
  }
}

}  // namespace kubenet::kube
