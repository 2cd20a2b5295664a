// Ops whose results follow from the elements' positions along an axis.
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/reduce.hpp>

#include "base/element.hpp"
#include "base/shape.hpp"
#include "io/onnx/rules/elements.hpp"
#include "io/onnx/rules/families.hpp"

namespace ranvier::detail::onnx {
namespace {

/// For each element of the tensor's matrices, its column less its row.
Tensor diagonals_of(const Tensor& x) {
  require(x.rank() >= 2, "input {} must have at least two axes", with_open_dims(x.shape()));
  return iota(x.size(-1)) - iota(x.size(-2)).unsqueeze(1);
}

Results trilu(Context& node) {
  const Tensor x = node.input(0);
  const Tensor k = node.has(1) ? node.input(1).reshape({}) : scalar(0, DType::i64);
  const Tensor diagonals = diagonals_of(x);
  return {where(node.flag("upper", true) ? diagonals >= k : diagonals <= k, x, scalar(0, x.dtype()))};
}

Results eye_like(Context& node) {
  const Tensor x = node.input(0);
  require(x.rank() == 2, "input {} must have two axes", with_open_dims(x.shape()));
  const Tensor k = Tensor::from_values({node.integer("k", 0)}, {});
  return {as_type(diagonals_of(x) == k, node.dtype("dtype", x.dtype()))};
}

Results one_hot(Context& node) {
  const Tensor indices = as_type(node.input(0), DType::i64);
  const Tensor values = node.input(2).reshape(2);
  const int rank = indices.rank() + 1;
  const int axis = checked_axis(node.integer("axis", -1), rank);
  Dims shape = indices.unsqueeze(axis).shape();
  shape[axis] = open_dim;
  node.promise(0, values.dtype(), shape);
  const Index depth =
      is_floating(node.input(1).dtype()) ? Elements<Index>(node.known_input(1).reshape(1))[0] : node.size(1);
  require(depth > 0 || is_token(depth), "depth is {}, but must be positive", depth);
  const Tensor hot = from_front(indices, depth).unsqueeze(axis) == laid_along(iota(depth), axis, rank);
  return {where(hot, values.select(0, 1), values.select(0, 0))};
}

Results reverse_sequence(Context& node) {
  const Tensor x = node.input(0);
  const int time = checked_axis(node.integer("time_axis", 0), x.rank());
  const int batch = checked_axis(node.integer("batch_axis", 1), x.rank());
  require(time != batch, "time_axis and batch_axis are both {}", time);
  const Tensor steps = laid_along(iota(x.size(time)), time, x.rank());
  const Tensor last = laid_along(node.input(1), batch, x.rank()) - scalar(1, DType::i64);
  return {gather(x, where(steps <= last, last - steps, steps).broadcast_to(x.shape()), {time})};
}

/// No kernel takes f64.
Tensor scanned_in_f64(const Tensor& x, int axis, bool exclusive, bool reverse, bool multiplies) {
  const Tensor lines = copy(with_axis_moved(x, axis, x.rank() - 1), {Layout::contiguous});
  const Index length = x.size(axis);
  auto* values = lines.data<double>();
  for (Index first = 0, count = x.element_count(); first < count; first += length) {
    double total = multiplies ? 1 : 0;
    for (Index i = 0; i < length; ++i) {
      double& value = values[first + (reverse ? length - 1 - i : i)];
      const double before = std::exchange(total, multiplies ? total * value : total + value);
      value = exclusive ? before : total;
    }
  }
  return with_axis_moved(lines, x.rank() - 1, axis);
}

Results cumulative(Context& node) {
  const Tensor x = node.input(0);
  node.promise(0, x.dtype(), x.shape());
  const bool multiplies = node.op() == "CumProd";
  const int axis = checked_axis(node.integer(1), x.rank());
  const bool exclusive = node.flag("exclusive");
  const bool reverse = node.flag("reverse");
  if (x.dtype() == DType::f64) {
    node.need_data();
    return {scanned_in_f64(x, axis, exclusive, reverse, multiplies)};
  }
  return {as_type(
      multiplies ? cumulative_product(x, {axis, exclusive, reverse}) : cumulative_sum(x, {axis, exclusive, reverse}),
      x.dtype())};
}

}  // namespace

std::span<const Rule> position_rules() {
  static constexpr Rule rules[] = {{"CumProd", cumulative},
                                   {"CumSum", cumulative},
                                   {"EyeLike", eye_like},
                                   {"OneHot", one_hot},
                                   {"ReverseSequence", reverse_sequence},
                                   {"Trilu", trilu}};
  return rules;
}

}  // namespace ranvier::detail::onnx
