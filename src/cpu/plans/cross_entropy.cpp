// Cross-entropy and negative log-likelihood, forward and backward. Kernels take the softmax of each sample and see to
// what all its classes share, and the plan sees to its integer label.
#include "ops/cross_entropy.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

#include "base/element.hpp"
#include "cpu/kernels/cross_entropy.hpp"
#include "cpu/kernels/softmax_rows.hpp"
#include "cpu/plans/group_tiling.hpp"
#include "cpu/plans/store_mode.hpp"

namespace ranvier::detail::cpu {
namespace {

constexpr unsigned class_axis_bit = 1U << 1;

/// The strides that read a tensor by an index of the logits. It may have one value per sample, or one in all.
Dims sample_strides(const TensorSpec& spec, const TensorSpec& logits) {
  if (spec.rank() == logits.rank()) return spec.strides;
  Dims strides = Dims::filled(logits.rank(), 0);
  for (int axis = 0; axis < spec.rank(); ++axis) strides[axis == 0 ? 0 : axis + 1] = spec.strides[axis];
  return strides;
}

/// Where a tile's samples are in such a tensor.
struct SampleOffsets {
  Index first;
  Index step;
  SampleOffsets(const GroupTiling& tiling, const GroupTile& tile, const Dims& strides)
      : first(offset_of(tile.first, strides)), step(tiling.group_stride(strides)) {}
  Index operator[](Index sample) const { return first + sample * step; }
};

/// What both directions share.
class ClassLossPlan : public Plan {
 public:
  /// `operands` are the prediction, the labels and the weight, which start at input `first`. `each` is the loss or its
  /// gradient. Tiles follow `tiled`, and suit `written` too.
  ClassLossPlan(const ClassLoss& loss, Specs operands, std::size_t first, const TensorSpec& each,
                const TensorSpec& tiled, const TensorSpec& written, const Machine& machine)
      : machine_(machine),
        kernels_(cross_entropy_kernels(machine.isa)),
        loss_(loss),
        first_(first),
        input_(operands[0]),
        labels_(operands[1]),
        weight_dtype_(operands[2].dtype),
        weight_stride_(operands[2].defined() ? operands[2].strides[0] : 1),
        label_strides_(sample_strides(labels_, input_)),
        loss_strides_(sample_strides(each, input_)),
        tiling_(tiled, class_axis_bit, {&label_strides_, &loss_strides_, &written.strides}, machine),
        weights_(scratch_.add(stages_weights() ? classes() : 0)) {
    if (loss.softmax) logits_.emplace(tiling_, input_, GroupOperand::Role::whole, scratch_, machine, typed());
    if (is_floating(labels_.dtype)) soft_.emplace(tiling_, labels_, GroupOperand::Role::whole, scratch_, machine);
  }

  std::string kernel() const override {
    if (!loss_.softmax) return "labels";
    return tiling_.across() ? "softmax_across" : "softmax_along";
  }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 protected:
  /// What all the tiles of a run need.
  struct Run {
    const Arguments& arguments;
    IntegerView labels;
    /// Adjacent, or null.
    const float* weights;
    /// What the summed loss is divided by.
    double divisor;
    /// The share of an integer label that smoothing leaves it.
    double kept;

    double label_share(Index label) const { return weights ? kept * weights[label] : kept; }
  };

  /// Checks all the labels.
  Run begin(const Arguments& arguments) const {
    Run run{arguments, {arguments.inputs[first_ + 1], labels_}, arguments.input(first_ + 2), 1, 1};
    if (stages_weights()) {
      float* adjacent = weights_.in(arguments);
      transpose_kernels(machine_.isa)
          .copy_matrix({{run.weights, weight_dtype_}, 0, weight_stride_}, {adjacent, 0, 1}, 1, classes());
      run.weights = adjacent;
    }
    // As a task, this too is rounded to nearest whatever the caller's mode.
    machine_.pool.parallel_for(1, [&](Index /*task*/, int /*worker*/) {
      const bool by_weight = !soft_ && loss_.reduction == Reduction::mean;
      const double weight =
          soft_ ? 0 : weigh_labels(run.labels, classes(), loss_.ignore_label, by_weight ? run.weights : nullptr);
      run.divisor = by_weight ? weight : reduction_divisor(loss_.reduction, per_sample(input_.shape));
      run.kept = 1 - loss_.smoothing;
    });
    return run;
  }

