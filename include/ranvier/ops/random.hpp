// Random numbers, from the counter-based generator Philox4x32-10.
//
// A random state is an i64 tensor of two elements, a seed and a counter, which is read when the op runs. The element at
// place i in contiguous order gets word i mod 4 of the block whose key is the seed, and whose 128-bit counter has i / 4
// in its low half and the state's counter in its high half. So a state gives the same numbers in every layout, on any
// number of threads and on any CPU. Only `advance_random_state` changes a state:
//
//   const Tensor generator = random_state(seed);
//   const Tensor state = advance_random_state(generator);  // Once for each use.
//   const Tensor y = dropout(x, state, {.probability = 0.1});
//   const Tensor dx = dropout_backward(dy, state, {.probability = 0.1});
#pragma once

#include <cstdint>
#include <ranvier/op.hpp>

namespace ranvier {

/// A new state, whose counter is 0.
inline Tensor random_state(std::int64_t seed, const Engine& engine = {}) {
  return Tensor::from_values<std::int64_t>({seed, 0}, 2, engine);
}

/// Returns a copy of `state`, and then adds 1 to the counter of `state` itself.
struct AdvanceRandomState {
  static constexpr std::string_view op_name = "advance_random_state";
};
inline Tensor advance_random_state(const Tensor& state) { return call(AdvanceRandomState{}, {state})[0]; }

/// y = x · 0 where `uniform` would give less than `probability`, and x / (1 − probability) elsewhere. y may be x.
struct Dropout {
  static constexpr std::string_view op_name = "dropout";
  double probability = 0.5;
};
inline Tensor dropout(const Tensor& input, const Tensor& state, const Dropout& options = {}) {
  return call(options, {input, state})[0];
}

/// The gradient of `forward`, from the state that it was given: no mask is kept. It may be written over `grad_output`.
struct DropoutBackward {
  static constexpr std::string_view op_name = "dropout_backward";
  Dropout forward{};
};
inline Tensor dropout_backward(const Tensor& grad_output, const Tensor& state, const Dropout& forward = {}) {
  return call(DropoutBackward{forward}, {grad_output, state})[0];
}

/// low + (high − low) · u, where u is the word's upper 24 bits over 2²⁴. Rounding never takes it up to `high`.
struct Uniform {
  static constexpr std::string_view op_name = "uniform";
  Dims shape{};
  double low = 0;
  double high = 1;
  DType dtype = DType::f32;
};
inline Tensor uniform(const Tensor& state, const Uniform& options) { return call(options, {state})[0]; }

/// mean + deviation · z, where z is the standard normal quantile of (word + ½) / 2³², so that |z| < 6.4. Its last bits
/// may differ between CPUs.
struct Normal {
  static constexpr std::string_view op_name = "normal";
  Dims shape{};
  double mean = 0;
  double deviation = 1;
  DType dtype = DType::f32;
};
inline Tensor normal(const Tensor& state, const Normal& options) { return call(options, {state})[0]; }

}  // namespace ranvier
