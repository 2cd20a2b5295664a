// cross_entropy and its gradient.
#include "ops/cross_entropy.hpp"

#include <cmath>
#include <limits>

#include "base/element.hpp"
#include "ops/definition.hpp"

namespace ranvier::detail {

template <>
std::vector<std::string_view> enumerator_names<Reduction>() {
  return {"mean", "sum", "none"};
}

namespace {

/// A shape or strides without the class axis.
Dims per_sample(const Dims& dims) {
  Dims result;
  for (int axis = 0; axis < dims.size(); ++axis) {
    if (axis != 1) result.push_back(dims[axis]);
  }
  return result;
}

TensorSpec loss_spec(const CrossEntropy& options, const TensorSpec& logits, const TensorSpec& labels) {
  require_floating("logits", logits);
  require_dtype("labels", labels, {DType::i32, DType::i64});
  require(logits.rank() >= 2, "logits {} must be [N,C,...]", logits.shape);
  require(logits.shape[1] != 0, "logits {} must have at least one class", logits.shape);
  const Dims samples = per_sample(logits.shape);
  require(may_equal(labels.shape, samples), "labels {} must have shape {}, one for each sample of logits {}",
          labels.shape, samples, logits.shape);
  require(options.reduction >= Reduction::mean && options.reduction <= Reduction::none,
          "reduction must be mean, sum or none, but is {}", static_cast<int>(options.reduction));
  return spec_in(Layout::contiguous, logits.dtype, options.reduction == Reduction::none ? samples : Dims{});
}

void infer_backward(const CrossEntropyBackward& options, Specs inputs, SpecList& outputs) {
  const TensorSpec loss = loss_spec(options.forward, inputs[1], inputs[2]);
  require_same_dtype("grad_output", inputs[0], "logits", inputs[1]);
  require_shape("grad_output", inputs[0], loss.shape);
  outputs.push_back(spec_like(inputs[1]));
}

/// One sample that is not ignored, for the references.
struct Prediction {
  /// Its place among the labels.
  Index sample;
  Index label;
  /// The offsets of its logits are `first + c * step`.
  Index first;
  Index step;
  double largest = -std::numeric_limits<double>::infinity();
  /// Of exp(logit − largest).
  double sum = 0;
};

std::vector<Prediction> predictions(const CrossEntropy& options, const Array& logits, const Array& label_values) {
  const Index classes = logits.shape[1];
  std::vector<Index> labels(label_values.values.size());
  for (Index i = 0; i < label_values.size(); ++i) store_element(labels.data(), DType::i64, i, label_values[i]);
  // Labels arrive as doubles, so the one to ignore is rounded as they were.
  CrossEntropy rounded = options;
  store_element(&rounded.ignore_label, DType::i64, 0, static_cast<double>(options.ignore_label));
  count_labels(labels.data(), {DType::i64, label_values.shape, label_values.strides}, classes, rounded);

  std::vector<Prediction> result;
  for_each_index(label_values.shape, [&](const Dims& index) {
    const Index sample = offset_of(index, label_values.strides);
    Prediction p{sample, labels[static_cast<std::size_t>(sample)], offset_of(index, per_sample(logits.strides)),
                 logits.strides[1]};
    if (p.label == rounded.ignore_label) return;
    for (Index c = 0; c < classes; ++c) p.largest = std::max(p.largest, logits[p.first + c * p.step]);
    for (Index c = 0; c < classes; ++c) p.sum += std::exp(logits[p.first + c * p.step] - p.largest);
    result.push_back(p);
  });
  return result;
}

/// With `magnitude`, 1 is added: the logarithm turns the sum's relative error into an absolute one.
template <bool magnitude>
void forward_reference(const CrossEntropy& options, Arrays inputs, Arrays outputs) {
  const Array& logits = inputs[0];
  Array& loss = outputs[0];
  const std::vector<Prediction> counted = predictions(options, logits, inputs[1]);
  for (const Prediction& p : counted) {
    loss[options.reduction == Reduction::none ? p.sample : 0] +=
        p.largest - logits[p.first + p.label * p.step] + std::log(p.sum) + (magnitude ? 1 : 0);
  }
  if (options.reduction == Reduction::mean) loss[0] /= static_cast<double>(counted.size());
}

/// With `magnitude`, a probability grows by its logit's distance from the largest, whose rounding it inherits.
template <bool magnitude>
void backward_reference(const CrossEntropyBackward& options, Arrays inputs, Arrays outputs) {
  const Reduction reduction = options.forward.reduction;
  const Array& logits = inputs[1];
  const std::vector<Prediction> counted = predictions(options.forward, logits, inputs[2]);
  for (const Prediction& p : counted) {
    double factor = inputs[0].defined() ? inputs[0][reduction == Reduction::none ? p.sample : 0] : 1;
    if (reduction == Reduction::mean) factor /= static_cast<double>(counted.size());
    for (Index c = 0; c < logits.shape[1]; ++c) {
      const double distance = p.largest - logits[p.first + c * p.step];
      const double probability = std::exp(-distance) / p.sum;
      const double target = c == p.label ? 1 : 0;
      outputs[0][p.first + c * p.step] =
          magnitude ? std::abs(factor) * (target + (probability > 0 ? probability * (1 + distance) : 0))
                    : factor * (probability - target);
    }
  }
}

std::vector<Option> loss_options() {
  return {{"reduction", &CrossEntropy::reduction, "Whether the loss is the samples' mean, their sum, or one for each."},
          {"ignore_label", &CrossEntropy::ignore_label, "Samples with this label add nothing and are not counted."}};
}

using MakeSample = Sample (*)(const CrossEntropy& options, const Dims& logits, DType label_dtype, double spread);

Sample forward_sample(const CrossEntropy& options, const Dims& logits, DType label_dtype, double spread) {
  const double lowest_label = options.ignore_label == -1 ? -1 : 0;
  return {options,
          {{logits, DType::f32, -spread, spread},
           {per_sample(logits), label_dtype, lowest_label, static_cast<double>(logits[1] - 1)}}};
}

Sample backward_sample(const CrossEntropy& options, const Dims& logits, DType label_dtype, double spread) {
  std::vector<SampleInput> inputs = forward_sample(options, logits, label_dtype, spread).inputs;
  const SampleInput grad_output{options.reduction == Reduction::none ? per_sample(logits) : Dims{}};
  inputs.insert(inputs.begin(), logits[1] % 4 == 0 ? absent_input : grad_output);
  return {CrossEntropyBackward{options}, std::move(inputs)};
}

template <MakeSample make>
std::vector<Sample> loss_samples() {
  return {make({}, {64, 10}, DType::i64, 3),
          make({}, {5, 100}, DType::i32, 30),
          make({Reduction::sum}, {3, 2501}, DType::i64, 5),
          make({Reduction::mean, 2}, {300, 70}, DType::i32, 3),  // Several tasks.
          make({Reduction::none, -1}, {21, 4}, DType::i64, 3),
          make({Reduction::mean, -1}, {2, 5, 9, 11}, DType::i64, 3),
          make({Reduction::none, 0}, {2, 37, 3, 6}, DType::i32, 3),
          make({Reduction::sum}, {7, 1}, DType::i32, 3),
          make({Reduction::sum}, {0, 6}, DType::i64, 3)};
}

template <MakeSample make>
Sample random_loss_sample(Random& random) {
  const Reduction reduction = random.pick({Reduction::mean, Reduction::sum, Reduction::none});
  Dims logits{random.integer(1, 24), random.chance() ? random.integer(2, 20) : random.integer(21, 150)};
  for (int spatial = random.pick({0, 0, 1, 2}); spatial > 0; --spatial) logits.push_back(random.integer(1, 6));
  // The mean of no samples is NaN, so a mean ignores labels only where some are sure enough to be left.
  const bool ignores = random.chance() && (reduction != Reduction::mean || logits[0] >= 16);
  const DType label_dtype = random.pick({DType::i32, DType::i64});
  return make({reduction, ignores ? random.integer(-1, 1) : -100}, logits, label_dtype, 2);
}

template <class Label>
Index count_typed_labels(const Label* labels, const TensorSpec& spec, Index classes, Index ignored) {
  const int last = spec.rank() - 1;
  Dims rows = spec.shape;
  rows[last] = std::min<Index>(rows[last], 1);
  Index count = 0;
  for_each_index(rows, [&](const Dims& index) {
    const Label* row = labels + offset_of(index, spec.strides);
    for (Index i = 0; i < spec.shape[last]; ++i) {
      const Index label = row[i * spec.strides[last]];
      count += label != ignored ? 1 : 0;
      if ((label >= 0 && label < classes) || label == ignored) continue;
      Dims position = index;
      position[last] = i;
      fail(ErrorCode::invalid_data, "labels{} is {}, but must be a class from 0 to {} or the ignored label {}",
           position, label, classes - 1, ignored);
    }
  });
  return count;
}

}  // namespace

Index count_labels(const void* labels, const TensorSpec& spec, Index classes, const CrossEntropy& options) {
  return spec.dtype == DType::i32
             ? count_typed_labels(static_cast<const std::int32_t*>(labels), spec, classes, options.ignore_label)
             : count_typed_labels(static_cast<const std::int64_t*>(labels), spec, classes, options.ignore_label);
}

OpRecord cross_entropy_record() {
  return make_record(Definition<CrossEntropy>{
      .doc =
          "−log softmax(logits)[label]. A sample with the ignored label adds nothing and is not counted, and the mean "
          "of no samples is NaN. Any other label outside 0 to C − 1 is an error.",
      .inputs = {{"logits", "[N,C,...]."}, {"labels", "[N,...], i32 or i64."}},
      .outputs = {{"loss", "Of rank 0, or without reduction in the labels' shape."}},
      .options = loss_options(),
      .infer = [](const CrossEntropy& options, Specs inputs,
                  SpecList& outputs) { outputs.push_back(loss_spec(options, inputs[0], inputs[1])); },
      .reference = forward_reference<false>,
      .magnitude = forward_reference<true>,
      .gradient = [](const CrossEntropy& options, const GradientContext& context) -> std::vector<Tensor> {
        return {cross_entropy_backward(context.grad_outputs[0], context.inputs[0], context.inputs[1], options),
                Tensor()};
      },
      .flops = [](const CrossEntropy&, Specs inputs,
                  Specs) { return 4 * static_cast<double>(element_count(inputs[0].shape)); },
      .samples = loss_samples<forward_sample>,
      .random_sample = random_loss_sample<forward_sample>});
}

OpRecord cross_entropy_backward_record() {
  return make_record(Definition<CrossEntropyBackward>{
      .doc = "The gradient of cross_entropy with respect to the logits. That of an ignored sample is 0, whatever it "
             "holds.",
      .inputs = {{"grad_output", "The gradient of the loss; if absent, 1.", true},
                 {"logits", "[N,C,...]."},
                 {"labels", "[N,...], i32 or i64."}},
      .outputs = {{"grad_logits", "In the logits' shape and layout."}},
      .options = loss_options(),
      .infer = infer_backward,
      .reference = backward_reference<false>,
      .magnitude = backward_reference<true>,
      .flops = [](const CrossEntropyBackward&, Specs inputs,
                  Specs) { return 5 * static_cast<double>(element_count(inputs[1].shape)); },
      .samples = loss_samples<backward_sample>,
      .random_sample = random_loss_sample<backward_sample>});
}

}  // namespace ranvier::detail
