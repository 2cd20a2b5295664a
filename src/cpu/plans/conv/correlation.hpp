// What the forward algorithms compute. The data gradient of a convolution with stride 1 is one of these too: the same
// weights, flipped and with their channels exchanged, slid over the output's gradient.
#pragma once

#include "cpu/plans/conv/image.hpp"
#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {

/// Where a weight's elements are.
struct Filter {
  Filter(const TensorSpec& spec, const ConvGeometry& geometry);

  DType dtype;
  Index first = 0;
  Index group_stride;
  Index output_stride;
  Index input_stride;
  /// The first, for the batch, is not used.
  PerAxis tap_strides;

  Index offset(Index group, Index output, Index input) const {
    return first + group * group_stride + output * output_stride + input * input_stride;
  }
  /// For copying some of a weight's channels to or from a buffer laid out as [tap][input][output].
  StagedBox staged(const PerAxis& kernel, Index inputs, Index outputs, Index tap_pitch, Index input_pitch) const;
};

struct Correlation {
  ConvGeometry geometry;
  Image input;
  Filter filter;
  ConvAlgorithm algorithm;
  /// Its multiplications over the problem's own: a gradient that slides over padding does more.
  double excess = 1;

  /// Of a convolution, its data gradient or its transpose, if it is one.
  static std::optional<Correlation> of(const Problem& problem);
};

/// The options and the geometry of any of the convolution ops.
Conv conv_options_of(const Problem& problem);
ConvGeometry geometry_of(const Problem& problem);

/// Whether an image and its weights are both broadcast along the channels that are summed.
inline bool repeats_channels(const Problem& problem) {
  return problem.inputs[0].strides[1] == 0 && problem.inputs[1].strides[is<Conv>(problem.op) ? 1 : 0] == 0;
}

/// A bias as contiguous f32: the caller's own, or a copy in scratch memory.
class ContiguousBias {
 public:
  ContiguousBias(const Problem& problem, const Machine& machine, ScratchLayout& scratch);
  /// Null if there is none.
  const float* get(const Arguments& arguments) const;

 private:
  std::optional<Index> stride_;
  Index channels_;
  DType dtype_ = DType::f32;
  Isa isa_;
  ScratchLayout::Piece<float> copy_;
};

}  // namespace ranvier::detail::cpu
