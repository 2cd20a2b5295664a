// The losses that compare each element with its target, and their gradients. They differ only in a formula.
#include "ops/pointwise_loss.hpp"
#include "ops/open_sizes.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>
#include <ranvier/ops/reduce.hpp>

#include "base/element.hpp"
#include "ops/loss_definition.hpp"
#include "ops/norm.hpp"
#include "ops/tracked.hpp"

namespace ranvier::detail {
namespace {

PointwiseLoss as_pointwise(const MeanSquaredError& op) { return {LossFormula::squared, op.reduction}; }
PointwiseLoss as_pointwise(const L1Loss& op) { return {LossFormula::absolute, op.reduction}; }
PointwiseLoss as_pointwise(const HuberLoss& op) { return {LossFormula::huber, op.reduction, op.delta}; }
PointwiseLoss as_pointwise(const BinaryCrossEntropy& op) { return {LossFormula::binary, op.reduction}; }
PointwiseLoss as_pointwise(const BinaryCrossEntropyWithLogits& op) {
  return {LossFormula::binary_with_logits, op.reduction};
}
PointwiseLoss as_pointwise(const KlDivergence& op) {
  return {op.log_target ? LossFormula::divergence_of_logs : LossFormula::divergence, op.reduction};
}

/// A backward op's options are its forward op's, at the same address.
template <class... Forward>
PointwiseLoss find_pointwise_loss(std::string_view name, const void* options) {
  constexpr std::string_view suffix = "_backward";
  if (name.ends_with(suffix)) name.remove_suffix(suffix.size());
  PointwiseLoss loss{};
  ((loss = name == Forward::op_name ? as_pointwise(*static_cast<const Forward*>(options)) : loss), ...);
  return loss;
}

/// A loss takes the first two of these, and as many weights as it has.
constexpr std::array<OperandSchema, 4> pointwise_loss_operands{{
    {"input", "The predictions, of any shape."},
    {"target", "In the input's type and shape."},
    {"weight", "A factor for each element, broadcast to the input. Beside bf16 or f16 it may be f32.", true},
    {"positive_weight", "A factor for the term of the positive class, broadcast to the input.", true},
}};

std::size_t operand_count_of(LossFormula formula) {
  if (formula == LossFormula::binary_with_logits) return 4;
  return formula == LossFormula::binary ? 3 : 2;
}

TensorSpec pointwise_loss_spec(const PointwiseLoss& loss, Specs operands) {
  const TensorSpec& input = operands[0];
  require_floating("input", input);
  require_shape("target", operands[1], input.shape);
  for (std::size_t i = 1; i < operands.size(); ++i) {
    const std::string_view name = pointwise_loss_operands[i].name;
    if (i == 1) require_same_dtype(name, operands[i], "input", input);
    require_parameter_dtype(name, operands[i], input);
    require(broadcasts_to(operands[i].shape, input.shape), "{} {} must broadcast to input {}", name, operands[i].shape,
            input.shape);
  }
  require(loss.formula != LossFormula::huber || (loss.delta > 0 && std::isfinite(loss.delta)),
          "delta must be finite and above 0, but is {}", loss.delta);
  return reduced_loss(loss.reduction, spec_like(input));
}

struct LossAndSlope {
  Tracked loss;
  Tracked slope;
};

LossAndSlope loss_and_slope(const PointwiseLoss& loss, double x, double t, double positive_weight) {
  const double d = x - t;
  switch (loss.formula) {
    case LossFormula::squared: return {d * d, 2 * d};
    case LossFormula::absolute: return {std::abs(d), std::abs(d) > 0 ? std::copysign(1, d) : d};
    case LossFormula::huber: {
      const double slope = std::clamp(d, -loss.delta, loss.delta);
      return {slope * (d - slope / 2), slope};
    }
    case LossFormula::binary: {
      const auto limited = [](double logarithm) { return std::max<double>(logarithm, least_logarithm); };
      return {-t * limited(std::log(x)) - (1 - t) * limited(std::log1p(-x)),
              d / std::max<double>(x * (1 - x), least_binary_variance)};
    }
    case LossFormula::binary_with_logits: {
      const double shared = std::log1p(std::exp(-std::abs(x)));
      const double positive = positive_weight * t;
      return {Tracked(weighted(1 - t, std::max(x, 0.0) + shared)) + weighted(positive, std::max(-x, 0.0) + shared),
              Tracked((1 - t) / (1 + std::exp(-x))) - positive / (1 + std::exp(x))};
    }
    case LossFormula::divergence: return {Tracked(weighted(t, std::log(t))) - weighted(t, x), -t};
    case LossFormula::divergence_of_logs: return {weighted(std::exp(t), (std::exp(t) == 0 ? 0 : t) - x), -std::exp(t)};
  }
  return {};
}

/// The loss, or if there is a `grad_output`, even an absent one, its gradient.
void pointwise_loss_reference(const PointwiseLoss& loss, Facet facet, const Array* grad_output, Arrays operands,
                              Array& output) {
  const Dims& shape = operands[0].shape;
  for (std::size_t i = 0; i < 2 && !grad_output && loss.formula == LossFormula::binary; ++i) {
    require_probabilities(pointwise_loss_operands[i].name, operands[i].values.data(),
                          {DType::f64, shape, operands[i].strides});
  }
  const double divisor = reduction_divisor(loss.reduction, shape);
  Index sample = 0;
  for_each_index(shape, [&](const Dims& index) {
    const auto weight = [&](std::size_t i) {
      return i < operands.size() && operands[i].defined() ? operands[i].broadcast_at(index) : 1;
    };
    const LossAndSlope found = loss_and_slope(loss, operands[0][sample], operands[1][sample], weight(3));
    if (grad_output) {
      const double factor = loss_gradient(*grad_output, loss.reduction, sample) / divisor;
      output[sample] = (found.slope * weight(2) * factor).*facet;
    } else {
      const Tracked term(weighted(weight(2), found.loss.value), weighted(std::abs(weight(2)), found.loss.magnitude));
      output[loss_offset(loss.reduction, sample)] += term.*facet;
    }
    ++sample;
  });
  if (!grad_output && loss.reduction != Reduction::none) output[0] /= divisor;
}

/// `each` is the loss without reduction. The binary losses are linear in all but their input, so it gives the slopes.
std::vector<Tensor> pointwise_loss_gradients(const PointwiseLoss& loss, const Op& each, const Op& backward,
                                             const GradientContext& context) {
  const std::size_t count = context.inputs.size();
  const auto wanted = [&](std::size_t i) { return i < count && context.inputs[i].defined() && context.wanted[i]; };
  const Tensor& input = context.inputs[0];
  const Tensor& target = context.inputs[1];
  const auto grad_input = [&] {
    std::vector<Tensor> inputs{context.grad_outputs[0]};
    inputs.insert(inputs.end(), context.inputs.begin(), context.inputs.end());
    return call(backward, inputs)[0];
  };
  const auto chained = [&](const Tensor& slopes) {
    return slopes * divided_by_count(context.grad_outputs[0], averaged_sizes(loss.reduction, input.shape()));
  };
  const auto losses_with = [&](const Tensor& other_target, std::size_t left_out = 0) {
    std::vector<Tensor> inputs(context.inputs.begin(), context.inputs.end());
    inputs[1] = other_target;
    if (left_out > 0) inputs[left_out] = {};
    return call(each, inputs)[0];
  };

  std::vector<Tensor> gradients(count);
  if (wanted(0)) gradients[0] = grad_input();
  const auto summed_for = [&](const Tensor& weight, const Tensor& slopes) {
    const Tensor total = sum_to(chained(slopes), weight.shape());
    return total.dtype() == weight.dtype() ? total : cast(total, weight.dtype());
  };
  if (wanted(2)) gradients[2] = summed_for(context.inputs[2], losses_with(target, 2));
  if (wanted(3)) gradients[3] = summed_for(context.inputs[3], losses_with(constant_like(target, 1), 3) * target);
  if (!wanted(1)) return gradients;
  if (loss.formula == LossFormula::binary || loss.formula == LossFormula::binary_with_logits) {
    gradients[1] = chained(subtract(losses_with(constant_like(target, 1)), losses_with(constant_like(target, 0))));
  } else if (loss.formula == LossFormula::divergence) {
    gradients[1] = chained(scale(subtract(ranvier::log(target), input), {.bias = 1}));
  } else {
    gradients[1] = negate(wanted(0) ? gradients[0] : grad_input());
    if (loss.formula == LossFormula::divergence_of_logs) gradients[1] = gradients[1] + chained(losses_with(target));
  }
  return gradients;
}

/// What a sample problem is made from.
struct PointwiseProblem {
  Reduction reduction;
  Dims shape;
  /// The shapes of those weights that are present, if the loss has them.
  std::optional<Dims> weight{};
  std::optional<Dims> positive_weight{};
  /// Whether the loss's own option, if it has one, is changed.
  bool varied = false;
};

std::vector<PointwiseProblem> pointwise_loss_problems() {
  return {{Reduction::mean, {}},
          {Reduction::sum, {0, 3}, Dims{3}},
          {Reduction::none, {3, 37}, Dims{3, 1}, Dims{37}, true},
          {Reduction::batch_mean, {2, 5, 9, 7}, {}, Dims{5, 1, 1}, true},
          {Reduction::mean, {3, 601}, Dims{3, 601}}};
}

PointwiseProblem random_pointwise_problem(Random& random) {
  PointwiseProblem problem{random_reduction(random), {}};
  for (Index rank = random.integer(1, 4); rank > 0; --rank) {
    problem.shape.push_back(random.integer(1, rank == 1 ? 20 : 5));
  }
  for (std::optional<Dims>* weight : {&problem.weight, &problem.positive_weight}) {
    if (random.chance()) continue;
    for (Index& size : weight->emplace(problem.shape)) size = random.chance() ? size : 1;
  }
  problem.varied = random.chance();
  return problem;
}

std::vector<SampleInput> pointwise_loss_inputs(LossFormula formula, const PointwiseProblem& problem) {
  const SampleInput probabilities{problem.shape, DType::f32, 0.001, 0.999};
  const SampleInput logarithms{problem.shape, DType::f32, -6, 0};
  std::vector<SampleInput> inputs{{problem.shape, DType::f32, -2, 2}, {problem.shape}};
  if (formula == LossFormula::binary) inputs = {probabilities, probabilities};
  if (formula == LossFormula::binary_with_logits) inputs = {{problem.shape, DType::f32, -12, 12}, probabilities};
  if (formula == LossFormula::divergence) inputs = {logarithms, probabilities};
  if (formula == LossFormula::divergence_of_logs) inputs = {logarithms, logarithms};
  for (const std::optional<Dims>& shape : {problem.weight, problem.positive_weight}) {
    inputs.push_back(shape ? SampleInput{*shape, DType::f32, 0.2, 3} : absent_input);
  }
  inputs.resize(operand_count_of(formula));
  return inputs;
}

template <class Forward, class Backward>
Sample pointwise_loss_sample(const PointwiseProblem& problem, bool backward) {
  Forward options{problem.reduction};
  if constexpr (std::is_same_v<Forward, HuberLoss>) options.delta = problem.varied ? 0.3 : 1;
  if constexpr (std::is_same_v<Forward, KlDivergence>) options.log_target = problem.varied;
  std::vector<SampleInput> inputs = pointwise_loss_inputs(as_pointwise(options).formula, problem);
  if (!backward) return {options, std::move(inputs)};
  const bool given = element_count(problem.shape) % 4 != 2;
  return with_grad_loss(Backward{options}, std::move(inputs), problem.reduction, problem.shape, given);
}

template <class Forward, class Backward, bool backward>
std::vector<Sample> pointwise_loss_samples() {
  std::vector<Sample> samples;
  for (const PointwiseProblem& problem : pointwise_loss_problems()) {
    samples.push_back(pointwise_loss_sample<Forward, Backward>(problem, backward));
  }
  return samples;
}

template <class Forward, Facet facet>
void pointwise_loss_forward(const Forward& op, Arrays inputs, Arrays outputs) {
  pointwise_loss_reference(as_pointwise(op), facet, nullptr, inputs, outputs[0]);
}

template <class Backward, Facet facet>
void pointwise_loss_backward(const Backward& op, Arrays inputs, Arrays outputs) {
  pointwise_loss_reference(as_pointwise(op.forward), facet, inputs.data(), inputs.subspan(1), outputs[0]);
}

/// Adds a loss and its backward op.
template <class Forward, class Backward>
void add_pointwise_loss(std::vector<OpRecord>& records, std::string_view doc, std::string_view backward_doc,
                        std::vector<Option> options = {}) {
  options.insert(options.begin(), reduction_option<Forward>());
  std::vector<OperandSchema> operands(pointwise_loss_operands.begin(), pointwise_loss_operands.end());
  operands.resize(operand_count_of(as_pointwise(Forward{}).formula));
  records.push_back(make_record(Definition<Forward>{
      .doc = doc,
      .inputs = operands,
      .outputs = {{"loss", "Of rank 0, or without reduction in the input's shape and layout."}},
      .options = options,
      .infer = [](const Forward& op, Specs in,
                  SpecList& out) { out.push_back(pointwise_loss_spec(as_pointwise(op), in)); },
      .reference = pointwise_loss_forward<Forward, &Tracked::value>,
      .magnitude = pointwise_loss_forward<Forward, &Tracked::magnitude>,
      .gradient =
          [](const Forward& op, const GradientContext& context) {
            Forward each = op;
            each.reduction = Reduction::none;
            return pointwise_loss_gradients(as_pointwise(op), each, Backward{op}, context);
          },
      .samples = pointwise_loss_samples<Forward, Backward, false>,
      .random_sample =
          [](Random& random) {
            return pointwise_loss_sample<Forward, Backward>(random_pointwise_problem(random), false);
          }}));

  operands.insert(operands.begin(), grad_loss_operand);
  records.push_back(make_record(Definition<Backward>{
      .doc = backward_doc,
      .inputs = operands,
      .outputs = {{"grad_input", "In the input's shape and layout."}},
      .options = options,
      .infer =
          [](const Backward& op, Specs in, SpecList& out) {
            require_gradient_of(pointwise_loss_spec(as_pointwise(op.forward), in.subspan(1)), in[0]);
            out.push_back(spec_like(in[1]));
          },
      .reference = pointwise_loss_backward<Backward, &Tracked::value>,
      .magnitude = pointwise_loss_backward<Backward, &Tracked::magnitude>,
      .samples = pointwise_loss_samples<Forward, Backward, true>,
      .random_sample =
          [](Random& random) {
            return pointwise_loss_sample<Forward, Backward>(random_pointwise_problem(random), true);
          }}));
}

}  // namespace

PointwiseLoss pointwise_loss_of(const Op& op) {
  return find_pointwise_loss<MeanSquaredError, L1Loss, HuberLoss, BinaryCrossEntropy, BinaryCrossEntropyWithLogits,
                             KlDivergence>(op.name(), Access::options(op));
}

void require_probabilities(std::string_view name, const void* data, const TensorSpec& spec) {
  for_each_index(spec.shape, [&](const Dims& index) {
    const double value = load_element(data, spec.dtype, offset_of(index, spec.strides));
    if (value < 0 || value > 1) {
      fail(ErrorCode::invalid_data, "{}{} is {:.9g}, but must be from 0 to 1", name, index, value);
    }
  });
}

void pointwise_loss_records(std::vector<OpRecord>& records) {
  add_pointwise_loss<MeanSquaredError, MeanSquaredErrorBackward>(
      records, "(input − target)², for each element.",
      "The gradient of mean_squared_error with respect to the input. The target's is its negative.");
  add_pointwise_loss<L1Loss, L1LossBackward>(
      records, "|input − target|, for each element.",
      "The gradient of l1_loss with respect to the input, which is 0 at the target. The target's is its negative.");
  add_pointwise_loss<HuberLoss, HuberLossBackward>(
      records, "For each element, with d = |input − target|: d² / 2 up to delta, and delta · (d − delta / 2) beyond.",
      "The gradient of huber_loss with respect to the input. The target's is its negative.",
      {{"delta", &HuberLoss::delta, "The distance beyond which the loss is linear."}});
  add_pointwise_loss<BinaryCrossEntropy, BinaryCrossEntropyBackward>(
      records,
      "−weight · (target · log input + (1 − target) · log(1 − input)), where each logarithm is at least −100. An input "
      "or target outside 0 to 1 is an error.",
      "The gradient of binary_cross_entropy with respect to the input. The slope is weight · (input − target) / "
      "max(input · (1 − input), 1e-12).");
  add_pointwise_loss<BinaryCrossEntropyWithLogits, BinaryCrossEntropyWithLogitsBackward>(
      records,
      "−weight · (positive_weight · target · log σ(input) + (1 − target) · log σ(−input)), which is accurate for any "
      "input.",
      "The gradient of binary_cross_entropy_with_logits with respect to the input.");
  add_pointwise_loss<KlDivergence, KlDivergenceBackward>(
      records,
      "target · (log target − input), where the input is log-probabilities. A target of 0 adds nothing. The reduction "
      "batch_mean gives the mean divergence of a batch of distributions.",
      "The gradient of kl_divergence with respect to the input.",
      {{"log_target", &KlDivergence::log_target, "Whether the target is given as log-probabilities too."}});
}

}  // namespace ranvier::detail
