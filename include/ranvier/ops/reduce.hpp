// Reductions.
#pragma once

#include <ranvier/op.hpp>

namespace ranvier {

/// The sum over `axes`, or over all axes if there are none. The sum of nothing is 0.
struct Sum {
  static constexpr std::string_view op_name = "sum";
  Dims axes{};
  /// Whether the axes stay in the result, with size 1.
  bool keep_dims = false;
};
inline Tensor sum(const Tensor& input, const Sum& options = {}) { return call(options, {input})[0]; }

/// Undoes a broadcast from `shape` by summing: the gradient of a broadcast input. Returns a view if nothing is summed.
RANVIER_API Tensor sum_to(const Tensor& input, const Dims& shape);

}  // namespace ranvier
