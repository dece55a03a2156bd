#pragma once

#include "kubenet/ctl/setup/options.hpp"

namespace kubenet::agent {

// Keeps the plugin and its config in the container runtime's folders.
class RuntimeFiles {
 public:
  explicit RuntimeFiles(ctl::SetupOptions setup) : setup_(std::move(setup)) {}

  // Without pod ranges, or with `withhold_config`, it writes only the plugin.
  Status publish(const std::vector<Cidr>& pod_ranges, bool withhold_config);

  // These are as of the last call.
  [[nodiscard]] const std::vector<Cidr>& pod_ranges() const { return pod_ranges_; }
  [[nodiscard]] bool withholds_config() const { return withholds_config_; }
  [[nodiscard]] bool checks_spoofing() const { return checks_spoofing_; }

 private:
  ctl::SetupOptions setup_;
  std::vector<Cidr> pod_ranges_;
  std::vector<FileStamp> compared_plugins_;
  std::vector<std::string> logged_warnings_;
  bool withholds_config_ = false;
  bool checks_spoofing_ = true;
};

}  // namespace kubenet::agent
