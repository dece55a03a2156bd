#pragma once

#include "kubenet/base/json.hpp"

namespace kubenet::ctl {

// What became of one entry of the old chain.
struct ConvertedEntry {
  std::string type;
  std::string kept_because;  // empty if kubenet has absorbed it
};

// Turns a config or a list of the reference plugins into a list that does the same with kubenet in place of
// `bridge` and of each later entry that it can absorb whole. Reports on all entries but the bridge.
Result<std::vector<ConvertedEntry>> convert_reference_config(Json& config);

}  // namespace kubenet::ctl
