// A sparse product as sums of rows of the dense operand, and the gradient of its values as products of rows.
#include "gpu/plans/indices.hpp"
#include "gpu/plans/row_sums.hpp"
#include "ops/sparse.hpp"

namespace ranvier::detail::gpu {
namespace {

/// Where each entry is along the two axes. One that is to be ignored has −1 on both.
struct EntryPlaces {
  Operand kept;
  Operand summed;
};

/// Takes the forward op's inputs.
EntryPlaces places_of_entries(Recipe& recipe, const SparseProduct& product, std::span<const Operand> inputs) {
  const Index entries = inputs[sparse_values].count();
  Operand owners;
  for (const SparseAxis& axis : {product.kept, product.summed}) {
    if (!axis.compressed) continue;
    const char* error = axis.input == sparse_rows
                            ? "rows[{}] is {}, but offsets must ascend from 0 to at most {}, the number of values"
                            : "columns[{}] is {}, but offsets must ascend from 0 to at most {}, the number of values";
    owners = owners_of(recipe, checked_bounds(recipe, inputs[axis.input], axis.size, entries, error), entries);
  }
  const auto places_along = [&](const SparseAxis& axis) {
    if (axis.compressed) return owners;
    const char* error = axis.input == sparse_rows ? "rows[{}] is {}, but the sparse matrix has {} rows"
                                                  : "columns[{}] is {}, but the sparse matrix has {} columns";
    return checked_indices(recipe, inputs[axis.input], {.size = axis.size, .error = error, .owners = owners});
  };
  return {places_along(product.kept), places_along(product.summed)};
}

/// Neighbouring threads read along a row, so a matrix whose rows are scattered is first transposed.
Operand rows_to_read(Recipe& recipe, const SparseProduct& product, const Operand& dense) {
  const Operand matrix{product.as_matrix(dense.spec), dense.place};
  return std::abs(matrix.stride(1)) <= 1 ? matrix : recipe.in_layout(matrix, Layout::contiguous, matrix.dtype());
}

Declined plan_sparse_matmul(Recipe& recipe, const Call& call) {
  const SparseProduct product(call.options<SparseMatmul>());
  const EntryPlaces places = places_of_entries(recipe, product, call.inputs);
  const Operand& output = call.outputs[0];
  start_row_sums(recipe, {}, output);
  add_row_sums(recipe, {.terms = product.kept.compressed ? SortedKeys{places.kept}
                                                         : sorted_keys(recipe, places.kept, product.kept.size),
                        .source = rows_to_read(recipe, product, call.inputs[sparse_dense]),
                        .target = {product.as_matrix(output.spec), output.place},
                        .rows = places.summed,
                        .weights = call.inputs[sparse_values],
                        .adds = false});
  return accepted;
}

Declined plan_sparse_value_gradient(Recipe& recipe, const Call& call) {
  const SparseProduct product(call.options<SparseMatmulBackwardValues>().forward);
  const std::span<const Operand> forward = call.inputs.subspan(1);
  const EntryPlaces places = places_of_entries(recipe, product, forward);
  const Operand grad_output = rows_to_read(recipe, product, call.inputs[0]);
  const Operand dense = rows_to_read(recipe, product, forward[sparse_dense]);
  add_row_products(recipe, grad_output, places.kept, dense, places.summed, call.outputs[0]);
  return accepted;
}

}  // namespace

std::span<const Planner> sparse_matmul_planners() {
  static constexpr Planner planners[] = {{"sparse_matmul", "sorted_sums", plan_sparse_matmul},
                                         {"sparse_matmul_backward_values", "row_products", plan_sparse_value_gradient}};
  return planners;
}

}  // namespace ranvier::detail::gpu
