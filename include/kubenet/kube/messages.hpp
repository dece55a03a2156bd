#pragma once

#include "kubenet/base/json.hpp"
#include "kubenet/kube/pacing.hpp"

#include <functional>

namespace kubenet::kube {

// The objects of one kind, in all namespaces.
struct Collection {
  static Collection services() { return {"v1", "Service", "services"}; }
  static Collection nodes(std::string selector = {}) { return {"v1", "Node", "nodes", std::move(selector)}; }
  static Collection namespaces() { return {"v1", "Namespace", "namespaces"}; }
  static Collection unfinished_pods() {
    return {"v1", "Pod", "pods", "status.phase!=Succeeded,status.phase!=Failed"};
  }
  static Collection network_policies() {
    return {"networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"};
  }

  std::string api_version;  // GROUP/VERSION, or the version alone for the core group
  std::string kind;
  std::string resource;
  std::string field_selector;  // every object if empty

  [[nodiscard]] std::string path() const;
};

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
// Anything but a well-formed list of this kind is an error, even when some items have been handed over.
Result<ListPage> read_list_page(std::string_view text, const Collection& of,
                                const std::function<void(const ApiObject&)>& take);

// What the server says when it does not do as asked: the Status object of a response or an ERROR event.
struct Refusal {
  long code = 0;
  std::string message;
  Duration retry_after{};
  bool version_unknown = false;  // the resource version or continue token is too old, or too new

  // Whether the server does not accept the credentials, or their owner lacks a right.
  [[nodiscard]] bool is_of_access() const;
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

// An event about an object of another kind is an error.
Result<WatchEvent> read_watch_event(std::string_view line, const Collection& of);

// Cuts a stream into lines, holding at most `longest` bytes of an unfinished one.
class LineSplitter {
 public:
  explicit LineSplitter(std::size_t longest) : longest_(longest) {}

  // Calls `take` for each line that `piece` completes, unless it is blank.
  Status feed(std::string_view piece, const std::function<Status(std::string_view)>& take);

  [[nodiscard]] bool is_between_lines() const { return trim(line_).empty(); }

 private:
  std::size_t longest_;
  std::string line_;
};

}  // namespace kubenet::kube
