// Recurrent networks. What follows holds for all three kinds.
//
// Shapes. `input` is [T,N,I], for T steps of N samples; batch-first data is a transposed view, and the output follows
// its layout. With L layers, D directions, H hidden units and states of P values, which is H without a projection,
// `output` is [T,N,D·P], an initial or final hidden state is [L·D,N,P], and an LSTM's cell state is [L·D,N,H]. An
// absent initial state is zeros. Each later layer reads the output of the one before, both directions side by side.
//
// Parameters. The list is PyTorch's `_flat_weights`. For each layer, and within it each direction, with G gates:
//
//   weight_input       [G·H,I], or [G·H,D·P] after the first layer
//   weight_hidden      [G·H,P]
//   bias_input         [G·H], with `bias`; an absent one is zeros
//   bias_hidden        the same
//   weight_projection  [P,H], with `projection`
//   weight_peepholes   [3·H], with `peepholes`
//
// The ops take the list after their other inputs. To have a Primitive pack it once, give it as the last constants.
//
// Lengths. `lengths`, i32 or i64 [N], gives each sample from 0 to T steps, and by default T. Later steps are never
// read, and are zeros in the output. The reverse direction starts at each sample's own last step, and the final state
// is the one after the last step taken.
//
// Training. With `training` there is a last output, `saved` [L·D,T,N,K], which holds the values of each step that the
// backward op needs, one after another as each op lists them, and zeros beyond a sample's length.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <ranvier/op.hpp>
#include <vector>

