// Element-wise ops. Inputs are broadcast by NumPy's rule, the output follows the layout of the first input that has its
// shape, and the output may be any input of that shape.
#pragma once

#include <ranvier/op.hpp>

namespace ranvier {

/// y = max(x, 0). NaN stays NaN.
struct Relu {
  static constexpr std::string_view op_name = "relu";
};
inline Tensor relu(const Tensor& input) { return call(Relu{}, {input})[0]; }

/// dx = 0 where `output` ≤ 0, else dy. ReLU's input serves as well as its output.
struct ReluBackward {
  static constexpr std::string_view op_name = "relu_backward";
};
inline Tensor relu_backward(const Tensor& grad_output, const Tensor& output) {
  return call(ReluBackward{}, {grad_output, output})[0];
}

/// y = a + b.
struct Add {
  static constexpr std::string_view op_name = "add";
};
inline Tensor add(const Tensor& a, const Tensor& b) { return call(Add{}, {a, b})[0]; }
inline Tensor operator+(const Tensor& a, const Tensor& b) { return add(a, b); }

/// y = a · b.
struct Multiply {
  static constexpr std::string_view op_name = "multiply";
};
inline Tensor multiply(const Tensor& a, const Tensor& b) { return call(Multiply{}, {a, b})[0]; }
inline Tensor operator*(const Tensor& a, const Tensor& b) { return multiply(a, b); }

/// y = s·x + bias, or s·(x + bias) if not `bias_after_scale`. s is the one-element tensor `factor`, read when the op
/// runs, or without one the option `scale`.
struct Scale {
  static constexpr std::string_view op_name = "scale";
  double scale = 1;
  double bias = 0;
  bool bias_after_scale = true;
};
inline Tensor scale(const Tensor& input, const Scale& options) { return call(options, {input})[0]; }
inline Tensor scale(const Tensor& input, const Tensor& factor, const Scale& options = {}) {
  return call(options, {input, factor})[0];
}

}  // namespace ranvier
