#include "gpu/plans/matrices.hpp"

#include <algorithm>
#include <array>

#include "gpu/plans/walk.hpp"

namespace ranvier::detail::gpu {
namespace {

Dims with_matrix_axes(Dims batch, Index rows, Index columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

Dims batch_axes_of(const Dims& sizes) { return Dims(std::span(sizes.begin(), sizes.end() - 2)); }

/// Gives vectors their missing axes, and broadcasts.
Matrices full_matrices(const Call& call) {
  const bool is_linear = call.op.name() == "linear";
  Matrices product{call.inputs[0], is_linear ? call.inputs[1].transpose() : call.inputs[1],
                   call.inputs[2].broadcast_to(call.outputs[0].shape()), call.outputs[0]};
  if (product.b.rank() == 1) {
    for (Operand* operand : {&product.b, &product.bias, &product.output}) *operand = operand->unsqueeze(-1);
  }
  if (product.a.rank() == 1) {
    for (Operand* operand : {&product.a, &product.bias, &product.output}) *operand = operand->unsqueeze(-2);
  }
  const Dims batch = batch_axes_of(product.output.shape());
  product.a = product.a.broadcast_to(with_matrix_axes(batch, product.m(), product.k()));
  product.b = product.b.broadcast_to(with_matrix_axes(batch, product.k(), product.n()));
  return product;
}

/// Moves a batch axis into the rows, if `b` is the same all along it and the strides allow.
void join_rows(Matrices& product, int axis) {
  const Index count = product.output.size(axis);
  const Index m = product.m();
  const std::array with_rows{&product.a, &product.bias, &product.output};
  const auto continues = [&](const Operand* operand) {
    return !operand->defined() || m == 1 || operand->stride(axis) == operand->stride(-2) * m;
  };
  if (count == 1 || product.b.stride(axis) != 0 || !std::ranges::all_of(with_rows, continues)) return;
  for (Operand* operand : with_rows) {
    if (!operand->defined()) continue;
    TensorSpec& spec = operand->spec;
    if (m == 1) spec.strides[spec.rank() - 2] = spec.strides[axis];
    spec.shape[spec.rank() - 2] = m * count;
    spec.shape[axis] = 1;
  }
  product.b.spec.shape[axis] = 1;
}

void join_batches(Matrices& product) {
  const std::array operands{&product.output, &product.a, &product.b, &product.bias};
  std::array<Operand, 4> batches;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Operand& operand = *operands[i];
    if (operand.defined())
      batches[i] = operand.as_strided(batch_axes_of(operand.shape()), batch_axes_of(operand.strides()));
  }
  int rank = 1;
  while (!align_for_walk({&batches[0], &batches[1], &batches[2], &batches[3]}, rank)) ++rank;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    Operand& operand = *operands[i];
    if (!operand.defined()) continue;
    operand = operand.as_strided(with_matrix_axes(batches[i].shape(), operand.size(-2), operand.size(-1)),
                                 with_matrix_axes(batches[i].strides(), operand.stride(-2), operand.stride(-1)));
  }
}

}  // namespace

Matrices Matrices::of(const Call& call) {
  Matrices product = full_matrices(call);
  for (int axis = product.batch_rank() - 1; axis >= 0; --axis) join_rows(product, axis);
  join_batches(product);
  return product;
}

std::optional<BlasMatrix> as_blas_matrix(const Operand& operand) {
  for (const bool column_major : {false, true}) {
    const int inner = column_major ? -2 : -1;
    const int outer = column_major ? -1 : -2;
    const Index length = std::max<Index>(operand.size(inner), 1);
    const Index leading = operand.size(outer) > 1 ? operand.stride(outer) : length;
    if ((length == 1 || operand.stride(inner) == 1) && leading >= length) return BlasMatrix{column_major, leading};
  }
  return std::nullopt;
}

}  // namespace ranvier::detail::gpu
