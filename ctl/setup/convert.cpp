#include "kubenet/ctl/setup/convert.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/ctl/setup/edit.hpp"
#include "kubenet/ctl/setup/names.hpp"

#include <nlohmann/json.hpp>

namespace kubenet::ctl {
namespace {

// How much of a reference plugin kubenet does itself.
struct Absorbable {
  std::string_view type;
  std::vector<std::string_view> keys;      // they mean the same in kubenet's entry
  std::vector<std::string_view> needless;  // they choose how the plugin works, not what it does
  std::string_view capability;
};

const Absorbable* absorbable(std::string_view type) {
  static const std::vector<Absorbable> all{
      {"portmap", {"snat", "masqAll"}, {"backend"}, "portMappings"},
      {"bandwidth", {"ingressRate", "ingressBurst", "egressRate", "egressBurst"}, {}, "bandwidth"},
      {"firewall", {"ingressPolicy", "iptablesAdminChainName"}, {"backend"}, ""},
      {"tuning", {"sysctl"}, {"dataDir"}, "mac"},
      {"loopback", {}, {}, ""},
  };
  return find_where(all, [&](const Absorbable& plugin) { return plugin.type == type; });
}

// Go programs write out the keys that they do not set.
bool is_unset(const Json& value) {
  return value.empty() || (value.is_string() && value.get_ref<const std::string&>().empty());
}

// What kubenet cannot do of this entry; empty if it can do all.
std::string obstacle(const Field& entry, const Absorbable& plugin) {
  constexpr std::array<std::string_view, 4> common{"type", "name", "cniVersion", "capabilities"};
  if (entry["backend"].text() == "firewalld") return "kubenet does not speak to firewalld";
  for (const auto& [key, value] : entry.members()) {
    const bool known = contains_ignoring_case(common, key) || contains_ignoring_case(plugin.keys, key) ||
                       contains_ignoring_case(plugin.needless, key);
    if (!known && !is_unset(*value.json()))
      return fmt::format("kubenet cannot take over its key {}", cite(key));
  }
  for (const auto& [name, wanted] : entry["capabilities"].members()) {
    if (wanted.flag().value_or(false) && !equal_ignoring_case(name, plugin.capability)) {
      return fmt::format("kubenet cannot take over its capability {}", cite(name));
    }
  }
  return {};
}

void absorb(const Field& entry, const Absorbable& plugin, Json& kubenet) {
  if (plugin.type == "firewall") member(kubenet, "forwardAccept") = true;
  for (const std::string_view key : plugin.keys) {
    if (const Field value = entry[key]; value && !is_unset(*value.json()))
      member(kubenet, key) = *value.json();
  }
  if (!plugin.capability.empty() && entry["capabilities"][plugin.capability].flag().value_or(false)) {
    Json& capabilities = member(kubenet, "capabilities");
    if (!capabilities.is_object()) capabilities = Json::object();
    capabilities[plugin.capability] = true;
  }
}

// Why an entry that follows the bridge must stay; empty if it need not.
std::string reason_to_keep(const Field& entry, const std::string& type,
                           std::span<const ConvertedEntry> earlier) {
  const Absorbable* plugin = absorbable(type);
  if (plugin == nullptr) return "kubenet does not replace this plugin";
  for (const ConvertedEntry& other : earlier) {
    if (other.type == type) return "an earlier entry has the same type";
    if (entry["sysctl"] && !other.kept_because.empty() && absorbable(other.type) == nullptr) {
      return fmt::format("its settings may concern what {} sets up", cite(other.type));
    }
  }
  return obstacle(entry, *plugin);
}

Json as_list(Json entry) {
  Json list = Json::object();
  for (const char* key : {"name", "cniVersion"}) {
    list[key] = member(entry, key);
    entry.erase(spelling_in(entry, key));
  }
  if (is_unset(list["cniVersion"])) list["cniVersion"] = "0.3.1";  // lists came with 0.3
  list["plugins"] = Json::array({std::move(entry)});
  return list;
}

}  // namespace

Result<std::vector<ConvertedEntry>> convert_reference_config(Json& config) {
  if (!config.is_object()) return fail(Errc::config, "it is not a CNI config, which is a JSON object");
  Diagnostics diagnostics;
  if (!Field{config, diagnostics}["plugins"]) config = as_list(std::move(config));

  Json chain = Json::array();
  std::optional<std::size_t> ours;
  std::vector<ConvertedEntry> outcomes;
  for (const Field& entry : Field{config, diagnostics}["plugins"].items()) {
    const std::string type = entry["type"].required().text().value_or("");
    TRY(diagnostics.status);
    if (!ours && (type == "bridge" || type == plugin_name)) {
      ours = chain.size();
      Json& kubenet = chain.emplace_back(*entry.json());
      member(kubenet, "type") = plugin_name;
      kubenet.erase(spelling_in(kubenet, "ipMasqBackend"));
      continue;
    }
    outcomes.push_back({type, ours ? reason_to_keep(entry, type, outcomes) : "it comes before the bridge"});
    if (ours && outcomes.back().kept_because.empty()) {
      absorb(entry, *absorbable(type), chain[*ours]);
    } else {
      chain.push_back(*entry.json());
    }
  }
  TRY(diagnostics.status);
  if (!ours) {
    std::vector<std::string> types;
    types.reserve(outcomes.size());
    for (const ConvertedEntry& entry : outcomes) types.push_back(cite(entry.type));
    return fail(Errc::config, "it has no entry of type \"bridge\" for kubenet to replace, only [{}]",
                fmt::join(types, ", "));
  }
  member(config, "plugins") = std::move(chain);
  return outcomes;
}

}  // namespace kubenet::ctl
