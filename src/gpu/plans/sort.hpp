// A stable sort on the device.
#pragma once

#include "gpu/plans/recipe.hpp"

namespace ranvier::detail::gpu {

/// Contiguous i64, each of which is key · 2^shift + position. With a shift of 0 they are keys that are still in place.
struct SortedKeys {
  Operand joined;
  int shift = 0;
};

/// The `kept` smallest of each line along the last axis of `keys`, which are contiguous i64 from −limit to below
/// `limit`.
SortedKeys sorted_keys(Recipe& recipe, const Operand& keys, Index limit, Index kept);
/// All of a vector.
inline SortedKeys sorted_keys(Recipe& recipe, const Operand& keys, Index limit) {
  return sorted_keys(recipe, keys, limit, keys.count());
}

/// A sorted vector with each key replaced by the place of the first that equals it.
SortedKeys numbered_by_first(Recipe& recipe, const SortedKeys& sorted);

}  // namespace ranvier::detail::gpu
