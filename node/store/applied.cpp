#include "kubenet/node/store/applied.hpp"

#include "kubenet/base/log.hpp"
#include "kubenet/node/store/codec.hpp"

namespace kubenet {
namespace {

Path applied_file(const Path& runtime_folder) {
  return runtime_folder / "applied.json";
}

}  // namespace

std::optional<Applied> Applied::load(const Path& runtime_folder) {
  auto applied = read_file(applied_file(runtime_folder)).and_then(decode_record<Applied>);
  return applied ? std::optional{std::move(*applied)} : std::nullopt;
}

Status Applied::withdraw(const Path& runtime_folder) {
  return remove_file(applied_file(runtime_folder));
}

void Applied::store(const Path& runtime_folder) const {
  const Status stored = replace_file(applied_file(runtime_folder), encode_record(*this), Durability::cached);
  if (!stored) log::warn("{}", stored.error().message);
}

}  // namespace kubenet
