#pragma once

#include "kubenet/ctl/setup/conflist.hpp"

namespace kubenet::ctl {

inline constexpr std::string_view plugin_name = "kubenet";
inline constexpr std::string_view loopback_name = "loopback";
inline constexpr std::string_view conflist_name = "10-kubenet.conflist";

// A file that another program may read at any moment.
struct Publication {
  Path path;
  std::string content;
  mode_t mode = 0644;
  Path staged;  // where it is written first; beside `path` if empty
};

// The plugin that came with this program, and its second name where the node has no other loopback plugin.
Result<std::vector<Publication>> plugin_files(const Path& bin_folder);
Publication conflist_file(const Path& conf_folder, const Conflist& conflist);

// Whether the file at `path` is some release of the plugin.
bool is_our_plugin(const Path& path);

// Those of `files` that differ from what is in place.
std::vector<Publication> outdated(std::vector<Publication> files);

// Stages every outdated file, then renames them in order, so a failure to write one publishes none.
// Returns the paths that changed.
Result<std::vector<Path>> publish(std::vector<Publication> files);

// Publishes the plugin and then the config.
Result<std::vector<Path>> publish(const SetupOptions& options, const Conflist& conflist);

}  // namespace kubenet::ctl
