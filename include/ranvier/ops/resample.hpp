// Resampling of [N,C,...] over 1, 2 or 3 spatial axes. An output follows its input's layout.
#pragma once

#include <ranvier/op.hpp>
#include <vector>

namespace ranvier {

/// How output i of an axis is made. r is the input's size over the output's, or 1 / `scale` if that is given.
enum class Interpolation {
  /// Input ⌊i·r⌋.
  nearest,
  /// Input ⌊(i + ½)·r⌋, whose centre is nearest. This is oneDNN's rule.
  nearest_exact,
  /// From the two inputs around (i + ½)·r − ½.
  linear,
  /// From the four around it, by Keys's cubic with a = −0.75.
  cubic,
};

/// PyTorch's `interpolate` without antialiasing, except that places are never rounded to f32. Beyond its edges the
/// input repeats them. Either `size` or `scale` is given, with one value for all spatial axes or one for each.
struct Resample {
  static constexpr std::string_view op_name = "resample";
  Dims size{};
  /// The output's size is ⌊the input's · scale⌋.
  std::vector<double> scale{};
  Interpolation mode = Interpolation::nearest;
  /// For linear and cubic: whether the first and last outputs fall on the first and last inputs.
  bool align_corners = false;
};
inline Tensor resample(const Tensor& input, const Resample& options) { return call(options, {input})[0]; }

/// Adds each output's gradient to its inputs, by their weights. `input` gives only the result's shape and layout.
struct ResampleBackward {
  static constexpr std::string_view op_name = "resample_backward";
  Resample forward{};
};
inline Tensor resample_backward(const Tensor& grad_output, const Tensor& input, const Resample& forward) {
  return call(ResampleBackward{forward}, {grad_output, input})[0];
}

}  // namespace ranvier
