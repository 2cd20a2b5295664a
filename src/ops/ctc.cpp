// ctc_loss and its gradient. The references are the textbook's two recursions, in logarithms.
#include "ops/ctc.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/loss_definition.hpp"

namespace ranvier::detail {
namespace {

constexpr double log_of_zero = -std::numeric_limits<double>::infinity();

TensorSpec ctc_loss_spec(const CtcLoss& options, Specs operands) {
  const TensorSpec& input = operands[0];
  const TensorSpec& targets = operands[1];
  require_floating("input", input);
  require(input.rank() == 3, "input {} must be [T,N,C]", input.shape);
  const Index batch = input.shape[1];
  require(targets.rank() == 2 && may_equal(targets.shape[0], batch),
          "targets {} must be [N,S], a padded row for each sample of input {}", targets.shape, input.shape);
  require_dtype("targets", targets, {DType::i32, DType::i64});
  require_dtype("input_lengths", operands[2], {DType::i32, DType::i64});
  require_dtype("target_lengths", operands[3], {DType::i32, DType::i64});
  require_shape("input_lengths", operands[2], batch);
  require_shape("target_lengths", operands[3], batch);
  require(options.blank >= 0 && (input.shape[2] == open_dim || options.blank < input.shape[2]),
          "blank is {}, but must be one of the classes of input {}", options.blank, input.shape);
  return reduced_loss(options.reduction, spec_in(Layout::contiguous, input.dtype, batch));
}

double log_of_sum(double a, double b) {
  if (a == log_of_zero && b == log_of_zero) return log_of_zero;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

/// One sample. Its states are its labels, with a blank before and after each.
class Lattice {
 public:
  Lattice(const Array& input, const Transcripts& transcripts, Index sample, Index blank)
      : input_(input), sample_(sample), frames_(transcripts.input_lengths.at(sample)), classes_{blank} {
    for (Index i = 0; i < transcripts.target_lengths.at(sample); ++i) {
      classes_.insert(classes_.end(), {transcripts.targets.at(sample, i), blank});
    }
  }

  Index frames() const { return frames_; }
  Index states() const { return std::ssize(classes_); }
  Index offset(Index frame, Index state) const { return offset_of({frame, sample_, classes_[state]}, input_.strides); }

  /// For each frame and one more, and each state: the log-probability of arriving there, before the frame's own is
  /// counted. `backwards` starts from the other end of both.
  std::vector<std::vector<double>> arrivals(bool backwards) const {
    const auto turned = [&](Index i, Index count) { return backwards ? count - 1 - i : i; };
    std::vector<double> reached(classes_.size(), log_of_zero);
    reached[0] = 0;
    std::vector<std::vector<double>> result;
    for (Index t = 0; t <= frames_; ++t) {
      std::vector<double>& arriving = result.emplace_back(reached);
      for (Index s = 1; s < states(); ++s) {
        arriving[s] = log_of_sum(arriving[s], reached[s - 1]);
        const bool skips = s > 1 && classes_[turned(s, states())] != classes_[turned(s - 2, states())];
        if (skips) arriving[s] = log_of_sum(arriving[s], reached[s - 2]);
      }
      for (Index s = 0; s < states() && t < frames_; ++s) {
        reached[s] = arriving[s] + input_[offset(turned(t, frames_), turned(s, states()))];
      }
    }
    return result;
  }

  double loss() const {
    for (Index i = 0; i < frames_ * states(); ++i) {
      if (!(input_[offset(i / states(), i % states())] < -log_of_zero)) return std::numeric_limits<double>::quiet_NaN();
    }
    return 0 - arrivals(false).back().back();
  }

 private:
  const Array& input_;
  Index sample_;
  Index frames_;
  std::vector<Index> classes_;
};

/// Calls `visit(sample, lattice, loss, divisor)` for each sample that counts.
template <class Visit>
void for_each_lattice(const CtcLoss& options, Arrays operands, const Visit& visit) {
  const Array& input = operands[0];
  const IntegerCopy targets(operands[1]);
  const IntegerCopy input_lengths(operands[2]);
  const IntegerCopy target_lengths(operands[3]);
  const Transcripts transcripts{targets.view(), input_lengths.view(), target_lengths.view()};
  transcripts.check(input.shape, options.blank);
  for (Index sample = 0; sample < input.shape[1]; ++sample) {
    const Lattice lattice(input, transcripts, sample, options.blank);
    const double loss = lattice.loss();
    if (options.zero_infinity && std::isinf(loss)) continue;
    visit(sample, lattice, loss, transcripts.sample_divisor(options.reduction, sample));
  }
}

/// Inputs that are not normalised can make losses of either sign, so the magnitude adds their sizes.
template <bool magnitude>
void ctc_reference(const CtcLoss& options, Arrays inputs, Arrays outputs) {
  for_each_lattice(options, inputs, [&](Index sample, const Lattice& /*lattice*/, double loss, double divisor) {
    outputs[0][loss_offset(options.reduction, sample)] += (magnitude ? std::abs(loss) : loss) / divisor;
  });
  if (options.reduction != Reduction::none) outputs[0][0] /= reduction_divisor(options.reduction, inputs[0].shape[1]);
}

/// A frame's probabilities add up to 1, and their magnitude has a floor at what double precision resolves of that.
template <bool magnitude>
void ctc_backward_reference(const CtcLossBackward& options, Arrays inputs, Arrays outputs) {
  constexpr double floor = magnitude ? 1e-8 : 0;
  const Reduction reduction = options.forward.reduction;
  const Array& input = inputs[1];
  const auto add_sample = [&](Index sample, const Lattice& lattice, double loss, double divisor) {
    const double factor =
        loss_gradient(inputs[0], reduction, sample) / divisor / reduction_divisor(reduction, input.shape[1]);
    const std::vector<std::vector<double>> before = lattice.arrivals(false);
    const std::vector<std::vector<double>> after = lattice.arrivals(true);
    for (Index t = 0; t < lattice.frames(); ++t) {
      for (Index c = 0; c < input.shape[2] && !std::isfinite(loss); ++c) {
        outputs[0].at({t, sample, c}) = std::numeric_limits<double>::quiet_NaN();
      }
      for (Index s = 0; s < lattice.states(); ++s) {
        const double rest = after[lattice.frames() - 1 - t][lattice.states() - 1 - s];
        const Index offset = lattice.offset(t, s);
        outputs[0][offset] -= factor * (std::exp(before[t][s] + input[offset] + rest + loss) + floor);
      }
    }
  };
  for_each_lattice(options.forward, inputs.subspan(1), add_sample);
}

/// Each sample has at least `least_frames`. The blank is the first class or the last.
struct CtcProblem {
  CtcLoss options;
  Dims shape;
  Index labels;
  Index least_frames;
  DType integers = DType::i64;
};

template <bool backward>
Sample ctc_sample(const CtcProblem& problem) {
  const Index batch = problem.shape[1];
  const auto integers = [&](const Dims& shape, Index low, Index high) {
    return SampleInput{shape, problem.integers, static_cast<double>(low), static_cast<double>(high)};
  };
  const Index first_label = problem.options.blank == 0 ? 1 : 0;
  std::vector<SampleInput> inputs{{problem.shape, DType::f32, -8, -1},
                                  integers({batch, problem.labels}, first_label, first_label + problem.shape[2] - 2),
                                  integers(batch, problem.least_frames, problem.shape[0]),
                                  integers(batch, 0, problem.labels)};
  if (!backward) return {problem.options, std::move(inputs)};
  return with_grad_loss(CtcLossBackward{problem.options}, std::move(inputs), problem.options.reduction, batch,
                        batch % 3 != 0);
}

template <bool backward>
std::vector<Sample> ctc_samples() {
  return {ctc_sample<backward>({{}, {12, 3, 5}, 4, 8}),
          ctc_sample<backward>({{Reduction::sum, 19}, {70, 4, 20}, 35, 69, DType::i32}),  // Several tasks.
          ctc_sample<backward>({{Reduction::none, 0, true}, {6, 20, 3}, 5, 0}),           // Some have no alignment.
          ctc_sample<backward>({{Reduction::none}, {5, 2, 2}, 0, 0}),
          ctc_sample<backward>({{Reduction::sum}, {0, 2, 4}, 0, 0}),
          ctc_sample<backward>({{Reduction::sum}, {4, 0, 4}, 2, 4})};
}

template <bool backward>
Sample random_ctc_sample(Random& random) {
  const Dims shape{random.integer(1, 30), random.integer(1, 5), random.integer(2, 20)};
  const CtcLoss options{random_reduction(random), random.chance() ? 0 : shape[2] - 1, random.chance()};
  // Even labels that are all the same can be aligned with twice as many frames.
  const Index labels = random.integer(0, options.zero_infinity ? shape[0] : shape[0] / 2);
  const Index least_frames = options.zero_infinity ? 0 : 2 * labels;
  return ctc_sample<backward>({options, shape, labels, least_frames, random.pick({DType::i32, DType::i64})});
}

/// An exponential, two sums and a product for each state at each frame.
double ctc_flops(Specs operands) {
  const Dims& shape = operands[0].shape;
  return 4 * static_cast<double>(shape[0] * shape[1]) * static_cast<double>(2 * operands[1].shape[1] + 1);
}

}  // namespace

void Transcripts::check(const Dims& input_shape, Index blank) const {
  const auto checked_length = [](std::string_view name, IntegerView lengths, Index sample, Index most) {
    const Index length = lengths.at(sample);
    if (length < 0 || length > most) {
      fail(ErrorCode::invalid_data, "{}[{}] is {}, but must be from 0 to {}", name, sample, length, most);
    }
    return length;
  };
  for (Index sample = 0; sample < input_shape[1]; ++sample) {
    checked_length("input_lengths", input_lengths, sample, input_shape[0]);
    const Index labels = checked_length("target_lengths", target_lengths, sample, targets.spec.shape[1]);
    for (Index i = 0; i < labels; ++i) {
      const Index label = targets.at(sample, i);
      if (label >= 0 && label < input_shape[2] && label != blank) continue;
      fail(ErrorCode::invalid_data, "targets[{},{}] is {}, but must be a class from 0 to {} other than the blank {}",
           sample, i, label, input_shape[2] - 1, blank);
    }
  }
}

void ctc_records(std::vector<OpRecord>& records) {
  std::vector<OperandSchema> operands{{"input", "Log-probabilities [T,N,C]."},
                                      {"targets", "Labels [N,S], i32 or i64, padded with anything."},
                                      {"input_lengths", "[N], i32 or i64: each sample's frames, from 0 to T."},
                                      {"target_lengths", "[N], i32 or i64: each sample's labels, from 0 to S."}};
  const std::vector<Option> options{
      reduction_option<CtcLoss>(),
      {"blank", &CtcLoss::blank, "The class that stands for no label."},
      {"zero_infinity", &CtcLoss::zero_infinity, "Whether an infinite loss and its gradient become 0."}};
  records.push_back(make_record(Definition<CtcLoss>{
      .doc = "Connectionist temporal classification: −log of the summed probability of all alignments of a sample's "
             "frames with its labels, which is infinite if there is none. The mean first divides each sample's loss by "
             "its target length, or by 1 if that is 0. A length out of range is an error, as is a label that is out of "
             "range or the blank.",
      .inputs = operands,
      .outputs = {{"loss", "Of rank 0, or without reduction [N]."}},
      .options = options,
      .infer = [](const CtcLoss& op, Specs in, SpecList& out) { out.push_back(ctc_loss_spec(op, in)); },
      .reference = ctc_reference<false>,
      .magnitude = ctc_reference<true>,
      .gradient = [](const CtcLoss& op, const GradientContext& context) -> std::vector<Tensor> {
        const std::span<const Tensor> in = context.inputs;
        return {ctc_loss_backward(context.grad_outputs[0], in[0], in[1], in[2], in[3], op), {}, {}, {}};
      },
      .flops = [](const CtcLoss&, Specs in, Specs) { return ctc_flops(in); },
      .samples = ctc_samples<false>,
      .random_sample = random_ctc_sample<false>}));

  operands.insert(operands.begin(), grad_loss_operand);
  records.push_back(make_record(Definition<CtcLossBackward>{
      .doc = "The gradient of ctc_loss with respect to the input. The slope is minus the probability that an alignment "
             "has the class at the frame; it is 0 past a sample's end, and NaN if its loss is not finite. PyTorch adds "
             "exp(input), which the gradient of log_softmax then takes away again, so the logits get the same.",
      .inputs = operands,
      .outputs = {{"grad_input", "In the input's shape and layout."}},
      .options = options,
      .infer =
          [](const CtcLossBackward& op, Specs in, SpecList& out) {
            require_gradient_of(ctc_loss_spec(op.forward, in.subspan(1)), in[0]);
            out.push_back(spec_like(in[1]));
          },
      .reference = ctc_backward_reference<false>,
      .magnitude = ctc_backward_reference<true>,
      .flops = [](const CtcLossBackward&, Specs in, Specs) { return 2 * ctc_flops(in.subspan(1)); },
      .samples = ctc_samples<true>,
      .random_sample = random_ctc_sample<true>}));
}

}  // namespace ranvier::detail
