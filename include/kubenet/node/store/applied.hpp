#pragma once

#include "kubenet/base/file.hpp"
#include "kubenet/firewall/backend.hpp"

namespace kubenet {

struct ChainWeight {
  firewall::ChainId chain;
  std::size_t weight = 0;

  bool operator==(const ChainWeight&) const = default;
};

struct AppliedBridge {
  LinkName name;
  std::uint32_t index = 0;
  bool has_guests = false;  // pods that another plugin attached, whose addresses only a survey finds

  bool operator==(const AppliedBridge&) const = default;
};

// How the node looked when it last matched all its records. While it still looks so, an ADD reads neither
// other pods' records nor the gates. It is withdrawn before each change and stored again afterwards,
// so a call that is killed in between makes the next one compare everything.
struct Applied {
  firewall::BackendKind backend = firewall::BackendKind::nft;
  std::vector<ChainWeight> chains;
  std::vector<AppliedBridge> bridges;

  static std::optional<Applied> load(const Path& runtime_folder);
  static Status withdraw(const Path& runtime_folder);

  // A failure costs the next ADD some time and nothing else, so it is only logged.
  void store(const Path& runtime_folder) const;

  bool operator==(const Applied&) const = default;
};

}  // namespace kubenet
