#include "kubenet/cni/protocol/result.hpp"

#include "kubenet/base/collections.hpp"

#include <nlohmann/json.hpp>

namespace kubenet {
namespace {

constexpr auto legacy_keys = spellings<Family>({{Family::ipv4, "ip4"}, {Family::ipv6, "ip6"}});

template <typename T>
void set_if_given(Json& object, const char* key, const std::optional<T>& value) {
  if (!value) return;
  if constexpr (Printable<T>) {
    object[key] = value->str();
  } else {
    object[key] = *value;
  }
}

void set_unless_empty(Json& object, const char* key, const auto& value) {
  if (!value.empty()) object[key] = value;
}

Json dns_json(const Dns& dns) {
  Json object = Json::object();
  set_unless_empty(object, "nameservers", dns.nameservers);
  set_unless_empty(object, "domain", dns.domain);
  set_unless_empty(object, "search", dns.search);
  set_unless_empty(object, "options", dns.options);
  return object;
}

Json route_json(const PodRoute& route, SpecVersion version) {
  Json object;
  object["dst"] = route.destination.str();
  set_if_given(object, "gw", route.gateway);
  if (version < SpecVersion::v1_1_0) return object;
  set_if_given(object, "mtu", route.mtu);
  set_if_given(object, "advmss", route.advertised_mss);
  set_if_given(object, "priority", route.priority);
  set_if_given(object, "table", route.table);
  set_if_given(object, "scope", route.scope);
  return object;
}

Json interface_json(const ResultInterface& interface, SpecVersion version) {
  Json object;
  object["name"] = interface.name;
  set_unless_empty(object, "mac", interface.mac);
  set_unless_empty(object, "sandbox", interface.sandbox);
  if (version < SpecVersion::v1_1_0) return object;
  set_if_given(object, "mtu", interface.mtu);
  set_unless_empty(object, "socketPath", interface.socket_path);
  set_unless_empty(object, "pciID", interface.pci_id);
  return object;
}

Json address_json(const ResultAddress& entry, SpecVersion version) {
  Json object;
  object["address"] = entry.address.cidr.str();
  set_if_given(object, "gateway", entry.address.gateway);
  set_if_given(object, "interface", entry.interface);
  if (version < SpecVersion::v1_0_0)
    object["version"] = entry.address.cidr.family() == Family::ipv4 ? "4" : "6";
  return object;
}

// Before 0.3.0 a result holds one address of each family, with that family's routes.
void put_legacy_shape(Json& object, const CniResult& result) {
  for (const auto& [address, interface] : result.addresses) {
    Json& entry = object[std::string{legacy_keys.name(address.cidr.family())}];
    if (!entry.is_null()) continue;
    entry["ip"] = address.cidr.str();
    set_if_given(entry, "gateway", address.gateway);
    for (const PodRoute& route : result.routes) {
      if (route.destination.family() == address.cidr.family())
        entry["routes"].push_back(route_json(route, {}));
    }
  }
}

ResultInterface read_interface(const Field& interface) {
  const auto text = [&](std::string_view key) { return interface[key].text().value_or(""); };
  return {text("name"),    text("mac"),        interface["mtu"].number<std::uint32_t>(),
          text("sandbox"), text("socketPath"), text("pciID")};
}

// Old plugins write -1 for "no interface".
std::optional<std::size_t> read_interface_index(const Field& index) {
  return index.scalar() == "-1" ? std::nullopt : index.number<std::size_t>();
}

}  // namespace

void CniResult::extend(CniResult later) {
  for (ResultAddress& entry : later.addresses) {
    if (entry.interface) *entry.interface += interfaces.size();
  }
  append(interfaces, std::move(later.interfaces));
  append(addresses, std::move(later.addresses));
  append(routes, std::move(later.routes));
  if (!later.dns.empty()) dns = std::move(later.dns);
}

PodRoute read_route(const Field& route) {
  // Go programs write 0 for "not set".
  const auto positive = [&](std::string_view key) {
    const auto value = route[key].number<std::uint32_t>();
    return value == 0U ? std::nullopt : value;
  };
  const PodRoute read{route["dst"].require<Cidr>().network(),
                      route["gw"].as<IpAddress>(),
                      positive("mtu"),
                      positive("advmss"),
                      positive("priority"),
                      positive("table"),
                      route["scope"].number<std::uint8_t>()};
  if (read.gateway && read.gateway->family() != read.destination.family()) {
    route["gw"].reject("must be of the same address family as dst");
  }
  return read;
}

Dns read_dns(const Field& dns) {
  Dns read{dns["nameservers"].texts(), dns["domain"].text().value_or(""), dns["search"].texts(),
           dns["options"].texts()};
  for (std::string& server : read.nameservers) server = std::string{trim(server)};
  return read;
}

CniResult read_result(const Field& result) {
  CniResult read{.interfaces = result["interfaces"].each(read_interface)};
  read.routes = result["routes"].each(read_route);
  read.dns = read_dns(result["dns"]);
  for (const Field& entry : result["ips"].items()) {
    read.addresses.push_back({{entry["address"].require<Cidr>(), entry["gateway"].as<IpAddress>()},
                              read_interface_index(entry["interface"])});
  }
  for (const auto& [family, key] : legacy_keys.entries) {
    const Field entry = result[key];
    if (!entry) continue;
    read.addresses.push_back({{entry["ip"].require<Cidr>(), entry["gateway"].as<IpAddress>()}});
    append(read.routes, entry["routes"].each(read_route));
  }
  return read;
}

std::string print_result(const CniResult& result, SpecVersion version) {
  Json object;
  object["cniVersion"] = spec_versions.name(version);
  object["dns"] = dns_json(result.dns);
  if (version < SpecVersion::v0_3_0) {
    put_legacy_shape(object, result);
  } else {
    for (const auto& interface : result.interfaces)
      object["interfaces"].push_back(interface_json(interface, version));
    for (const auto& address : result.addresses) object["ips"].push_back(address_json(address, version));
    for (const auto& route : result.routes) object["routes"].push_back(route_json(route, version));
  }
  return print_json(object) + '\n';
}

std::string print_error(const Error& error, SpecVersion version) {
  return print_json({{"cniVersion", spec_versions.name(version)},
                     {"code", spec_code(error.code)},
                     {"msg", error.message}}) +
         '\n';
}

std::string print_versions(std::string_view asked) {
  Json object;
  object["cniVersion"] = asked.empty() ? spec_versions.entries.back().second : asked;
  for (const auto& [version, name] : spec_versions.entries) object["supportedVersions"].push_back(name);
  return print_json(object) + '\n';
}

}  // namespace kubenet
