// The losses over classes: cross_entropy, negative_log_likelihood and their gradients.
#include "ops/cross_entropy.hpp"
#include "ops/open_sizes.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>
#include <ranvier/ops/reduce.hpp>
#include <ranvier/ops/softmax.hpp>

#include "ops/loss_definition.hpp"
#include "ops/tracked.hpp"

namespace ranvier::detail {
namespace {

/// `operands` are the prediction, the labels and the weight.
TensorSpec class_loss_spec(const ClassLoss& loss, Specs operands) {
  const std::string_view name = loss.softmax ? "logits" : "input";
  const TensorSpec& input = operands[0];
  const TensorSpec& labels = operands[1];
  require_floating(name, input);
  require(input.rank() >= 2, "{} {} must be [N,C,...]", name, input.shape);
  require(input.shape[1] != 0, "{} {} must have at least one class", name, input.shape);
  const Dims samples = per_sample(input.shape);
  if (loss.softmax && is_floating(labels.dtype) && labels.rank() == input.rank()) {
    require_same_dtype("labels", labels, name, input);
    require(may_equal(labels.shape, input.shape), "soft labels {} must have the shape of logits {}", labels.shape,
            input.shape);
    require(loss.ignore_label < 0, "ignore_label is {}, but soft labels cannot be ignored", loss.ignore_label);
  } else {
    require_dtype("labels", labels, {DType::i32, DType::i64});
    require(may_equal(labels.shape, samples), "labels {} must have shape {}, one for each sample of {} {}",
            labels.shape, samples, name, input.shape);
  }
  if (operands[2].dtype != DType::f32 || input.dtype == DType::f64)
    require_same_dtype("weight", operands[2], name, input);
  require_shape("weight", operands[2], input.shape[1]);
  require(loss.smoothing >= 0 && loss.smoothing <= 1, "label_smoothing must be from 0 to 1, but is {}", loss.smoothing);
  return reduced_loss(loss.reduction, spec_in(Layout::contiguous, input.dtype, samples));
}

/// One sample that is not ignored, for the references.
struct Prediction {
  /// Its place among the samples.
  Index sample;
  /// The offsets of its classes are `first + c * step`.
  Index first;
  Index step;
  /// The label, or -1 if it is soft.
  Index label;
  /// For each class, its weighted and smoothed share of the label.
  std::vector<double> shares;
  double largest = -std::numeric_limits<double>::infinity();
  /// Of exp(logit − largest).
  double sum = 0;
};

struct Predictions {
  std::vector<Prediction> counted;
  double divisor;
};

Predictions predictions_of(const ClassLoss& loss, Arrays operands) {
  const Array& input = operands[0];
  const Array& labels = operands[1];
  const Index classes = input.shape[1];
  const Dims samples = per_sample(input.shape);
  const bool soft = is_floating(labels.dtype);
  const auto weight = [&](Index c) { return operands[2].defined() ? operands[2][c] : 1; };
  // Labels arrive as doubles, so the one to ignore is rounded as they were.
  Index ignored = 0;
  store_element(&ignored, DType::i64, 0, static_cast<double>(loss.ignore_label));
  if (!soft) weigh_labels(IntegerCopy(labels).view(), classes, ignored);

  const bool weighted_mean = !soft && loss.reduction == Reduction::mean;
  Predictions result{{}, weighted_mean ? 0 : reduction_divisor(loss.reduction, samples)};
  Index sample = 0;
  for_each_index(samples, [&](const Dims& index) {
    Prediction p{sample++, offset_of(index, per_sample(input.strides)), input.strides[1], -1};
    if (!soft && labels[p.sample] == static_cast<double>(ignored)) return;
    if (!soft) p.label = static_cast<Index>(labels[p.sample]);
    if (weighted_mean) result.divisor += weight(p.label);
    for (Index c = 0; c < classes; ++c) {
      const double given = soft ? labels[p.first + c * p.step] : static_cast<double>(c == p.label);
      p.shares.push_back(weight(c) * ((1 - loss.smoothing) * given + loss.smoothing / static_cast<double>(classes)));
      p.largest = std::max(p.largest, input[p.first + c * p.step]);
    }
    for (Index c = 0; c < classes; ++c) p.sum += std::exp(input[p.first + c * p.step] - p.largest);
    result.counted.push_back(std::move(p));
  });
  return result;
}

void class_loss_reference(const ClassLoss& loss, Facet facet, Arrays inputs, Array& output) {
  const auto [counted, divisor] = predictions_of(loss, inputs);
  for (const Prediction& p : counted) {
    Tracked total;
    if (!loss.softmax) total = -weighted(p.shares[p.label], inputs[0][p.first + p.label * p.step]);
    for (Index c = 0; loss.softmax && c < std::ssize(p.shares); ++c) {
      const double distance = p.largest - inputs[0][p.first + c * p.step];
      // The logarithm turns the sum's relative error into an absolute one.
      total = total + weighted(p.shares[c], distance) + p.shares[c] * Tracked(std::log(p.sum), std::log(p.sum) + 1);
    }
    output[loss_offset(loss.reduction, p.sample)] += total.*facet;
  }
  if (loss.reduction != Reduction::none) output[0] /= divisor;
}

void class_slope_reference(const ClassLoss& loss, Facet facet, Arrays inputs, Array& output) {
  const auto [counted, divisor] = predictions_of(loss, inputs.subspan(1));
  for (const Prediction& p : counted) {
    const Tracked factor = loss_gradient(inputs[0], loss.reduction, p.sample) / divisor;
    if (!loss.softmax) {
      output[p.first + p.label * p.step] = (factor * -p.shares[p.label]).*facet;
      continue;
    }
    Tracked total;
    for (const double share : p.shares) total = total + share;
    for (Index c = 0; c < std::ssize(p.shares); ++c) {
      const double distance = p.largest - inputs[1][p.first + c * p.step];
      const double probability = std::exp(-distance) / p.sum;
      // A probability inherits the rounding of its logit's distance from the largest.
      const Tracked rounded(probability, weighted(probability, 1 + distance));
      output[p.first + c * p.step] = (factor * (total * rounded - p.shares[c])).*facet;
    }
  }
}

/// The gradients of soft labels and of the weight, which are those that no backward op gives.
void add_label_gradients(const ClassLoss& loss, const GradientContext& context, std::vector<Tensor>& gradients) {
  const Tensor& input = context.inputs[0];
  const Tensor& labels = context.inputs[1];
  const bool soft = is_floating(labels.dtype());
  const bool of_labels = soft && context.wanted[1];
  const bool of_weight = gradients.size() > 2 && context.inputs[2].defined() && context.wanted[2];
  if (!of_labels && !of_weight) return;

  const Tensor weight = gradients.size() > 2 ? context.inputs[2] : Tensor();
  const auto like_input = [&](const Tensor& tensor) {
    return tensor.dtype() == input.dtype() ? tensor : cast(tensor, input.dtype());
  };
  Dims along_classes = Dims::filled(input.rank(), 1);
  along_classes[1] = input.size(1);
  const Dims samples = per_sample(input.shape());
  const double even = loss.smoothing == 0
                          ? 0
                          : loss.smoothing / static_cast<double>(known_size(input.size(1), "the number of classes"));
  const Tensor log_p = loss.softmax ? log_softmax(input, {.axis = 1}) : input;
  const NegativeLogLikelihood each{Reduction::none, loss.ignore_label};
  const Tensor minus_ones = constant_like(input, -1);
  const bool weighted_mean = !soft && loss.reduction == Reduction::mean;
  // The gradient of each sample's loss.
  Tensor share = context.grad_outputs[0];
  share = weighted_mean ? divide(share, sum(negative_log_likelihood(minus_ones, labels, weight, each)))
                        : divided_by_count(share, averaged_sizes(loss.reduction, samples));
  share = share.broadcast_to(samples);

  // Minus each element's part in the gradient of its class's weight.
  Tensor parts;
  if (soft) {
    const Tensor slopes = log_p * share.unsqueeze(1);
    if (of_labels) {
      const Tensor weighed = weight.defined() ? slopes * like_input(weight).reshape(along_classes) : slopes;
      gradients[1] = scale(weighed, {.scale = loss.smoothing - 1});
    }
    if (!of_weight) return;
    parts = slopes * scale(labels, {.scale = 1 - loss.smoothing, .bias = even});
  } else {
    Tensor own = scale(negative_log_likelihood(log_p, labels, {}, each), {.scale = 1 - loss.smoothing});
    if (weighted_mean) own = subtract(own, context.outputs[0]);  // A label's weight is in the divisor too.
    parts = negative_log_likelihood_backward(own * share, log_p, labels, {}, each);
    if (even > 0) {
      const Tensor counted = negative_log_likelihood(minus_ones, labels, {}, each);
      parts = parts + log_p * scale(counted * share, {.scale = even}).unsqueeze(1);
    }
  }
  gradients[2] = negate(sum_to(parts, along_classes, weight.dtype()).reshape(weight.shape()));
}

/// What a sample problem is made from. Smoothing and soft labels are for cross-entropy alone.
struct ClassProblem {
  CrossEntropy options;
  Dims shape;
  DType labels = DType::i64;
  bool weighted = false;
  double spread = 3;
};

std::vector<ClassProblem> class_problems() {
  return {{{}, {64, 10}},
          {{}, {5, 100}, DType::i32, true, 30},
          {{Reduction::sum, -100, 0.1}, {3, 2501}, DType::i64, true},
          {{Reduction::mean, 2}, {300, 70}, DType::i32},  // Several tasks.
          {{Reduction::none, -1}, {21, 4}},
          {{Reduction::mean, -1, 0.2}, {2, 5, 9, 11}, DType::i64, true},
          {{Reduction::none, 0}, {2, 37, 3, 6}, DType::i32},
          {{Reduction::batch_mean, -100, 0.1}, {2, 37, 3, 6}, DType::f32, true},
          {{Reduction::none}, {4, 150}, DType::f32},
          {{Reduction::sum}, {7, 1}, DType::i32},
          {{Reduction::sum}, {0, 6}}};
}

ClassProblem random_class_problem(Random& random) {
  ClassProblem problem{{random_reduction(random)}, {random.integer(1, 20), random.integer(2, random.pick({20, 90}))}};
  for (int spatial = random.pick({0, 0, 1, 2}); spatial > 0; --spatial) problem.shape.push_back(random.integer(1, 5));
  problem.labels = random.pick({DType::i32, DType::i64, DType::f32});
  problem.weighted = random.chance();
  problem.options.label_smoothing = random.pick({0.0, 0.0, 0.1, 1.0});
  // The mean of no samples is NaN, so a mean ignores labels only where some are sure enough to be left.
  const bool may_ignore = problem.options.reduction != Reduction::mean || problem.shape[0] >= 16;
  if (may_ignore && problem.labels != DType::f32 && random.chance()) {
    problem.options.ignore_label = random.integer(-1, 1);
  }
  return problem;
}

template <class Forward, class Backward>
Sample class_sample(const ClassProblem& problem, bool backward) {
  constexpr bool softmax = std::is_same_v<Forward, CrossEntropy>;
  Forward options{problem.options.reduction, problem.options.ignore_label};
  if constexpr (softmax) options = problem.options;
  const Dims samples = per_sample(problem.shape);
  const Index classes = problem.shape[1];
  const SampleInput hard{samples, problem.labels == DType::i32 ? DType::i32 : DType::i64,
                         options.ignore_label == -1 ? -1.0 : 0.0, static_cast<double>(classes - 1)};
  const SampleInput soft{problem.shape, DType::f32, 0, 2 / static_cast<double>(classes)};
  std::vector<SampleInput> inputs{{problem.shape, DType::f32, -problem.spread, problem.spread},
                                  softmax && problem.labels == DType::f32 ? soft : hard,
                                  problem.weighted ? SampleInput{classes, DType::f32, 0.2, 2} : absent_input};
  if (!backward) return {options, std::move(inputs)};
  return with_grad_loss(Backward{options}, std::move(inputs), options.reduction, samples, classes % 4 != 0);
}

template <class Forward, class Backward, bool backward>
std::vector<Sample> class_samples() {
  std::vector<Sample> samples;
  for (const ClassProblem& problem : class_problems()) {
    samples.push_back(class_sample<Forward, Backward>(problem, backward));
  }
  return samples;
}

/// Adds a loss and its backward op. `operands` are the prediction and the labels.
template <class Forward, class Backward>
void add_class_loss(std::vector<OpRecord>& records, std::string_view doc, std::string_view backward_doc,
                    std::vector<OperandSchema> operands, std::string_view gradient_name,
                    const std::vector<Option>& own_options) {
  constexpr bool softmax = std::is_same_v<Forward, CrossEntropy>;
  std::vector<Option> options{
      reduction_option<Forward>(),
      {"ignore_label", &Forward::ignore_label, "Samples with this label add nothing and are not counted."}};
  options.insert(options.end(), own_options.begin(), own_options.end());
  operands.push_back({"weight", "[C], a factor for each class.", true});
  records.push_back(make_record(Definition<Forward>{
      .doc = doc,
      .inputs = operands,
      .outputs = {{"loss", "Of rank 0, or without reduction [N,...]."}},
      .options = options,
      .infer = [](const Forward& op, Specs in, SpecList& out) { out.push_back(class_loss_spec(op, in)); },
      .reference = [](const Forward& op, Arrays in,
                      Arrays out) { class_loss_reference(op, &Tracked::value, in, out[0]); },
      .magnitude = [](const Forward& op, Arrays in,
                      Arrays out) { class_loss_reference(op, &Tracked::magnitude, in, out[0]); },
      .gradient =
          [](const Forward& op, const GradientContext& context) {
            std::vector<Tensor> gradients(context.inputs.size());
            std::vector<Tensor> inputs{context.grad_outputs[0]};
            inputs.insert(inputs.end(), context.inputs.begin(), context.inputs.end());
            if (context.wanted[0]) gradients[0] = call(Backward{op}, inputs)[0];
            add_label_gradients(op, context, gradients);
            return gradients;
          },
      .flops =
          [](const Forward&, Specs in, Specs) {
            return static_cast<double>(softmax ? 4 * element_count(in[0].shape) : element_count(in[1].shape));
          },
      .samples = class_samples<Forward, Backward, false>,
      .random_sample =
          [](Random& random) { return class_sample<Forward, Backward>(random_class_problem(random), false); }}));

  operands[0].shape_only = !softmax;
  operands.insert(operands.begin(), grad_loss_operand);
  records.push_back(make_record(Definition<Backward>{
      .doc = backward_doc,
      .inputs = operands,
      .outputs = {{gradient_name, "In the prediction's shape and layout."}},
      .options = options,
      .infer =
          [](const Backward& op, Specs in, SpecList& out) {
            require_gradient_of(class_loss_spec(op.forward, in.subspan(1)), in[0]);
            out.push_back(spec_like(in[1]));
          },
      .reference = [](const Backward& op, Arrays in,
                      Arrays out) { class_slope_reference(op.forward, &Tracked::value, in, out[0]); },
      .magnitude = [](const Backward& op, Arrays in,
                      Arrays out) { class_slope_reference(op.forward, &Tracked::magnitude, in, out[0]); },
      .flops = [](const Backward&, Specs in,
                  Specs) { return static_cast<double>((softmax ? 5 : 1) * element_count(in[1].shape)); },
      .samples = class_samples<Forward, Backward, true>,
      .random_sample =
          [](Random& random) { return class_sample<Forward, Backward>(random_class_problem(random), true); }}));
}

template <class Label>
double weigh_typed_labels(const Label* labels, const TensorSpec& spec, Index classes, Index ignored,
                          const float* weights) {
  const int last = spec.rank() - 1;
  const Index length = spec.shape[last];
  const Index stride = spec.strides[last];
  Dims rows = spec.shape;
  rows[last] = std::min<Index>(length, 1);
  double total = 0;
  for_each_index(rows, [&](const Dims& index) {
    const Label* row = labels + offset_of(index, spec.strides);
    Index count = 0;
    double weight = 0;
    for (Index i = 0; i < length; ++i) {
      const Index label = row[i * stride];
      if (label == ignored) continue;
      if (static_cast<std::uint64_t>(label) >= static_cast<std::uint64_t>(classes)) {
        Dims position = index;
        position[last] = i;
        fail(ErrorCode::invalid_data, "labels{} is {}, but must be a class from 0 to {} or the ignored label {}",
             position, Index{label}, classes - 1, ignored);
      }
      ++count;
      if (weights) weight += weights[label];
    }
    total += weights ? weight : static_cast<double>(count);
  });
  return total;
}

}  // namespace

Dims per_sample(const Dims& dims) {
  Dims result;
  for (int axis = 0; axis < dims.size(); ++axis) {
    if (axis != 1) result.push_back(dims[axis]);
  }
  return result;
}

double weigh_labels(IntegerView labels, Index classes, Index ignored, const float* weights) {
  return labels.spec.dtype == DType::i32
             ? weigh_typed_labels(static_cast<const std::int32_t*>(labels.data), labels.spec, classes, ignored, weights)
             : weigh_typed_labels(static_cast<const std::int64_t*>(labels.data), labels.spec, classes, ignored,
                                  weights);
}

void class_loss_records(std::vector<OpRecord>& records) {
  add_class_loss<CrossEntropy, CrossEntropyBackward>(
      records,
      "−Σ weight · p · log softmax(logits) over the classes, where p is 1 at an integer label, or is a soft label "
      "itself. A sample with the ignored label adds nothing, and any other label outside 0 to C − 1 is an error. The "
      "mean divides by the sum of the integer labels' weights, or by the number of soft ones; that of nothing is NaN.",
      "The gradient of cross_entropy with respect to the logits. That of an ignored sample is 0, whatever it holds.",
      {{"logits", "[N,C,...]."}, {"labels", "[N,...], i32 or i64; or soft, in the logits' type and shape."}},
      "grad_logits",
      {{"label_smoothing", &CrossEntropy::label_smoothing, "The share of p that is spread evenly over the classes."}});
  add_class_loss<NegativeLogLikelihood, NegativeLogLikelihoodBackward>(
      records,
      "−weight[label] · input[label]. A sample with the ignored label adds nothing, and any other label outside 0 to "
      "C − 1 is an error. The mean divides by the sum of the labels' weights, and that of nothing is NaN.",
      "The gradient of negative_log_likelihood with respect to the input, whose values are not read.",
      {{"input", "Log-probabilities [N,C,...]."}, {"labels", "[N,...], i32 or i64."}}, "grad_input", {});
}

}  // namespace ranvier::detail