  Index classes() const { return input_.shape[1]; }
  bool in_long_rows() const { return loss_.softmax && !tiling_.across() && classes() >= least_long_softmax_row; }
  /// Whether classes other than a label's own have a share.
  bool spreads() const { return is_floating(labels_.dtype) || loss_.smoothing > 0; }
  bool stages_weights() const { return weight_stride_ != 1 || is_narrow_float(weight_dtype_); }
  /// Whether the kernels for long rows do all the work, and so may take the logits' own type.
  bool typed() const { return in_long_rows() && !spreads() && softmax_row_kernels(machine_.isa)[input_.dtype].sum; }
  const SoftmaxRowKernels& row_kernels() const { return softmax_row_kernels(machine_.isa)[logits_->kernel_dtype()]; }
  /// Calls `body` with a function from an offset in a tensor of the logits' type to its value.
  template <class Body>
  auto with_values(const void* tensor, const Body& body) const {
    const AnyFloats first(tensor, input_.dtype);
    if (first.narrow())
      return body([first, widen = kernels_.widen_one](Index offset) { return widen(first + offset); });
    return body([values = first.as()](Index offset) { return values[offset]; });
  }
  ClassShares shares_of(const Run& run, const GroupTile& tile, int slot) const {
    return {soft_ ? soft_->read(run.arguments.input(first_ + 1), tile, run.arguments, slot).as<const float>()
                  : GroupRows<const float>{},
            run.weights, static_cast<float>(run.kept),
            static_cast<float>(loss_.smoothing / static_cast<double>(classes()))};
  }
  /// A float for each sample of a tile, if a kernel will need it.
  ScratchLayout::Piece<float> add_per_sample(bool needed) {
    return scratch_.add(needed ? tiling_.tile_groups() : 0, tiling_.tasks().slots());
  }

  const Machine& machine_;
  const CrossEntropyKernels& kernels_;
  ClassLoss loss_;
  std::size_t first_;
  TensorSpec input_;
  TensorSpec labels_;
  DType weight_dtype_;
  Index weight_stride_;
  Dims label_strides_;
  Dims loss_strides_;
  GroupTiling tiling_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<float> weights_;
  /// None without a softmax, and none for integer labels.
  std::optional<GroupOperand> logits_;
  std::optional<GroupOperand> soft_;
};

/// Without a softmax, a sample reads only one of its classes.
TensorSpec classes_read(const ClassLoss& loss, TensorSpec input) {
  if (!loss.softmax) input.shape[1] = 1;
  return input;
}

class ClassLossForward final : public ClassLossPlan {
 public:
  ClassLossForward(const ClassLoss& loss, const Problem& problem, const Machine& machine)
      : ClassLossPlan(loss, problem.inputs, 0, problem.outputs[0], classes_read(loss, problem.inputs[0]),
                      problem.inputs[0], machine),
        mode_(store_mode_for(in_floats(element_count(input_.shape), input_.dtype), machine)),
        largest_(add_per_sample(loss.softmax)),
        log_sums_(add_per_sample(loss.softmax)),
        totals_(add_per_sample(spreads())),
        distances_(add_per_sample(spreads())),
        losses_(add_per_sample(loss.reduction == Reduction::none)),
        task_losses_(scratch_.add<double>(tiling_.tasks().count())) {}

  void run(const Arguments& arguments) const override {
    const Run run = begin(arguments);
    const TileTasks& tasks = tiling_.tasks();
    double* task_losses = task_losses_.in(arguments);
    machine_.pool.parallel_for(tasks.count(), [&](Index task, int worker) {
      double loss = 0;
      with_values(arguments.inputs[0], [&](const auto input_at) {
        tiling_.for_each_tile(
            task, [&](const GroupTile& tile) { loss += run_tile(run, tile, tasks.slot_of(task, worker), input_at); });
      });
      task_losses[task] = loss;
    });
    if (loss_.reduction == Reduction::none) return;
    machine_.pool.parallel_for(1, [&](Index /*task*/, int /*worker*/) {
      store_element(arguments.outputs[0], input_.dtype, 0,
                    std::accumulate(task_losses, task_losses + tasks.count(), 0.0) / run.divisor);
    });
  }

