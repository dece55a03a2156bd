#pragma once

#include "kubenet/base/json.hpp"
#include "kubenet/kube/pacing.hpp"

#include <functional>

namespace kubenet::kube {

// An object of the API, valid for the call that it is passed to.
struct ApiObject {
  std::string key;  // NAMESPACE/NAME, or NAME
  const Json& json;
};

struct ListPage {
  std::string resource_version;
  std::string continue_token;  // empty on the last page
};

// Hands over each item as soon as it is parsed, so that a page never exists as a whole tree.
// Anything but a well-formed list is an error, even when some items have been handed over.
Result<ListPage> read_list_page(std::string_view text, const std::function<void(const ApiObject&)>& take);

// What the server says when it does not do as asked: the Status object of a response or an ERROR event.
struct Refusal {
  long code = 0;
  std::string message;
  Duration retry_after{};
  bool version_unknown = false;  // the resource version or continue token is too old, or too new

  [[nodiscard]] std::string str() const;
};

// The body need not be a Status: a proxy may have answered.
Refusal read_refusal(long http_status, std::string_view body);

struct WatchEvent {
  enum class Type { added, modified, deleted, bookmark, error };

  Type type;
  Document document;
  const Json* object;  // in `document`
  std::string key;
  std::string resource_version;
  Refusal refusal;  // of an error
};

Result<WatchEvent> read_watch_event(std::string_view line);

// Cuts a stream into lines, holding at most `longest` bytes of an unfinished one.
class LineSplitter {
 public:
  explicit LineSplitter(std::size_t longest) : longest_(longest) {}

  // Calls `take` for each line that `piece` completes, unless it is blank.
  Status feed(std::string_view piece, const std::function<Status(std::string_view)>& take);

 private:
  std::size_t longest_;
  std::string line_;
};

}  // namespace kubenet::kube
