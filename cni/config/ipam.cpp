#include "kubenet/base/collections.hpp"
#include "sections.hpp"

namespace kubenet {
namespace {

Cidr read_subnet(const Field& field) {
  const auto subnet = field.require<Cidr>();
  if (subnet.length() + 2 > subnet.address().bits()) field.reject("is too small to hold a gateway and a pod");
  if (subnet != subnet.network())
    field.reject(fmt::format("has host bits set; its network is {}", subnet.network()));
  return subnet.network();
}

Range read_range(const Field& entry) {
  const Cidr subnet = read_subnet(entry["subnet"]);
  const auto bound = [&](std::string_view key, const IpAddress& otherwise) {
    const IpAddress address = entry[key].as<IpAddress>().value_or(otherwise);
    if (subnet.contains(address)) return address;
    entry[key].reject(fmt::format("is not in the subnet {}", subnet));
    return otherwise;
  };
  const IpAddress last_host = subnet.family() == Family::ipv4 ? subnet.last().previous() : subnet.last();
  const Range range{subnet,
                    {bound("rangeStart", subnet.first().next()), bound("rangeEnd", last_host)},
                    entry["gateway"].as<IpAddress>().value_or(subnet.first().next())};
  if (range.span.last < range.span.first) entry["rangeEnd"].reject("must not be lower than rangeStart");
  if (range.gateway.family() != subnet.family())
    entry["gateway"].reject("must be of the same address family as the subnet");
  return range;
}

RangeSet read_range_set(const Field& list) {
  RangeSet set = list.each(read_range);
  if (set.empty()) list.reject("must hold a range");
  const auto differs = [&](const Range& range) {
    return range.subnet.family() != set.front().subnet.family();
  };
  if (std::ranges::any_of(set, differs))
    list.reject("mixes IPv4 and IPv6; give each family a list of its own");
  return set;
}

void reject_overlaps(const Field& ipam, std::vector<Range> ranges) {
  std::ranges::sort(ranges, {}, &Range::span);
  const auto overlap = [](const Range& a, const Range& b) { return a.span.overlaps(b.span); };
  if (const auto first = std::ranges::adjacent_find(ranges, overlap); first != ranges.end()) {
    ipam["ranges"].reject(
        fmt::format("has ranges that overlap, in {} and {}", first->subnet, std::next(first)->subnet));
  }
}

void read_host_local(const Field& root, Config& config) {
  constexpr std::size_t most_sets = 256;  // each gives every pod an address
  const Field ipam = root["ipam"];
  std::vector<RangeSet>& sets = config.network.ranges;
  if (ipam["subnet"]) sets.push_back({read_range(ipam)});
  append(sets, ipam["ranges"].each(read_range_set));
  config.runtime_ranges = root["runtimeConfig"]["ipRanges"].each(read_range_set);

  const std::size_t count = sets.size() + config.runtime_ranges.size();
  if (count == 0 && !root["capabilities"]["ipRanges"].flag().value_or(false)) {
    ipam["ranges"].reject(
        "host-local needs a pod range; give it here, as subnet, or through the ipRanges capability");
  }
  if (count > most_sets) {
    ipam["ranges"].reject(fmt::format("holds more than {} range sets", most_sets));
    sets.clear();
    config.runtime_ranges.clear();
  }
  reject_overlaps(ipam,
                  Network{.settings = config.network, .runtime_ranges = config.runtime_ranges}.ranges());
}

}  // namespace

void read_ipam(const Field& root, Config& config) {
  const Field type = root["ipam"]["type"];
  const std::string name{trim(type.text().value_or(""))};
  if (name.empty()) {
    if (root["ipam"]["subnet"] || root["ipam"]["ranges"])
      type.reject("this key is required; use \"host-local\"");
  } else if (!NetworkName::parse(name)) {
    type.reject("must be the file name of a plugin in CNI_PATH");
  } else {
    config.ipam_type = name;
    config.network.addressing = name == "host-local" ? Addressing::host_local : Addressing::delegated;
  }
  if (config.network.addressing == Addressing::host_local) read_host_local(root, config);
}

}  // namespace kubenet
