#include "kubenet/node/store/codec.hpp"

#include "formats.hpp"
#include "kubenet/base/json.hpp"

#include <nlohmann/json.hpp>

namespace kubenet {
namespace {

using namespace formats;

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
