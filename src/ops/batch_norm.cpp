// batch_norm_training, batch_norm_inference and their gradients.
#include <algorithm>
#include <cmath>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/norm.hpp>

#include "ops/norm.hpp"

namespace ranvier::detail {
namespace {

/// Checks what all four ops take, and returns the shape of a tensor with a value per channel.
Dims checked_batch_operands(double epsilon, const TensorSpec& input, const TensorSpec& weight, const TensorSpec& bias,
                            const TensorSpec& residual) {
  const Index channels = checked_channels(input);
  require_epsilon(epsilon);
  require_per_channel("weight", weight, input);
  require_per_channel("bias", bias, input);
  require_same_dtype("bias", bias, "weight", weight);
  require_like_input("residual", residual, input);
  return channels;
}

void require_given_statistics(const TensorSpec& mean, const TensorSpec& variance, const TensorSpec& input) {
  require_per_channel("mean", mean, input);
  require_per_channel("variance", variance, input);
  require_same_dtype("variance", variance, "mean", mean);
}

bool clips(const BatchNormTraining& options) { return options.min || options.max; }

void check_activation(const BatchNormTraining& options, const TensorSpec& residual) {
  require(!std::isnan(options.min.value_or(0)), "min is NaN, but must be a number or be left unset");
  require(!std::isnan(options.max.value_or(0)), "max is NaN, but must be a number or be left unset");
  require(!clips(options) || !(options.relu || residual.defined()), "min and max cannot be combined with {}",
          options.relu ? "relu" : "a residual");
  require(!options.hard_swish || !(clips(options) || options.relu || residual.defined()),
          "hard_swish cannot be combined with {}", residual.defined() ? "a residual" : "another activation");
}

void infer_batch_training(const BatchNormTraining& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[0];
  const Dims channels = checked_batch_operands(options.epsilon, input, inputs[1], inputs[2], inputs[5]);
  require(options.momentum >= 0 && options.momentum <= 1, "momentum is {}, but must be from 0 to 1", options.momentum);
  check_activation(options, inputs[5]);
  require_per_channel("running_mean", inputs[3], input);
  require_per_channel("running_variance", inputs[4], input);
  require(inputs[3].defined() == inputs[4].defined(), "running_mean and running_variance must be given together");
  bool single_value = true;
  for (int axis = 0; axis < input.rank(); ++axis) single_value = single_value && (axis == 1 || input.shape[axis] == 1);
  require(!single_value || !inputs[4].defined(),
          "input {} has one value per channel, but the running variance needs at least two", input.shape);
  const TensorSpec statistics = spec_in(Layout::contiguous, statistics_dtype(input), channels);
  outputs.push_back(spec_like(input));
  outputs.push_back(statistics);
  outputs.push_back(statistics);
}

void infer_batch_inference(const BatchNormInference& options, Specs inputs, SpecList& outputs) {
  checked_batch_operands(options.epsilon, inputs[0], inputs[3], inputs[4], inputs[5]);
  require_given_statistics(inputs[1], inputs[2], inputs[0]);
  outputs.push_back(spec_like(inputs[0]));
}

/// The rule of both backward ops, apart from their statistics.
void infer_batch_gradients(double epsilon, bool relu, const TensorSpec& bias, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[1];
  const TensorSpec& residual = inputs[6];
  const Dims channels = checked_batch_operands(epsilon, input, inputs[4], bias, residual);
  require_like_input("grad_output", inputs[0], input);
  require_like_input("output", inputs[5], input);
  require(!relu || inputs[5].defined() || (bias.defined() && !residual.defined()),
          "output is absent, but with relu it is needed");
  const TensorSpec parameter = parameter_gradient_spec(inputs[4], input.dtype, channels);
  outputs.push_back(spec_like(input));
  outputs.push_back(parameter);
  outputs.push_back(parameter);
  if (residual.defined()) outputs.push_back(spec_like(residual));
}

void infer_batch_training_backward(const BatchNormTrainingBackward& options, Specs inputs, SpecList& outputs) {
  infer_batch_gradients(options.forward.epsilon, options.forward.relu, inputs[7], inputs, outputs);
  check_activation(options.forward, inputs[6]);
  require(!clips(options.forward) || inputs[7].defined(), "bias is absent, but with min or max it is needed");
  require(!options.forward.hard_swish || inputs[7].defined(), "bias is absent, but with hard_swish it is needed");
  require_statistic("mean", inputs[2], inputs[1], inputs[1].shape[1]);
  require_statistic("inverse_deviation", inputs[3], inputs[1], inputs[1].shape[1]);
}

void infer_batch_inference_backward(const BatchNormInferenceBackward& options, Specs inputs, SpecList& outputs) {
  infer_batch_gradients(options.forward.epsilon, options.forward.relu, {}, inputs, outputs);
  require_given_statistics(inputs[2], inputs[3], inputs[1]);
}

NormReference over_the_batch(const Array& input, Evaluate what) { return {{input.shape, ~0b10U, 0b10U}, what}; }

/// Magnitudes are never negative, so ReLU leaves them alone.
void add_and_rectify(const NormReference& norm, const Array& residual, bool relu, Array& y) {
  for (Index i = 0; i < y.size(); ++i) {
    if (residual.defined()) y[i] += norm.term(residual[i]);
    if (relu && y[i] < 0) y[i] = 0;
  }
}

double hard_swish_at(double z) { return z <= -3 ? 0 : z >= 3 ? z : z * (z / 6 + 0.5); }
double hard_swish_slope_at(double z) { return z <= -3 ? 0 : z >= 3 ? 1 : z / 3 + 0.5; }
/// It bounds the slope, and so what becomes of an error in z.
constexpr double steepest_hard_swish = 1.5;

template <Evaluate what>
void batch_training_reference(const BatchNormTraining& options, Arrays inputs, Arrays outputs) {
  const Array& x = inputs[0];
  const NormReference norm = over_the_batch(x, what);
  norm.forward(options.epsilon, inputs, outputs);
  add_and_rectify(norm, inputs[5], options.relu, outputs[0]);
  for (Index i = 0; clips(options) && i < x.size(); ++i) {
    double& y = outputs[0][i];
    y = what == Evaluate::values ? std::min(std::max(y, options.min.value_or(y)), options.max.value_or(HUGE_VAL))
                                 : std::max({y, options.min.value_or(0), -options.max.value_or(0)});
  }
  for (Index i = 0; options.hard_swish && i < x.size(); ++i) {
    double& y = outputs[0][i];
    y = what == Evaluate::values ? hard_swish_at(y) : y * steepest_hard_swish;
  }

  Array& running_mean = inputs[3];
  Array& running_variance = inputs[4];
  if (!running_mean.defined() || norm.length() == 0) return;
  const GroupValues variance = norm.mean_squares(x, norm.means(x));
  const auto count = static_cast<double>(norm.length());
  const auto update = [&](double& running, double latest) {
    running = (1 - options.momentum) * norm.term(running) + options.momentum * latest;
  };
  for (Index channel = 0; channel < running_mean.size(); ++channel) {
    update(running_mean[channel], outputs[1][channel]);
    update(running_variance[channel], variance[channel] * count / (count - 1));
  }
}

template <Evaluate what>
void batch_inference_reference(const BatchNormInference& options, Arrays inputs, Arrays outputs) {
  const NormReference norm = over_the_batch(inputs[0], what);
  norm.normalise(inputs[0], inputs[1].values, inverse_deviations(inputs[2].values, options.epsilon), inputs[3],
                 inputs[4], outputs[0]);
  add_and_rectify(norm, inputs[5], options.relu, outputs[0]);
}

/// How far the activation's input lay above `bound`, from a training backward op's inputs. Which side of a corner
/// it is on is not a matter of degree, so it is rounded as on any device.
double excess_over(double bound, Arrays inputs, Index element) {
  const Array& x = inputs[1];
  const Index channel = element / x.strides[1] % x.shape[1];
  const auto rounded = [&](double value) { return x.dtype == DType::f64 ? value : static_cast<float>(value); };
  const double gain = rounded(inputs[3][channel] * (inputs[4].defined() ? inputs[4][channel] : 1));
  const double scaled = rounded(rounded(x[element] - inputs[2][channel]) * gain);
  return rounded(scaled - rounded(rounded(bound) - inputs[7][channel]));
}

void batch_gradients(Evaluate what, const BatchNormTraining& activation, const GroupValues& inverse_deviation,
                     Measured measured, Arrays inputs, Arrays outputs) {
  Array dy = inputs[0];
  for (Index i = 0; i < dy.size(); ++i) {
    if (activation.relu && (inputs[5].defined() ? inputs[5][i] : excess_over(0, inputs, i)) <= 0) dy[i] = 0;
    if (activation.min && !(excess_over(*activation.min, inputs, i) >= 0)) dy[i] = 0;
    if (activation.max && !(excess_over(*activation.max, inputs, i) <= 0)) dy[i] = 0;
    if (activation.hard_swish) {
      const double slope = hard_swish_slope_at(excess_over(0, inputs, i));
      dy[i] = slope == 0 ? 0 : dy[i] * (what == Evaluate::values ? slope : steepest_hard_swish);
    }
  }
  over_the_batch(dy, what).differentiate(dy, inputs[1], inputs[2].values, inverse_deviation, inputs[4], measured,
                                         outputs);
  if (inputs[6].defined()) outputs[3].values = dy.values;
}

template <Evaluate what>
void batch_training_backward_reference(const BatchNormTrainingBackward& options, Arrays inputs, Arrays outputs) {
  batch_gradients(what, options.forward, inputs[3].values, Measured::mean_and_deviation, inputs, outputs);
}

template <Evaluate what>
void batch_inference_backward_reference(const BatchNormInferenceBackward& options, Arrays inputs, Arrays outputs) {
  batch_gradients(what, {.relu = options.forward.relu}, inverse_deviations(inputs[3].values, options.forward.epsilon),
                  Measured::nothing, inputs, outputs);
}

/// Without ReLU the residual's gradient is the output's, and need not be written again.
Tensor residual_to_differentiate(bool relu, const GradientContext& context) {
  return relu && context.wanted[5] ? context.inputs[5] : Tensor();
}

std::vector<Tensor> batch_training_gradient(const BatchNormTraining& options, const GradientContext& context) {
  const Tensor& x = context.inputs[0];
  const Tensor& dy = context.grad_outputs[0];
  const Tensor& weight = context.inputs[1];
  Tensor bias = context.inputs[2];
  if ((clips(options) || options.hard_swish) && !bias.defined())
    bias = full_like(weight.defined() ? weight : context.outputs[1], 0);
  const bool needs_output = options.relu && (!bias.defined() || context.inputs[5].defined());
  const NormGradients all = batch_norm_training_backward(
      dy, x, context.outputs[1], context.outputs[2], weight_for_gradients(x, weight, bias),
      needs_output ? context.outputs[0] : Tensor(), residual_to_differentiate(options.relu, context), bias, options);
  return those_wanted(context, {all.input, all.weight, all.bias, {}, {}, options.relu ? all.residual : dy});
}

std::vector<Tensor> batch_inference_gradient(const BatchNormInference& options, const GradientContext& context) {
  const Tensor& x = context.inputs[0];
  const Tensor& mean = context.inputs[1];
  const Tensor& variance = context.inputs[2];
  const Tensor& dy = context.grad_outputs[0];
  const Tensor weight = weight_for_gradients(x, context.inputs[3], context.inputs[4]);
  const NormGradients all = batch_norm_inference_backward(dy, x, mean, variance, weight, context.outputs[0],
                                                          residual_to_differentiate(options.relu, context), options);
  std::vector<Tensor> gradients{all.input, {}, {}, all.weight, all.bias, options.relu ? all.residual : dy};
  if (context.wanted[1] || context.wanted[2]) {
    if (mean.dtype() != all.bias.dtype()) {
      fail(ErrorCode::unsupported, "batch_norm_inference: {} statistics have no gradient beside {} parameters",
           mean.dtype(), all.bias.dtype());
    }
    // The op itself, about a mean of zero, multiplies each channel by a factor and divides it by its deviation.
    const Tensor zeros = Tensor::full(mean.shape(), 0, mean.dtype(), Layout::contiguous, mean.engine());
    const auto over_deviation = [&](const Tensor& values, const Tensor& factor) {
      const Tensor row = values.reshape({1, mean.shape()[0]});
      return batch_norm_inference(row, zeros, variance, factor, {}, {}, {options.epsilon}).reshape(mean.shape());
    };
    gradients[1] = scale(over_deviation(all.bias, weight), {.scale = -1});
    gradients[2] = scale(over_deviation(over_deviation(all.weight, weight), {}), {.scale = -0.5});
  }
  return those_wanted(context, std::move(gradients));
}

std::vector<Option> batch_training_options() {
  return {{"epsilon", &BatchNormTraining::epsilon, "Added to the variance."},
          {"momentum", &BatchNormTraining::momentum, "The share that this batch gets in the running statistics."},
          {"relu", &BatchNormTraining::relu, "Whether ReLU is applied last."},
          {"min", &BatchNormTraining::min, "The lower bound of a `clip` that is applied last, if any."},
          {"max", &BatchNormTraining::max, "Its upper bound. Either excludes `relu` and a residual."},
          {"hard_swish", &BatchNormTraining::hard_swish,
           "Whether that is applied last, with neither those nor a residual."}};
}

std::vector<Option> batch_inference_options() {
  return {{"epsilon", &BatchNormInference::epsilon, "Added to the variance."},
          {"relu", &BatchNormInference::relu, "Whether ReLU is applied last."}};
}

struct BatchProblem {
  Dims input;
  BatchNormTraining options{};
  bool weight = true;
  bool bias = true;
  bool residual = false;
  bool running = true;