 private:
  template <class InputAt>
  double run_tile(const Run& run, const GroupTile& tile, int slot, InputAt input_at) const {
    const Arguments& arguments = run.arguments;

    const SampleOffsets inputs(tiling_, tile, input_.strides);
    const auto at_label = [&, stride = input_.strides[1]](Index sample, Index label) {
      return static_cast<double>(input_at(inputs[sample] + label * stride));
    };
    if (!logits_) {
      return sum_samples(run, tile, slot, [&](Index sample, Index label) {
        return 0 - weighted(run.label_share(label), at_label(sample, label));
      });
    }

    const GroupRows<AnyFloat> logits = logits_->read(arguments.inputs[0], tile, arguments, slot);
    float* largest = largest_.in(arguments, slot);
    float* log_sums = log_sums_.in(arguments, slot);
    if (in_long_rows()) {
      row_kernels().sum({.count = tile.groups.count,
                         .length = classes(),
                         .input = logits,
                         .mode = logits_->staged() ? StoreMode::plain : mode_,
                         .largest = largest,
                         .sums = log_sums});
    } else {
      kernels_.sum_exponentials(tile.groups, logits.as<const float>(), largest, log_sums);
    }
    kernels_.take_logarithms(log_sums, tile.groups.count);
    const auto of_label = [&](Index sample, Index label) {
      const double share = run.label_share(label);
      return weighted(share, largest[sample] - at_label(sample, label) + log_sums[sample]);
    };
    if (!spreads()) return sum_samples(run, tile, slot, of_label);

    float* totals = totals_.in(arguments, slot);
    float* distances = distances_.in(arguments, slot);
    kernels_.sum_shares(tile.groups, shares_of(run, tile, slot), logits.as<const float>(), largest, totals, distances);
    return sum_samples(run, tile, slot, [&](Index sample, Index label) {
      return distances[sample] + static_cast<double>(totals[sample]) * log_sums[sample] +
             (soft_ ? 0 : of_label(sample, label));
    });
  }

  /// Adds up `loss_of(sample, label)` over those that are not ignored, and stores each if there is no reduction.
  template <class LossOf>
  double sum_samples(const Run& run, const GroupTile& tile, int slot, const LossOf& loss_of) const {
    const SampleOffsets labels(tiling_, tile, label_strides_);
    float* losses = loss_.reduction == Reduction::none ? losses_.in(run.arguments, slot) : nullptr;
    double total = 0;
    for (Index sample = 0; sample < tile.groups.count; ++sample) {
      const Index label = soft_ ? 0 : run.labels[labels[sample]];
      const double loss = label == loss_.ignore_label ? 0 : loss_of(sample, label);
      total += loss;
      if (losses) losses[sample] = static_cast<float>(loss);
    }
    if (losses) {
      const SampleOffsets places(tiling_, tile, loss_strides_);
      const AnyFloats first = AnyFloats(run.arguments.outputs[0], input_.dtype) + places.first;
      transpose_kernels(machine_.isa).copy_matrix({losses, 0, 1}, {first, 0, places.step}, 1, tile.groups.count);
    }
    return total;
  }

  StoreMode mode_;
  ScratchLayout::Piece<float> largest_;
  ScratchLayout::Piece<float> log_sums_;
  ScratchLayout::Piece<float> totals_;
  ScratchLayout::Piece<float> distances_;
  ScratchLayout::Piece<float> losses_;
  ScratchLayout::Piece<double> task_losses_;
};

class ClassLossBackward final : public ClassLossPlan {
 public:
  ClassLossBackward(const ClassLoss& loss, const Problem& problem, const Machine& machine)
      : ClassLossPlan(loss, problem.inputs.subspan(1), 1, problem.inputs[0],
                      loss.softmax ? problem.inputs[1] : problem.outputs[0], problem.outputs[0], machine),
        gradient_(tiling_, problem.outputs[0], GroupOperand::Role::whole, scratch_, machine, typed()),
        factors_(add_per_sample(true)),
        scales_(add_per_sample(loss.softmax)),
        // A gradient that is read again is not streamed.
        mode_(std::min(store_mode_for(in_floats(2 * element_count(input_.shape), input_.dtype), machine),
                       spreads() || gradient_.staged() ? StoreMode::prefetched : StoreMode::streamed)),
        spare_(scratch_.add(
            in_long_rows() ? softmax_spare_floats(classes(), is_narrow_float(gradient_.kernel_dtype()), mode_) : 0,
            tiling_.tasks().slots())),
        row_labels_(scratch_.add<Index>(kernel_takes_labels() ? tiling_.tile_groups() : 0, tiling_.tasks().slots())) {}

  void run(const Arguments& arguments) const override {
    const Run run = begin(arguments);
    machine_.pool.parallel_for(tiling_.tasks().count(), [&](Index task, int worker) {
      const int slot = tiling_.tasks().slot_of(task, worker);
      tiling_.for_each_tile(task, [&](const GroupTile& tile) { run_tile(run, tile, slot); });
    });
  }

 private:
  bool kernel_takes_labels() const { return in_long_rows() && !spreads(); }

