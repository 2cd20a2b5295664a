#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/reduce.hpp>
#include <vector>

#include "ops/definition.hpp"

namespace ranvier::detail {
namespace {

void infer_top_k(const TopK& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[0];
  require_floating("input", input);
  const int axis = checked_axis(options.axis, input.rank());
  Dims shape = input.shape;
  require(options.k >= 0 && (shape[axis] == open_dim || options.k <= shape[axis]),
          "k is {}, but must be from 0 to the size of axis {} of input {}", options.k, axis, input.shape);
  shape[axis] = options.k;
  outputs.push_back(spec_like(input, input.dtype, shape));
  outputs.push_back(spec_like(input, DType::i64, shape));
}

void top_k_reference(const TopK& options, Arrays inputs, Arrays outputs) {
  const Array& input = inputs[0];
  const int axis = checked_axis(options.axis, input.shape.size());
  Dims lines = input.shape;
  lines[axis] = 1;
  std::vector<Index> order(static_cast<std::size_t>(input.shape[axis]));
  for_each_index(lines, [&](Dims index) {
    const Index first = offset_of(index, input.strides);
    const auto value = [&](Index place) { return input[first + place * input.strides[axis]]; };
    const auto above = [&](Index a, Index b) { return !std::isnan(value(b)) && !(value(a) <= value(b)); };
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](Index a, Index b) { return options.largest ? above(a, b) : above(b, a); });
    for (; index[axis] < options.k; ++index[axis]) {
      const Index place = order[static_cast<std::size_t>(index[axis])];
      outputs[0].at(index) = value(place);
      outputs[1].at(index) = static_cast<double>(place);
    }
  });
}

std::vector<Tensor> top_k_gradient(const TopK& options, const GradientContext& context) {
  const Tensor& input = context.inputs[0];
  const Tensor zeros = Tensor::zeros({}, input.dtype(), Layout::contiguous, input.engine()).broadcast_to(input.shape());
  return {scatter_add(zeros, context.outputs[1], context.grad_outputs[0], {.axis = options.axis})};
}

std::vector<Sample> top_k_samples() {
  return {
      {TopK{.k = 0}, {{Dims{3, 0}}}},
      {TopK{}, {{Dims{1}}}},
      {TopK{.k = 2}, {{Dims{40, 8}}}},
      {TopK{.k = 5}, {{Dims{3, 1000}}}},
      {TopK{.k = 3, .axis = 1, .largest = false}, {{Dims{2, 90, 19}}}},
      {TopK{.k = 100}, {{Dims{2, 1500}}}},
      {TopK{.k = 400, .axis = 0}, {{Dims{400}}}},
  };
}

Sample random_top_k_sample(Random& random) {
  Dims shape;
  for (Index rank = random.integer(1, 3); rank > 0; --rank) shape.push_back(random.integer(1, 4));
  const auto axis = static_cast<int>(random.integer(0, shape.size() - 1));
  shape[axis] = random.integer(1, random.pick({20, 300}));
  const Index k = random.integer(1, std::min(shape[axis], random.pick<Index>({8, 300})));
  return {TopK{k, axis, random.chance()}, {{shape}}};
}

}  // namespace

OpRecord top_k_record() {
  return make_record(Definition<TopK>{
      .doc = "The k largest values along an axis, from the largest down, or the smallest from the smallest up. NaN "
             "counts as largest, and equal values keep their order.",
      .inputs = {{"input", "Any shape with an axis."}},
      .outputs = {{"values", "With size k along the axis."}, {"indices", "Their places along the axis, as i64."}},
      .options = {{"k", &TopK::k, "How many, up to the axis's size."},
                  {"axis", &TopK::axis, "The axis to choose along."},
                  {"largest", &TopK::largest, "Whether the largest are wanted, or the smallest."}},
      .infer = infer_top_k,
      .reference = top_k_reference,
      .gradient = top_k_gradient,
      .samples = top_k_samples,
      .random_sample = random_top_k_sample});
}

}  // namespace ranvier::detail
