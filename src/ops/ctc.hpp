#pragma once

#include <algorithm>

#include "ops/integers.hpp"
#include "ops/loss.hpp"

namespace ranvier::detail {

/// The integer operands of CTC.
struct Transcripts {
  IntegerView targets;
  IntegerView input_lengths;
  IntegerView target_lengths;

  /// Throws `invalid_data` at the first length or label that does not suit an input of this shape.
  void check(const Dims& input_shape, Index blank) const;

  /// What a sample's loss is divided by, before the reduction's own divisor.
  double sample_divisor(Reduction reduction, Index sample) const {
    return reduction == Reduction::mean ? static_cast<double>(std::max<Index>(target_lengths.at(sample), 1)) : 1;
  }
};

}  // namespace ranvier::detail
