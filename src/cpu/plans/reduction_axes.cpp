#include "cpu/plans/reduction_axes.hpp"

#include <array>

namespace ranvier::detail::cpu {
namespace {

/// An output with an axis of size 1 in place of each that is reduced.
TensorSpec with_reduced_axes(const AxisReduction& reduction, const TensorSpec& given, int rank) {
  if (reduction.keep_dims) return given;
  TensorSpec spec{given.dtype, Dims::filled(rank, 1), Dims::filled(rank, 0)};
  for (int axis = 0, kept = 0; axis < rank; ++axis) {
    if (reduction.reduces(axis)) continue;
    spec.shape[axis] = given.shape[kept];
    spec.strides[axis] = given.strides[kept++];
  }
  return spec;
}

/// A tensor whose offsets are the places of the terms among those of their result.
TensorSpec places_of_terms(const AxisReduction& reduction, const Dims& shape) {
  TensorSpec spec{DType::i64, shape, Dims::filled(shape.size(), 0)};
  Index step = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (!reduction.reduces(axis)) continue;
    spec.strides[axis] = step;
    step *= shape[axis];
  }
  return spec;
}

}  // namespace

ReductionAxes::ReductionAxes(const AxisReduction& reduction, const Problem& problem) {
  const TensorSpec& source = problem.inputs[0];
  const TensorSpec first = with_reduced_axes(reduction, problem.outputs[0], source.rank());
  const bool places = reduction.kind == ReduceKind::argmin || reduction.kind == ReduceKind::argmax;
  const TensorSpec other = places ? places_of_terms(reduction, source.shape)
                                  : with_reduced_axes(reduction, problem.outputs.back(), source.rank());
  for (const Axis& axis : coalesce_axes(std::array{&source, &first, &other})) {
    (axis.strides[output] == 0 ? outer_terms : outer_results).push_back(axis);
  }
  const auto size_at = [](const Axes& axes, std::size_t i) { return axes.empty() ? 1 : axes[i].size; };
  std::size_t result_axis = 0;
  std::size_t term_axis = 0;
  if (size_at(outer_results, 0) * size_at(outer_terms, 0) < tiny_matrix) term_axis = longest_axis(outer_terms);
  if (size_at(outer_results, 0) * size_at(outer_terms, term_axis) < tiny_matrix) {
    result_axis = longest_axis(outer_results);
  }
  results = take_axis(outer_results, result_axis);
  terms = take_axis(outer_terms, term_axis);
  if (results.strides[input] == 1 && results.size > 1) {
    method = Method::columns;
  } else if (terms.strides[input] == 1 && (terms.size >= short_row || results.size < short_row)) {
    method = Method::rows;
  }
}

}  // namespace ranvier::detail::cpu
