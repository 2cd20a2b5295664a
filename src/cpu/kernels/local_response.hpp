// Local response norm of a tile that has been staged with a border, so that each step is one flat loop.
#pragma once

#include <array>
#include <span>

#include "base/math.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// The loops run on in whole vectors, so a buffer has this many floats to spare.
constexpr Index response_spare_floats = 4 * line_floats;

/// How far a window reaches along one axis, whose elements are `step` floats apart.
struct ResponseAxis {
  Index before;
  Index after;
  Index step;
};

/// Along each axis the tile has a border of `before` and `after` or, for a gradient, of their sum on both sides. Beyond
/// the tensor it holds zeros.
struct ResponseTile {
  std::span<const ResponseAxis> axes;
  /// In each buffer, with the border.
  Index floats;
  const float* input;
  /// Null unless the gradient is wanted. It is overwritten.
  float* grad_output;
  /// It has the same steps, but no border before its first element.
  float* result;
  /// y = x · (k + scale · Σ x²)^−beta.
  float k;
  float scale;
  float beta;
  /// Runs of memory that will soon be needed, and are fetched under the arithmetic. They need not exist.
  std::array<const float*, 3> upcoming;
  Index upcoming_floats;
};

struct LocalResponseKernels {
  void (*run)(const ResponseTile& tile);
};

const LocalResponseKernels& local_response_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
