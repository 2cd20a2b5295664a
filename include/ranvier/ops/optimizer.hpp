// Optimiser steps. Each updates any number of parameters in place, in one call, along with lists of states that have
// the parameters' shapes and start as zeros. Denormal values may become 0.
//
// `learning_rate` is a one-element f32 tensor. `step` is an i32, i64 or f32 tensor that numbers this step, from 1,
// with one element, or a vector of one for each parameter; the caller advances it. If `skip`, one boolean, is true, the
// parameters and the states stay as they are. All three are read when the op runs.
//
// In the formulas, g = gradient + weight_decay · parameter. With `maximize` the gradient's sign is changed first.
//
// Parameters and gradients are f32, bf16 or f16, each independently, or all f64. A state is f32 or of its parameter's
// type. A step computes in f32, and by default rounds what it stores to nearest, so a narrow parameter loses every
// update below half an ulp: 0.2 to 0.4% of its value in bf16. There are two ways to train one:
//
// - Master weights. The parameters are f32, and the same pass writes them again, rounded to nearest, to the narrow
//   `rounded_parameters` that the model reads. These are the op's outputs, of the option `output_dtype`, which the
//   functions below take from the tensors.
// - Stochastic rounding. Given a `random_state` (see random.hpp), narrow parameters and states are rounded away from 0
//   with a probability that is their distance from the value nearer to 0, in ulps, so that their mean is exact. The
//   element at place i of parameter n, in contiguous order, gets 16-bit piece i mod 8 of block n · 2⁴⁰ + i / 8, in any
//   layout and on any number of threads. Each step needs a new state, from `advance_random_state`.
//
//   adamw(rate, step, masters, gradients, averages, squares, {}, options, weights);
//   adamw(rate, step, weights, gradients, averages, squares, {}, options, {}, advance_random_state(generator));
#pragma once

#include <ranvier/op.hpp>

