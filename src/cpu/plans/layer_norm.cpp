// Layer norm and RMS norm, forward and backward, over any axes. RMS norm has the same operands in the same order, but
// for the mean, the bias and its gradient. In their place, a plan holds a second view of a neighbour, and never uses
// it.
#include "cpu/kernels/layer_norm.hpp"

#include <algorithm>
#include <ranvier/ops/norm.hpp>

#include "cpu/plans/group_tiling.hpp"
#include "cpu/plans/store_mode.hpp"
#include "ops/norm.hpp"

namespace ranvier::detail::cpu {
namespace {

using Role = GroupOperand::Role;

/// Each task keeps its own shares of two gradients, as long as a group each, so it takes enough groups to dwarf them.
/// It takes more where that leaves tasks for all, since the shares of a large op go to memory and back.
constexpr Index least_backward_groups = 16;
constexpr Index ample_backward_groups = 128;
constexpr Index ample_backward_tasks = 128;
/// Tasks add up these many columns of the shares at a time: whole strips, in runs long enough to stream.
constexpr Index share_columns = 256;

/// The tile to name for an operand that is the same for all.
const GroupTile any_tile{};

/// A weight, a bias or one of their gradients.
GroupOperand parameter(const GroupTiling& tiling, const TensorSpec& spec, unsigned axes, const TensorSpec& input,
                       ScratchLayout& scratch, const Machine& machine) {
  // An absent one borrows the input's strides, and is never touched.
  TensorSpec seen{spec.defined() ? spec.dtype : DType::f32, input.shape, input.strides};
  for (int axis = 0, own_axis = 0; spec.defined() && axis < input.rank(); ++axis) {
    seen.strides[axis] = (axes >> axis & 1U) != 0 ? spec.strides[own_axis++] : 0;
  }
  return {tiling, seen, Role::per_element, scratch, machine};
}

const float* read_parameter(const GroupOperand& operand, const Arguments& arguments, std::size_t input) {
  return arguments.input(input) ? operand.read(arguments.input(input), any_tile, arguments, 0).data.as() : nullptr;
}

/// Whether kernels read and write the input's own type.
bool has_typed_tiles(const GroupTiling& tiling, const TensorSpec& input, const Machine& machine) {
  return !tiling.across() && layer_norm_kernels(machine.isa).along[input.dtype].forward;
}

const LayerTileKernels& tile_kernels(const GroupTiling& tiling, const GroupOperand& input, const Machine& machine) {
  const LayerNormKernels& kernels = layer_norm_kernels(machine.isa);
  return tiling.across() ? kernels.across : kernels.along[input.kernel_dtype()];
}

class LayerNormPlan : public Plan {
 public:
  LayerNormPlan(const Problem& problem, unsigned axes, double epsilon, const Machine& machine)
      : machine_(machine),
        centred_(problem.outputs.size() == 3),
        epsilon_(static_cast<float>(epsilon)),
        mode_(store_mode_for(in_floats(2 * element_count(problem.inputs[0].shape), problem.inputs[0].dtype), machine)),
        tiling_(problem.inputs[0], axes,
                {&problem.outputs[0].strides, &problem.outputs[1].strides, &problem.outputs.back().strides}, machine,
                least_per_task(element_count(problem.outputs[1].shape), mode_, machine)),
        typed_(has_typed_tiles(tiling_, problem.inputs[0], machine)),
        input_(tiling_, problem.inputs[0], Role::whole, scratch_, machine, typed_),
        weight_(parameter(tiling_, problem.inputs[1], axes, problem.inputs[0], scratch_, machine)),
        bias_(parameter(tiling_, problem.inputs.back(), axes, problem.inputs[0], scratch_, machine)),
        output_(tiling_, problem.outputs[0], Role::whole, scratch_, machine, typed_),
        mean_(tiling_, problem.outputs[1], Role::per_group, scratch_, machine),
        inverse_deviation_(tiling_, problem.outputs.back(), Role::per_group, scratch_, machine) {}

