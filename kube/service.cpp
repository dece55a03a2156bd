#include "kubenet/kube/service.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/kube/yaml.hpp"

#include <nlohmann/json.hpp>

namespace kubenet::kube {
namespace {

constexpr std::string_view source_ranges_annotation =
    "service.beta.kubernetes.io/load-balancer-source-ranges";

// Reads the parts of one Service so that a fault in one of them spoils no other.
class ServiceReader {
 public:
  explicit ServiceReader(const Json& service) : root_(service, diagnostics_) {}

  ServiceReading read() {
    read_name();
    if (!is_load_balancer() || !read_sources()) return {};
    read_addresses();
    read_ports();
    if (gate_.addresses.empty() && gate_.node_ports.empty()) return {std::nullopt, std::move(problems_)};
    return {std::move(gate_), std::move(problems_)};
  }

 private:
  // Whether all that was read since the last call was good. If not, reports it with its consequence.
  bool was_good(std::string_view consequence) {
    const Status status = std::exchange(diagnostics_.status, {});
    if (!status) {
      problems_.push_back(
          fmt::format("Service {}: {}; {}", printable(gate_.name), status.error().message, consequence));
    }
    return status.has_value();
  }

  void read_name() {
    const Field metadata = root_["metadata"];
    const std::string space = metadata["namespace"].scalar().value_or("");
    gate_.name =
        fmt::format("{}/{}", space.empty() ? "default" : space, metadata["name"].scalar().value_or(""));
    was_good("its gate has no proper name");
  }

  bool is_load_balancer() {
    constexpr std::array<std::string_view, 3> other_types{"ClusterIP", "NodePort", "ExternalName"};
    const std::string type = root_["spec"]["type"].text().value_or("");
    was_good("it is taken for a load balancer");
    return !contains(other_types, type);
  }

  // Returns whether the Service restricts its sources at all.
  bool read_sources() {
    const std::vector<Field> listed = root_["spec"]["loadBalancerSourceRanges"].items();
    bool all_good = was_good("it admits nobody");
    const auto admit = [&](const Field& place, std::optional<std::string_view> text) {
      const auto range = text ? place.accept(Cidr::parse(*text)) : std::nullopt;
      if (range) gate_.sources.push_back(range->network());
      all_good = was_good("this range admits nobody") && all_good;
    };
    for (const Field& range : listed) admit(range, range.text());

    if (listed.empty() && all_good) {
      const Field annotation = root_["metadata"]["annotations"][source_ranges_annotation];
      const std::string text = annotation.text().value_or("");
      all_good = was_good("it admits nobody");
      if (!trim(text).empty()) {
        for (const std::string_view range : split(text, ',')) admit(annotation, range);
      }
    }
    sort_unique(gate_.sources);
    return !all_good || !admits_everyone(gate_.sources);
  }

  void read_addresses() {
    const std::vector<Field> ingresses = root_["status"]["loadBalancer"]["ingress"].items();
    was_good("it has no address to gate");
    for (const Field& ingress : ingresses) {
      // A proxy's packets come to a node port or a pod, never to the address itself.
      const bool proxied = ingress["ipMode"].text() == "Proxy";
      const auto address = ingress["ip"].as<IpAddress>();
      if (address && !proxied) gate_.addresses.push_back(*address);
      was_good(address ? "the address is gated" : "this address is not gated");
    }
    sort_unique(gate_.addresses);
  }

  void read_ports() {
    const std::vector<Field> ports = root_["spec"]["ports"].items();
    bool all_good = was_good("every port is gated");
    for (const Field& port : ports) {
      const Protocol protocol = port["protocol"].choice(port_protocols).value_or(Protocol::tcp);
      gate_.ports.push_back({protocol, port["port"].required().number<std::uint16_t>(1).value_or(0)});
      all_good = was_good("every port is gated") && all_good;

      const std::uint16_t node_port = port["nodePort"].number<std::uint16_t>().value_or(0);
      if (was_good("this node port is not gated") && node_port != 0) {
        gate_.node_ports.push_back({protocol, node_port});
      }
    }
    if (!all_good) gate_.ports.clear();
    sort_unique(gate_.ports);
    sort_unique(gate_.node_ports);
  }

  Diagnostics diagnostics_;
  Field root_;
  Gate gate_;
  std::vector<std::string> problems_;
};

// kubectl prints YAML in key order, so a list that was cut short anywhere in its items lacks its kind.
void check_list_is_whole(const Field& list, std::string_view text) {
  const std::string kind = list["kind"].required().text().value_or("");
  if (kind != "List" && kind != "ServiceList") list["kind"].reject("must be \"List\" or \"ServiceList\"");

  // Go prints an empty list as null; in YAML that is also what a text cut off after "items:" means.
  if (!list["items"] && !(list.json()->contains("items") && Json::accept(text)))
    (void)list["items"].required();

  const Field next_page = list["metadata"]["continue"];
  if (!next_page.text().value_or("").empty()) next_page.reject("shows that this is one page of several");
}

Result<std::vector<Field>> services_in(const Json& json, std::string_view text, Diagnostics& diagnostics) {
  if (!json.is_object()) return fail(Errc::decode, "the document is not an object");
  const Field list{json, diagnostics};
  check_list_is_whole(list, text);

  // `kubectl get all` lists other kinds as well. The API server leaves out the kind of each item.
  const std::vector<Field> items = list["items"].items();
  std::vector<Field> services;
  for (const Field& item : items) {
    const bool is_core = item["apiVersion"].text().value_or("v1") == "v1";
    if (item["kind"].text().value_or("Service") == "Service" && is_core) services.push_back(item);
    (void)item["metadata"]["name"].required().scalar();
  }
  TRY(diagnostics.status);
  if (services.empty() && list["items"] && !list["items"].json()->empty()) {
    return fail(Errc::config, "none of its items is a Service");
  }
  return services;
}

Result<ServiceListReading> read_whole_list(std::string_view text) {
  const Json json = TRY(parse_yaml(text));
  Diagnostics diagnostics;
  ServiceListReading list;
  const std::vector<Field> services = TRY(services_in(json, text, diagnostics));
  if (services.empty()) {
    list.problems.emplace_back(
        "the list is empty, which removes every Service gate; kubectl prints such a list also when it is "
        "refused");
  }
  for (const Field& item : services) {
    ServiceReading service = read_service(*item.json());
    if (service.gate) list.gates.push_back(std::move(*service.gate));
    append(list.problems, std::move(service.problems));
  }
  std::ranges::stable_sort(list.gates, {}, &Gate::name);
  return list;
}

}  // namespace

ServiceReading read_service(const Json& service) {
  return ServiceReader{service}.read();
}

Result<ServiceListReading> read_service_list(std::string_view text) {
  return in_context(read_whole_list(text), "not a complete list of Services");
}

}  // namespace kubenet::kube
