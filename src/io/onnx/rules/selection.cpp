// Ops that choose elements by their values, so that most outputs' sizes depend on data.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/reduce.hpp>

#include "base/element.hpp"
#include "base/shape.hpp"
#include "io/onnx/rules/elements.hpp"
#include "io/onnx/rules/families.hpp"

namespace ranvier::detail::onnx {
namespace {

/// Integers in the order of the elements. Zeros are equal, and NaN is largest.
std::vector<Index> ordered_keys(const Tensor& tensor) {
  if (!is_floating(tensor.dtype())) {
    const Elements<Index> integers(tensor);
    return {integers.begin(), integers.end()};
  }
  constexpr Index most = std::numeric_limits<Index>::max();
  std::vector<Index> keys;
  for (const double value : Elements<double>(tensor)) {
    const auto size = std::bit_cast<Index>(std::abs(value));
    keys.push_back(std::isnan(value) ? most : value < 0 ? -size : size);
  }
  return keys;
}

/// The indices of `top_k`, for the types that f32 cannot hold.
Tensor places_of_best(const Tensor& input, const TopK& options) {
  const auto axis = static_cast<int>(options.axis);
  const Index length = input.size(axis);
  require(options.k >= 0 && options.k <= length, "k is {}, but must be from 0 to the size of axis {} of input {}",
          options.k, axis, input.shape());
  const Tensor lines = with_axis_moved(input, axis, input.rank() - 1);
  const std::vector<Index> keys = ordered_keys(lines);
  std::vector<Index> order(static_cast<std::size_t>(length));
  std::vector<Index> places;
  for (const Index* line = keys.data(); line != keys.data() + keys.size(); line += length) {
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + options.k, order.end(), [&](Index a, Index b) {
      return line[a] == line[b] ? a < b : (line[a] > line[b]) == options.largest;
    });
    places.insert(places.end(), order.begin(), order.begin() + options.k);
  }
  const Dims shape = joined(part_of(lines.shape(), 0, input.rank() - 1), options.k);
  return with_axis_moved(Tensor::from_values(places, shape), input.rank() - 1, axis);
}

Results top_k(Context& node) {
  const Tensor x = node.input(0);
  const int axis = checked_axis(node.integer("axis", -1), x.rank());
  Dims shape = x.shape();
  shape[axis] = open_dim;
  node.promise(0, x.dtype(), shape);
  node.promise(1, DType::i64, shape);
  shape[axis] = node.has("k") ? node.integer("k") : node.size(1);
  const TopK options{.k = shape[axis], .axis = axis, .largest = node.flag("largest", true)};
  if (is_f32_or_narrower(x.dtype())) {
    const auto [values, indices] = ranvier::top_k(x, options);
    return {restated(values, shape), restated(indices, shape)};
  }
  node.need_data();
  const Tensor indices = places_of_best(x, options);
  return {gather(x, indices, {axis}), indices};
}

/// Where the elements that are not 0 are, in contiguous order.
std::vector<Index> places_of_true(const Tensor& tensor) {
  const Tensor mask = as_type(tensor, DType::boolean).to(Layout::contiguous);
  const auto* bytes = static_cast<const std::uint8_t*>(mask.data<const void>());
  const Index count = mask.element_count();
  // No branch depends on a single element, since none could be predicted.
  constexpr Index run = 32;
  constexpr std::uint8_t none[run] = {};
  std::vector<Index> places;
  for (Index first = 0; first < count; first += run) {
    if (first + run <= count && std::memcmp(bytes + first, none, run) == 0) continue;
    Index found[run];
    Index* next = found;
    for (Index i = first, end = std::min(first + run, count); i < end; ++i) {
      *next = i;
      next += bytes[i] != 0 ? 1 : 0;
    }
    places.insert(places.end(), found, next);
  }
  return places;
}

Results non_zero(Context& node) {
  const Tensor x = node.input(0);
  node.promise(0, DType::i64, {x.rank(), open_dim});
  node.need_data();
  std::vector<Index> places = places_of_true(x);
  const Index count = std::ssize(places);
  const Tensor indices = Tensor::empty({x.rank(), count}, DType::i64);
  auto* rows = indices.data<Index>();
  for (int axis = x.rank() - 1; axis > 0; --axis) {
    Index* row = rows + axis * count;
    const Index length = x.size(axis);
    for (Index& place : places) {
      *row++ = place % length;
      place /= length;
    }
  }
  if (x.rank() > 0) std::ranges::copy(places, rows);
  return {indices};
}

/// The input with the axis that the node names, or flattened if it names none.
struct Sliced {
  explicit Sliced(Context& node)
      : tensor(node.has("axis") ? node.input(0) : node.input(0).reshape({product_of(node.input(0).shape())})),
        axis(checked_axis(node.integer("axis", 0), tensor.rank())) {
    Dims shape = tensor.shape();
    shape[axis] = open_dim;
    node.promise(0, tensor.dtype(), shape);
  }
  Tensor at(const std::vector<Index>& places) const { return index_select(tensor, vector_of(places), {axis}); }

  Tensor tensor;
  int axis;
};

Results compress(Context& node) {
  const Sliced input(node);
  const Tensor condition = node.known_input(1);
  require(condition.rank() == 1, "condition {} must have one axis", condition.shape());
  const Index length = node.known(input.tensor.size(input.axis));
  std::vector<Index> places;
  {
    const RecorderScope at_once(nullptr);
    places = places_of_true(condition.slice(0, 0, length));
  }
  return {input.at(places)};
}

Results unique(Context& node) {
  const Sliced input(node);
  for (const int output : {1, 2, 3}) node.promise(output, DType::i64, 1);
  node.need_data();
  const Index count = input.tensor.size(input.axis);
  const std::vector<Index> keys = ordered_keys(with_axis_moved(input.tensor, input.axis, 0));
  const Index width = std::ssize(keys) / std::max<Index>(count, 1);
  const auto before = [width, first = keys.data()](Index a, Index b) {
    return std::lexicographical_compare(first + a * width, first + (a + 1) * width, first + b * width,
                                        first + (b + 1) * width);
  };
  std::vector<Index> sorted(static_cast<std::size_t>(count));
  Index* order = sorted.data();
  std::iota(order, order + count, 0);
  std::stable_sort(order, order + count, before);

  std::vector<Range> equals;
  for (Index i = 0; i < count; ++i) {
    if (i == 0 || before(order[i - 1], order[i])) equals.push_back({i, i});
    ++equals.back().end;
  }
  if (!node.flag("sorted", true)) {
    std::sort(equals.begin(), equals.end(), [&](Range a, Range b) { return order[a.begin] < order[b.begin]; });
  }
  std::vector<Index> firsts;
  std::vector<Index> counts;
  const Tensor inverse = Tensor::empty(count, DType::i64);
  auto* numbers = inverse.data<Index>();
  for (const Range run : equals) {
    for (Index i = run.begin; i < run.end; ++i) numbers[order[i]] = std::ssize(firsts);
    firsts.push_back(order[run.begin]);
    counts.push_back(run.size());
  }
  return {input.at(firsts), vector_of(firsts), inverse, vector_of(counts)};
}

}  // namespace

std::span<const Rule> selection_rules() {
  static constexpr Rule rules[] = {{"Compress", compress}, {"NonZero", non_zero}, {"TopK", top_k}, {"Unique", unique}};
  return rules;
}

}  // namespace ranvier::detail::onnx