  void run(const Arguments& arguments) const override {
    const LayerTileKernels& kernels = tile_kernels(tiling_, input_, machine_);
    const float* weight = read_parameter(weight_, arguments, 1);
    const float* bias = centred_ ? read_parameter(bias_, arguments, 2) : nullptr;
    float* inverse_deviations = arguments.output(centred_ ? 2 : 1);
    const bool fresh_output = !output_.staged() && arguments.outputs[0] != arguments.inputs[0];
    machine_.pool.parallel_for(tiling_.tasks().count(), [&](Index task, int worker) {
      const int slot = tiling_.tasks().slot_of(task, worker);
      tiling_.for_each_tile(task, [&](const GroupTile& tile) {
        const GroupRows<AnyFloat> output = output_.target(arguments.output(0), tile, arguments, slot);
        const GroupRows<AnyFloat> mean = mean_.target(arguments.output(1), tile, arguments, slot);
        const GroupRows<AnyFloat> inverse_deviation =
            inverse_deviation_.target(inverse_deviations, tile, arguments, slot);
        kernels.forward({.groups = tile.groups,
                         .input = input_.read(arguments.input(0), tile, arguments, slot),
                         .output = output,
                         .weight = weight,
                         .bias = bias,
                         .mean = centred_ ? mean.data.as() : nullptr,
                         .inverse_deviation = inverse_deviation.data.as(),
                         .epsilon = epsilon_,
                         .mode = fresh_output ? mode_ : StoreMode::plain});
        output_.write_back(output, arguments.output(0), tile);
        if (centred_) mean_.write_back(mean, arguments.output(1), tile);
        inverse_deviation_.write_back(inverse_deviation, inverse_deviations, tile);
      });
    });
  }
  std::string kernel() const override { return tiling_.across() ? "layer_norm_across" : "layer_norm_along"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  const Machine& machine_;
  bool centred_;
  float epsilon_;
  StoreMode mode_;
  GroupTiling tiling_;
  bool typed_;
  ScratchLayout scratch_;
  GroupOperand input_;
  GroupOperand weight_;
  GroupOperand bias_;
  GroupOperand output_;
  GroupOperand mean_;
  GroupOperand inverse_deviation_;
};

class LayerGradientPlan : public Plan {
 public:
  LayerGradientPlan(const Problem& problem, unsigned axes, const Machine& machine)
      : machine_(machine),
        centred_(problem.outputs.size() == 3),
        mode_(store_mode_for(in_floats(3 * element_count(problem.inputs[1].shape), problem.inputs[1].dtype), machine)),
        tiling_(problem.inputs[1], axes,
                {&problem.inputs[0].strides, &problem.inputs[2].strides,
                 &problem.inputs[inverse_deviation_input()].strides, &problem.outputs[0].strides},
                machine,
                std::clamp(element_count(problem.inputs[2].shape) / ample_backward_tasks, least_backward_groups,
                           ample_backward_groups)),
        typed_(has_typed_tiles(tiling_, problem.inputs[1], machine)),
        grad_output_(tiling_, problem.inputs[0], Role::whole, scratch_, machine, typed_),
        input_(tiling_, problem.inputs[1], Role::whole, scratch_, machine, typed_),
        mean_(tiling_, problem.inputs[2], Role::per_group, scratch_, machine),
        inverse_deviation_(tiling_, problem.inputs[inverse_deviation_input()], Role::per_group, scratch_, machine),
        weight_(parameter(tiling_, problem.inputs.back(), axes, problem.inputs[1], scratch_, machine)),
        grad_input_(tiling_, problem.outputs[0], Role::whole, scratch_, machine, typed_),
        grad_weight_(parameter(tiling_, problem.outputs[1], axes, problem.inputs[1], scratch_, machine)),
        grad_bias_(parameter(tiling_, problem.outputs.back(), axes, problem.inputs[1], scratch_, machine)),
        share_floats_(round_up(tiling_.length(), line_floats)),
        shares_(scratch_.add(checked_multiply(2 * share_floats_, tiling_.tasks().count()))),
        column_tasks_(ceil_div(tiling_.length(), share_columns), 2 * share_columns * tiling_.tasks().count(), machine) {
  }