  BatchNormInference inference_options() const { return {options.epsilon, options.relu}; }
  SampleInput like_input_if(bool present) const { return present ? SampleInput{input} : absent_input; }
  SampleInput mean() const { return {input[1]}; }
  SampleInput variance() const { return {input[1], DType::f32, 0.2, 3}; }
};

Sample batch_training_sample(const BatchProblem& problem) {
  Sample sample{problem.options, norm_sample_inputs(problem.input, problem.input[1], problem.weight, problem.bias)};
  sample.inputs.push_back(problem.running ? problem.mean() : absent_input);
  sample.inputs.push_back(problem.running ? problem.variance() : absent_input);
  sample.inputs.push_back(problem.like_input_if(problem.residual));
  return sample;
}

Sample batch_inference_sample(const BatchProblem& problem) {
  Sample sample{problem.inference_options(),
                norm_sample_inputs(problem.input, problem.input[1], problem.weight, problem.bias)};
  sample.inputs.insert(sample.inputs.begin() + 1, {problem.mean(), problem.variance()});
  sample.inputs.push_back(problem.like_input_if(problem.residual));
  return sample;
}

Sample batch_training_backward_sample(const BatchProblem& problem) {
  Sample sample{BatchNormTrainingBackward{problem.options},
                norm_backward_sample_inputs(problem.input, problem.input[1], problem.input[1], problem.weight)};
  sample.inputs.push_back(problem.like_input_if(problem.residual || !problem.bias));
  sample.inputs.push_back(problem.like_input_if(problem.residual));
  sample.inputs.push_back(problem.bias ? problem.mean() : absent_input);
  return sample;
}

Sample batch_inference_backward_sample(const BatchProblem& problem) {
  Sample sample = batch_training_backward_sample(problem);
  sample.op = BatchNormInferenceBackward{problem.inference_options()};
  sample.inputs[5] = problem.like_input_if(problem.options.relu);
  sample.inputs.pop_back();
  return sample;
}

template <Sample (*make)(const BatchProblem&)>
std::vector<Sample> batch_samples() {
  return {make({.input = {2, 32, 3, 3}, .options = {.relu = true}}),
          make({.input = {2, 24, 5, 7}, .options = {.relu = true}, .residual = true}),
          make({.input = {2, 3, 39, 37}, .options = {.relu = true}, .bias = false}),  // Several pieces.
          make({.input = {2, 85, 7, 7}, .weight = false, .residual = true}),          // Several blocks of channels.
          make({.input = {37, 19}, .options = {.epsilon = 0.1, .momentum = 1}, .weight = false, .bias = false}),
          make({.input = {3, 40, 9, 5}, .options = {.min = 0, .max = 0.6}}),
          make({.input = {2, 5, 23}, .options = {.max = -0.1}, .weight = false}),
          make({.input = {2, 43, 5, 7}, .options = {.hard_swish = true}}),
          make({.input = {9, 1, 2, 2}, .running = false}),
          make({.input = {1, 5, 1}, .running = false}),
          make({.input = {0, 4, 3, 3}, .residual = true}),
          make({.input = {2, 0, 3}})};
}

template <Sample (*make)(const BatchProblem&)>
Sample random_batch_sample(Random& random) {
  BatchProblem problem{random_channel_shape(random, random.integer(1, 40), 3),
                       {random.pick({1e-5, 1e-3, 0.5}), random.pick({0.0, 0.1, 0.7}), random.chance()},
                       random.chance(0.7),
                       random.chance(0.7),
                       random.chance(),
                       random.chance()};
  if (!problem.options.relu && !problem.residual && problem.bias) {
    if (random.chance()) problem.options.min = random.pick({-0.3, 0.0});
    if (random.chance()) problem.options.max = 0.7;
    problem.options.hard_swish = !clips(problem.options) && random.chance();
  }
  return make(problem);
}

std::vector<OperandSchema> batch_backward_inputs(const OperandSchema& mean, const OperandSchema& spread) {
  return {
      {"grad_output", "The gradient of the norm's output."},
      {"input", "The input of the norm."},
      mean,
      spread,
      {"weight", "The weight of the norm.", true},
      {"output", "The output of the norm, which is needed only with `relu`.", true},
      {.name = "residual", .doc = "The residual, if its gradient is wanted.", .optional = true, .shape_only = true}};
}

std::vector<OperandSchema> batch_backward_outputs() {
  return {{"grad_input", "In the input's shape and layout. It may be grad_output."},
          {"grad_weight", "[C], in the type of the weight or else of the input."},
          {"grad_bias", "Like grad_weight."},
          {"grad_residual", "In the residual's shape and layout, if that is given.", true}};
}

constexpr unsigned input_or_residual = 1U | 1U << 5;

}  // namespace

OpRecord batch_norm_training_record() {
  return make_record(Definition<BatchNormTraining>{
      .doc = "y = (x − mean) · inverse_deviation · weight + bias + residual, and then any activation, where "
             "inverse_deviation = 1 / √(variance + epsilon), and the mean and the biased variance are taken over all "
             "axes but the channels. Each running statistic becomes (1 − momentum) · itself + momentum · the batch's, "
             "whose variance is unbiased. An empty batch leaves them untouched.",
      .inputs = {{"input", "[N,C,...]."},
                 {"weight", "[C]. For a 16-bit input it may be f32.", true},
                 {"bias", "Like the weight.", true},
                 {.name = "running_mean", .doc = "Like the weight.", .optional = true, .mutated = true},
                 {.name = "running_variance", .doc = "Given if running_mean is.", .optional = true, .mutated = true},
                 {"residual", "Of the input's type and shape.", true}},
      .outputs = {{"output", "In the input's shape and layout. It may be the input or the residual."},
                  {"mean", "[C]; f32 unless the input is f64."},
                  {"inverse_deviation", "Like the mean."}},
      .options = batch_training_options(),
      .traits = {.in_place_inputs = input_or_residual},
      .infer = infer_batch_training,
      .reference = batch_training_reference<Evaluate::values>,
      .magnitude = batch_training_reference<Evaluate::magnitudes>,
      .gradient = batch_training_gradient,
      .flops = flops_per_element<7, BatchNormTraining>,
      .samples = batch_samples<batch_training_sample>,
      .random_sample = random_batch_sample<batch_training_sample>});
}

OpRecord batch_norm_training_backward_record() {
  std::vector<OperandSchema> inputs =
      batch_backward_inputs({"mean", "As the norm returned it."}, {"inverse_deviation", "As the norm returned it."});
  inputs.push_back({"bias",
                    "The bias of the norm. If that had no residual, this can stand in for the output, which is "
                    "faster: ReLU's input is then computed again, and may differ by a rounding. With any other "
                    "activation it is needed.",
                    true});
  return make_record(Definition<BatchNormTrainingBackward>{
      .doc = "The gradients of batch_norm_training with respect to its input, weight, bias and residual.",
      .inputs = std::move(inputs),
      .outputs = batch_backward_outputs(),
      .options = batch_training_options(),
      .traits = {.in_place_inputs = 1},
      .infer = infer_batch_training_backward,
      .reference = batch_training_backward_reference<Evaluate::values>,
      .magnitude = batch_training_backward_reference<Evaluate::magnitudes>,
      .flops = flops_per_element<9, BatchNormTrainingBackward>,
      .samples = batch_samples<batch_training_backward_sample>,
      .random_sample = random_batch_sample<batch_training_backward_sample>});
}

OpRecord batch_norm_inference_record() {
  return make_record(Definition<BatchNormInference>{
      .doc = "y = (x − mean) / √(variance + epsilon) · weight + bias + residual, and then ReLU if `relu`.",
      .inputs = {{"input", "[N,C,...]."},
                 {"mean", "[C]. For a 16-bit input it may be f32."},
                 {"variance", "Like the mean."},
                 {"weight", "[C]. For a 16-bit input it may be f32.", true},
                 {"bias", "Like the weight.", true},
                 {"residual", "Of the input's type and shape.", true}},
      .outputs = {{"output", "In the input's shape and layout. It may be the input or the residual."}},
      .options = batch_inference_options(),
      .traits = {.in_place_inputs = input_or_residual},
      .infer = infer_batch_inference,
      .reference = batch_inference_reference<Evaluate::values>,
      .magnitude = batch_inference_reference<Evaluate::magnitudes>,
      .gradient = batch_inference_gradient,
      .flops = flops_per_element<3, BatchNormInference>,
      .samples = batch_samples<batch_inference_sample>,
      .random_sample = random_batch_sample<batch_inference_sample>});
}

OpRecord batch_norm_inference_backward_record() {
  return make_record(Definition<BatchNormInferenceBackward>{
      .doc = "The gradients of batch_norm_inference with respect to its input, weight, bias and residual.",
      .inputs = batch_backward_inputs({"mean", "As the norm was given it."}, {"variance", "As the norm was given it."}),
      .outputs = batch_backward_outputs(),
      .options = batch_inference_options(),
      .traits = {.in_place_inputs = 1},
      .infer = infer_batch_inference_backward,
      .reference = batch_inference_backward_reference<Evaluate::values>,
      .magnitude = batch_inference_backward_reference<Evaluate::magnitudes>,
      .flops = flops_per_element<5, BatchNormInferenceBackward>,
      .samples = batch_samples<batch_inference_backward_sample>,
      .random_sample = random_batch_sample<batch_inference_backward_sample>});
}

}  // namespace ranvier::detail
