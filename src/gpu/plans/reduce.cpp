// Reductions over any axes, but for the variance, which is with the norms; and clipping by a global norm.
#include "ops/reduce.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <ranvier/ops/optimizer.hpp>

#include "base/element.hpp"
#include "gpu/plans/axis_tiling.hpp"
#include "gpu/plans/walk.hpp"

namespace ranvier::detail::gpu {
namespace {

/// As in reduce_floats.cl and reduce_exact.cl.
enum class FloatReduction { sum, abs_sum, count, squares, powers, product };
enum class ExactReduction { sum, product, extremes, abs_extremes, truth, argmax, argmin };
constexpr Index reduction_partial_floats = 4;

/// Calls `launch(tiling, earlier, partials)` for each stage. The first has no earlier partials, and the last writes
/// none. Outputs have the input's rank.
template <class Launch>
void reduce_in_stages(Recipe& recipe, unsigned axes, Operand& x, AxisTiling::Operands outputs, const Launch& launch) {
  const AxisTiling tiling(recipe, axes, {&x}, outputs);
  if (tiling.pieces() == 1) {
    launch(tiling, Operand(), Operand());
  } else {
    const Operand partials = tiling.partials(reduction_partial_floats);
    launch(tiling, Operand(), partials);
    launch(AxisTiling::merging(recipe, axes, partials, outputs), partials, Operand());
  }
  tiling.finish();
}

void add_exact_reduction(Recipe& recipe, ExactReduction kind, unsigned axes, Operand x, Operand output,
                         Operand smallest = {}) {
  const DType type = output.defined() ? output.dtype() : smallest.dtype();
  const auto launch = [&](const AxisTiling& tiling, const Operand& earlier, const Operand& partials) {
    tiling.launch({"reduce_exact.cl", "reduce_exact"},
                  {tiling.mode(kind), tiling.untyped(x, false), tiling.mode(x.dtype()), tiling.in(earlier),
                   tiling.out(partials), tiling.untyped(output, true), tiling.untyped(smallest, true),
                   tiling.mode(type), shared(most_threads * reduction_partial_floats / 2, "long")});
  };
  reduce_in_stages(recipe, axes, x, {&output, &smallest}, launch);
}

/// Places count along one axis, so several are first made one.
void add_place_reduction(Recipe& recipe, ExactReduction kind, const AxisReduction& reduction, const Operand& x,
                         const Operand& y) {
  if (std::has_single_bit(reduction.axes) || x.rank() == 0)
    return add_exact_reduction(recipe, kind, reduction.axes, x, y);
  Dims order;
  for (const bool reduced : {false, true}) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (reduction.reduces(axis) == reduced) order.push_back(axis);
    }
  }
  Dims shape = reduction.kept(x.shape());
  const Operand places = y.as_strided(shape, reduction.kept(y.strides())).unsqueeze(-1);
  shape.push_back(reduction.term_count(x.shape()));
  add_exact_reduction(recipe, kind, 1U << (shape.size() - 1), recipe.reshaped(x.permute(order), shape), places);
}

/// What is done to the terms and to their total, as `reduce_floats` takes it.
struct FloatFormula {
  FloatReduction kind;
  double divisor = 1;
  double order = 1;
  bool root = false;
  double added = 0;
  double added_scale = 1;
  double least = -std::numeric_limits<double>::infinity();
  double most = std::numeric_limits<double>::infinity();
};

void add_float_reduction(Recipe& recipe, const FloatFormula& formula, unsigned axes, Operand x, Operand y) {
  const auto launch = [&](const AxisTiling& tiling, const Operand& earlier, const Operand& partials) {
    tiling.launch({"reduce_floats.cl", "reduce_floats"},
                  {tiling.mode(formula.kind), tiling.in(x), tiling.in(earlier), tiling.out(partials), tiling.out(y),
                   formula.order, formula.root, formula.added, formula.added_scale, formula.divisor, formula.least,
                   formula.most, shared(most_threads * reduction_partial_floats)});
  };
  reduce_in_stages(recipe, axes, x, {&y}, launch);
}

/// For a finite order. A sum of powers may be beyond f32, so epsilon is scaled like a term, and the floor is put on the
/// result.
FloatFormula norm_formula(const VectorNorm& norm) {
  if (norm.order == 0 || norm.order == 1) {
    return {.kind = norm.order == 0 ? FloatReduction::count : FloatReduction::abs_sum,
            .added = norm.epsilon,
            .least = norm.min_sum};
  }
  FloatFormula formula{.kind = norm.order == 2 ? FloatReduction::squares : FloatReduction::powers,
                       .order = norm.order,
                       .root = norm.root,
                       .added = norm.epsilon};
  if (norm.epsilon > 0 && std::abs(norm.order) > 0.5) {
    formula.added_scale = std::clamp<double>(std::pow(norm.epsilon, 1 / norm.order), std::numeric_limits<float>::min(),
                                             std::numeric_limits<float>::max());
    formula.added /= std::pow(formula.added_scale, norm.order);
  }
  (norm.root && norm.order < 0 ? formula.most : formula.least) =
      norm.root ? std::pow(norm.min_sum, 1 / norm.order) : norm.min_sum;
  return formula;
}

