// The plans of element-wise ops on floats, which compute in f32 and round only their last result.
#include "cpu/kernels/elementwise.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <vector>

#include "base/format.hpp"
#include "cpu/kernels/arrays.hpp"
#include "cpu/plans/blocking.hpp"
#include "cpu/plans/elementwise_tiles.hpp"
#include "cpu/plans/planner.hpp"
#include "cpu/plans/row_chain.hpp"
#include "cpu/plans/store_mode.hpp"
#include "ops/pointwise.hpp"

namespace ranvier::detail::cpu {

Planned plan_copy(const Problem& problem, const Machine& machine);

namespace {

/// The output and the inputs that are present, with those of the epilogue, as NumPy's rule must see them. To
/// accumulate is one more step, whose operand is the output.
class ElementwiseOperands {
 public:
  explicit ElementwiseOperands(const Problem& problem) {
    const int rank = problem.outputs[0].rank();
    specs_.push_back(problem.outputs[0]);
    const Specs own = problem.own_inputs();
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (own[i].defined()) specs_.push_back(i == 1 ? aligned_operand(problem.op, own[i], rank) : own[i]);
    }
    own_inputs = static_cast<int>(specs_.size()) - 1;
    for (const EpilogueStep& step : problem.epilogue) {
      if (step.operand < 0) continue;
      specs_.push_back(aligned_operand(*step.op, problem.inputs[static_cast<std::size_t>(step.operand)], rank));
    }
    if (problem.accumulate) specs_.push_back(problem.outputs[0]);
    for (const TensorSpec& spec : specs_) list.push_back(&spec);
  }
  ElementwiseOperands(const ElementwiseOperands&) = delete;
  ElementwiseOperands& operator=(const ElementwiseOperands&) = delete;

  SmallVector<const TensorSpec*, max_operands> list;
  int own_inputs;

 private:
  SpecList specs_;
};

/// Visits each block on the pool, and completes the stores.
template <class Visit>
void run_blocks(const Blocking& blocking, DType result, StoreMode mode, const Machine& machine, const Visit& visit) {
  const bool streams = mode == StoreMode::streamed;
  const Index per_task = streams && is_narrow_float(result) ? streamed_task_factor : 1;
  machine.pool.parallel_for(ceil_div(blocking.tasks(), per_task), [&](Index task, int /*worker*/) {
    const Range own = block_of(blocking.tasks(), per_task, task);
    for (Index i = own.begin; i < own.end; ++i) blocking.for_each_block(i, visit);
    if (streams) array_kernels(machine.isa).finish_streaming();
  });
}

class ElementwisePlan final : public Plan {
 public:
  ElementwisePlan(const Problem& problem, const ElementwiseOperands& operands, const Machine& machine)
      : op_(problem.op),
        machine_(machine),
        blocking_(operands.list),
        mode_(store_mode_for(problem.outputs[0], machine)),
        accumulates_(problem.accumulate) {
    for (std::size_t i = 0; i < operands.list.size(); ++i) types_[i] = operands.list[i]->dtype;
    std::span<const EpilogueStep> later = problem.epilogue;
    if (is<Add>(op_) && !later.empty() && is<Relu>(*later[0].op)) {
      steps_.push_back({&elementwise_kernels(machine.isa).add_relu, nullptr});
      later = later.subspan(1);
    } else {
      add_step(op_, operands.own_inputs);
    }
    for (const EpilogueStep& step : later) add_step(epilogue_.emplace_back(*step.op), step.operand < 0 ? 1 : 2);
    if (accumulates_) steps_.push_back({find_elementwise_kernel(machine.isa, Add::op_name, 2), nullptr});
  }

  void run(const Arguments& arguments) const override {
    run_blocks(blocking_, types_[0], mode_, machine_, [&](const Blocking::Block& block) {
      AnyRows rows{.rows = block.rows, .columns = block.columns, .mode = mode_};
      std::size_t next = 0;
      const auto add_operand = [&](const void* data) {
        rows.operands[next] = blocking_.locate(block, next, AnyFloats(data, types_[next]));
        ++next;
      };
      add_operand(arguments.outputs[0]);
      for (const void* input : arguments.inputs) {
        if (input) add_operand(input);
      }
      if (accumulates_) add_operand(arguments.outputs[0]);
      run_chain(steps_, rows, machine_.isa);
    });
  }

  std::string kernel() const override { return "elementwise"; }

 private:
  void add_step(const Op& op, int inputs) {
    const RowKernel* kernel = find_elementwise_kernel(machine_.isa, op.name(), inputs);
    if (!kernel) fail(ErrorCode::unsupported, "{} has no element-wise kernel", op.name());
    steps_.push_back({kernel, Access::options(op)});
  }

  // The ops keep the steps' options alive.
  Op op_;
  std::vector<Op> epilogue_;
  SmallVector<RowStep, 4> steps_;
  const Machine& machine_;
  Blocking blocking_;
  std::array<DType, max_operands> types_{};
  StoreMode mode_;
  bool accumulates_;
};

/// Each block is finished while it is in cache, a few terms at a time.
class WeightedSumPlan final : public Plan {
 public:
  WeightedSumPlan(const Problem& problem, const Machine& machine)
      : machine_(machine), output_(problem.outputs[0]), mode_(store_mode_for(output_, machine)) {
    const std::vector<double>& weights = problem.options<WeightedSum>().weights;
    SmallVector<const TensorSpec*, max_operands> layouts;
    layouts.push_back(&output_);
    TensorSpec indices;
    for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
      const TensorSpec& input = problem.inputs[i];
      auto layout = static_cast<std::size_t>(
          std::ranges::find_if(layouts, [&](const TensorSpec* known) { return *known == input; }) - layouts.begin());
      if (layout >= indexed) {
        if (!indices.defined()) layouts.push_back(&(indices = packed_indices()));
        layout = indexed + other_strides_.size();
        other_strides_.push_back(broadcast_strides(input, output_.shape));
      } else if (layout == layouts.size()) {
        layouts.push_back(&input);
      }
      terms_.push_back({layout, weights.empty() ? 1 : static_cast<float>(weights[i])});
    }
    blocking_.emplace(layouts);
  }

