// Depthwise convolutions with 3 or 5 taps a side, from and to any type of float.
//
// The bands are those of the sliding kernels, but each input is loaded, and so widened, only once. A column of inputs
// is held in registers and meets every column of outputs that it reaches, which are in registers too. Those then move
// on by one column, and the oldest leave. Loads and stores stand apart from the arithmetic, so one kernel picks their
// types as it runs. All offsets and strides of pixels are in bytes.
#pragma once

#include <cstdint>

#include "cpu/kernels/any_floats.hpp"
#include "cpu/kernels/slide.hpp"

namespace ranvier::detail::cpu {

/// The stride and the gap hold along the row too, where output t has its tap k at position t·stride + k. A step reads
/// `stride` columns of inputs, and the next starts stride·gap positions on.
struct CascadeStep {
  /// Their offsets, or `no_offset`.
  std::array<Index, 2> inputs;
  /// The same for the `gap` outputs that it completes or, in the weight gradient, for the one that it is first to read.
  std::array<Index, 2> outputs;
  /// A bit for each column of taps that has both its input and its output.
  std::uint32_t taps;
  /// A vector of channels takes a run of steps before the next has its turn. Its sums start as the bias.
  bool ends_run;
};

struct CascadeBand {
  AnyFloats input;
  BandLines lines;
  const CascadeStep* steps;
  const CascadeStep* steps_end;

  /// Size² whole vectors for each vector of channels.
  float* weights;

  AnyFloats output;
  Index row_stride;
  Index channels;
  /// As in Finish. The addend has the output's type.
  const float* bias;
  const std::byte* addend;
  bool relu;

  /// Memory that is drawn into L2, at so many bytes a step. It need not be readable. A kernel moves it on.
  struct Ahead {
    const std::byte* first = nullptr;
    Index step = 0;
  };
  std::array<Ahead, 2> later;
};

struct CascadeKernels {
  using Kernel = void (*)(CascadeBand& band);
  struct Variant {
    int most_rows;
    /// As in the sliding kernels.
    std::array<Kernel, 8> forward;
    std::array<Kernel, 8> weight_gradient;
  };

  /// The channels must be a multiple of this.
  int channel_step;
  /// One for each variant of the sliding kernels, in the same order.
  std::array<Variant, 6> variants;
};

const CascadeKernels& cascade_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