  void run_tile(const Run& run, const GroupTile& tile, int slot) const {
    const Arguments& arguments = run.arguments;
    const Groups groups = tile.groups;
    const void* grad_output = arguments.inputs[0];
    const SampleOffsets losses(tiling_, tile, loss_strides_);
    const double share = 1 / run.divisor;
    float* factors = factors_.in(arguments, slot);
    with_values(grad_output, [&](const auto given_at) {
      for (Index sample = 0; sample < groups.count; ++sample) {
        factors[sample] = static_cast<float>(grad_output ? given_at(losses[sample]) * share : share);
      }
    });

    const GroupRows<AnyFloat> gradient = gradient_.target(arguments.output(), tile, arguments, slot);
    if (logits_) {
      write_dense_part(run, tile, slot, factors, gradient);
    } else {
      clear(gradient.as<float>(), groups.across ? groups.length : groups.count,
            groups.across ? groups.count : groups.length);
    }
    const SampleOffsets labels(tiling_, tile, label_strides_);
    const Index sample_step = groups.across ? 1 : gradient.stride;
    const Index class_step = groups.across ? gradient.stride : 1;
    // Only a gradient whose labels the kernel has taken can be narrow.
    const bool taken = kernel_takes_labels();
    for (Index sample = 0; sample < groups.count && !soft_; ++sample) {
      const Index own = sample * sample_step;
      if (const Index label = run.labels[labels[sample]]; label != loss_.ignore_label) {
        if (taken) continue;
        gradient.data.as()[own + label * class_step] -= factors[sample] * static_cast<float>(run.label_share(label));
      } else if (logits_ && groups.across) {
        for (Index c = 0; c < groups.length; ++c) gradient.data.as()[own + c * class_step] = 0;
      } else if (logits_) {
        std::fill_n((gradient.data + own).as<std::byte>(), groups.length * gradient.data.element_bytes(), std::byte{0});
      }
    }
    gradient_.write_back(gradient, arguments.output(), tile);
  }

  void clear(GroupRows<float> tile, Index rows, Index columns) const {
    const bool joined = tile.stride == columns;
    for (Index r = 0; r < (joined ? 1 : rows); ++r) {
      kernels_.clear(tile.data + r * tile.stride, joined ? rows * columns : columns);
    }
  }

  /// factor · (softmax · the sum of all shares − the shares that are spread, and the label's if the kernel takes it).
  void write_dense_part(const Run& run, const GroupTile& tile, int slot, const float* factors,
                        GroupRows<AnyFloat> gradient) const {
    float* scales = scales_.in(run.arguments, slot);
    const bool spread = spreads();
    const ClassShares shares = shares_of(run, tile, slot);
    if (spread) kernels_.sum_shares(tile.groups, shares, {}, nullptr, scales, nullptr);
    const SampleOffsets labels(tiling_, tile, label_strides_);
    const bool plain = !spread && !run.weights;
    for (Index sample = 0; sample < tile.groups.count && !plain; ++sample) {
      const Index label = soft_ ? loss_.ignore_label : run.labels[labels[sample]];
      const float own = label == loss_.ignore_label ? 0 : static_cast<float>(run.label_share(label));
      scales[sample] = factors[sample] * (spread ? scales[sample] + own : own);
    }
    Index* row_labels = kernel_takes_labels() ? row_labels_.in(run.arguments, slot) : nullptr;
    for (Index sample = 0; row_labels && sample < tile.groups.count; ++sample) {
      const Index label = run.labels[labels[sample]];
      row_labels[sample] = label == loss_.ignore_label ? -1 : label;
    }
    const GroupRows<AnyFloat> logits = logits_->read(run.arguments.input(1), tile, run.arguments, slot);
    if (in_long_rows()) {
      row_kernels().scaled({.count = tile.groups.count,
                            .length = classes(),
                            .input = logits,
                            .output = gradient,
                            .mode = gradient.data == logits.data ? StoreMode::plain : mode_,
                            .scales = plain ? factors : scales,
                            .labels = row_labels,
                            .spare = spare_.in(run.arguments, slot)});
    } else {
      kernels_.scaled_softmax(tile.groups, logits.as<const float>(), plain ? factors : scales, gradient.as<float>());
    }
    if (spread) kernels_.subtract_shares(tile.groups, shares, factors, gradient.as<float>());
  }

  GroupOperand gradient_;
  /// The gradient of each sample's loss, and what its softmax is multiplied by.
  ScratchLayout::Piece<float> factors_;
  ScratchLayout::Piece<float> scales_;
  StoreMode mode_;
  ScratchLayout::Piece<float> spare_;
  ScratchLayout::Piece<Index> row_labels_;
};

}  // namespace

Planned plan_class_loss(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const ClassLoss loss = is<CrossEntropy>(problem.op) ? ClassLoss(problem.options<CrossEntropy>())
                                                      : ClassLoss(problem.options<NegativeLogLikelihood>());
  return std::make_unique<ClassLossForward>(loss, problem, machine);
}

Planned plan_class_loss_backward(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const ClassLoss loss = is<CrossEntropyBackward>(problem.op)
                             ? ClassLoss(problem.options<CrossEntropyBackward>().forward)
                             : ClassLoss(problem.options<NegativeLogLikelihoodBackward>().forward);
  return std::make_unique<ClassLossBackward>(loss, problem, machine);
}

}  // namespace ranvier::detail::cpu