namespace ranvier {

/// velocity = momentum · velocity + (1 − dampening) · g, and then parameter −= learning_rate · velocity, or with
/// `nesterov`, parameter −= learning_rate · (g + momentum · velocity). Without momentum there is no dampening, and the
/// velocities may be left out. PyTorch does not dampen its first step; to do the same, take that one with dampening 0.
struct Sgd {
  static constexpr std::string_view op_name = "sgd";
  double momentum = 0;
  double weight_decay = 0;
  double dampening = 0;
  /// It needs momentum, and no dampening.
  bool nesterov = false;
  bool maximize = false;
  DType output_dtype = DType::none;
};
RANVIER_API void sgd(const Tensor& learning_rate, TensorList parameters, TensorList gradients,
                     TensorList velocities = {}, const Sgd& options = {}, TensorList rounded_parameters = {},
                     const Tensor& random_state = {}, const Tensor& skip = {});

/// average = beta1 · average + (1 − beta1) · g, square = beta2 · square + (1 − beta2) · g², and then
/// parameter −= learning_rate · average / (1 − beta1^step) / (√(square / (1 − beta2^step)) + epsilon).
struct Adam {
  static constexpr std::string_view op_name = "adam";
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  /// Whether the largest square so far, which is kept in `largest_squares`, takes the square's place in the step.
  bool amsgrad = false;
  bool maximize = false;
  DType output_dtype = DType::none;
};
RANVIER_API void adam(const Tensor& learning_rate, const Tensor& step, TensorList parameters, TensorList gradients,
                      TensorList averages, TensorList squares, TensorList largest_squares = {},
                      const Adam& options = {}, TensorList rounded_parameters = {}, const Tensor& random_state = {},
                      const Tensor& skip = {});

/// Adam with the weight decay kept out of g: the parameter is first multiplied by 1 − learning_rate · weight_decay.
struct AdamW {
  static constexpr std::string_view op_name = "adamw";
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
  bool amsgrad = false;
  bool maximize = false;
  DType output_dtype = DType::none;
};
RANVIER_API void adamw(const Tensor& learning_rate, const Tensor& step, TensorList parameters, TensorList gradients,
                       TensorList averages, TensorList squares, TensorList largest_squares = {},
                       const AdamW& options = {}, TensorList rounded_parameters = {}, const Tensor& random_state = {},
                       const Tensor& skip = {});

/// square = alpha · square + (1 − alpha) · g², velocity = momentum · velocity + g / (√square + epsilon), and then
/// parameter −= learning_rate · velocity. Without momentum the velocities may be left out.
struct RmsProp {
  static constexpr std::string_view op_name = "rmsprop";
  double alpha = 0.99;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  /// Whether `averages` keeps the like average of g, and the root is taken of max(square − average², 0).
  bool centered = false;
  bool maximize = false;
  DType output_dtype = DType::none;
};
RANVIER_API void rmsprop(const Tensor& learning_rate, TensorList parameters, TensorList gradients, TensorList squares,
                         TensorList velocities = {}, TensorList averages = {}, const RmsProp& options = {},
                         TensorList rounded_parameters = {}, const Tensor& random_state = {}, const Tensor& skip = {});

/// square += g², and then parameter −= rate · g / (√square + epsilon), where
/// rate = learning_rate / (1 + (step − 1) · learning_rate_decay). Without that decay, `step` may be absent.
struct Adagrad {
  static constexpr std::string_view op_name = "adagrad";
  double learning_rate_decay = 0;
  double epsilon = 1e-10;
  double weight_decay = 0;
  bool maximize = false;
  DType output_dtype = DType::none;
};
RANVIER_API void adagrad(const Tensor& learning_rate, const Tensor& step, TensorList parameters, TensorList gradients,
                         TensorList squares, const Adagrad& options = {}, TensorList rounded_parameters = {},
                         const Tensor& random_state = {}, const Tensor& skip = {});

/// Plain SGD on one parameter [V,D] whose gradient is row-sparse: row indices[i] of it is the sum of all such rows[i].
/// `indices` is [K], i32 or i64, and `rows` is [K,D]. Only the rows that are named are touched. An index outside 0 to
/// V − 1 is an error, and then nothing changes. Of `rounded_parameter` too only those rows are written, so it is an
/// input.
struct SparseSgd {
  static constexpr std::string_view op_name = "sparse_sgd";
  bool maximize = false;
};
inline void sparse_sgd(const Tensor& learning_rate, const Tensor& parameter, const Tensor& indices, const Tensor& rows,
                       const SparseSgd& options = {}, const Tensor& rounded_parameter = {},
                       const Tensor& random_state = {}) {
  call(options, {learning_rate, parameter, indices, rows, rounded_parameter, random_state});
}

/// Adagrad on such a gradient. The rows of a repeated index are summed before they are squared.
struct SparseAdagrad {
  static constexpr std::string_view op_name = "sparse_adagrad";
  double learning_rate_decay = 0;
  double epsilon = 1e-10;
  bool maximize = false;
};
inline void sparse_adagrad(const Tensor& learning_rate, const Tensor& step, const Tensor& parameter,
                           const Tensor& indices, const Tensor& rows, const Tensor& square,
                           const SparseAdagrad& options = {}, const Tensor& rounded_parameter = {},
                           const Tensor& random_state = {}) {
  call(options, {learning_rate, step, parameter, indices, rows, square, rounded_parameter, random_state});
}

/// Returns the norm of all the gradients together, and multiplies each in place by min(max_norm / (norm + 1e-6), 1).
/// The norm has rank 0 and is f32, or f64 if a gradient is. It is summed in double precision, so that large gradients
/// do not overflow. A NaN makes the norm and all the gradients NaN.
struct ClipByGlobalNorm {
  static constexpr std::string_view op_name = "clip_by_global_norm";
  double max_norm = 1;
  /// Which norm: 1, 2 or infinity.
  double order = 2;
};
inline Tensor clip_by_global_norm(TensorList gradients, const ClipByGlobalNorm& options = {}) {
  return call(options, gradients)[0];
}

}  // namespace ranvier
