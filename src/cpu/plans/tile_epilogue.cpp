#include "cpu/plans/tile_epilogue.hpp"

#include "base/format.hpp"
#include "cpu/kernels/elementwise.hpp"
#include "cpu/plans/run_rows.hpp"
#include "ops/pointwise.hpp"

namespace ranvier::detail::cpu {

TileEpilogue::TileEpilogue(const Problem& problem, std::span<const EpilogueStep> steps, const Machine& machine)
    : transposes_(&transpose_kernels(machine.isa)) {
  const Dims& shape = problem.outputs[0].shape;
  steps_.reserve(steps.size());
  for (const EpilogueStep& step : steps) {
    const TensorSpec* operand = step.operand < 0             ? nullptr
                                : step.operand == the_output ? problem.outputs.data()
                                                             : &problem.inputs[static_cast<std::size_t>(step.operand)];
    if (operand && !operand->defined()) operand = nullptr;
    const RowKernel* kernel = find_elementwise_kernel(machine.isa, step.op->name(), operand ? 2 : 1);
    if (!kernel) fail(ErrorCode::unsupported, "{} has no kernel that can be an epilogue", step.op->name());
    // A lone element may have more axes than the output.
    const bool varies = operand && element_count(operand->shape) != 1;
    steps_.push_back({*step.op, kernel, operand ? step.operand : -1, operand ? operand->dtype : DType::none,
                      varies ? broadcast_strides(aligned_operand(*step.op, *operand, shape.size()), shape)
                             : Dims::filled(shape.size(), 0)});
  }
}

void TileEpilogue::run(const Arguments& arguments, const ResultBlock& block) const {
  const Strided<float> values{block.values, block.row_stride, 1};
  AnyRows rows{{values, values}, block.rows, block.columns};
  for (const Step& step : steps_) {
    if (step.operand >= 0) {
      const void* operand =
          step.operand == the_output ? arguments.outputs[0] : arguments.inputs[static_cast<std::size_t>(step.operand)];
      // A block of one row or one column need not name a real axis for it.
      rows.operands[2] = {AnyFloats(operand, step.dtype) + offset_of(block.origin, step.strides),
                          block.rows > 1 ? step.strides[block.row_axis] : 0,
                          block.columns > 1 ? step.strides[block.column_axis] : 1};
    }
    const MapParameters parameters{Access::options(step.op)};
    run_rows(*step.kernel, &parameters, rows, *transposes_);
  }
}

}  // namespace ranvier::detail::cpu
