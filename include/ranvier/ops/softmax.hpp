// Softmax along one axis. An output has its input's shape and layout, and may be any input.
#pragma once

#include <ranvier/op.hpp>

namespace ranvier {

/// y = exp(x) / Σ exp(x), without overflow. An input of −∞ gives 0, and so may any result below 2⁻¹²⁶. A row that holds
/// a NaN or +∞, or nothing but −∞, gives NaN throughout.
struct Softmax {
  static constexpr std::string_view op_name = "softmax";
  std::int64_t axis = -1;
};
inline Tensor softmax(const Tensor& input, const Softmax& options = {}) { return call(options, {input})[0]; }

/// dx = y · (dy − Σ dy · y), where y is the output of `forward`.
struct SoftmaxBackward {
  static constexpr std::string_view op_name = "softmax_backward";
  Softmax forward{};
};
inline Tensor softmax_backward(const Tensor& grad_output, const Tensor& output, const Softmax& forward = {}) {
  return call(SoftmaxBackward{forward}, {grad_output, output})[0];
}

/// y = x − log Σ exp(x), which is NaN where Softmax is.
struct LogSoftmax {
  static constexpr std::string_view op_name = "log_softmax";
  std::int64_t axis = -1;
};
inline Tensor log_softmax(const Tensor& input, const LogSoftmax& options = {}) { return call(options, {input})[0]; }

/// dx = dy − exp(y) · Σ dy, where y is the output of `forward`.
struct LogSoftmaxBackward {
  static constexpr std::string_view op_name = "log_softmax_backward";
  LogSoftmax forward{};
};
inline Tensor log_softmax_backward(const Tensor& grad_output, const Tensor& output, const LogSoftmax& forward = {}) {
  return call(LogSoftmaxBackward{forward}, {grad_output, output})[0];
}

}  // namespace ranvier
