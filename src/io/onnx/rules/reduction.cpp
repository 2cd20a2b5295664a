#include <cmath>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>
#include <ranvier/ops/reduce.hpp>

#include "base/element.hpp"
#include "base/shape.hpp"
#include "graph/tracer.hpp"
#include "io/onnx/rules/families.hpp"
#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {
namespace {

/// What a Reduce node asks for.
struct ReduceNode {
  explicit ReduceNode(Context& node) : x(node.input(0)), keep_dims(node.flag("keepdims", true)) {
    const int listed = node.has(1) ? open_shape_listed_by(node.item(1)).value_or(Dims()).size() : 0;
    node.promise(0, {x.dtype()});
    if (keep_dims || listed > 0) node.promise(0, x.dtype(), x.rank() - (keep_dims ? 0 : listed));
    Dims given = dims_of(node.integers("axes", 1));
    if (given.empty() && (node.flag("noop_with_empty_axes") || x.rank() == 0)) {
      // Each element is reduced on its own.
      x = x.unsqueeze(0);
      given = 0;
      keep_dims = false;
    }
    const unsigned mask = given.empty() ? ~0U : checked_axes(given, x.rank());
    for (int axis = 0; axis < x.rank(); ++axis) {
      const bool reduced = (mask >> axis & 1) != 0;
      if (reduced) axes.push_back(axis);
      if (reduced) count = count * x.size(axis);
      if (!reduced || keep_dims) shape.push_back(reduced ? 1 : x.size(axis));
    }
    node.promise(0, x.dtype(), shape);
  }

  Tensor sum_of(const Tensor& terms) const { return sum(terms, {axes, keep_dims}); }
  /// For the functions that only floats have.
  Tensor real() const { return is_floating(x.dtype()) ? x : cast(x, DType::f32); }
  Results result(const Tensor& y) const { return {as_type(y, x.dtype())}; }

  Tensor x;
  bool keep_dims;
  Dims axes;
  /// Of the result.
  Dims shape;
  /// The elements that go into each of the result's.
  Size count{1};
};

/// The library's extremes refuse an empty axis, and ONNX's give the far end of the type. Where sizes may come from
/// data, as the number of a detector's boxes does, only the run can tell.
bool reduces_nothing(Context& node, const ReduceNode& reduction) {
  if (reduction.count.known()) return reduction.count == 0;
  if (std::ranges::any_of(current_tracer().ir().nodes, [](const Node& before) { return before.as<Host>(); }))
    node.defer();
  return false;
}

Results extreme(Context& node, bool largest) {
  const ReduceNode r(node);
  if (reduces_nothing(node, r)) {
    const double end = r.x.dtype() == DType::boolean ? !largest : largest ? -HUGE_VAL : HUGE_VAL;
    return {scalar(end, r.x.dtype()).broadcast_to(r.shape)};
  }
  return {largest ? max(r.x, {r.axes, r.keep_dims}) : min(r.x, {r.axes, r.keep_dims})};
}

Results reduce_sum(Context& node) {
  const ReduceNode r(node);
  return r.result(r.sum_of(r.x));
}

Results reduce_sum_square(Context& node) {
  const ReduceNode r(node);
  return r.result(r.sum_of(square(r.x)));
}

Results reduce_product(Context& node) {
  const ReduceNode r(node);
  return r.result(product(r.x, {r.axes, r.keep_dims}));
}

Results reduce_mean(Context& node) {
  const ReduceNode r(node);
  if (is_floating(r.x.dtype())) return {mean(r.x, {r.axes, r.keep_dims})};
  return r.result(divide(r.sum_of(r.x), size_tensor(r.count), {RoundingMode::trunc}));
}

Results reduce_l1(Context& node) {
  const ReduceNode r(node);
  return r.result(is_floating(r.x.dtype()) ? vector_norm(r.x, {r.axes, r.keep_dims, 1}) : r.sum_of(abs(r.x)));
}

Results reduce_l2(Context& node) {
  const ReduceNode r(node);
  if (is_floating(r.x.dtype())) return {vector_norm(r.x, {r.axes, r.keep_dims, 2})};
  return r.result(sqrt(cast(r.sum_of(square(as_type(r.x, DType::i64))), DType::f64)));
}

Results reduce_log_sum(Context& node) {
  const ReduceNode r(node);
  return r.result(log(r.sum_of(r.real())));
}

Results reduce_log_sum_exp(Context& node) {
  const ReduceNode r(node);
  const Tensor x = r.real();
  if (reduces_nothing(node, r)) return {scalar(-HUGE_VAL, r.x.dtype()).broadcast_to(r.shape)};
  const Tensor largest = max(x, {r.axes, true});
  const Tensor shift = where(abs(largest) < scalar(HUGE_VAL, x.dtype()), largest, scalar(0, x.dtype()));
  return r.result(log(r.sum_of(exp(x - shift))) + shift.reshape(r.shape));
}

Results place_of_extreme(Context& node, bool largest) {
  Tensor x = node.input(0);
  const int axis = checked_axis(node.integer("axis", 0), x.rank());
  const bool keep_dims = node.flag("keepdims", true);
  const bool last = node.flag("select_last_index");
  if (last) x = reversed(x, axis);
  const Tensor place = largest ? argmax(x, {axis, keep_dims}) : argmin(x, {axis, keep_dims});
  return {last ? size_tensor(Size(x.size(axis)) - 1) - place : place};
}

}  // namespace

std::span<const Rule> reduction_rules() {
  static constexpr Rule rules[] = {
      {"ArgMax", [](Context& node) { return place_of_extreme(node, true); }},
      {"ArgMin", [](Context& node) { return place_of_extreme(node, false); }},
      {"ReduceL1", reduce_l1},
      {"ReduceL2", reduce_l2},
      {"ReduceLogSum", reduce_log_sum},
      {"ReduceLogSumExp", reduce_log_sum_exp},
      {"ReduceMax", [](Context& node) { return extreme(node, true); }},
      {"ReduceMean", reduce_mean},
      {"ReduceMin", [](Context& node) { return extreme(node, false); }},
      {"ReduceProd", reduce_product},
      {"ReduceSum", reduce_sum},
      {"ReduceSumSquare", reduce_sum_square},
  };
  return rules;
}

}  // namespace ranvier::detail::onnx
