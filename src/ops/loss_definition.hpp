// The parts of a Definition that all losses share.
#pragma once

#include "ops/definition.hpp"
#include "ops/loss.hpp"

namespace ranvier::detail {

template <>
inline std::vector<std::string_view> enumerator_names<Reduction>() {
  return {"mean", "sum", "none", "batch_mean"};
}

template <class Options>
Option reduction_option() {
  return {"reduction", &Options::reduction,
          "Whether the loss is the samples' mean, their sum, one for each, or their sum over the batch size."};
}

constexpr OperandSchema grad_loss_operand{"grad_output", "The gradient of the loss; if absent, 1.", true};

/// The loss, given what it is without reduction.
inline TensorSpec reduced_loss(Reduction reduction, const TensorSpec& per_sample) {
  require(reduction >= Reduction::mean && reduction <= Reduction::batch_mean,
          "reduction must be mean, sum, none or batch_mean, but is {}", static_cast<int>(reduction));
  return reduction == Reduction::none ? per_sample : TensorSpec{per_sample.dtype};
}

inline void require_gradient_of(const TensorSpec& loss, const TensorSpec& grad_output) {
  require_same_dtype("grad_output", grad_output, "the loss", loss);
  require_shape("grad_output", grad_output, loss.shape);
}

/// For references: the place in the loss that a sample goes to, and the gradient that comes back from there.
inline Index loss_offset(Reduction reduction, Index sample) { return reduction == Reduction::none ? sample : 0; }
inline double loss_gradient(const Array& grad_output, Reduction reduction, Index sample) {
  return grad_output.defined() ? grad_output[loss_offset(reduction, sample)] : 1;
}

/// For gradient rules: one value, in the type and shape of `model`.
inline Tensor constant_like(const Tensor& model, double value) {
  return Tensor::full({}, value, model.dtype(), Layout::contiguous, model.engine()).broadcast_to(model.shape());
}

/// Turns a sample of a loss into one of its backward op.
inline Sample with_grad_loss(const Op& backward, std::vector<SampleInput> inputs, Reduction reduction,
                             const Dims& samples, bool given) {
  inputs.insert(inputs.begin(), given ? SampleInput{reduction == Reduction::none ? samples : Dims{}} : absent_input);
  return {backward, std::move(inputs)};
}

inline Reduction random_reduction(Random& random) {
  return random.pick({Reduction::mean, Reduction::sum, Reduction::none, Reduction::none, Reduction::batch_mean});
}

}  // namespace ranvier::detail
