// Local response norm of a tile that has been staged with a border, so that each step is one flat loop, or of long rows
// where they lie.
#pragma once

#include <array>
#include <span>

#include "base/math.hpp"
#include "cpu/kernels/stores.hpp"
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

/// A sample as `count` rows of `length` floats, without gaps. Windows reach `down` the rows and may reach `along` them.
struct ResponseRows {
  Index count;
  Index length;
  ResponseAxis down;
  ResponseAxis along;
  /// At the start of the sample.
  const float* input;
  float* output;
  /// Scratch: a row of a tile with its border if windows reach along it, or `response_pixel_floats` for `run_pixels`.
  float* sums;
  float k;
  float scale;
  float beta;
  StoreMode mode;
};

/// `run_pixels` takes about this many floats at a time, which stay in L1.
constexpr Index response_batch_floats = 1024;
constexpr Index response_pixel_floats(Index length, Index border) {
  const Index margin = round_up(border, line_floats);
  return margin + ceil_div(response_batch_floats, length) * (round_up(length, line_floats) + margin);
}

struct LocalResponseKernels {
  void (*run)(const ResponseTile& tile);
  /// Forward only.
  void (*run_rows)(const ResponseRows& sample, Range rows, Range columns);
  /// The same for windows that only reach along whole rows, with a step of 1.
  void (*run_pixels)(const ResponseRows& sample, Range rows);
};

const LocalResponseKernels& local_response_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