namespace ranvier {

enum class RecurrentDirection { forward, reverse, bidirectional };
enum class RnnNonlinearity { tanh, relu, sigmoid };

/// What an op does not have is absent.
struct RecurrentResult {
  Tensor output;
  Tensor final_hidden;
  Tensor final_cell;
  Tensor saved;
};

/// There is a gradient for each initial state and each place in the list of parameters, even if that input is absent.
struct RecurrentGradients {
  Tensor input;
  Tensor initial_hidden;
  Tensor initial_cell;
  Tensor attention;
  std::vector<Tensor> parameters;
};

namespace detail {
inline std::vector<Tensor> call_with_list(const Op& op, std::initializer_list<Tensor> singles, TensorList list) {
  std::vector<Tensor> inputs(singles);
  inputs.insert(inputs.end(), list.begin(), list.end());
  return call(op, inputs);
}
}  // namespace detail

/// h′ = nonlinearity(Wᵢx + bᵢ + Wₕh + bₕ). It saves h′.
struct Rnn {
  static constexpr std::string_view op_name = "rnn";
  std::int64_t layers = 1;
  RecurrentDirection direction = RecurrentDirection::forward;
  bool bias = true;
  bool training = false;
  RnnNonlinearity nonlinearity = RnnNonlinearity::tanh;
};
inline RecurrentResult rnn(const Tensor& input, TensorList parameters, const Tensor& initial_hidden = {},
                           const Tensor& lengths = {}, const Rnn& options = {}) {
  const std::vector<Tensor> outputs = detail::call_with_list(options, {input, initial_hidden, lengths}, parameters);
  return {outputs[0], outputs[1], {}, options.training ? outputs[2] : Tensor()};
}

/// With the four parts of Wᵢx + bᵢ + Wₕh + bₕ as a₀ to a₃, and the three of the peepholes, or zeros, as p₀ to p₂:
///
///   i = σ(a₀ + p₀·c)    f = σ(a₁ + p₁·c)    g = tanh a₂    c′ = f·c + i·g    o = σ(a₃ + p₂·c′)    m = o·tanh c′
///
/// and h′ = weight_projection·m, or m itself. It saves i, f, g, o, c′, then m if there is a projection, then h′.
struct Lstm {
  static constexpr std::string_view op_name = "lstm";
  std::int64_t layers = 1;
  RecurrentDirection direction = RecurrentDirection::forward;
  bool bias = true;
  bool training = false;
  bool projection = false;
  bool peepholes = false;
};
inline RecurrentResult lstm(const Tensor& input, TensorList parameters, const Tensor& initial_hidden = {},
                            const Tensor& initial_cell = {}, const Tensor& lengths = {}, const Lstm& options = {}) {
  const std::vector<Tensor> outputs =
      detail::call_with_list(options, {input, initial_hidden, initial_cell, lengths}, parameters);
  return {outputs[0], outputs[1], outputs[2], options.training ? outputs[3] : Tensor()};
}

/// With the three parts of Wᵢx + bᵢ as x₀ to x₂, and those of Wₕ and bₕ as W₀ to W₂ and b₀ to b₂:
///
///   r = σ(x₀ + W₀h + b₀)    z = σ(x₁ + W₁h + b₁)    u = (1 − attention)·z    h′ = (1 − u)·n + u·h
///
/// With `linear_before_reset`, as in PyTorch and cuDNN, q = W₂h + b₂ and n = tanh(x₂ + r·q). Without it, q = r·h and
/// n = tanh(x₂ + W₂q + b₂). `attention`, [T,N], serves every layer and direction, and is 0 if absent; it makes this
/// oneDNN's AUGRU. It saves r, z, n, q and h′.
struct Gru {
  static constexpr std::string_view op_name = "gru";
  std::int64_t layers = 1;
  RecurrentDirection direction = RecurrentDirection::forward;
  bool bias = true;
  bool training = false;
  bool linear_before_reset = true;
};
inline RecurrentResult gru(const Tensor& input, TensorList parameters, const Tensor& initial_hidden = {},
                           const Tensor& lengths = {}, const Tensor& attention = {}, const Gru& options = {}) {
  const std::vector<Tensor> outputs =
      detail::call_with_list(options, {input, initial_hidden, lengths, attention}, parameters);
  return {outputs[0], outputs[1], {}, options.training ? outputs[2] : Tensor()};
}

// The backward ops take the gradients of the outputs, of which an absent one is zeros, then `saved`, then the inputs of
// the forward op.

/// The gradients of `forward` with respect to its input, initial state and parameters.
struct RnnBackward {
  static constexpr std::string_view op_name = "rnn_backward";
  Rnn forward{};
};
inline RecurrentGradients rnn_backward(const Tensor& grad_output, const Tensor& grad_final_hidden, const Tensor& saved,
                                       const Tensor& input, TensorList parameters, const Tensor& initial_hidden = {},
                                       const Tensor& lengths = {}, const Rnn& forward = {}) {
  const std::vector<Tensor> outputs = detail::call_with_list(
      RnnBackward{forward}, {grad_output, grad_final_hidden, saved, input, initial_hidden, lengths}, parameters);
  return {outputs[0], outputs[1], {}, {}, {outputs.begin() + 2, outputs.end()}};
}

/// The gradients of `forward` with respect to its input, initial states and parameters.
struct LstmBackward {
  static constexpr std::string_view op_name = "lstm_backward";
  Lstm forward{};
};
inline RecurrentGradients lstm_backward(const Tensor& grad_output, const Tensor& grad_final_hidden,
                                        const Tensor& grad_final_cell, const Tensor& saved, const Tensor& input,
                                        TensorList parameters, const Tensor& initial_hidden = {},
                                        const Tensor& initial_cell = {}, const Tensor& lengths = {},
                                        const Lstm& forward = {}) {
  const std::vector<Tensor> outputs = detail::call_with_list(
      LstmBackward{forward},
      {grad_output, grad_final_hidden, grad_final_cell, saved, input, initial_hidden, initial_cell, lengths},
      parameters);
  return {outputs[0], outputs[1], outputs[2], {}, {outputs.begin() + 3, outputs.end()}};
}

/// The gradients of `forward` with respect to its input, initial state, attention and parameters. Without an attention,
/// its gradient has no elements.
struct GruBackward {
  static constexpr std::string_view op_name = "gru_backward";
  Gru forward{};
};
inline RecurrentGradients gru_backward(const Tensor& grad_output, const Tensor& grad_final_hidden, const Tensor& saved,
                                       const Tensor& input, TensorList parameters, const Tensor& initial_hidden = {},
                                       const Tensor& lengths = {}, const Tensor& attention = {},
                                       const Gru& forward = {}) {
  const std::vector<Tensor> outputs = detail::call_with_list(
      GruBackward{forward}, {grad_output, grad_final_hidden, saved, input, initial_hidden, lengths, attention},
      parameters);
  return {outputs[0], outputs[1], {}, outputs[2], {outputs.begin() + 3, outputs.end()}};
}

}  // namespace ranvier
