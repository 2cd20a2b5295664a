// Pooling of [N,C,...] over 1, 2 or 3 spatial axes. An option with a value per spatial axis also takes one value for
// all. An output follows its input's layout.
#pragma once

#include <ranvier/op.hpp>
#include <vector>

namespace ranvier {

struct MaxPoolResult {
  Tensor output;
  Tensor indices;
};

/// The largest value in each window; NaN counts as largest, and padding never does. Without indices it also takes i8
/// and u8, which keep their scale, if that is positive, and their zero point.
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
  /// Whether a second output says where each window's first largest value, or its last NaN, is: as an i64 index into
  /// the input's flattened spatial axes, or -1 if a dilated window misses the input.
  bool return_indices = false;
  /// Whether those indices are u8 instead, and count through the window's own taps, of which there may be 256. This is
  /// the fastest way to train: an eighth of the memory, and a backward pass that writes each element once.
  bool compact_indices = false;
};
inline Tensor max_pool(const Tensor& input, const MaxPool& options) { return call(options, {input})[0]; }
inline MaxPoolResult max_pool_with_indices(const Tensor& input, MaxPool options) {
  options.return_indices = true;
  const std::vector<Tensor> outputs = call(options, {input});
  return {outputs[0], outputs[1]};
}

/// Adds each window's gradient to the first of its largest inputs, or to its last NaN. With `indices` it goes where
/// they say instead, and `input` gives only the result's shape and layout, so one element broadcast will do. They are
/// i32 or i64 and may point anywhere in the plane, which makes this unpooling too, or compact, where a tap in the
/// padding takes nothing.
struct MaxPoolBackward {
  static constexpr std::string_view op_name = "max_pool_backward";
  MaxPool forward{};
};
inline Tensor max_pool_backward(const Tensor& grad_output, const Tensor& input, const MaxPool& forward) {
  return call(MaxPoolBackward{forward}, {grad_output, input})[0];
}
inline Tensor max_pool_backward(const Tensor& grad_output, const Tensor& input, const Tensor& indices,
                                const MaxPool& forward) {
  return call(MaxPoolBackward{forward}, {grad_output, input, indices})[0];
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

/// The mean of each of `output_size` windows along each axis. Of m windows over n inputs, window i reaches from ⌊i·n/m⌋
/// up to ⌈(i + 1)·n/m⌉. By default it is global pooling.
struct AdaptiveAvgPool {
  static constexpr std::string_view op_name = "adaptive_avg_pool";
  Dims output_size = 1;
};
inline Tensor adaptive_avg_pool(const Tensor& input, const AdaptiveAvgPool& options = {}) {
  return call(options, {input})[0];
}

/// As AvgPoolBackward.
struct AdaptiveAvgPoolBackward {
  static constexpr std::string_view op_name = "adaptive_avg_pool_backward";
  AdaptiveAvgPool forward{};
};
inline Tensor adaptive_avg_pool_backward(const Tensor& grad_output, const Tensor& input,
                                         const AdaptiveAvgPool& forward = {}) {
  return call(AdaptiveAvgPoolBackward{forward}, {grad_output, input})[0];
}

/// MaxPool over the windows of AdaptiveAvgPool.
struct AdaptiveMaxPool {
  static constexpr std::string_view op_name = "adaptive_max_pool";
  Dims output_size = 1;
  bool return_indices = false;
};
inline Tensor adaptive_max_pool(const Tensor& input, const AdaptiveMaxPool& options = {}) {
  return call(options, {input})[0];
}
inline MaxPoolResult adaptive_max_pool_with_indices(const Tensor& input, AdaptiveMaxPool options = {}) {
  options.return_indices = true;
  const std::vector<Tensor> outputs = call(options, {input});
  return {outputs[0], outputs[1]};
}

/// As MaxPoolBackward, without compact indices.
struct AdaptiveMaxPoolBackward {
  static constexpr std::string_view op_name = "adaptive_max_pool_backward";
  AdaptiveMaxPool forward{};
};
inline Tensor adaptive_max_pool_backward(const Tensor& grad_output, const Tensor& input,
                                         const AdaptiveMaxPool& forward = {}) {
  return call(AdaptiveMaxPoolBackward{forward}, {grad_output, input})[0];
}
inline Tensor adaptive_max_pool_backward(const Tensor& grad_output, const Tensor& input, const Tensor& indices,
                                         const AdaptiveMaxPool& forward) {
  return call(AdaptiveMaxPoolBackward{forward}, {grad_output, input, indices})[0];
}

}  // namespace ranvier
