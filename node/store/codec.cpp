#include "kubenet/node/store/codec.hpp"

#include "kubenet/base/json.hpp"
#include "kubenet/node/store/journaled.hpp"

#include <nlohmann/json.hpp>

namespace kubenet {
namespace {

template <typename T, typename Record>
concept Is = std::same_as<std::remove_const_t<T>, Record>;

// A member that is left out while it is false or empty.
template <typename T>
struct Omissible {
  T& member;
};
template <typename T>
Omissible(T&) -> Omissible<T>;

// The stored formats. Each function names the keys of one kind of object, for writing and reading alike.
// A key that is added later must be optional or omissible, so that earlier records still open.

void keys(Is<Port> auto& port, auto&& key) {
  key("protocol", port.protocol);
  key("port", port.number);
}

void keys(Is<Range> auto& range, auto&& key) {
  key("subnet", range.subnet);
  key("first", range.span.first);
  key("last", range.span.last);
  key("gateway", range.gateway);
}

void keys(Is<Network> auto& network, auto&& key) {
  auto& settings = network.settings;
  key("name", settings.name);
  key("bridge", settings.bridge);
  key("mtu", settings.mtu);
  key("promiscuous", settings.promiscuous);
  key("vlan", settings.vlan);
  key("isGateway", settings.is_gateway);
  key("bridgeNetfilter", settings.bridge_netfilter);
  key("addressing", settings.addressing);
  key("ranges", settings.ranges);
  key("leaseFolder", settings.lease_folder);
  key("masquerade", settings.masquerade);
  key("nonMasquerade", settings.non_masquerade);
  key("forwardAccept", settings.forward_accept);
  key("ingressPolicy", settings.ingress_policy);
  key("adminChain", settings.admin_chain);
  key("backend", settings.backend);
  key("utilChains", settings.util_chains);
  key("dropBit", settings.mark_bits.drop);
  key("masqueradeBit", settings.mark_bits.masquerade);
  key("gatesDigest", network.gates_digest);
  key("runtimeRanges", network.runtime_ranges);
  key("families", network.families);
  key("loopbackLinks", network.loopback_links);
  key("bridgeMac", network.bridge_mac);
  key("madeBridge", network.made_bridge);
  key("confFolder", network.conf_folder);
  key("revision", network.revision);
}

void keys(Is<PodAddress> auto& address, auto&& key) {
  key("address", address.cidr);
  key("gateway", address.gateway);
}

void keys(Is<HostPort> auto& mapping, auto&& key) {
  keys(mapping.port, key);
  key("containerPort", mapping.container_port);
  key("hostIP", mapping.host_ip);
}

void keys(Is<RateLimit> auto& limit, auto&& key) {
  key("rate", limit.bits_per_second);
  key("burst", limit.burst_bits);
}

void keys(Is<Delegation> auto& delegation, auto&& key) {
  key("type", delegation.type);
  key("path", delegation.search_path);
  key("args", delegation.arguments);
  key("request", delegation.request);
}

void keys(Is<Attachment> auto& attachment, auto&& key) {
  key("network", attachment.key.network);
  key("container", attachment.key.container);
  key("ifname", attachment.key.ifname);
  key("pod", attachment.pod_name);
  key("podUID", attachment.pod_uid);
  key("bridge", attachment.bridge);
  key("mtu", attachment.mtu);
  key("nodeMac", attachment.node_mac);
  key("podMac", attachment.pod_mac);
  key("hairpin", attachment.port.hairpin);
  key("isolated", attachment.port.isolated);
  key("spoofCheck", attachment.port.mac_spoof_check);
  key("ipSpoofCheck", Omissible{attachment.port.ip_spoof_check});
  key("vlan", attachment.port.vlans.native);
  key("vlanTrunk", attachment.port.vlans.trunk);
  key("keepDefaultVlan", attachment.port.vlans.keep_default);
  key("hostPorts", attachment.port.host_ports);
  key("snat", attachment.port.snat);
  key("ingress", attachment.port.bandwidth.ingress);
  key("egress", attachment.port.bandwidth.egress);
  key("addresses", attachment.addresses);
  key("nodeIsGateway", attachment.node_is_gateway);
  key("leaseFolder", attachment.lease_folder);
  key("ipam", attachment.delegation);
}

void keys(Is<Gate> auto& gate, auto&& key) {
  key("name", gate.name);
  key("addresses", gate.addresses);
  key("ports", gate.ports);
  key("nodePorts", gate.node_ports);
  key("sources", gate.sources);
}

void keys(Is<std::vector<Gate>> auto& gates, auto&& key) {
  key("gates", gates);
}

void keys(Is<ServiceGates> auto& services, auto&& key) {
  key("gates", services.gates);
  key("gateNodePorts", services.gate_node_ports);
}

void keys(Is<Peer> auto& peer, auto&& key) {
  key("pods", peer.pods);
  key("via", peer.via);
  key("endpoint", peer.endpoint);
  key("node", peer.node);
}

void keys(Is<Tunnel> auto& tunnel, auto&& key) {
  key("mode", tunnel.mode);
  key("port", tunnel.port);
  key("addresses", tunnel.addresses);
  key("carriers", tunnel.carriers);
  key("podRanges", tunnel.pod_ranges);
}

void keys(Is<std::vector<Peer>> auto& peers, auto&& key) {
  key("peers", peers);
}

void keys(Is<policy::Requirement> auto& requirement, auto&& key) {
  key("key", requirement.key);
  key("operator", requirement.test);
  key("values", requirement.values);
}

void keys(Is<policy::PodChoice> auto& choice, auto&& key) {
  key("namespace", choice.only_namespace);
  key("namespaces", choice.namespaces);
  key("pods", choice.pods);
}

void keys(Is<policy::Block> auto& block, auto&& key) {
  key("cidr", block.cidr);
  key("except", block.except);
}

void keys(Is<policy::PortChoice> auto& choice, auto&& key) {
  key("protocol", choice.protocol);
  key("first", choice.first);
  key("last", choice.last);
  key("name", choice.name);
}

void keys(Is<policy::Rule> auto& rule, auto&& key) {
  key("anyPeer", Omissible{rule.any_peer});
  key("pods", Omissible{rule.pods});
  key("blocks", Omissible{rule.blocks});
  key("anyPort", Omissible{rule.any_port});
  key("ports", Omissible{rule.ports});
}

void keys(Is<policy::Policy> auto& policy, auto&& key) {
  key("name", policy.name);
  key("pods", policy.pods);
  key("ingress", policy.ingress);
  key("egress", policy.egress);
}

void keys(Is<policy::NamedPort> auto& named, auto&& key) {
  key("name", named.name);
  keys(named.port, key);
}

void keys(Is<policy::Pod> auto& pod, auto&& key) {
  key("name", pod.name);
  key("labels", Omissible{pod.labels});
  key("namespaceLabels", Omissible{pod.namespace_labels});
  key("ports", Omissible{pod.ports});
  key("addresses", Omissible{pod.addresses});
  key("uids", Omissible{pod.uids});
}

void keys(Is<LocalPolicies> auto& local, auto&& key) {
  key("pods", local.pods);
  key("policies", local.policies);
  key("guardedNamespaces", local.guarded_namespaces);
  key("checksSpoofing", local.checks_spoofing);
}

template <typename Entry>
requires Is<Entry, JournalEntry<Gate>> || Is<Entry, JournalEntry<Peer>> ||
    Is<Entry, JournalEntry<policy::Pod>>
void keys(Entry& entry, auto&& key) {
  key("base", entry.base);
  key("gone", entry.amendment.gone);
  key("come", entry.amendment.come);
}

void keys(Is<ChainWeight> auto& entry, auto&& key) {
  key("domain", entry.chain.domain);
  key("table", entry.chain.table);
  key("name", entry.chain.name);
  key("weight", entry.weight);
}

void keys(Is<AppliedBridge> auto& bridge, auto&& key) {
  key("name", bridge.name);
  key("index", bridge.index);
}

void keys(Is<Applied> auto& applied, auto&& key) {
  key("backend", applied.backend);
  key("weights", applied.weights);
  key("digest", applied.digest);
  key("bridges", applied.bridges);
  key("ownTables", Omissible{applied.own_tables});
}

// clang-format off
const auto& names_of(Protocol /*kind*/) { return port_protocols; }
const auto& names_of(Family /*kind*/) { return family_names; }
const auto& names_of(Addressing /*kind*/) { return addressing_names; }
const auto& names_of(IngressPolicy /*kind*/) { return ingress_policy_names; }
const auto& names_of(policy::Operator /*kind*/) { return policy::operator_names; }
const auto& names_of(TunnelMode /*kind*/) { return tunnel_modes; }
const auto& names_of(Snat /*kind*/) { return snat_names; }
const auto& names_of(firewall::BackendKind /*kind*/) { return firewall::backend_names; }
const auto& names_of(firewall::Domain /*kind*/) { return firewall::domain_names; }
const auto& names_of(firewall::Table /*kind*/) { return firewall::table_names; }
// clang-format on

template <typename T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;
template <typename T>
concept List = std::same_as<T, std::vector<typename T::value_type>>;

template <typename T>
Json stored_value(const T& value);

Json stored_object(const auto& record) {
  Json object = Json::object();
  keys(record, [&]<typename T>(const char* key, const T& member) {
    if constexpr (Optional<T>) {
      if (member) object[key] = stored_value(*member);
    } else if constexpr (requires { member.member; }) {
      if (member.member != std::remove_cvref_t<decltype(member.member)>{})
        object[key] = stored_value(member.member);
    } else {
      object[key] = stored_value(member);
    }
  });
  return object;
}

template <typename T>
Json stored_value(const T& value) {
  if constexpr (std::is_arithmetic_v<T> || std::same_as<T, std::string>) {
    return value;
  } else if constexpr (std::same_as<T, Path>) {
    return value.native();
  } else if constexpr (std::is_enum_v<T>) {
    return names_of(value).name(value);
  } else if constexpr (List<T>) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(stored_value(item));
    return list;
  } else if constexpr (requires { T::parse(""); }) {
    return value.str();
  } else {
    return stored_object(value);
  }
}

template <typename T>
T restored_value(const Field& field);

template <typename Record>
Record restored_object(const Field& object) {
  Record record{};
  keys(record, [&](const char* key, auto&& member) {
    using T = std::remove_reference_t<decltype(member)>;
    const Field field = object[key];
    if constexpr (Optional<T>) {
      if (field) member = restored_value<typename T::value_type>(field);
    } else if constexpr (requires { member.member; }) {
      if (field) member.member = restored_value<std::remove_reference_t<decltype(member.member)>>(field);
    } else {
      member = restored_value<T>(field.required());
    }
  });
  return record;
}

template <typename T>
T restored_value(const Field& field) {
  if constexpr (std::same_as<T, bool>) {
    return field.flag().value_or(false);
  } else if constexpr (std::is_arithmetic_v<T>) {
    return field.number<T>().value_or(0);
  } else if constexpr (std::same_as<T, std::string> || std::same_as<T, Path>) {
    return field.text().value_or("");
  } else if constexpr (std::is_enum_v<T>) {
    return field.choice(names_of(T{})).value_or(T{});
  } else if constexpr (List<T>) {
    return field.each(restored_value<typename T::value_type>);
  } else if constexpr (requires { T::parse(""); }) {
    return field.require<T>();
  } else {
    return restored_object<T>(field);
  }
}

Status check_version(const Field& root) {
  const auto version = root["version"].required().number<unsigned>(1);
  if (version <= record_version) return {};
  return fail(Errc::version, "a later release of kubenet wrote it, in format {}; upgrade this one", *version);
}

}  // namespace

