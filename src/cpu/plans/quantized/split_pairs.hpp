// Weights that are nearly small enough for `ByteMethod::pairs`, as trained ones are, since few lie near the ends of
// their range. A pair that is too large gives its second weight to an *extra* step over the same terms.
#pragma once

#include <cstdint>

#include "base/math.hpp"

namespace ranvier::detail::cpu {

/// Room for a panel's extra steps: their weights, then how many there are, then the step that each repeats.
struct ExtraSteps {
  /// With more, widening the weights is faster.
  static Index room_for(Index steps) { return steps / 5; }
  /// What they take for each column, in steps.
  static Index depth(Index room, Index lanes) { return room > 0 ? room + ceil_div(room + 1, lanes) : 0; }

  std::int32_t* weights;
  Index room;
  Index width;

  std::int32_t& count() const { return weights[room * width]; }
  std::int32_t* repeated() const { return weights + room * width + 1; }
};

/// Lists the steps of a sealed panel that have a large pair, and returns whether there is room for them.
bool find_large_pairs(const std::int32_t* panel, Index steps, const ExtraSteps& extra);
/// Splits the pairs that were found.
void split_large_pairs(std::int32_t* panel, const ExtraSteps& extra);
/// The inverse, in a copy of the panel.
void join_large_pairs(std::int32_t* panel, const ExtraSteps& extra);

}  // namespace ranvier::detail::cpu
