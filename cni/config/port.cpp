#include "kubenet/base/collections.hpp"
#include "sections.hpp"

#include <bitset>

namespace kubenet {
namespace {

constexpr std::uint16_t greatest_vlan = 4094;

std::vector<std::uint16_t> read_trunk(const Field& list) {
  std::bitset<greatest_vlan + 1> members;
  for (const Field& entry : list.items()) {
    const auto id = [](const Field& field) {
      return field.number<std::uint16_t>(1, greatest_vlan).value_or(0);
    };
    members.set(id(entry["id"]));
    if (!entry["minID"] && !entry["maxID"]) continue;
    const std::size_t first = id(entry["minID"].required());
    const std::size_t last = id(entry["maxID"].required());
    if (last < first) entry["maxID"].reject("must not be less than minID");
    if (last >= first) members |= ~decltype(members){} >> (greatest_vlan - (last - first)) << first;
  }
  std::vector<std::uint16_t> ids;
  for (std::uint16_t id = 1; members.any() && id <= greatest_vlan; ++id) {
    if (members[id]) ids.push_back(id);
  }
  return ids;
}

VlanMembership read_vlans(const Field& root) {
  const auto native = root["vlan"].number<std::uint16_t>(0, greatest_vlan);
  return {native == 0 ? std::nullopt : native, read_trunk(root["vlanTrunk"]),
          root["preserveDefaultVlan"].flag().value_or(true)};
}

std::optional<IpAddress> read_host_ip(const Field& field) {
  const std::string text = field.text().value_or("");
  if (trim(text).empty() || trim(text) == "[]") return std::nullopt;
  const auto address = field.accept(IpAddress::parse_host(text));
  if (address && Cidr::loopback(Family::ipv6).contains(*address))
    field.warn("Linux cannot forward connections to ::1");
  return address;
}

HostPort read_host_port(const Field& mapping) {
  return {read_port(mapping["hostPort"], mapping["protocol"]),
          mapping["containerPort"].required().number<std::uint16_t>(1).value_or(1),
          read_host_ip(mapping["hostIP"])};
}

std::vector<HostPort> read_host_ports(const Field& list) {
  std::vector<HostPort> ports = list.each(read_host_port);
  sort_unique(ports);
  for (auto one = ports.begin(); one != ports.end(); ++one) {
    // Sorted by port and then by container port, so the rivals of each are a run that starts here.
    auto other = std::partition_point(one, ports.end(), [&](const HostPort& candidate) {
      return candidate.port == one->port && candidate.container_port == one->container_port;
    });
    for (; other != ports.end() && other->port == one->port; ++other) {
      if (!one->conflicts_with(*other)) continue;
      list.reject(fmt::format("maps the host port {} to both {} and {}", *one, one->container_port,
                              other->container_port));
      return {};
    }
  }
  return ports;
}

std::optional<RateLimit> read_rate_limit(const Field& rate, const Field& burst) {
  constexpr std::uint64_t means_not_set = (1U << 31) - 1;  // and so does any greater burst that runtimes send
  const std::uint64_t bits_per_second = rate.number<std::uint64_t>().value_or(0);
  const std::uint64_t burst_bits = burst.number<std::uint64_t>().value_or(0);
  if (bits_per_second == 0) return std::nullopt;
  return RateLimit{bits_per_second,
                   burst_bits > 0 && burst_bits < means_not_set ? std::optional{burst_bits} : std::nullopt};
}

Bandwidth read_bandwidth(const Field& limits) {
  return {read_rate_limit(limits["ingressRate"], limits["ingressBurst"]),
          read_rate_limit(limits["egressRate"], limits["egressBurst"])};
}

Snat read_snat(const Field& root) {
  const bool all = root["masqAll"].flag().value_or(false);
  if (!root["snat"].flag().value_or(true)) return Snat::none;
  return all ? Snat::all : Snat::hairpin;
}

}  // namespace

PortSettings read_port_settings(const Field& root) {
  const Bandwidth fixed = read_bandwidth(root);  // wins over the runtime's, as in the bandwidth plugin
  const Bandwidth asked = read_bandwidth(root["runtimeConfig"]["bandwidth"]);
  return {.isolated = root["portIsolation"].flag().value_or(false),
          .mac_spoof_check = root["macspoofchk"].flag().value_or(false),
          .ip_spoof_check = root["ipSpoofCheck"].flag().value_or(false),
          .vlans = read_vlans(root),
          .host_ports = read_host_ports(root["runtimeConfig"]["portMappings"]),
          .snat = read_snat(root),
          .bandwidth = fixed == Bandwidth{} ? asked : fixed};
}

}  // namespace kubenet
