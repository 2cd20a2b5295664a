// group_norm, instance_norm and their gradients.
#include <ranvier/ops/norm.hpp>

#include "ops/norm.hpp"

namespace ranvier::detail {
namespace {

Index group_count(const InstanceNorm& /*options*/, const Dims& input) { return input[1]; }
Index group_count(const GroupNorm& options, const Dims& input) {
  require(options.groups >= 1, "groups is {}, but must be at least 1", options.groups);
  require(input[1] == open_dim || (input[1] > 0 && input[1] % options.groups == 0),
          "input {} has {} channels, but must have a positive multiple of groups, which is {}", input, input[1],
          options.groups);
  return options.groups;
}

/// Checks what both directions take, and returns the shape of the statistics.
template <class Options>
Dims checked_group_statistics(const Options& options, const TensorSpec& input, const TensorSpec& weight) {
  checked_channels(input);
  require_epsilon(options.epsilon);
  require_per_channel("weight", weight, input);
  return {input.shape[0], group_count(options, input.shape)};
}

template <class Options>
void infer_group_norm(const Options& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[0];
  const TensorSpec statistics =
      spec_in(Layout::contiguous, statistics_dtype(input), checked_group_statistics(options, input, inputs[1]));
  require_per_channel("bias", inputs[2], input);
  require_same_dtype("bias", inputs[2], "weight", inputs[1]);
  outputs.push_back(spec_like(input));
  outputs.push_back(statistics);
  outputs.push_back(statistics);
}

template <class Backward>
void infer_group_norm_backward(const Backward& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[1];
  const Dims statistics = checked_group_statistics(options.forward, input, inputs[4]);
  require_like_input("grad_output", inputs[0], input);
  require_statistic("mean", inputs[2], input, statistics);
  require_statistic("inverse_deviation", inputs[3], input, statistics);
  const TensorSpec parameter = parameter_gradient_spec(inputs[4], input.dtype, input.shape[1]);
  outputs.push_back(spec_like(input));
  outputs.push_back(parameter);
  outputs.push_back(parameter);
}

/// The input as [N, groups, channels of a group, pixels].
NormGroups groups_of_channels(const Dims& input, Index groups) {
  Index pixels = 1;
  for (int axis = 2; axis < input.size(); ++axis) pixels *= input[axis];
  return {{input[0], groups, groups > 0 ? input[1] / groups : 0, pixels}, 0b1100, 0b0110};
}

template <Evaluate what, class Options>
void group_norm_reference(const Options& options, Arrays inputs, Arrays outputs) {
  const Dims& shape = inputs[0].shape;
  NormReference(groups_of_channels(shape, group_count(options, shape)), what).forward(options.epsilon, inputs, outputs);
}

template <Evaluate what, class Backward>
void group_norm_backward_reference(const Backward& options, Arrays inputs, Arrays outputs) {
  const Dims& shape = inputs[1].shape;
  NormReference(groups_of_channels(shape, group_count(options.forward, shape)), what).backward(inputs, outputs);
}

template <class Backward>
std::vector<Tensor> group_norm_gradient(const decltype(Backward::forward)& options, const GradientContext& context) {
  const Tensor& x = context.inputs[0];
  const Tensor weight = weight_for_gradients(x, context.inputs[1], context.inputs[2]);
  return those_wanted(
      context, call(Backward{options}, {context.grad_outputs[0], x, context.outputs[1], context.outputs[2], weight}));
}

std::vector<Option> group_norm_options() {
  return {{"groups", &GroupNorm::groups, "How many runs of channels are normalised, each on its own."},
          {"epsilon", &GroupNorm::epsilon, "Added to the variance."}};
}

std::vector<Option> instance_norm_options() { return {{"epsilon", &InstanceNorm::epsilon, "Added to the variance."}}; }

using MakeGroupSample = Sample (*)(const GroupNorm& options, const Dims& input, bool weight, bool bias);

Sample group_norm_sample(const GroupNorm& options, const Dims& input, bool weight, bool bias) {
  return {options, norm_sample_inputs(input, input[1], weight, bias)};
}

Sample group_norm_backward_sample(const GroupNorm& options, const Dims& input, bool weight, bool /*bias*/) {
  return {GroupNormBackward{options}, norm_backward_sample_inputs(input, {input[0], options.groups}, input[1], weight)};
}

Sample instance_norm_sample(const GroupNorm& options, const Dims& input, bool weight, bool bias) {
  return {InstanceNorm{options.epsilon}, norm_sample_inputs(input, input[1], weight, bias)};
}

Sample instance_norm_backward_sample(const GroupNorm& options, const Dims& input, bool weight, bool /*bias*/) {
  return {InstanceNormBackward{{options.epsilon}},
          norm_backward_sample_inputs(input, {input[0], input[1]}, input[1], weight)};
}

template <MakeGroupSample make>
std::vector<Sample> group_samples() {
  return {make({.groups = 4}, {2, 32, 3, 3}, true, true),
          make({.groups = 2}, {1, 6, 39, 37}, false, true),    // Several pieces.
          make({.groups = 14}, {1, 70, 11, 11}, true, false),  // Several blocks of channels.
          make({.groups = 1, .epsilon = 0.1}, {3, 5, 4}, false, false),
          make({.groups = 1, .epsilon = 0.1}, {2, 1, 3, 4, 5}, true, true),
          make({.groups = 3, .epsilon = 0.1}, {5, 21}, true, true),
          make({.groups = 2}, {0, 4, 3}, true, true),
          make({.groups = 2}, {2, 4, 0}, true, true)};
}

template <MakeGroupSample make>
Sample random_group_sample(Random& random) {
  const GroupNorm options{random.integer(1, 6), random.pick({1e-5, 1e-3, 0.5})};
  const Dims shape = random_channel_shape(random, options.groups * random.integer(1, 6), 3);
  const bool weight = random.chance(0.7);
  return make(options, shape, weight, random.chance(0.7));
}

template <class Backward, MakeGroupSample make>
OpRecord group_forward_record(std::string_view doc, std::string_view statistics_doc,
                              const std::vector<Option>& options) {
  using Options = decltype(Backward::forward);
  return make_record(
      Definition<Options>{.doc = doc,
                          .inputs = {{"input", "[N,C,...]."},
                                     {"weight", "[C]. For a 16-bit input it may be f32.", true},
                                     {"bias", "Like the weight.", true}},
                          .outputs = {{"output", "In the input's shape and layout. It may be the input."},
                                      {"mean", statistics_doc},
                                      {"inverse_deviation", "Like the mean."}},
                          .options = options,
                          .traits = {.in_place_inputs = 1},
                          .infer = infer_group_norm<Options>,
                          .reference = group_norm_reference<Evaluate::values, Options>,
                          .magnitude = group_norm_reference<Evaluate::magnitudes, Options>,
                          .gradient = group_norm_gradient<Backward>,
                          .flops = flops_per_element<7, Options>,
                          .samples = group_samples<make>,
                          .random_sample = random_group_sample<make>});
}

template <class Backward, MakeGroupSample make>
OpRecord group_backward_record(std::string_view doc, const std::vector<Option>& options) {
  return make_record(
      Definition<Backward>{.doc = doc,
                           .inputs = {{"grad_output", "The gradient of the norm's output."},
                                      {"input", "The input of the norm."},
                                      {"mean", "As the norm returned it."},
                                      {"inverse_deviation", "As the norm returned it."},
                                      {"weight", "The weight of the norm.", true}},
                           .outputs = {{"grad_input", "In the input's shape and layout. It may be grad_output."},
                                       {"grad_weight", "[C], in the type of the weight or else of the input."},
                                       {"grad_bias", "Like grad_weight."}},
                           .options = options,
                           .traits = {.in_place_inputs = 1},
                           .infer = infer_group_norm_backward<Backward>,
                           .reference = group_norm_backward_reference<Evaluate::values, Backward>,
                           .magnitude = group_norm_backward_reference<Evaluate::magnitudes, Backward>,
                           .flops = flops_per_element<9, Backward>,
                           .samples = group_samples<make>,
                           .random_sample = random_group_sample<make>});
}

}  // namespace

OpRecord group_norm_record() {
  return group_forward_record<GroupNormBackward, group_norm_sample>(
      "y = (x − mean) · inverse_deviation · weight + bias, where inverse_deviation = 1 / √(variance + epsilon), and "
      "the "
      "mean and the biased variance are taken over each of `groups` runs of channels in each sample.",
      "[N,groups]; f32 unless the input is f64.", group_norm_options());
}

OpRecord group_norm_backward_record() {
  return group_backward_record<GroupNormBackward, group_norm_backward_sample>(
      "The gradients of group_norm with respect to its input, weight and bias, from the statistics it returned.",
      group_norm_options());
}

OpRecord instance_norm_record() {
  return group_forward_record<InstanceNormBackward, instance_norm_sample>(
      "group_norm with a group for each channel: each channel of each sample is normalised over its pixels.",
      "[N,C]; f32 unless the input is f64.", instance_norm_options());
}

OpRecord instance_norm_backward_record() {
  return group_backward_record<InstanceNormBackward, instance_norm_backward_sample>(
      "The gradients of instance_norm with respect to its input, weight and bias, from the statistics it returned.",
      instance_norm_options());
}

}  // namespace ranvier::detail
