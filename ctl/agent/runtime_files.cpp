#include "kubenet/ctl/agent/runtime_files.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/ctl/setup/publish.hpp"
#include "kubenet/ctl/setup/takeover.hpp"

namespace kubenet::agent {

Status RuntimeFiles::publish(const std::vector<Cidr>& pod_ranges, bool withhold_config) {
  pod_ranges_ = pod_ranges;
  std::vector<FileStamp> stamps = ctl::plugin_stamps(setup_.bin_folder);
  std::vector<ctl::Publication> files;
  if (stamps != compared_plugins_) files = TRY(ctl::plugin_files(setup_.bin_folder));

  std::vector<std::string> warnings;
  if (!pod_ranges.empty()) {
    ctl::SetupOptions setup = setup_;
    setup.ranges_may_change = setup.pod_cidrs.empty();  // a Node that is registered anew gets others
    setup.pod_cidrs = pod_ranges;
    ctl::Conflist conflist = TRY(ctl::render_for_node(setup));
    checks_spoofing_ = conflist.config.port.ip_spoof_check;
    withholds_config_ = withhold_config;
    if (!withhold_config) append(files, ctl::config_files(setup.conf_folder, conflist));
    warnings = std::move(conflist.warnings);
  }

  const std::vector<Path> changed = TRY(ctl::publish(std::move(files)));
  compared_plugins_ = std::move(stamps);
  if (std::exchange(logged_warnings_, warnings) == warnings && changed.empty()) return {};
  for (const Path& path : changed) log::info("published {}", path.native());
  for (const std::string& warning : warnings) log::warn("{}", warning);
  return {};
}

}  // namespace kubenet::agent
