// Cross-entropy, forward and backward. Kernels take the softmax of each sample's logits, and the plan sees to its
// label.
#include "ops/cross_entropy.hpp"

#include <cmath>
#include <numeric>

#include "cpu/kernels/cross_entropy.hpp"
#include "cpu/plans/group_tiling.hpp"

namespace ranvier::detail::cpu {
namespace {

using Role = GroupOperand::Role;

constexpr unsigned class_axis_bit = 1U << 1;

/// The strides that read a tensor with one value per sample, or one in all, by an index of the logits.
Dims sample_strides(const TensorSpec& spec, const TensorSpec& logits) {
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

template <class T>
T& logit_at(GroupRows<T> rows, const Groups& groups, Index sample, Index label) {
  return rows.data[groups.across ? label * rows.stride + sample : sample * rows.stride + label];
}

/// What both directions share. `per_sample` is the loss or its gradient, and `written` is the logits' gradient, if any.
class LossPlan : public Plan {
 public:
  LossPlan(const CrossEntropy& options, const TensorSpec& logits, const TensorSpec& labels,
           const TensorSpec& per_sample, const TensorSpec& written, const Machine& machine)
      : machine_(machine),
        kernels_(cross_entropy_kernels(machine.isa)),
        options_(options),
        labels_(labels),
        label_strides_(sample_strides(labels, logits)),
        loss_strides_(sample_strides(per_sample, logits)),
        tiling_(logits, class_axis_bit, {&label_strides_, &loss_strides_, &written.strides}, machine),
        logits_(tiling_, logits.strides, Role::whole, scratch_, machine) {}

  std::string kernel() const override { return tiling_.across() ? "softmax_across" : "softmax_along"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 protected:
  /// Checks all labels, and returns what the summed loss is divided by.
  double divisor(const void* labels) const {
    const Index counted = count_labels(labels, labels_, tiling_.length(), options_);
    return options_.reduction == Reduction::mean ? static_cast<double>(counted) : 1;
  }
  Index label_at(const void* labels, Index offset) const {
    return labels_.dtype == DType::i32 ? static_cast<const std::int32_t*>(labels)[offset]
                                       : static_cast<const std::int64_t*>(labels)[offset];
  }

  const Machine& machine_;
  const CrossEntropyKernels& kernels_;
  CrossEntropy options_;
  TensorSpec labels_;
  Dims label_strides_;
  Dims loss_strides_;
  GroupTiling tiling_;
  ScratchLayout scratch_;
  GroupOperand logits_;
};

class ForwardPlan : public LossPlan {
 public:
  ForwardPlan(const Problem& problem, const Machine& machine)
      : LossPlan(problem.options<CrossEntropy>(), problem.inputs[0], problem.inputs[1], problem.outputs[0],
                 problem.inputs[0], machine),
        largest_(scratch_.add(tiling_.tile_groups(), tiling_.tasks().slots())),
        sums_(scratch_.add(tiling_.tile_groups(), tiling_.tasks().slots())),
        task_losses_(scratch_.add<double>(tiling_.tasks().count())) {}

  void run(const Arguments& arguments) const override {
    const double samples = divisor(arguments.inputs[1]);
    const TileTasks& tasks = tiling_.tasks();
    double* task_losses = task_losses_.in(arguments);
    machine_.pool.parallel_for(tasks.count(), [&](Index task, int worker) {
      double loss = 0;
      tiling_.for_each_tile(
          task, [&](const GroupTile& tile) { loss += run_tile(arguments, tile, tasks.slot_of(task, worker)); });
      task_losses[task] = loss;
    });
    if (options_.reduction == Reduction::none) return;
    // As a task, this too is rounded to nearest whatever the caller's mode.
    machine_.pool.parallel_for(1, [&](Index /*task*/, int /*worker*/) {
      *arguments.output() =
          static_cast<float>(std::accumulate(task_losses, task_losses + tasks.count(), 0.0) / samples);
    });
  }

 private:
  double run_tile(const Arguments& arguments, const GroupTile& tile, int slot) const {
    const GroupRows<const float> logits = logits_.read(arguments.input(0), tile, arguments, slot);
    float* largest = largest_.in(arguments, slot);
    float* sums = sums_.in(arguments, slot);
    kernels_.normaliser(tile.groups, logits, largest, sums);

    const SampleOffsets labels(tiling_, tile, label_strides_);
    const SampleOffsets losses(tiling_, tile, loss_strides_);
    double total = 0;
    for (Index sample = 0; sample < tile.groups.count; ++sample) {
      const Index label = label_at(arguments.inputs[1], labels[sample]);
      double loss = 0;
      if (label != options_.ignore_label) {
        loss = static_cast<double>(largest[sample]) - logit_at(logits, tile.groups, sample, label) +
               std::log(sums[sample]);
      }
      total += loss;
      if (options_.reduction == Reduction::none) arguments.output()[losses[sample]] = static_cast<float>(loss);
    }
    return total;
  }

  ScratchLayout::Piece<float> largest_;
  ScratchLayout::Piece<float> sums_;
  ScratchLayout::Piece<double> task_losses_;
};

class BackwardPlan : public LossPlan {
 public:
  BackwardPlan(const Problem& problem, const Machine& machine)
      : LossPlan(problem.options<CrossEntropyBackward>().forward, problem.inputs[1], problem.inputs[2],
                 problem.inputs[0], problem.outputs[0], machine),
        grad_logits_(tiling_, problem.outputs[0].strides, Role::whole, scratch_, machine),
        scales_(scratch_.add(tiling_.tile_groups(), tiling_.tasks().slots())) {}

  void run(const Arguments& arguments) const override {
    const double samples = divisor(arguments.inputs[2]);
    machine_.pool.parallel_for(tiling_.tasks().count(), [&](Index task, int worker) {
      const int slot = tiling_.tasks().slot_of(task, worker);
      tiling_.for_each_tile(task, [&](const GroupTile& tile) { run_tile(arguments, tile, slot, 1 / samples); });
    });
  }

 private:
  void run_tile(const Arguments& arguments, const GroupTile& tile, int slot, double share) const {
    const float* grad_output = arguments.input(0);
    const SampleOffsets losses(tiling_, tile, loss_strides_);
    float* scales = scales_.in(arguments, slot);
    for (Index sample = 0; sample < tile.groups.count; ++sample) {
      scales[sample] = static_cast<float>(grad_output ? grad_output[losses[sample]] * share : share);
    }
    const GroupRows<float> gradients = grad_logits_.target(arguments.output(), tile, arguments, slot);
    kernels_.scaled_softmax(tile.groups, logits_.read(arguments.input(1), tile, arguments, slot), scales, gradients);

    const SampleOffsets labels(tiling_, tile, label_strides_);
    for (Index sample = 0; sample < tile.groups.count; ++sample) {
      const Index label = label_at(arguments.inputs[2], labels[sample]);
      if (label != options_.ignore_label) {
        logit_at(gradients, tile.groups, sample, label) -= scales[sample];
      } else if (tile.groups.across) {
        for (Index c = 0; c < tile.groups.length; ++c) logit_at(gradients, tile.groups, sample, c) = 0;
      } else {
        std::fill_n(&logit_at(gradients, tile.groups, sample, 0), tile.groups.length, 0.0F);
      }
    }
    grad_logits_.write_back(gradients, arguments.output(), tile);
  }

  GroupOperand grad_logits_;
  ScratchLayout::Piece<float> scales_;
};

}  // namespace

Planned plan_cross_entropy(const Problem& problem, const Machine& machine) {
  if (problem.outputs[0].dtype != DType::f32) return "it has kernels for f32 only";
  return std::make_unique<ForwardPlan>(problem, machine);
}

Planned plan_cross_entropy_backward(const Problem& problem, const Machine& machine) {
  if (problem.outputs[0].dtype != DType::f32) return "it has kernels for f32 only";
  return std::make_unique<BackwardPlan>(problem, machine);
}

}  // namespace ranvier::detail::cpu