template <typename Record>
std::string encode_record(const Record& record) {
  Json object = stored_object(record);
  object["version"] = record_version;
  return print_json(object) + '\n';
}

template <typename Record>
Result<Record> decode_record(std::string_view text) {
  const Json json = TRY(parse_json(text));
  Diagnostics diagnostics;
  const Field root{json, diagnostics};
  TRY(check_version(root));
  auto record = restored_object<Record>(root);
  TRY(diagnostics.status);
  return record;
}

// The cluster's pods are too many for one tree of JSON, so they are a line each, after one with the version.
template <>
std::string encode_record(const std::vector<policy::Pod>& record) {
  std::string text = print_json({{"pods", record.size()}, {"version", record_version}}) + '\n';
  for (const policy::Pod& pod : record) text += print_json(stored_object(pod)) + '\n';
  return text;
}

template <>
Result<std::vector<policy::Pod>> decode_record(std::string_view text) {
  const std::vector<std::string_view> lines = split(trim(text), '\n');
  Diagnostics diagnostics;
  const Json head = TRY(parse_json(lines.empty() ? "" : lines.front()));
  TRY(check_version({head, diagnostics}));
  if (Field{head, diagnostics}["pods"].number<std::size_t>() != lines.size() - 1)
    return fail(Errc::decode, "it is cut short");
  std::vector<policy::Pod> pods;
  pods.reserve(lines.size());
  for (const std::string_view line : std::span{lines}.subspan(1)) {
    const Json pod = TRY(parse_json(line));
    pods.push_back(restored_object<policy::Pod>({pod, diagnostics}));
  }
  TRY(diagnostics.status);
  return pods;
}

template std::string encode_record(const LocalPolicies&);
template std::string encode_record(const JournalEntry<policy::Pod>&);
template Result<LocalPolicies> decode_record(std::string_view);
template Result<JournalEntry<policy::Pod>> decode_record(std::string_view);
template std::string encode_record(const Attachment&);
template std::string encode_record(const Network&);
template std::string encode_record(const Tunnel&);
template std::string encode_record(const std::vector<Gate>&);
template std::string encode_record(const ServiceGates&);
template std::string encode_record(const std::vector<Peer>&);
template std::string encode_record(const Applied&);
template std::string encode_record(const JournalEntry<Gate>&);
template std::string encode_record(const JournalEntry<Peer>&);
template Result<Attachment> decode_record(std::string_view);
template Result<Network> decode_record(std::string_view);
template Result<Tunnel> decode_record(std::string_view);
template Result<std::vector<Gate>> decode_record(std::string_view);
template Result<ServiceGates> decode_record(std::string_view);
template Result<std::vector<Peer>> decode_record(std::string_view);
template Result<Applied> decode_record(std::string_view);
template Result<JournalEntry<Gate>> decode_record(std::string_view);
template Result<JournalEntry<Peer>> decode_record(std::string_view);

}  // namespace kubenet