  void run(const Arguments& arguments) const override {
    const LayerTileKernels& kernels = tile_kernels(tiling_, input_, machine_);
    const float* weight = read_parameter(weight_, arguments, arguments.inputs.size() - 1);
    machine_.pool.parallel_for(tiling_.tasks().count(), [&](Index task, int worker) {
      const int slot = tiling_.tasks().slot_of(task, worker);
      float* shares = shares_.in(arguments) + task * 2 * share_floats_;
      std::fill_n(shares, 2 * share_floats_, 0.0F);
      tiling_.for_each_tile(task, [&](const GroupTile& tile) {
        const GroupRows<AnyFloat> grad_input = grad_input_.target(arguments.output(0), tile, arguments, slot);
        kernels.backward(
            {.groups = tile.groups,
             .grad_output = grad_output_.read(arguments.input(0), tile, arguments, slot),
             .input = input_.read(arguments.input(1), tile, arguments, slot),
             .grad_input = grad_input,
             .weight = weight,
             .mean = centred_ ? mean_.read(arguments.input(2), tile, arguments, slot).data.as() : nullptr,
             .inverse_deviation =
                 inverse_deviation_.read(arguments.input(inverse_deviation_input()), tile, arguments, slot).data.as(),
             .grad_weight = shares,
             .grad_bias = shares + share_floats_,
             .mode = grad_input_.staged() ? StoreMode::plain : mode_});
        grad_input_.write_back(grad_input, arguments.output(0), tile);
      });
    });
    sum_shares(arguments);
  }
  std::string kernel() const override { return tiling_.across() ? "layer_norm_across" : "layer_norm_along"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  std::size_t inverse_deviation_input() const { return centred_ ? 3 : 2; }

  void sum_shares(const Arguments& arguments) const {
    const LayerNormKernels& kernels = layer_norm_kernels(machine_.isa);
    const GroupRows<AnyFloat> grad_weight = grad_weight_.target(arguments.output(1), any_tile, arguments, 0);
    const GroupRows<AnyFloat> grad_bias =
        grad_bias_.target(arguments.output(arguments.outputs.size() - 1), any_tile, arguments, 0);
    machine_.pool.parallel_for(column_tasks_.count(), [&](Index task, int /*worker*/) {
      const Range blocks = column_tasks_.tiles_of(task);
      const Range columns{blocks.begin * share_columns, std::min(blocks.end * share_columns, tiling_.length())};
      const float* shares = shares_.in(arguments);
      const Index rows = tiling_.tasks().count();
      kernels.sum_shares({shares, 2 * share_floats_}, rows, columns, grad_weight.data.as());
      if (centred_) kernels.sum_shares({shares + share_floats_, 2 * share_floats_}, rows, columns, grad_bias.data.as());
    });
    grad_weight_.write_back(grad_weight, arguments.output(1), any_tile);
    if (centred_) grad_bias_.write_back(grad_bias, arguments.output(2), any_tile);
  }

  const Machine& machine_;
  bool centred_;
  StoreMode mode_;
  GroupTiling tiling_;
  bool typed_;
  ScratchLayout scratch_;
  GroupOperand grad_output_;
  GroupOperand input_;
  GroupOperand mean_;
  GroupOperand inverse_deviation_;
  GroupOperand weight_;
  GroupOperand grad_input_;
  GroupOperand grad_weight_;
  GroupOperand grad_bias_;
  /// Each task's shares of the weight's gradient and the bias's. Tasks never depend on the threads, so nor does the
  /// sum.
  Index share_floats_;
  ScratchLayout::Piece<float> shares_;
  TileTasks column_tasks_;
};

}  // namespace

Planned plan_layer_norm(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const unsigned axes = checked_axes(problem.options<LayerNorm>().axes, problem.inputs[0].rank());
  return std::make_unique<LayerNormPlan>(problem, axes, problem.options<LayerNorm>().epsilon, machine);
}

Planned plan_layer_norm_backward(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const unsigned axes = checked_axes(problem.options<LayerNormBackward>().forward.axes, problem.inputs[1].rank());
  return std::make_unique<LayerGradientPlan>(problem, axes, machine);
}

Planned plan_rms_norm(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const auto& options = problem.options<RmsNorm>();
  const unsigned axes = checked_axes(options.axes, problem.inputs[0].rank());
  return std::make_unique<LayerNormPlan>(problem, axes, epsilon_of(options, problem.inputs[0].dtype), machine);
}

Planned plan_rms_norm_backward(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const unsigned axes = checked_axes(problem.options<RmsNormBackward>().forward.axes, problem.inputs[1].rank());
  return std::make_unique<LayerGradientPlan>(problem, axes, machine);
}

}  // namespace ranvier::detail::cpu
