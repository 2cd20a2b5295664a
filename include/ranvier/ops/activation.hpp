// Activations, for floating-point tensors of any shape. In f32 each is within 4 ulp or 1e-7, keeps NaN, and gives its
// limit at an infinity. The output follows the input's layout and may be the input, and each can be an epilogue.
//
// A backward op gives dx from dy and what it names of the forward call. The two are broadcast by NumPy's rule, and dx
// may be either.
#pragma once

#include <optional>
#include <ranvier/op.hpp>

namespace ranvier {

/// y = max(x, 0).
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

/// y = x where x > 0, else negative_slope·x.
struct LeakyRelu {
  static constexpr std::string_view op_name = "leaky_relu";
  double negative_slope = 0.01;
};
inline Tensor leaky_relu(const Tensor& input, const LeakyRelu& options = {}) { return call(options, {input})[0]; }

/// dx = dy where x > 0, else negative_slope·dy.
struct LeakyReluBackward {
  static constexpr std::string_view op_name = "leaky_relu_backward";
  LeakyRelu forward{};
};
inline Tensor leaky_relu_backward(const Tensor& grad_output, const Tensor& input, const LeakyRelu& options = {}) {
  return call(LeakyReluBackward{options}, {grad_output, input})[0];
}

/// y = x where x > 0, else weight·x. A weight with one axis holds a slope for each channel (axis 1) or one for all. Any
/// other is broadcast to the input by NumPy's rule.
struct Prelu {
  static constexpr std::string_view op_name = "prelu";
};
inline Tensor prelu(const Tensor& input, const Tensor& weight) { return call(Prelu{}, {input, weight})[0]; }

/// dx = dy where x > 0, else weight·dy. The weight's gradient is the sum of dy·x over its elements where x ≤ 0. dy has
/// the input's shape.
struct PreluBackward {
  static constexpr std::string_view op_name = "prelu_backward";
};
struct PreluGradients {
  Tensor input;
  Tensor weight;
};
inline PreluGradients prelu_backward(const Tensor& grad_output, const Tensor& input, const Tensor& weight) {
  const std::vector<Tensor> results = call(PreluBackward{}, {grad_output, input, weight});
  return {results[0], results[1]};
}

/// y = x where x > 0, else alpha·(eˣ − 1).
struct Elu {
  static constexpr std::string_view op_name = "elu";
  double alpha = 1;
};
inline Tensor elu(const Tensor& input, const Elu& options = {}) { return call(options, {input})[0]; }

/// dx = dy where x > 0, else alpha·eˣ·dy.
struct EluBackward {
  static constexpr std::string_view op_name = "elu_backward";
  Elu forward{};
};
inline Tensor elu_backward(const Tensor& grad_output, const Tensor& input, const Elu& options = {}) {
  return call(EluBackward{options}, {grad_output, input})[0];
}

enum class GeluApproximation { none, tanh };

/// y = x·(1 + erf(x / √2)) / 2, or approximately x·(1 + tanh(√(2/π)·(x + 0.044715·x³))) / 2.
struct Gelu {
  static constexpr std::string_view op_name = "gelu";
  GeluApproximation approximate = GeluApproximation::none;
};
inline Tensor gelu(const Tensor& input, const Gelu& options = {}) { return call(options, {input})[0]; }

/// dx = gelu′(x)·dy.
struct GeluBackward {
  static constexpr std::string_view op_name = "gelu_backward";
  Gelu forward{};
};
inline Tensor gelu_backward(const Tensor& grad_output, const Tensor& input, const Gelu& options = {}) {
  return call(GeluBackward{options}, {grad_output, input})[0];
}

/// y = 1 / (1 + e⁻ˣ).
struct Sigmoid {
  static constexpr std::string_view op_name = "sigmoid";
};
inline Tensor sigmoid(const Tensor& input) { return call(Sigmoid{}, {input})[0]; }

/// dx = y·(1 − y)·dy.
struct SigmoidBackward {
  static constexpr std::string_view op_name = "sigmoid_backward";
};
inline Tensor sigmoid_backward(const Tensor& grad_output, const Tensor& output) {
  return call(SigmoidBackward{}, {grad_output, output})[0];
}

/// y = alpha·x + beta, limited to between 0 and 1.
struct HardSigmoid {
  static constexpr std::string_view op_name = "hard_sigmoid";
  double alpha = 1.0 / 6;
  double beta = 0.5;
};
inline Tensor hard_sigmoid(const Tensor& input, const HardSigmoid& options = {}) { return call(options, {input})[0]; }

/// dx = alpha·dy where 0 < alpha·x + beta < 1, else 0.
struct HardSigmoidBackward {
  static constexpr std::string_view op_name = "hard_sigmoid_backward";
  HardSigmoid forward{};
};
inline Tensor hard_sigmoid_backward(const Tensor& grad_output, const Tensor& input, const HardSigmoid& options = {}) {
  return call(HardSigmoidBackward{options}, {grad_output, input})[0];
}

/// y = x·sigmoid(alpha·x), which by default is SiLU.
struct Swish {
  static constexpr std::string_view op_name = "swish";
  double alpha = 1;
};
inline Tensor swish(const Tensor& input, const Swish& options = {}) { return call(options, {input})[0]; }

/// dx = swish′(x)·dy.
struct SwishBackward {
  static constexpr std::string_view op_name = "swish_backward";
  Swish forward{};
};
inline Tensor swish_backward(const Tensor& grad_output, const Tensor& input, const Swish& options = {}) {
  return call(SwishBackward{options}, {grad_output, input})[0];
}

/// y = x·hard_sigmoid(x).
struct HardSwish {
  static constexpr std::string_view op_name = "hard_swish";
  double alpha = 1.0 / 6;
  double beta = 0.5;
};
inline Tensor hard_swish(const Tensor& input, const HardSwish& options = {}) { return call(options, {input})[0]; }

/// dx = (2·alpha·x + beta)·dy where 0 < alpha·x + beta < 1. It is 0 below that, and dy above.
struct HardSwishBackward {
  static constexpr std::string_view op_name = "hard_swish_backward";
  HardSwish forward{};
};
inline Tensor hard_swish_backward(const Tensor& grad_output, const Tensor& input, const HardSwish& options = {}) {
  return call(HardSwishBackward{options}, {grad_output, input})[0];
}

/// y = x·tanh(softplus(x)).
struct Mish {
  static constexpr std::string_view op_name = "mish";
};
inline Tensor mish(const Tensor& input) { return call(Mish{}, {input})[0]; }

/// dx = mish′(x)·dy.
struct MishBackward {
  static constexpr std::string_view op_name = "mish_backward";
};
inline Tensor mish_backward(const Tensor& grad_output, const Tensor& input) {
  return call(MishBackward{}, {grad_output, input})[0];
}

/// y = log(1 + e^(beta·x)) / beta, which never overflows. beta is not 0; with −1, this is the logarithm of the sigmoid.
struct Softplus {
  static constexpr std::string_view op_name = "softplus";
  double beta = 1;
};
inline Tensor softplus(const Tensor& input, const Softplus& options = {}) { return call(options, {input})[0]; }

/// dx = sigmoid(beta·x)·dy.
struct SoftplusBackward {
  static constexpr std::string_view op_name = "softplus_backward";
  Softplus forward{};
};
inline Tensor softplus_backward(const Tensor& grad_output, const Tensor& input, const Softplus& options = {}) {
  return call(SoftplusBackward{options}, {grad_output, input})[0];
}

/// y = tanh x.
struct Tanh {
  static constexpr std::string_view op_name = "tanh";
};
inline Tensor tanh(const Tensor& input) { return call(Tanh{}, {input})[0]; }

/// dx = (1 − y²)·dy.
struct TanhBackward {
  static constexpr std::string_view op_name = "tanh_backward";
};
inline Tensor tanh_backward(const Tensor& grad_output, const Tensor& output) {
  return call(TanhBackward{}, {grad_output, output})[0];
}

/// y = x raised to `min` and then lowered to `max`, where those are set. ReLU6 is {0, 6}.
struct Clip {
  static constexpr std::string_view op_name = "clip";
  std::optional<double> min{};
  std::optional<double> max{};
};
inline Tensor clip(const Tensor& input, const Clip& options = {}) { return call(options, {input})[0]; }

/// dx = dy where min ≤ x ≤ max, else 0.
struct ClipBackward {
  static constexpr std::string_view op_name = "clip_backward";
  Clip forward{};
};
inline Tensor clip_backward(const Tensor& grad_output, const Tensor& input, const Clip& options = {}) {
  return call(ClipBackward{options}, {grad_output, input})[0];
}

}  // namespace ranvier
