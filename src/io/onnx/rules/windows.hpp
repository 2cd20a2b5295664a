// The attributes that convolutions and pools share: strides, dilations, pads and auto_pad.
#pragma once

#include <ranvier/ops/conv.hpp>
#include <ranvier/ops/pool.hpp>

#include "io/onnx/rule.hpp"

namespace ranvier::detail::onnx {

/// Each has a value for every spatial axis.
struct Windows {
  enum class Padding { given, none, same_upper, same_lower };

  /// The padding is that of `pads`, until `pad_to_same` is called.
  Windows(const Context& node, const Dims& kernel_shape);

  /// The inputs that a window spans.
  Size span(int axis) const { return (Size(kernel[axis]) - 1) * dilation[axis] + 1; }
  bool is_same() const { return rule == Padding::same_upper || rule == Padding::same_lower; }
  /// Shares padding between the two ends of an axis.
  void share(int axis, Size total);
  /// Follows `auto_pad` for an input [N,C,...]. With a stride and an open size, that gives tokens.
  void pad_to_same(const Dims& input);

  Padding rule;
  Dims kernel;
  Dims stride;
  Dims dilation;
  Dims before;
  Dims after;
};

/// The padding may have tokens, and then the result needs to be `restated`.
Conv conv_options(Context& node, const Tensor& input, const Tensor& weight);
AvgPool avg_pool_options(Context& node, const Tensor& input);

}  // namespace ranvier::detail::onnx
