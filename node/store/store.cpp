#include "kubenet/node/store/store.hpp"

#include "kubenet/base/collections.hpp"
#include "kubenet/base/log.hpp"
#include "kubenet/node/store/codec.hpp"

namespace kubenet {
namespace {

template <typename Record>
Result<std::optional<Record>> load_record(const Path& path) {
  const auto text = TRY(read_file_if_exists(path));
  if (!text) return std::nullopt;
  auto record = in_context(decode_record<Record>(*text), "the record {}", path.native());
  if (record) return std::move(*record);
  if (record.error().code == Errc::version) return Failure{record.error()};
  log::warn("{}; it counts as lost", record.error().message);
  return std::nullopt;
}

template <typename Record>
Result<std::vector<Record>> load_folder(const Path& folder) {
  std::vector<Record> records;
  for (const std::string& name : TRY(list_folder(folder))) {
    if (!name.ends_with(".json")) continue;
    if (auto record = TRY(load_record<Record>(folder / name))) records.push_back(std::move(*record));
  }
  return records;
}

Status save_durably(const Path& path, const auto& record) {
  return replace_file(path, encode_record(record), Durability::synced);
}

Status remove_record(const Path& path) {
  TRY(remove_file(staging_path(path)));
  return remove_file(path);
}

Path attachment_file(const Path& folder, const AttachmentId& id) {
  return folder / "attachments" / (id.str() + ".json");
}

Path network_file(const Path& folder, std::string_view kind, const NetworkName& name) {
  return folder / kind / (short_name(name) + ".json");
}

}  // namespace

Result<std::optional<Attachment>> Store::attachment(const AttachmentId& id) const {
  return load_record<Attachment>(attachment_file(folder_, id));
}

Result<std::vector<Attachment>> Store::attachments() const {
  return load_folder<Attachment>(folder_ / "attachments");
}

Result<std::vector<AttachmentId>> Store::attachment_ids() const {
  std::vector<AttachmentId> ids;
  for (const std::string& name : TRY(list_folder(folder_ / "attachments"))) {
    if (auto id = AttachmentId::parse(name.substr(0, name.find('.')))) ids.push_back(std::move(*id));
  }
  sort_unique(ids);
  return ids;
}

bool Store::has(const AttachmentId& id) const {
  return file_exists(attachment_file(folder_, id));
}

Status Store::save(const Attachment& attachment) const {
  // No fsync: a power cut ends the pod as well, and what it held is found without its record.
  return replace_file(attachment_file(folder_, attachment.key.id()), encode_record(attachment),
                      Durability::cached);
}

Status Store::remove(const AttachmentId& id) const {
  return remove_record(attachment_file(folder_, id));
}

Result<std::optional<Network>> Store::network(const NetworkName& name) const {
  return load_record<Network>(network_file(folder_, "networks", name));
}

Result<std::vector<Network>> Store::networks() const {
  return load_folder<Network>(folder_ / "networks");
}

Status Store::save(const Network& network) const {
  return save_durably(network_file(folder_, "networks", network.name()), network);
}

Status Store::remove(const NetworkName& name) const {
  TRY(remove_record(network_file(folder_, "gates", name)));
  return remove_record(network_file(folder_, "networks", name));
}

Result<std::optional<std::vector<Gate>>> Store::gates(const NetworkName& name) const {
  return load_record<std::vector<Gate>>(network_file(folder_, "gates", name));
}

Status Store::save(const NetworkName& name, std::span<const Gate> gates) const {
  return save_durably(network_file(folder_, "gates", name), std::vector<Gate>{gates.begin(), gates.end()});
}

Result<std::optional<ServiceGates>> Store::service_gates() const {
  return load_record<ServiceGates>(folder_ / "services.json");
}

Status Store::save(const ServiceGates& services) const {
  return save_durably(folder_ / "services.json", services);
}

Result<std::optional<std::vector<Peer>>> Store::peers() const {
  return load_record<std::vector<Peer>>(folder_ / "peers.json");
}

Status Store::save(std::span<const Peer> peers) const {
  return save_durably(folder_ / "peers.json", std::vector<Peer>{peers.begin(), peers.end()});
}

}  // namespace kubenet
