// Indices and offsets from the data, checked and turned into contiguous vectors of i64 that are safe to follow.
#pragma once

#include "gpu/plans/recipe.hpp"

namespace ranvier::detail::gpu {

/// The error for an index, given its position in contiguous order, its value and its limit.
const char* index_error(const Operand& indices);

struct IndexCheck {
  Index size = 0;
  /// By default `index_error`.
  const char* error = nullptr;
  /// Whether the error's limit is the last index that is valid, and not the size.
  bool reports_last = false;
  /// It is valid, but becomes −1.
  Index ignored = -1;
  /// From `owners_of`. An index without an owner is not checked, and becomes −1.
  Operand owners{};
};
/// An index that is out of range is reported, and becomes −1.
Operand checked_indices(Recipe& recipe, const Operand& indices, const IndexCheck& check);

/// The same for indices along an axis of `target`, as scatter_add has them. Each becomes the offset of the element that
/// it names, counted from the lowest offset of any.
Operand checked_elements(Recipe& recipe, const Operand& indices, const Operand& target, int axis);

/// The `ranges` + 1 bounds of consecutive ranges of entries. If the offsets are one short, the last range runs to the
/// end, and if they are absent, all are of one length. The error gets a position, an offset and the number of entries.
Operand checked_bounds(Recipe& recipe, const Operand& offsets, Index ranges, Index entries, const char* error);

/// For each entry, the range that has it, or −1.
Operand owners_of(Recipe& recipe, const Operand& bounds, Index entries);

}  // namespace ranvier::detail::gpu
