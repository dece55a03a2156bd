#include "kubenet/ctl/input/conf_folder.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/ctl/input/files.hpp"
#include "kubenet/ctl/setup/names.hpp"

#include <nlohmann/json.hpp>

namespace kubenet::ctl {
namespace {

// Runtimes give each entry of a list the name and the version of the list.
Json request_for(const Field& entry, const Field& list) {
  Json request = *entry.json();
  for (const char* key : {"name", "cniVersion"}) {
    if (const Field value = list[key]) request[key] = *value.json();
  }
  return request;
}

Status read_entries(std::string_view text, ConfFile& file) {
  const Json json = TRY(parse_json(text));
  Diagnostics diagnostics;
  const Field root{json, diagnostics};
  file.network = root["name"].text().value_or("");

  std::vector<Json> requests;
  for (const Field& entry : root["plugins"] ? root["plugins"].items() : std::vector{root}) {
    const std::string& type = file.plugin_types.emplace_back(entry["type"].required().text().value_or(""));
    if (type == plugin_name) {
      requests.push_back(request_for(entry, root));
    } else if (likely_meant(trim(type), {&plugin_name, 1})) {
      file.may_be_ours = true;  // taken for another plugin's, it would retire the network and its gates
      entry["type"].reject(fmt::format("is no plugin; did you mean {}?", cite(plugin_name)));
    }
  }
  TRY(diagnostics.status);
  if (file.plugin_types.empty()) return fail(Errc::config, "plugins: the list is empty");

  file.may_be_ours = !requests.empty();
  if (file.may_be_ours) (void)root["cniVersion"].choice(spec_versions);
  TRY(diagnostics.status);
  std::vector<Config> configs;
  configs.reserve(requests.size());
  for (const Json& request : requests) configs.push_back(TRY(parse_config(request, file.warnings)));
  file.configs = std::move(configs);
  return {};
}

bool is_named_as_ours(const Path& path) {
  return path.filename().native().find(plugin_name) != std::string::npos;
}

ConfFile load_conf_file(const Path& path) {
  const auto text = read_regular_file(path, largest_config);
  if (text) return read_conf_file(path, *text);
  return {.path = path, .status = Failure{text.error()}, .may_be_ours = is_named_as_ours(path)};
}

}  // namespace

ConfFile read_conf_file(Path path, std::string_view text) {
  ConfFile file{.path = std::move(path)};
  file.may_be_ours = is_named_as_ours(file.path) || text.find(plugin_name) != std::string_view::npos;
  file.status = in_context(read_entries(text, file), "{}", shown(file.path));
  for (std::string& warning : file.warnings) warning = fmt::format("{}: {}", shown(file.path), warning);
  return file;
}

Result<ConfFolder> load_conf_folder(const Path& folder) {
  constexpr std::array<std::string_view, 3> extensions{".conflist", ".conf", ".json"};
  ConfFolder loaded{.path = absolute_path(folder)};
  if (file_exists(loaded.path) && !is_folder(loaded.path)) {
    return fail(Errc::io, "{} is not a folder", shown(loaded.path));
  }
  for (const std::string& name : TRY(list_folder(loaded.path))) {
    const Path path = loaded.path / name;
    if (contains(extensions, path.extension().native()) && !is_folder(path)) {
      loaded.files.push_back(load_conf_file(path));
    }
  }
  return loaded;
}

std::vector<NetworkConfig> ConfFolder::configs() const {
  std::vector<NetworkConfig> found;
  std::vector<std::string> claimed;  // by a broken file too, or an old copy of it could open its gates
  for (const ConfFile& file : files) {
    if (!file.may_be_ours || contains(claimed, file.network)) continue;
    claimed.push_back(file.network);
    if (!file.configs.empty()) found.push_back(file.configs.front().for_node());
  }
  return found;
}

std::vector<NetworkSettings> ConfFolder::networks() const {
  std::vector<NetworkSettings> found;
  for (NetworkConfig& config : configs()) found.push_back(std::move(config.network));
  return found;
}

Status ConfFolder::status() const {
  Failures failures;
  for (const ConfFile& file : files) {
    if (file.may_be_ours) failures.note(file.status);
  }
  return failures.status();
}

SyncRequest ConfFolder::sync_request() const {
  const bool whole = std::ranges::all_of(files, [](const ConfFile& file) { return file.status.has_value(); });
  return {.configs = configs(), .conf_folder = whole ? std::optional{path} : std::nullopt};
}

}  // namespace kubenet::ctl
