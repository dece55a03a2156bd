#pragma once

#include "support/lab.hpp"

#include <cstdlib>

namespace kubenet::lab {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

// For tests without a Sandbox.
class TempFolder {
 public:
  TempFolder() {
    std::string name = std::filesystem::temp_directory_path() / "kubenet-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) checked(-1, "mkdtemp");
    path_ = name;
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder() { std::filesystem::remove_all(path_); }

  [[nodiscard]] const Path& path() const { return path_; }
  void put(const Path& name, std::string_view content) const { put_file(path_ / name, content); }

 private:
  Path path_;
};

template <typename T>
std::string error_of(const Result<T>& result) {
  return result ? "(no error)" : result.error().message;
}

// Matches an Outcome with this status, whose two outputs together hold each of the words.
inline testing::Matcher<const Outcome&> exits(int status, const Arguments& words = {}) {
  std::vector<testing::Matcher<std::string>> texts;
  for (const std::string& word : words) texts.emplace_back(HasSubstr(word));
  return AllOf(
      testing::Field("status", &Outcome::status, status),
      testing::ResultOf([](const Outcome& said) { return said.out + said.err; }, testing::AllOfArray(texts)));
}

inline Path fixture(std::string_view name) {
  return source_folder() / "tests/ctl/fixtures" / name;
}

// The Service default/NAME, with port 443 and node port 30443.
inline Json balancer_service(const std::string& name, const Arguments& addresses, const Arguments& ranges) {
  Json service = Json::parse(R"({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "default"},
      "spec": {"type": "LoadBalancer", "ports": [{"port": 443, "protocol": "TCP", "nodePort": 30443}]}})");
  service["metadata"]["name"] = name;
  service["spec"]["loadBalancerSourceRanges"] = ranges;
  for (const std::string& address : addresses)
    service["status"]["loadBalancer"]["ingress"].push_back({{"ip", address}});
  return service;
}

inline std::string service_list(const std::vector<Json>& services) {
  return Json{{"apiVersion", "v1"}, {"kind", "List"}, {"items", services}}.dump();
}

// A dual-stack Service that admits the lab's customer.
inline Json web_service() {
  return balancer_service("web", {balancer.v4, balancer.v6},
                          {Outside::customer_range.v4, Outside::customer_range.v6});
}

inline const Path installed_conflist = "/etc/cni/net.d/10-kubenet.conflist";

// What a runtime would send to the first plugin of a list.
inline Json request_from(const Path& conflist = installed_conflist) {
  const Json list = Json::parse(file_text(conflist));
  return patched(list.at("plugins").at(0),
                 {{"name", list.at("name")}, {"cniVersion", list.at("cniVersion")}});
}

// A node on which kubenet is installed for both families.
class InstalledNode : public BackendTest {
 protected:
  InstalledNode() { install(); }

  void install(Arguments flags = {}) const {
    flags.insert(flags.begin(), {"install", "--pod-cidr", pod_range.v4 + "," + pod_range.v6,
                                 "--iptables-backend", std::string{backends.name(node.backend())}});
    std::ignore = node.ctl(std::move(flags)).output();
  }

  void install_with(const Json& keys) const {
    put_file("patches/kubenet.json", keys.dump());
    install({"--patches", "patches"});
  }

  void sync_services(const std::vector<Json>& services, Arguments flags = {}) const {
    flags.insert(flags.begin(), {"sync", "--services", "-"});
    std::ignore = node.ctl(std::move(flags), service_list(services)).output();
  }

  // A pod behind port 443 of the lab's load balancer.
  [[nodiscard]] Pod serving_pod() const {
    Pod pod = node.add(request_from());
    for (const Family family : both_families) node.forward(balancer[family], {Protocol::tcp, 443}, pod);
    return pod;
  }

  [[nodiscard]] Flow dial(const Pod& pod, const DualStack& source, Family family = Family::ipv4) const {
    return {outside, balancer[family], pod, 443, source[family]};
  }
};

}  // namespace kubenet::lab
