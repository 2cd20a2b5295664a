#include "cpu/plans/matmul_layout.hpp"

#include <ranvier/ops/matmul.hpp>

#include "ops/matmul.hpp"

namespace ranvier::detail::cpu {
namespace {

/// `rows` and `columns` say which of a matrix's axes the tensor has, after its batch axes.
MatmulLayout::Operand operand_of(DType dtype, const Dims& shape, const Dims& strides, const Dims& batch, bool rows,
                                 bool columns) {
  int axis = shape.size();
  MatmulLayout::Operand operand{Dims::filled(batch.size(), 0), 0, 1, dtype};
  if (columns && shape[--axis] > 1) operand.column_stride = strides[axis];
  if (rows && shape[--axis] > 1) operand.row_stride = strides[axis];
  for (int place = batch.size(); axis > 0;) {
    --place;
    if (shape[--axis] > 1) operand.batch_strides[place] = strides[axis];
  }
  return operand;
}

/// A dense layer is a product with the transpose of its weight.
TensorSpec right_operand(const Problem& problem) {
  const TensorSpec& given = problem.inputs[1];
  if (!is<Linear>(problem.op)) return given;
  return {given.dtype, {given.shape[1], given.shape[0]}, {given.strides[1], given.strides[0]}};
}

}  // namespace

MatmulLayout::MatmulLayout(const Problem& problem) : has_bias_(problem.inputs[2].defined()) {
  const TensorSpec& left = problem.inputs[0];
  const TensorSpec right = right_operand(problem);
  const MatmulShape shape = matmul_shape(left.shape, right.shape);
  const bool has_rows = left.rank() > 1;
  has_columns_ = right.rank() > 1;
  m = shape.m;
  k = shape.k;
  n = shape.n;
  a = operand_of(left.dtype, left.shape, left.strides, shape.batch, has_rows, true);
  b = operand_of(right.dtype, right.shape, right.strides, shape.batch, true, has_columns_);
  c = operand_of(problem.outputs[0].dtype, shape.output, problem.outputs[0].strides, shape.batch, has_rows,
                 has_columns_);
  bias = operand_of(problem.inputs[2].dtype, shape.output, broadcast_strides(problem.inputs[2], shape.output),
                    shape.batch, has_rows, has_columns_);
  row_bias = has_bias_ && bias.row_stride == 0 && bias.column_stride == 1;

  int kept = shape.batch.size();
  for (; kept > 0; --kept) {
    const int axis = kept - 1;
    if (shape.batch[axis] == 1) continue;
    const auto continues = [&](const Operand& operand) {
      return m == 1 || operand.batch_strides[axis] == m * operand.row_stride;
    };
    if (b.batch_strides[axis] != 0 || (row_bias && bias.batch_strides[axis] != 0) || !continues(a) || !continues(c))
      break;
    if (m == 1) {
      a.row_stride = a.batch_strides[axis];
      c.row_stride = c.batch_strides[axis];
    }
    m *= shape.batch[axis];
  }
  for (int axis = 0; axis < shape.output.size() - (has_columns_ ? 1 : 0); ++axis) {
    (axis < kept ? batch : row_shape_).push_back(shape.output[axis]);
  }
}

const float* MatmulLayout::bias_at(const Arguments& arguments, const Dims& batch_index, Range columns, float* buffer,
                                   const TransposeKernels& copies) const {
  if (!row_bias) return nullptr;
  const AnyMatrix row = bias.at(arguments.inputs[2], batch_index, 0, columns.begin);
  if (!row.data.narrow()) return row.data.as();
  copies.copy_matrix(row, {buffer, 0, 1}, 1, columns.size());
  return buffer;
}

void MatmulLayout::run_epilogue(const TileEpilogue& epilogue, const Arguments& arguments, Strided<float> values,
                                const Dims& batch_index, Range rows, Range columns) const {
  if (epilogue.empty()) return;
  for (Index row = rows.begin; row < rows.end;) {
    Dims origin = batch_index;
    for (const Index index : unravel(row, row_shape_)) origin.push_back(index);
    const int row_axis = origin.size() - 1;
    const Index count = row_shape_.empty() ? 1 : std::min(rows.end - row, row_shape_.back() - origin.back());
    if (has_columns_) origin.push_back(columns.begin);
    epilogue.run(arguments, {values.data + (row - rows.begin) * values.row_stride, count, columns.size(),
                             values.row_stride, origin, row_axis, row_axis + 1});
    row += count;
  }
}

}  // namespace ranvier::detail::cpu
