#pragma once

#include "kubenet/ctl/setup/options.hpp"

namespace kubenet::ctl {

// A config list that the plugin is known to accept.
struct Conflist {
  std::string text;
  Config config;  // of its kubenet entry
  std::vector<std::string> warnings;
};

// The standard list, with the options and then their patches applied. Reads the patch folder; writes nothing.
Result<Conflist> render_conflist(const SetupOptions& options);

// The same, starting from `list`, which has a kubenet entry.
Result<Conflist> render_conflist(const SetupOptions& options, Json list);

}  // namespace kubenet::ctl
