#include "ops/norm.hpp"

#include <algorithm>
#include <cmath>

namespace ranvier::detail {

GroupValues inverse_deviations(GroupValues variances, double epsilon) {
  for (double& value : variances) value = 1 / std::sqrt(value + epsilon);
  return variances;
}

NormReference::NormReference(const NormGroups& groups, Evaluate what)
    : shape_(groups.shape),
      group_strides_(Dims::filled(shape_.size(), 0)),
      parameter_strides_(group_strides_),
      what_(what) {
  Index parameters = 1;
  for (int axis = shape_.size() - 1; axis >= 0; --axis) {
    if ((groups.group_axes >> axis & 1U) != 0) {
      length_ *= shape_[axis];
    } else {
      group_strides_[axis] = count_;
      count_ *= shape_[axis];
    }
    if ((groups.parameter_axes >> axis & 1U) != 0) {
      parameter_strides_[axis] = parameters;
      parameters *= shape_[axis];
    }
  }
}

template <class Visit>
void NormReference::for_each_element(const Visit& visit) const {
  Index element = 0;
  for_each_index(shape_, [&](const Dims& index) {
    visit(element++, offset_of(index, group_strides_), offset_of(index, parameter_strides_));
  });
}

template <class Term>
GroupValues NormReference::means_of(const Term& term_at) const {
  GroupValues sums(count_);
  for_each_element([&](Index i, Index group, Index parameter) { sums[group] += term_at(i, group, parameter); });
  for (double& sum : sums) sum /= static_cast<double>(std::max<Index>(length_, 1));
  return sums;
}

double NormReference::term(double value) const { return what_ == Evaluate::magnitudes ? std::abs(value) : value; }

GroupValues NormReference::means(const Array& x) const {
  return means_of([&](Index i, Index /*group*/, Index /*parameter*/) { return x[i]; });
}

GroupValues NormReference::mean_squares(const Array& x, const GroupValues& about) const {
  return means_of([&](Index i, Index group, Index /*parameter*/) {
    const double centred = about.empty() ? x[i] : x[i] - about[group];
    return centred * centred;
  });
}

void NormReference::normalise(const Array& x, const GroupValues& mean, const GroupValues& inverse_deviation,
                              const Array& weight, const Array& bias, Array& y) const {
  for_each_element([&](Index i, Index group, Index parameter) {
    const double centred = mean.empty() ? x[i] : term(x[i]) + term(-mean[group]);
    y[i] = term(centred * inverse_deviation[group] * (weight.defined() ? weight[parameter] : 1));
    if (bias.defined()) y[i] += term(bias[parameter]);
  });
}

void NormReference::differentiate(const Array& dy, const Array& x, const GroupValues& mean,
                                  const GroupValues& inverse_deviation, const Array& weight, Measured measured,
                                  Arrays gradients) const {
  const auto normalised = [&](Index i, Index group) {
    return term((mean.empty() ? x[i] : x[i] - mean[group]) * inverse_deviation[group]);
  };
  const auto weighted = [&](Index i, Index /*group*/, Index parameter) {
    return term(weight.defined() ? dy[i] * weight[parameter] : dy[i]);
  };
  const GroupValues mean_weighted = means_of(weighted);
  const GroupValues mean_product = means_of(
      [&](Index i, Index group, Index parameter) { return weighted(i, group, parameter) * normalised(i, group); });
  for_each_element([&](Index i, Index group, Index parameter) {
    double gradient = weighted(i, group, parameter);
    if (measured == Measured::mean_and_deviation) gradient += term(-mean_weighted[group]);
    if (measured != Measured::nothing) gradient += term(-normalised(i, group) * mean_product[group]);
    gradients[0][i] = gradient * term(inverse_deviation[group]);
    gradients[1][parameter] += term(dy[i]) * normalised(i, group);
    if (gradients.size() > 2) gradients[2][parameter] += term(dy[i]);
  });
}

void NormReference::forward(double epsilon, Arrays inputs, Arrays outputs) const {
  const Array& x = inputs[0];
  outputs[2].values = inverse_deviations(mean_squares(x, means(x)), epsilon);
  outputs[1].values = means_of([&](Index i, Index /*group*/, Index /*parameter*/) { return term(x[i]); });
  normalise(x, outputs[1].values, outputs[2].values, inputs[1], inputs[2], outputs[0]);
}

void NormReference::backward(Arrays inputs, Arrays outputs) const {
  differentiate(inputs[0], inputs[1], inputs[2].values, inputs[3].values, inputs[4], Measured::mean_and_deviation,
                outputs);
}

DType statistics_dtype(const TensorSpec& input) { return input.dtype == DType::f64 ? DType::f64 : DType::f32; }

void require_epsilon(double epsilon) {
  require(epsilon >= 0 && std::isfinite(epsilon), "epsilon must be finite and at least 0, but is {}", epsilon);
}

void require_like_input(std::string_view name, const TensorSpec& spec, const TensorSpec& input) {
  require_same_dtype(name, spec, "input", input);
  require_shape(name, spec, input.shape);
}

void require_statistic(std::string_view name, const TensorSpec& spec, const TensorSpec& input, const Dims& shape) {
  require_dtype(name, spec, {statistics_dtype(input)});
  require_shape(name, spec, shape);
}

void require_parameter_dtype(std::string_view name, const TensorSpec& spec, const TensorSpec& input) {
  if (spec.dtype != statistics_dtype(input)) require_same_dtype(name, spec, "input", input);
}

Index checked_channels(const TensorSpec& input) {
  require_floating("input", input);
  require(input.rank() >= 2, "input has shape {}, but must be [N,C,...]", input.shape);
  return input.shape[1];
}

void require_per_channel(std::string_view name, const TensorSpec& spec, const TensorSpec& input) {
  if (!spec.defined()) return;
  require_parameter_dtype(name, spec, input);
  require(spec.rank() == 1 && may_equal(spec.shape[0], input.shape[1]),
          "{} {} must have shape [{}], one value for each channel of input {}", name, spec.shape, input.shape[1],
          input.shape);
}

TensorSpec parameter_gradient_spec(const TensorSpec& weight, DType without_weight, const Dims& shape) {
  return weight.defined() ? spec_like(weight, weight.dtype, shape) : spec_in(Layout::contiguous, without_weight, shape);
}

Tensor weight_for_gradients(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  if (weight.defined() || !bias.defined() || bias.dtype() == input.dtype()) return weight;
  return Tensor::full(bias.shape(), 1, bias.dtype(), Layout::contiguous, bias.engine());
}

std::vector<Tensor> those_wanted(const GradientContext& context, std::vector<Tensor> gradients) {
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!context.wanted[i]) gradients[i] = {};
  }
  return gradients;
}

std::vector<SampleInput> norm_sample_inputs(const Dims& input, const Dims& parameter, bool weight, bool bias) {
  // Some of the inputs have a mean that is larger than their deviation.
  return {{input, DType::f32, weight == bias ? -1.0 : 0.5, 2},
          weight ? SampleInput{parameter} : absent_input,
          bias ? SampleInput{parameter} : absent_input};
}

std::vector<SampleInput> norm_backward_sample_inputs(const Dims& input, const Dims& statistics, const Dims& parameter,
                                                     bool weight) {
  return {{input},
          {input},
          {statistics, DType::f32, -0.2, 0.2},
          {statistics, DType::f32, 0.5, 2},
          weight ? SampleInput{parameter} : absent_input};
}

Dims random_channel_shape(Random& random, Index channels, Index least_pixels) {
  Dims shape{random.integer(1, 3), channels};
  const Index axes = random.integer(least_pixels > 1 ? 1 : 0, 3);
  for (Index axis = 0; axis < axes; ++axis)
    shape.push_back(random.integer(axis == 0 ? least_pixels : 1, 3 + 36 / (axes * axes * axes)));
  return shape;
}

}  // namespace ranvier::detail
