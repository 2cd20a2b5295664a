// Depthwise convolutions with 3 or 5 taps a side, which are most of them.
//
// For one vector of channels, all the taps stay in registers while the window slides along a row. Each input is loaded
// once per row of outputs, and added to the few outputs that are under way. A border of zeros is simply left out.
#pragma once

#include "cpu/kernels/tile.hpp"

namespace ranvier::detail::cpu {

/// One row of outputs.
struct SlideRow {
  /// The first column of the first line of inputs that is inside the image.
  const float* input;
  Index line_stride;
  Index input_step;
  /// The column under the first tap of the first output, which may be negative, and the end of those that can be read.
  Index first_column;
  Index end_column;

  /// The first tap of that line. The weights are whole vectors, `weight_stride` apart for each next vector of channels.
  float* weights;
  Index tap_step;
  Index weight_stride;

  float* output;
  Index output_step;
  Index count;
  Index channels;
  const float* bias;
  bool relu;

  /// Memory that the next row will need, which is drawn into L2 meanwhile, in order; or null. It need not be readable.
  const float* next_input;
  const float* next_output;
};

struct SlideKernels {
  using Kernel = void (*)(const SlideRow& row);
  static constexpr int most_lines = 5;

  struct Variant {
    int width;
    int stride;
    /// By the number of lines less one: output = Σ input · weights, and weights += Σ input · output.
    std::array<Kernel, most_lines> forward;
    std::array<Kernel, most_lines> weight_gradient;
  };
  /// Those that a target lacks have a width of 0.
  std::array<Variant, 4> variants;
};

const SlideKernels& slide_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
