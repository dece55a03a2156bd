#pragma once

#include <vector>

namespace kubenet {

// A change to a sorted list of gates, peers or pods. Items that share a key, which is a name or a peer's
// range, leave and arrive together.
template <typename Item>
struct Amendment {
  std::vector<Item> gone;
  std::vector<Item> come;

  [[nodiscard]] bool empty() const { return gone.empty() && come.empty(); }
};

}  // namespace kubenet
