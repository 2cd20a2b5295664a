// Matrix products and all the convolutions as one sum of products, so that they share their kernels:
//
//   output[batch, row, column] = bias[batch, row, column] + Σ a[batch, row, term] · b[batch, term, column]
//
// Each index is a number of a few *digits*, and a digit moves each tensor by a fixed step. The rows of a convolution
// are its pixels, with a digit for each axis, and its terms are the channels and the taps.
//
// Padding is found in the same way. The coordinates in `a` along all the padded axes are fields of one 64-bit
// *position*, which is then linear in the digits, as an offset is. Each field is biased by a guard bit, which it has
// just when the coordinate is not negative, so a few instructions test every axis at once. What is outside counts as 0.
#pragma once

#include "gpu/plans/recipe.hpp"

namespace ranvier::detail::gpu {

struct Digit {
  Index size = 1;
  // What a step of it adds to each offset, and to the position.
  Index a = 0;
  Index b = 0;
  Index output = 0;
  Index bias = 0;
  Index position = 0;
};

/// In any order.
using Digits = std::vector<Digit>;

struct Contraction {
  /// Only their types and places matter, and whether they are empty. The bias may be absent.
  Operand a, b, bias, output;
  /// Any number. They leave the position alone.
  Digits batches{};
  /// At most four of each. Only a term's may have size 0.
  Digits rows{}, terms{};
  Digit columns{};

  /// The offset in `a`, which may be outside it, and the position, when all digits are 0.
  Index a_start = 0;
  Index first_position = 0;
  /// The guard bit of each field, and the size of each field's axis. They leave the top four bits clear.
  Index guards = 0;
  Index limits = 0;
};

/// Up to this many columns, no tiles are used, and `a` is read once.
constexpr Index most_direct_columns = 4;
/// One thread, or one call of a library, sums about this many terms at most, for their accuracy.
constexpr Index longest_running_sum = 2048;

void add_contraction(Recipe& recipe, Contraction sum);

}  // namespace ranvier::detail::gpu
