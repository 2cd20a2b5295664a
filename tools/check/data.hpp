#pragma once

#include <vector>

#include "check/case.hpp"

namespace ranvier::check {

/// What a case's tensors hold before it runs. It depends on the seed and the shapes, and on strides only where they are
/// 0.
struct Data {
  explicit Data(const Case& problem);

  /// Those of `input_specs`.
  std::vector<detail::Array> inputs;
  /// One per op of the epilogue.
  std::vector<detail::Array> epilogue_operands;
  /// Absent where the call does not read the output.
  std::vector<detail::Array> outputs;
};

}  // namespace ranvier::check
