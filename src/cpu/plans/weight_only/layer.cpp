#include "cpu/plans/weight_only/layer.hpp"

namespace ranvier::detail::cpu {
namespace {

constexpr int bias_input = 4;

}  // namespace

WeightOnlyLayer::WeightOnlyLayer(const Problem& problem, const Machine& machine)
    : copies_(transpose_kernels(machine.isa)),
      input_(problem.inputs[0]),
      output_(problem.outputs[0]),
      row_shape_(output_.shape),
      epilogue_(problem, machine, FusedEpilogue::Registers::nothing,
                problem.inputs[bias_input].defined() ? bias_input : -1) {
  row_shape_[row_shape_.size() - 1] = 1;
  for (int axis = 0; axis < row_shape_.size(); ++axis) {
    if (row_shape_[axis] > 1) run_axis_ = axis;
  }
}

void WeightOnlyLayer::for_each_run(Range rows, Index column, FunctionRef<void(const Dims&, Range)> visit) const {
  for (Index row = rows.begin; row < rows.end;) {
    Dims origin = unravel(row, row_shape_);
    const Index count = std::min(rows.end - row, row_shape_[run_axis_] - origin[run_axis_]);
    origin[origin.size() - 1] = column;
    visit(origin, {row - rows.begin, row - rows.begin + count});
    row += count;
  }
}

AnyMatrix WeightOnlyLayer::matrix_at(const void* data, const TensorSpec& spec, const Dims& origin) const {
  return {AnyFloats(data, spec.dtype) + offset_of(origin, spec.strides), spec.strides[run_axis_], spec.strides.back()};
}

void WeightOnlyLayer::read(const Arguments& arguments, Range rows, Range ks, float* to, Index pitch) const {
  if (ks.empty()) return;
  for_each_run(rows, ks.begin, [&](const Dims& origin, Range run) {
    copies_.copy_matrix(matrix_at(arguments.inputs[0], input_, origin), {to + run.begin * pitch, pitch, 1}, run.size(),
                        ks.size());
  });
}

void WeightOnlyLayer::write(const Arguments& arguments, float* sums, Index pitch, Range rows, Range columns) const {
  for_each_run(rows, columns.begin, [&](const Dims& origin, Range run) {
    float* const first = sums + run.begin * pitch;
    epilogue_.rest().run(arguments, {first, run.size(), columns.size(), pitch, origin, run_axis_, origin.size() - 1});
    copies_.copy_matrix({first, pitch, 1}, matrix_at(arguments.outputs[0], output_, origin), run.size(),
                        columns.size());
  });
}

}  // namespace ranvier::detail::cpu
