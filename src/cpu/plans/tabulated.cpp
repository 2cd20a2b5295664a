// A narrow float has only 65,536 values. For a large tensor, a costly function is computed once for each of those, by
// its own kernel, and then looked up, which gives the same bits. A gradient's table holds the slopes, in f32. Real
// tensors span a few powers of two, so the part of a table that they use stays in L1.
#include "cpu/kernels/tabulated.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

#include "base/shape.hpp"
#include "cpu/kernels/arrays.hpp"
#include "cpu/kernels/elementwise.hpp"
#include "cpu/plans/blocking.hpp"
#include "cpu/plans/planner.hpp"
#include "cpu/plans/row_chain.hpp"
#include "cpu/plans/store_mode.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Each call makes its table, and each thread must then fetch it from the others' caches.
constexpr Index least_tabulated_per_thread = 8 * narrow_patterns;
/// The ends of a row take the slow way.
constexpr Index least_tabulated_row = 256;

/// The operands are the result, a gradient's dy, and x.
class TabulatedPlan final : public Plan {
 public:
  TabulatedPlan(const Problem& problem, const RowKernel& kernel, const Blocking& blocking, const Machine& machine)
      : op_(problem.op),
        step_{&kernel, Access::options(op_)},
        machine_(machine),
        blocking_(blocking),
        dtype_(problem.outputs[0].dtype),
        mode_(store_mode_for(problem.outputs[0], machine)) {}

  void run(const Arguments& arguments) const override {
    const AnyFloats table(arguments.scratch, table_type());
    fill(table);
    const TabulatedKernels& kernels = tabulated_kernels(machine_.isa);
    const bool in_place = std::ranges::count(arguments.inputs, arguments.outputs[0]) > 0;
    const StoreMode mode = in_place ? StoreMode::plain : mode_;
    const auto visit = [&](const Blocking::Block& block) {
      for (Index r = 0; r < block.rows; ++r) {
        const auto row = [&](std::size_t operand) {
          const void* data = operand == 0 ? arguments.outputs[0] : arguments.inputs[operand - 1];
          return blocking_.locate(block, operand, AnyFloats(data, dtype_)).from(r, 0).data;
        };
        using Bits = std::uint16_t;
        if (is_gradient()) {
          kernels.apply_slopes(table.as(), row(2).as<Bits>(), row(1), row(0), block.columns, mode);
        } else {
          kernels.look_up(table.as<Bits>(), row(1).as<Bits>(), row(0).as<Bits>(), block.columns, mode);
        }
      }
    };
    machine_.pool.parallel_for(ceil_div(blocking_.tasks(), streamed_task_factor), [&](Index task, int /*worker*/) {
      const Range own = block_of(blocking_.tasks(), streamed_task_factor, task);
      for (Index i = own.begin; i < own.end; ++i) blocking_.for_each_block(i, visit);
      if (mode == StoreMode::streamed) array_kernels(machine_.isa).finish_streaming();
    });
  }

  std::string kernel() const override { return "tabulated"; }
  Index scratch_bytes() const override { return narrow_patterns * bytes_of(table_type()); }

 private:
  bool is_gradient() const { return step_.kernel->operands == 3; }
  DType table_type() const { return is_gradient() ? DType::f32 : dtype_; }

  void fill(AnyFloats table) const {
    constexpr Index part = 2048;
    machine_.pool.parallel_for(narrow_patterns / part, [&](Index task, int /*worker*/) {
      std::array<std::uint16_t, part> patterns;
      std::iota(patterns.begin(), patterns.end(), static_cast<std::uint16_t>(task * part));
      const float one = 1;
      AnyRows rows{{AnyMatrix(table + task * part, part, 1), AnyMatrix(&one, 0, 0)}, 1, part};
      rows.operands[is_gradient() ? 2 : 1] = {{patterns.data(), dtype_}, part, 1};
      run_chain({&step_, 1}, rows, machine_.isa);
    });
  }

  /// It keeps the step's options alive.
  Op op_;
  RowStep step_;
  const Machine& machine_;
  Blocking blocking_;
  DType dtype_;
  StoreMode mode_;
};

}  // namespace

/// For an op of one input, or a backward op whose kernel multiplies dy by a function of its other input.
Planned plan_tabulated(const Problem& problem, const Machine& machine) {
  const TensorSpec& result = problem.outputs[0];
  const auto has_its_type = [&](const TensorSpec& input) { return input.dtype == result.dtype; };
  if (!is_narrow_float(result.dtype) || !std::ranges::all_of(problem.inputs, has_its_type)) {
    return "it takes only bf16, or only f16";
  }
  if (problem.accumulate || !problem.epilogue.empty()) return "it fuses nothing";
  if (element_count(result.shape) < least_tabulated_per_thread * machine.threads()) return "a table would not pay";
  const RowKernel& kernel =
      *find_elementwise_kernel(machine.isa, problem.op.name(), static_cast<int>(problem.inputs.size()));
  if (machine.isa == Isa::avx512 && kernel.run_mixed) return "vectors this wide compute it as fast";

  SmallVector<const TensorSpec*, max_operands> operands;
  operands.push_back(&result);
  for (const TensorSpec& input : problem.inputs) operands.push_back(&input);
  const Blocking blocking(operands);
  bool in_long_rows = true;
  blocking.for_each_block(
      0, [&](const Blocking::Block& block) { in_long_rows = in_long_rows && block.columns >= least_tabulated_row; });
  for (std::size_t i = 0; i < operands.size(); ++i) {
    in_long_rows = in_long_rows && blocking.locate({}, i, AnyFloats()).column_stride == 1;
  }
  if (!in_long_rows) return "the operands do not share long rows";
  return std::make_unique<TabulatedPlan>(problem, kernel, blocking, machine);
}

}  // namespace ranvier::detail::cpu
