// The gradients of reductions, and the sums that other ops' gradients need.
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>

#include "base/format.hpp"
#include "base/open_size.hpp"
#include "base/shape.hpp"
#include "ops/open_sizes.hpp"
#include "ops/reduce.hpp"

namespace ranvier::detail {
namespace {

Tensor converted(const Tensor& tensor, DType dtype) { return tensor.dtype() == dtype ? tensor : cast(tensor, dtype); }

/// The rules for one input. Their gradients and results have the reduced axes, with size 1.
class ReductionRules {
 public:
  ReductionRules(const AxisReduction& reduction, const Tensor& input) : reduction_(reduction), input_(input) {
    for (int axis = 0; axis < input.rank(); ++axis) {
      if (!reduction.reduces(axis)) continue;
      axes_.push_back(axis);
      terms_.push_back(input.size(axis));
    }
  }

  Tensor with_axes(const Tensor& reduced) const { return reduced.view(reduction_.replaced(input_.shape(), 1)); }

  Tensor of_sum(const Tensor& gradient) const {
    return converted(gradient, input_.dtype()).broadcast_to(input_.shape());
  }

  Tensor of_mean(const Tensor& gradient) const {
    return of_sum(
        divided_by_count(gradient.dtype() == input_.dtype() ? gradient : converted(gradient, DType::f32), terms_));
  }

  /// Dealt evenly among the `values` that equal their result.
  Tensor of_extreme(const Tensor& gradient, const Tensor& values, const Tensor& result) const {
    const Tensor chosen = cast(equal(values, result), input_.dtype());
    return chosen * (gradient / sum(chosen, {axes_, true}));
  }

  /// The product of the other terms, which a division by 0 would lose.
  Tensor of_product(const Tensor& gradient) const {
    const Tensor is_zero = equal(input_, constant(0));
    const Tensor factors = where(is_zero, constant(1), input_);
    const Tensor others_nonzero = equal(cast(is_zero, DType::i64), sum(is_zero, {axes_, true}));
    return where(others_nonzero, product(factors, {axes_, true}) / factors, constant(0)) * gradient;
  }

  Tensor of_variance(const Tensor& gradient) const {
    const Tensor deviations = input_ - mean(input_, {axes_, true});
    if (!has_token(terms_)) return deviations * (gradient * (2 / reduction_.degrees_of_freedom(element_count(terms_))));
    const Tensor freedom = clip(count_tensor(terms_, input_) - reduction_.correction, {.min = 0});
    return deviations * converted(converted(gradient, freedom.dtype()) * 2.0 / freedom, input_.dtype());
  }

  /// 0 is taken as the slope of |x|^p at 0.
  Tensor of_norm(Tensor gradient, const Tensor& result) const {
    const VectorNorm& norm = reduction_.norm;
    if (norm.order == 0) return {};
    const auto plain_sum = [&] { return vector_norm(input_, {axes_, true, norm.order, 0, 0, false}); };
    if (norm.min_sum > 0) {
      gradient = where(less(plain_sum(), constant(norm.min_sum - norm.epsilon)), constant(0), gradient);
    }
    if (!reduction_.sums_powers()) return sign(input_) * of_extreme(gradient, abs(input_), plain_sum());
    if (norm.order == 1) return sign(input_) * gradient;
    if (norm.order == 2 && !norm.root) return input_ * (gradient * 2);
    if (norm.order == 2) return input_ * where(equal(result, constant(0)), constant(0), gradient / result);
    const Tensor slopes = sign(input_) * pow(norm.root ? abs(input_) / result : abs(input_), norm.order - 1);
    return where(equal(input_, constant(0)), constant(0), slopes) * (norm.root ? gradient : gradient * norm.order);
  }

 private:
  Tensor constant(double value) const {
    return Tensor::full({}, value, input_.dtype(), Layout::contiguous, input_.engine());
  }

  const AxisReduction& reduction_;
  const Tensor& input_;
  Dims axes_;
  Dims terms_;  // Their sizes.
};

}  // namespace

Tensor reduction_gradient(const AxisReduction& reduction, const Tensor& input, TensorList outputs,
                          TensorList grad_outputs) {
  const ReductionRules rules(reduction, input);
  const auto of_output = [&](std::size_t i) -> Tensor {
    const Tensor gradient = rules.with_axes(grad_outputs[i]);
    const auto result = [&] { return rules.with_axes(outputs[i]); };
    switch (reduction.kind) {
      case ReduceKind::sum: return rules.of_sum(gradient);
      case ReduceKind::mean: return rules.of_mean(gradient);
      case ReduceKind::product: return rules.of_product(gradient);
      case ReduceKind::abs_max: return sign(input) * rules.of_extreme(gradient, abs(input), result());
      case ReduceKind::norm: return rules.of_norm(gradient, result());
      case ReduceKind::variance: return rules.of_variance(gradient);
      default: return rules.of_extreme(gradient, input, result());
    }
  };
  Tensor total;
  for (std::size_t i = 0; i < grad_outputs.size(); ++i) {
    if (grad_outputs[i].defined()) total = total.defined() ? total + of_output(i) : of_output(i);
  }
  return total;
}

}  // namespace ranvier::detail

namespace ranvier {

Tensor sum_to(const Tensor& input, const Dims& shape, DType output_dtype) {
  detail::require(input.defined(), "sum_to: input is absent");
  detail::require(!detail::has_open_dim(shape) &&
                      detail::broadcasts_to(detail::with_open_dims(shape), detail::with_open_dims(input.shape())),
                  "sum_to: shape {} does not broadcast to that of input {}", shape, input.shape());
  const int added = input.rank() - shape.size();
  Dims axes;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (input.shape()[axis] != 1 && (axis < added || shape[axis - added] == 1)) axes.push_back(axis);
  }
  if (!axes.empty()) return sum(input, {.axes = axes, .keep_dims = true, .output_dtype = output_dtype}).view(shape);
  return (output_dtype == DType::none ? input : detail::converted(input, output_dtype)).view(shape);
}

}  // namespace ranvier
