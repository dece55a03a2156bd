#pragma once

#include "kubenet/base/json.hpp"

namespace kubenet::kube {

// Every document of a YAML stream that is not empty, or the one document of a JSON text. Nesting is bounded
// by deepest_json, and aliases may expand the text only to a small multiple of its size.
Result<std::vector<Json>> parse_yaml_documents(std::string_view text);

// YAML or JSON that holds exactly one document.
Result<Json> parse_yaml(std::string_view text);

}  // namespace kubenet::kube
