// What the norms share. They differ in which elements make a group, and in which elements share a weight.
#pragma once

#include <ranvier/ops/norm.hpp>
#include <vector>

#include "ops/definition.hpp"

namespace ranvier::detail {

double epsilon_of(const RmsNorm& options, DType input);

/// An input seen in `shape`, with a bit for each axis that a group spans and for each that a weight has.
struct NormGroups {
  Dims shape;
  unsigned group_axes = 0;
  unsigned parameter_axes = 0;
};

/// Whether a function serves as a record's `reference` or as its `magnitude`.
enum class Evaluate { values, magnitudes };
/// Which statistics were taken from the input, and so pass a gradient on to it.
enum class Measured { nothing, deviation, mean_and_deviation };

/// One value for each group, in contiguous order. An empty list of means stands for zeros.
using GroupValues = std::vector<double>;

GroupValues inverse_deviations(GroupValues variances, double epsilon);

class NormReference {
 public:
  NormReference(const NormGroups& groups, Evaluate what);

  /// The elements in a group.
  Index length() const { return length_; }
  /// `value`, or its size if magnitudes are being evaluated.
  double term(double value) const;

  // These two are the same for magnitudes, and 0 for an empty group.
  GroupValues means(const Array& x) const;
  GroupValues mean_squares(const Array& x, const GroupValues& about) const;

  void normalise(const Array& x, const GroupValues& mean, const GroupValues& inverse_deviation, const Array& weight,
                 const Array& bias, Array& y) const;
  /// `gradients` are those of the input, the weight and, if there is a third, the bias.
  void differentiate(const Array& dy, const Array& x, const GroupValues& mean, const GroupValues& inverse_deviation,
                     const Array& weight, Measured measured, Arrays gradients) const;

  /// From (input, weight, bias) to (output, mean, inverse_deviation).
  void forward(double epsilon, Arrays inputs, Arrays outputs) const;
  /// From (grad_output, input, mean, inverse_deviation, weight) to the three gradients.
  void backward(Arrays inputs, Arrays outputs) const;

 private:
  /// Calls `visit(element, group, parameter)` with each element's offsets.
  template <class Visit>
  void for_each_element(const Visit& visit) const;
  template <class Term>
  GroupValues means_of(const Term& term_at) const;

  Dims shape_;
  Dims group_strides_;
  Dims parameter_strides_;
  Index count_ = 1;
  Index length_ = 1;
  Evaluate what_;
};

// Parts of shape rules. Checks pass if the tensor is absent.

DType statistics_dtype(const TensorSpec& input);
void require_epsilon(double epsilon);
void require_like_input(std::string_view name, const TensorSpec& spec, const TensorSpec& input);
void require_statistic(std::string_view name, const TensorSpec& spec, const TensorSpec& input, const Dims& shape);
/// The type of the input or of its statistics.
void require_parameter_dtype(std::string_view name, const TensorSpec& spec, const TensorSpec& input);
/// Checks that the input is [N,C,...] and of a floating-point type, and returns C.
Index checked_channels(const TensorSpec& input);
void require_per_channel(std::string_view name, const TensorSpec& spec, const TensorSpec& input);
TensorSpec parameter_gradient_spec(const TensorSpec& weight, DType without_weight, const Dims& shape);

template <int Flops, class Options>
double flops_per_element(const Options& /*options*/, Specs inputs, Specs /*outputs*/) {
  return Flops * static_cast<double>(element_count(inputs[0].shape));
}

// Parts of gradient rules.

/// The parameters' gradients take the weight's type, so ones stand in for it beside a bias that has its own.
Tensor weight_for_gradients(const Tensor& input, const Tensor& weight, const Tensor& bias);
std::vector<Tensor> those_wanted(const GradientContext& context, std::vector<Tensor> gradients);

// Parts of samples, in the order of `forward` and `backward` above.

std::vector<SampleInput> norm_sample_inputs(const Dims& input, const Dims& parameter, bool weight, bool bias);
std::vector<SampleInput> norm_backward_sample_inputs(const Dims& input, const Dims& statistics, const Dims& parameter,
                                                     bool weight);
/// [N,C,...] with the given channels, and `least_pixels` or more.
Dims random_channel_shape(Random& random, Index channels, Index least_pixels);

}  // namespace ranvier::detail