  void run(const Arguments& arguments) const override {
    run_blocks(*blocking_, output_.dtype, mode_, machine_, [&](const Blocking::Block& block) {
      if (terms_.size() <= most_weighted_terms || sums_in_output())
        return add_terms(arguments, block, {0, block.rows}, {0, block.columns});
      const Index width =
          std::min(block.columns, std::max(least_columns, partial_floats / block.rows / least_columns * least_columns));
      const Index height = partial_floats / width;
      for (Index r = 0; r * height < block.rows; ++r) {
        for (Index c = 0; c * width < block.columns; ++c) {
          add_terms(arguments, block, block_of(block.rows, height, r), block_of(block.columns, width, c));
        }
      }
    });
  }

  std::string kernel() const override { return "weighted_sum"; }

 private:
  /// A Blocking follows this many layouts. Its last operand then gives indices, by which any others are found.
  static constexpr std::size_t indexed = max_operands - 1;
  /// Unless it is in the output, the sum so far waits in L1, in a piece that can be transposed in whole cache lines.
  static constexpr Index partial_floats = 2048;
  static constexpr Index least_columns = 64;

  struct Term {
    /// The Blocking's operand that is laid out like it, or from `indexed` on, its place in `other_strides_`.
    std::size_t layout;
    float weight;
  };

  bool sums_in_output() const { return output_.dtype == DType::f32 && mode_ != StoreMode::streamed; }

  /// An element's offset has its indices as digits. Each axis has a digit to spare, so that no two are joined.
  TensorSpec packed_indices() const {
    Dims digits = output_.shape;
    for (Index& size : digits) ++size;
    return {DType::i64, output_.shape, strides_for(digits)};
  }

  AnyMatrix locate(const Blocking::Block& block, std::size_t layout, const void* first) const {
    const AnyFloats data(first, output_.dtype);
    if (layout < indexed) return blocking_->locate(block, layout, data);
    const auto unpacked = [&](Index digits) {
      Index offset = 0;
      for (int axis = output_.rank() - 1; axis >= 0; digits /= output_.shape[axis--] + 1) {
        offset += digits % (output_.shape[axis] + 1) * other_strides_[layout - indexed][axis];
      }
      return offset;
    };
    const AnyMatrix steps = blocking_->locate({}, indexed, data);
    return {data + unpacked(block.offsets[indexed]), unpacked(steps.row_stride), unpacked(steps.column_stride)};
  }

  /// Adds as many inputs as a kernel takes to the sum so far, until there are none left.
  void add_terms(const Arguments& arguments, const Blocking::Block& block, Range down, Range along) const {
    alignas(cache_line_bytes) float floats[partial_floats];
    const auto piece_of = [&](std::size_t layout, const void* data) {
      return locate(block, layout, data).from(down.begin, along.begin);
    };
    const AnyMatrix result = piece_of(0, arguments.outputs[0]);
    const AnyMatrix partial = sums_in_output() ? result : AnyMatrix(floats, along.size(), 1);
    for (std::size_t next = 0; next < terms_.size();) {
      AnyRows rows{{partial, partial}, down.size(), along.size(), mode_};
      std::array<float, most_weighted_terms> weights{1};
      std::size_t count = next == 0 ? 0 : 1;
      for (; count < weights.size() && next < terms_.size(); ++count, ++next) {
        rows.operands[1 + count] = piece_of(terms_[next].layout, arguments.inputs[next]);
        weights[count] = terms_[next].weight;
      }
      if (next == terms_.size()) rows.operands[0] = result;
      if (next < terms_.size() || arguments.outputs[0] == arguments.inputs[0]) {
        rows.mode = std::min(mode_, StoreMode::prefetched);
      }
      const RowStep step{&elementwise_kernels(machine_.isa).weighted_sums[count - 1], weights.data()};
      run_chain({&step, 1}, rows, machine_.isa);
    }
  }

  const Machine& machine_;
  TensorSpec output_;
  StoreMode mode_;
  SmallVector<Term, 8> terms_;
  std::vector<Dims> other_strides_;
  std::optional<Blocking> blocking_;
};

}  // namespace

Planned plan_elementwise(const Problem& problem, const Machine& machine) {
  const ElementwiseOperands operands(problem);
  if (operands.list.size() > max_operands) return "the epilogue has too many operands";
  const auto is_kernels_float = [](const TensorSpec* spec) { return widened(spec->dtype) == DType::f32; };
  if (std::ranges::all_of(operands.list, is_kernels_float)) {
    return std::make_unique<ElementwisePlan>(problem, operands, machine);
  }
  if (problem.accumulate || !problem.epilogue.empty()) return "it fuses only ops on f32, bf16 and f16";
  return plan_elementwise_tiles(problem.op, operands.list, machine);
}

Planned plan_cast(const Problem& problem, const Machine& machine) {
  if (problem.inputs[0].dtype == problem.outputs[0].dtype) return plan_copy(problem, machine);
  return plan_elementwise(problem, machine);
}

Planned plan_weighted_sum(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<WeightedSumPlan>(problem, machine);
}

}  // namespace ranvier::detail::cpu
