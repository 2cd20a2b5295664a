// Pooling of [N,C,...] over 1, 2 or 3 spatial axes. An option with a value per spatial axis also takes one value for
// all. An output follows its input's layout.
#pragma once

#include <ranvier/op.hpp>

namespace ranvier {

/// The largest value in each window; NaN counts as largest, and padding never does.
struct MaxPool {
  static constexpr std::string_view op_name = "max_pool";
  Dims kernel{};
  /// By default, the kernel.
  Dims stride{};
  Dims padding = 0;
  Dims dilation = 1;
  /// The padding after each axis, where it differs from that before.
  Dims padding_end{};
  /// Whether a last window that overhangs the padded input is kept, provided that it starts before the end padding.
  bool ceil_mode = false;
};
inline Tensor max_pool(const Tensor& input, const MaxPool& options) { return call(options, {input})[0]; }

/// Adds each window's gradient to the first of its largest inputs, or to its last NaN.
struct MaxPoolBackward {
  static constexpr std::string_view op_name = "max_pool_backward";
  MaxPool forward{};
};
inline Tensor max_pool_backward(const Tensor& grad_output, const Tensor& input, const MaxPool& forward) {
  return call(MaxPoolBackward{forward}, {grad_output, input})[0];
}

/// The mean of each window. The options that it shares with MaxPool mean the same.
struct AvgPool {
  static constexpr std::string_view op_name = "avg_pool";
  Dims kernel{};
  Dims stride{};
  Dims padding = 0;
  Dims dilation = 1;
  Dims padding_end{};
  bool ceil_mode = false;
  /// Whether padding counts in the divisor. What overhangs the padding never does.
  bool count_padding = true;
};
inline Tensor avg_pool(const Tensor& input, const AvgPool& options) { return call(options, {input})[0]; }

/// Spreads each window's gradient evenly over it. `input` gives only the result's shape and layout.
struct AvgPoolBackward {
  static constexpr std::string_view op_name = "avg_pool_backward";
  AvgPool forward{};
};
inline Tensor avg_pool_backward(const Tensor& grad_output, const Tensor& input, const AvgPool& forward) {
  return call(AvgPoolBackward{forward}, {grad_output, input})[0];
}

}  // namespace ranvier
