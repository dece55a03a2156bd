#pragma once

#include <algorithm>
#include <functional>
#include <iterator>
#include <type_traits>
#include <vector>

namespace kubenet {

template <typename Range, typename T, typename Projection = std::identity>
bool contains(const Range& range, const T& value, Projection projection = {}) {
  return std::any_of(std::begin(range), std::end(range),
                     [&](const auto& item) { return std::invoke(projection, item) == value; });
}

// The first element that satisfies the predicate, or null.
template <typename Range, typename Predicate>
auto* find_where(Range& range, Predicate predicate) {
  const auto found = std::find_if(std::begin(range), std::end(range), predicate);
  return found == std::end(range) ? nullptr : &*found;
}

template <typename T>
void append(std::vector<T>& to, std::type_identity_t<std::vector<T>> more) {
  to.insert(to.end(), std::make_move_iterator(more.begin()), std::make_move_iterator(more.end()));
}

template <typename T>
void sort_unique(std::vector<T>& values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace kubenet
