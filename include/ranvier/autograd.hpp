// Reverse-mode differentiation. Ops and views on a tensor that `requires_grad` are remembered, and
// `Tensor::backward` or `gradients` walks back through them. Gradients of gradients are not offered.
#pragma once

#include <ranvier/export.h>

#include <functional>
#include <ranvier/tensor.hpp>
#include <string>
#include <vector>

namespace ranvier {

/// While it lives, this thread's calls are not remembered, and may write to leaves.
class RANVIER_API NoGradScope {
 public:
  NoGradScope() noexcept;
  ~NoGradScope();
  NoGradScope(const NoGradScope&) = delete;
  NoGradScope& operator=(const NoGradScope&) = delete;

 private:
  bool outer_;
};

/// While it lives, the first op of this thread, forward or backward, that writes a NaN throws
/// `ErrorCode::invalid_data` and is named. Each op is waited for and read again, so this is for debugging.
class RANVIER_API NanCheckScope {
 public:
  NanCheckScope() noexcept;
  ~NanCheckScope();
  NanCheckScope(const NanCheckScope&) = delete;
  NanCheckScope& operator=(const NanCheckScope&) = delete;

 private:
  bool outer_;
};

/// The gradient of Σ grad_output · output for each input, absent where there is no dependence. No `grad()` changes.
/// An output with one element needs no `grad_output`.
RANVIER_API std::vector<Tensor> gradients(TensorList outputs, TensorList inputs, TensorList grad_outputs = {},
                                          const BackwardOptions& options = {});

/// A function with a gradient of your own. The calls inside it are not remembered.
struct RANVIER_API CustomOp {
  /// For errors.
  std::string name;
  /// It writes no input.
  std::function<std::vector<Tensor>(TensorList inputs)> forward;
  /// Returns a gradient for each input; an absent one is zeros. Outputs that are not floats have none.
  std::function<std::vector<Tensor>(TensorList grad_outputs, TensorList inputs, TensorList outputs)> backward;

  std::vector<Tensor> operator()(TensorList inputs) const;
};

struct GradientCheckOptions {
  /// By default 10⁻⁶ for f64 inputs, and 10⁻² for f32.
  double step = 0;
  /// Of an element's error, relative to the gradient's largest. By default 10⁻⁵ for f64, and 10⁻² for f32.
  double tolerance = 0;
  /// So many elements of each input are tried, spread evenly.
  std::int64_t max_elements = 256;
};

/// Compares the gradients of `function` with central differences, for each input that is f32 or f64. Throws
/// `ErrorCode::invalid_data`, with the input and the element, if they disagree.
RANVIER_API void check_gradients(const std::function<std::vector<Tensor>(TensorList)>& function, TensorList inputs,
                                 const GradientCheckOptions& options = {});

}  // namespace ranvier