void add_vector_norm(Recipe& recipe, VectorNorm norm, unsigned axes, const Operand& x, const Operand& y) {
  if (!std::isinf(norm.order)) return add_float_reduction(recipe, norm_formula(norm), axes, x, y);
  const bool adjusted = norm.epsilon > 0 || norm.min_sum > 0;
  const Operand extreme = adjusted ? recipe.temporary_like(y, DType::f32) : y;
  add_exact_reduction(recipe, ExactReduction::abs_extremes, axes, x, norm.order > 0 ? extreme : Operand(),
                      norm.order > 0 ? Operand() : extreme);
  norm.order = 1;
  if (adjusted) add_float_reduction(recipe, norm_formula(norm), 0, extreme, y);
}

Declined plan_reduction(Recipe& recipe, const Call& call) {
  const Operand& x = call.inputs[0];
  const AxisReduction reduction = axis_reduction_of(call.op, x.rank());
  const unsigned axes = reduction.axes;
  const unsigned output_axes = reduction.keep_dims ? ~0U : ~axes;
  const Operand y = placed_at_axes(call.outputs[0], output_axes, x.rank());
  const auto exactly = [&](ExactReduction kind, const Operand& output, const Operand& smallest = {}) {
    add_exact_reduction(recipe, kind, axes, x, output, smallest);
  };
  const auto by_type = [&](FloatReduction floats, ExactReduction integers) {
    return is_floating(x.dtype()) ? add_float_reduction(recipe, {floats}, axes, x, y) : exactly(integers, y);
  };
  const auto count = static_cast<double>(reduction.term_count(x.shape()));
  switch (reduction.kind) {
    case ReduceKind::sum: by_type(FloatReduction::sum, ExactReduction::sum); break;
    case ReduceKind::product: by_type(FloatReduction::product, ExactReduction::product); break;
    case ReduceKind::mean: add_float_reduction(recipe, {FloatReduction::sum, count}, axes, x, y); break;
    case ReduceKind::norm: add_vector_norm(recipe, reduction.norm, axes, x, y); break;
    case ReduceKind::max: exactly(ExactReduction::extremes, y); break;
    case ReduceKind::min: exactly(ExactReduction::extremes, {}, y); break;
    case ReduceKind::min_max:
      exactly(ExactReduction::extremes, placed_at_axes(call.outputs[1], output_axes, x.rank()), y);
      break;
    case ReduceKind::abs_max: exactly(ExactReduction::abs_extremes, y); break;
    case ReduceKind::any: exactly(ExactReduction::truth, y); break;
    case ReduceKind::all: exactly(ExactReduction::truth, {}, y); break;
    case ReduceKind::argmax: add_place_reduction(recipe, ExactReduction::argmax, reduction, x, y); break;
    case ReduceKind::argmin: add_place_reduction(recipe, ExactReduction::argmin, reduction, x, y); break;
    case ReduceKind::variance: return "the variance is planned with the norms";
  }
  return accepted;
}

/// The norm of all is the norm of the gradients' norms.
Declined plan_global_clipping(Recipe& recipe, const Call& call) {
  const auto& options = call.options<ClipByGlobalNorm>();
  const VectorNorm norm{.order = options.order};
  const Operand norms = recipe.temporary(DType::f32, call.inputs.size());
  Index place = 0;
  for (const Operand& gradient : call.inputs) {
    add_vector_norm(recipe, norm, (1U << gradient.rank()) - 1, gradient,
                    norms.select(0, place++).padded(gradient.rank()));
  }
  add_vector_norm(recipe, norm, 1, norms, call.outputs[0].unsqueeze(0));
  for (Operand gradient : call.inputs) {
    if (!align_for_walk({&gradient}, 1)) align_for_walk({&gradient});
    recipe.launch({"global_norm.cl", "clip_gradient"}, Grid::covering(gradient.count()),
                  {out(gradient), gradient.shape(), gradient.count(), in(call.outputs[0]), options.max_norm});
  }
  return accepted;
}

}  // namespace

std::span<const Planner> reduce_planners() {
  static constexpr Planner planners[] = {{"sum", "reduce", plan_reduction},
                                         {"mean", "reduce", plan_reduction},
                                         {"product", "reduce", plan_reduction},
                                         {"vector_norm", "reduce", plan_reduction},
                                         {"min", "reduce", plan_reduction},
                                         {"max", "reduce", plan_reduction},
                                         {"min_max", "reduce", plan_reduction},
                                         {"abs_max", "reduce", plan_reduction},
                                         {"argmin", "reduce", plan_reduction},
                                         {"argmax", "reduce", plan_reduction},
                                         {"any", "reduce", plan_reduction},
                                         {"all", "reduce", plan_reduction},
                                         {"clip_by_global_norm", "reduce", plan_global_clipping}};
  return planners;
}

}  // namespace ranvier::detail::gpu
