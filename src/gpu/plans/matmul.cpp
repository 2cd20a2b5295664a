// Matrix products and dense layers.
#include "gpu/plans/contraction.hpp"
#include "gpu/plans/matrices.hpp"

namespace ranvier::detail::gpu {
namespace {

Declined plan_matmul(Recipe& recipe, const Call& call) {
  Matrices product = Matrices::of(call);
  // The kernels have more rows than columns.
  if (product.n() > product.m()) product = product.transposed();
  const auto& [a, b, bias, output] = product;
  const auto bias_step = [&](int axis) { return product.bias.defined() ? product.bias.stride(axis) : 0; };
  Contraction sum{a, b, bias, output};
  for (int axis = 0; axis < product.batch_rank(); ++axis)
    sum.batches.push_back({output.size(axis), a.stride(axis), b.stride(axis), output.stride(axis), bias_step(axis)});
  sum.rows = {{.size = product.m(), .a = a.stride(-2), .output = output.stride(-2), .bias = bias_step(-2)}};
  sum.columns = {.size = product.n(), .b = b.stride(-1), .output = output.stride(-1), .bias = bias_step(-1)};
  sum.terms = {{.size = product.k(), .a = a.stride(-1), .b = b.stride(-2)}};
  add_contraction(recipe, std::move(sum));
  return accepted;
}

}  // namespace

std::span<const Planner> matmul_planners() {
  static constexpr Planner planners[] = {{"matmul", "contraction", plan_matmul},
                                         {"linear", "contraction", plan_matmul}};
  return planners;
}

}  // namespace ranvier::detail::gpu
