#include "runtimes/prometheus.hpp"

#include <iostream>

namespace kubenet::lab {
namespace {

constexpr std::string_view prometheus_address = "127.0.0.1:9090";

Json targets_of(const Json& selector, const Json& port_name, const Json& pods) {
  Json targets = Json::array();
  for (const Json& pod : pods.at("items")) {
    const Json labels = pod.at("metadata").value("labels", Json::object());
    if (patched(labels, selector.at("matchLabels")) != labels) continue;
    for (const Json& port : pod.at("spec").at("containers").at(0).value("ports", Json::array())) {
      if (port.value("name", "") != port_name) continue;
      const std::string address = pod.at("status").at("podIP");
      targets.push_back({{"targets", {address + ":" + port.at("containerPort").dump()}},
                         {"labels", {{"__meta_kubernetes_pod_node_name", pod.at("spec").at("nodeName")}}}});
    }
  }
  return targets;
}

Json scrape_config(const Json& pod_monitor, const Json& pods) {
  const Json& endpoint = pod_monitor.at("spec").at("podMetricsEndpoints").at(0);
  Json steps = Json::array();
  for (const Json& step : endpoint.at("relabelings")) {
    steps.push_back(patched(step, {{"targetLabel", nullptr},
                                   {"target_label", step.at("targetLabel")},
                                   {"sourceLabels", nullptr},
                                   {"source_labels", step.value("sourceLabels", Json{})}}));
  }
  return {{"job_name", "podMonitor"},
          {"scrape_interval", endpoint.at("interval")},
          {"static_configs", targets_of(pod_monitor.at("spec").at("selector"), endpoint.at("port"), pods)},
          {"relabel_configs", steps}};
}

Command prometheus_command(const Json& scrape, const Json& rule) {
  put_file("prometheus/rules.json", rule.at("spec").dump());
  put_file("prometheus/config.json", Json{{"global", {{"evaluation_interval", "1s"}}},
                                          {"rule_files", {"rules.json"}},
                                          {"scrape_configs", Json::array({scrape})}}
                                         .dump());
  const Path folder = scratch_folder / "prometheus";
  return {{require_program("prometheus"), "--config.file", folder / "config.json", "--storage.tsdb.path",
           folder / "data", "--web.listen-address", std::string{prometheus_address}}};
}

}  // namespace

Prometheus::Prometheus(const Host& host, const Json& pod_monitor, const Json& pods, const Json& rule)
    : host_(host), server_(host.start(prometheus_command(scrape_config(pod_monitor, pods), rule))) {}

Prometheus::~Prometheus() {
  if (testing::Test::HasFailure()) std::cerr << server_.err();
}

Json Prometheus::get(const std::string& page, const std::string& parameter) const {
  const Outcome answer =
      host_.run({{"curl", "--silent", "--noproxy", "*", "--get", "--data-urlencode", parameter,
                  fmt::format("http://{}/api/v1/{}", prometheus_address, page)}});
  const Json json = parse_json(answer.out).value_or(Json::object());
  if (json.value("errorType", "") == "bad_data") throw std::runtime_error{parameter + ": " + answer.out};
  return json.value("data", Json{});
}

bool Prometheus::comes_to_find(const std::string& expression) const {
  return eventually([&] { return !get("query", "query=" + expression)["result"].empty(); });
}

}  // namespace kubenet::lab
