// Gather and scatter_add, and their forms with one vector of indices.
#include "ops/indexing.hpp"
#include "ops/open_sizes.hpp"

#include <algorithm>
#include <cmath>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/indexing.hpp>

#include "base/element.hpp"
#include "ops/definition.hpp"
#include "ops/movement.hpp"

namespace ranvier::detail {
namespace {

/// Checks indices that have the rank of `other`, and are no longer than it except on the axis `free`.
void require_indices_within(const TensorSpec& indices, std::string_view name, const TensorSpec& other, int free) {
  require_dtype("indices", indices, {DType::i32, DType::i64});
  require(indices.rank() == other.rank(), "indices {} must have as many axes as {} {}", indices.shape, name,
          other.shape);
  for (int axis = 0; axis < other.rank(); ++axis) {
    require(axis == free || other.shape[axis] == open_dim || indices.shape[axis] <= other.shape[axis],
            "indices {} are longer than {} {} on axis {}", indices.shape, name, other.shape, axis);
  }
}

/// The input's shape with one element along the axis for each of a vector of indices.
Dims selected_shape(const TensorSpec& input, const TensorSpec& indices, Index axis) {
  require_dtype("indices", indices, {DType::i32, DType::i64});
  require(indices.rank() == 1, "indices have shape {}, but must be a vector", indices.shape);
  Dims shape = input.shape;
  shape[checked_axis(axis, input.rank())] = indices.shape[0];
  return shape;
}

void require_summable(const TensorSpec& input, const TensorSpec& source) {
  require_dtype("input", input, {DType::f32, DType::f64, DType::f16, DType::bf16, DType::i32, DType::i64});
  require_same_dtype("source", source, "input", input);
}

void infer_gather(const Gather& options, Specs inputs, SpecList& outputs) {
  require_indices_within(inputs[1], "input", inputs[0], checked_axis(options.axis, inputs[0].rank()));
  outputs.push_back(spec_following(inputs[0], inputs[1].shape));
}

void infer_scatter_add(const ScatterAdd& options, Specs inputs, SpecList& outputs) {
  require_summable(inputs[0], inputs[2]);
  require_indices_within(inputs[1], "input", inputs[0], checked_axis(options.axis, inputs[0].rank()));
  require_indices_within(inputs[1], "source", inputs[2], -1);
  outputs.push_back(spec_like(inputs[0]));
}

void infer_index_select(const IndexSelect& options, Specs inputs, SpecList& outputs) {
  outputs.push_back(spec_following(inputs[0], selected_shape(inputs[0], inputs[1], options.axis)));
}

void infer_index_add(const IndexAdd& options, Specs inputs, SpecList& outputs) {
  require_summable(inputs[0], inputs[2]);
  require_shape("source", inputs[2], selected_shape(inputs[0], inputs[1], options.axis));
  require(
      is_floating(inputs[0].dtype) || (options.alpha == std::trunc(options.alpha) && std::abs(options.alpha) < 0x1p31),
      "alpha is {}, but for {} it must be an integer of 32 bits", options.alpha, inputs[0].dtype);
  outputs.push_back(spec_like(inputs[0]));
}

/// Calls `visit` with each index of `shape`, and the place in inputs[0] that the indices in inputs[1] send it to. They
/// have that shape, or are a vector along the axis.
template <class Visit>
void for_each_indexed(Index given_axis, Arrays inputs, const Dims& shape, const Visit& visit) {
  const int axis = checked_axis(given_axis, shape.size());
  const Array& indices = inputs[1];
  check_index_array(indices, inputs[0].shape[axis]);
  for_each_index(shape, [&](const Dims& index) {
    Dims place = index;
    place[axis] = static_cast<Index>(indices.shape.size() == 1 ? indices[index[axis]] : indices.at(index));
    visit(index, place);
  });
}

template <class Options>
void gather_reference(const Options& options, Arrays inputs, Arrays outputs) {
  for_each_indexed(options.axis, inputs, outputs[0].shape,
                   [&](const Dims& index, const Dims& place) { outputs[0].at(index) = inputs[0].at(place); });
}

void add_at_indices(Index axis, double alpha, const Dims& shape, Arrays inputs, Array& output) {
  output.values = inputs[0].values;
  for_each_indexed(axis, inputs, shape,
                   [&](const Dims& index, const Dims& place) { output.at(place) += alpha * inputs[2].at(index); });
}

void index_add_magnitude(const IndexAdd& options, Arrays inputs, Arrays outputs) {
  for (Array& input : inputs) {
    for (double& value : input.values) value = std::abs(value);
  }
  add_at_indices(options.axis, std::abs(options.alpha), inputs[2].shape, inputs, outputs[0]);
}

/// The gradient of an op that reads at indices, which `Adjoint` adds at them.
template <class Options, class Adjoint>
std::vector<Tensor> gather_gradient(const Options& options, const GradientContext& context) {
  const Tensor dx = full_like(context.inputs[0], 0);
  call(Adjoint{options.axis}, {dx, context.inputs[1], context.grad_outputs[0]}, {dx});
  return {dx, Tensor()};
}

std::vector<Tensor> scatter_add_gradient(const ScatterAdd& options, const GradientContext& context) {
  const Tensor& dy = context.grad_outputs[0];
  std::vector<Tensor> gradients{dy, Tensor(), Tensor()};
  if (!context.wanted[2]) return gradients;
  gradients[2] = gather(dy, context.inputs[1], {options.axis});
  // What lies beyond the indices is never read.
  Dims rest = context.inputs[2].shape();
  if (rest == gradients[2].shape()) return gradients;
  for (int axis = 0; axis < rest.size(); ++axis) rest[axis] = Size(rest[axis]) - gradients[2].size(axis);
  gradients[2] = pad(gradients[2], {.padding_end = rest});
  return gradients;
}

std::vector<Tensor> index_add_gradient(const IndexAdd& options, const GradientContext& context) {
  const Tensor& dy = context.grad_outputs[0];
  std::vector<Tensor> gradients{dy, Tensor(), Tensor()};
  if (!context.wanted[2]) return gradients;
  gradients[2] = index_select(dy, context.inputs[1], {options.axis});
  if (options.alpha != 1) gradients[2] = scale(gradients[2], Scale{options.alpha});
  return gradients;
}

std::vector<Sample> gather_samples() {
  return {
      {Gather{}, {{Dims{5, 3}}, indices_below(5, {0, 3})}},
      {Gather{}, {{Dims{9}}, indices_below(9, {37}, DType::i32)}},
      {Gather{1}, {{Dims{40, 10}}, indices_below(10, {40, 1})}},
      {Gather{1}, {{Dims{3, 6, 21}}, indices_below(6, {2, 9, 19})}},
      {Gather{-1}, {movable_values(DType::u8, {4, 30}), indices_below(30, {4, 11})}},
  };
}

std::vector<Sample> scatter_add_samples() {
  const auto sample = [](Index axis, const Dims& shape, const Dims& indexed, DType dtype = DType::f32) {
    return Sample{ScatterAdd{axis},
                  {movable_values(dtype, shape), indices_below(shape[static_cast<int>(axis)], indexed),
                   movable_values(dtype, indexed)}};
  };
  return {
      sample(0, {5, 3}, {0, 3}),
      sample(1, {40, 10}, {40, 1}),
      sample(0, {7, 19}, {9, 19}),
      sample(0, {7, 5}, {300, 4}),
      sample(0, {2500}, {270}),
      sample(0, {6}, {50}, DType::i64),
      {ScatterAdd{-2}, {{Dims{3, 6, 21}}, indices_below(6, {2, 9, 19}, DType::i32), {Dims{4, 10, 19}}}},
  };
}

std::vector<Sample> index_select_samples() {
  return {
      {IndexSelect{}, {{Dims{5, 3}}, indices_below(5, 0)}},
      {IndexSelect{}, {{Dims{9, 37}}, indices_below(9, 13)}},
      {IndexSelect{1}, {{Dims{2, 7, 3, 5}}, indices_below(7, 20, DType::i32)}},
      {IndexSelect{-1}, {movable_values(DType::bf16, {4, 30}), indices_below(30, 11)}},
  };
}

std::vector<Sample> index_add_samples() {
  return {
      {IndexAdd{}, {{Dims{5, 19}}, indices_below(5, 0), {Dims{0, 19}}}},
      {IndexAdd{0, -0.5}, {{Dims{9, 150}}, indices_below(9, 13), {Dims{13, 150}}}},
      {IndexAdd{1}, {{Dims{2, 2, 9}}, indices_below(2, 300, DType::i32), {Dims{2, 300, 9}}}},
      {IndexAdd{-1, 2}, {{Dims{4, 30}}, indices_below(30, 11), {Dims{4, 11}}}},
      {IndexAdd{0, -3}, {movable_values(DType::i32, {4, 9}), indices_below(4, 7), movable_values(DType::i32, {7, 9})}},
  };
}

/// `Vector` says whether the indices are one, and `Adds` whether there is a source.
template <class Options, bool Vector, bool Adds>
Sample random_indexing_sample(Random& random) {
  const Dims shape = random_movable_shape(random, 1, 4);
  const Options options{random.integer(-shape.size(), shape.size() - 1)};
  const int axis = checked_axis(options.axis, shape.size());
  Dims indexed = shape;
  for (Index& size : indexed) size = Vector || random.chance(0.7) ? size : random.integer(1, size);
  indexed[axis] = random.integer(1, 12);
  const DType dtype =
      Adds ? random.pick({DType::f32, DType::f32, DType::f32, DType::i32, DType::i64}) : random_movable_dtype(random);
  const DType index_type = random.pick({DType::i32, DType::i64});
  Sample sample{
      options,
      {movable_values(dtype, shape), indices_below(shape[axis], Vector ? indexed[axis] : indexed, index_type)}};
  if (Adds) sample.inputs.push_back(movable_values(dtype, indexed));
  return sample;
}

constexpr std::string_view indexed_axis_doc =
    "The axis that the indices count along. A negative one counts from the end.";
constexpr std::string_view summable_doc = "Of a floating-point type, or i32 or i64, which wrap around.";

}  // namespace

void fail_index(const Dims& position, Index index, Index size) {
  fail(ErrorCode::invalid_data, "indices{} is {}, but must be at least 0 and below {}", position, index, size);
}

void check_index_array(const Array& indices, Index size) {
  for (Index i = 0; i < indices.size(); ++i) {
    if (indices[i] >= 0 && indices[i] < static_cast<double>(size)) continue;
    Index index = 0;
    store_element(&index, DType::i64, 0, indices[i]);
    fail_index(unravel(i, indices.shape), index, size);
  }
}

OpRecord gather_record() {
  return make_record(Definition<Gather>{
      .doc = "For axis 1: y[i][j][k] = x[i][indices[i][j][k]][k]. An index out of range is an error. Its gradient is "
             "scatter_add into zeros.",
      .inputs = {{"input", "Any type and shape."},
                 {"indices", "i32 or i64, of the input's rank, and no longer than it on the other axes."}},
      .outputs = {{"output", "In the shape of the indices and the layout of the input."}},
      .options = {{"axis", &Gather::axis, indexed_axis_doc}},
      .infer = infer_gather,
      .reference = gather_reference<Gather>,
      .gradient = gather_gradient<Gather, ScatterAdd>,
      .flops = [](const Gather&, Specs, Specs) { return 0.0; },
      .samples = gather_samples,
      .random_sample = random_indexing_sample<Gather, false, false>,
  });
}

OpRecord scatter_add_record() {
  return make_record(Definition<ScatterAdd>{
      .doc = "y = x, and then for axis 1: y[i][indices[i][j][k]][k] += source[i][j][k]. An index out of range is an "
             "error, which in place leaves the input as it was.",
      .inputs = {{"input", summable_doc},
                 {"indices",
                  "i32 or i64, of the input's rank, and no longer than it on the other axes. They may repeat."},
                 {"source", "Of the input's type, and at least as long as the indices on each axis."}},
      .outputs = {{"output", "Like the input, which it may be."}},
      .options = {{"axis", &ScatterAdd::axis, indexed_axis_doc}},
      .traits = {.in_place_inputs = 1, .multilinear = true},
      .infer = infer_scatter_add,
      .reference = [](const ScatterAdd& options, Arrays inputs,
                      Arrays outputs) { add_at_indices(options.axis, 1, inputs[1].shape, inputs, outputs[0]); },
      .gradient = scatter_add_gradient,
      .samples = scatter_add_samples,
      .random_sample = random_indexing_sample<ScatterAdd, false, true>,
  });
}

OpRecord index_select_record() {
  return make_record(Definition<IndexSelect>{
      .doc = "For axis 1: y[i][j][k] = x[i][indices[j]][k]. An index out of range is an error. Its gradient is "
             "index_add into zeros.",
      .inputs = {{"input", "Any type and shape."}, {"indices", "A vector of i32 or i64."}},
      .outputs = {{"output", "Like the input, but as long on the axis as the indices."}},
      .options = {{"axis", &IndexSelect::axis, indexed_axis_doc}},
      .infer = infer_index_select,
      .reference = gather_reference<IndexSelect>,
      .gradient = gather_gradient<IndexSelect, IndexAdd>,
      .flops = [](const IndexSelect&, Specs, Specs) { return 0.0; },
      .samples = index_select_samples,
      .random_sample = random_indexing_sample<IndexSelect, true, false>,
  });
}

OpRecord index_add_record() {
  return make_record(Definition<IndexAdd>{
      .doc = "y = x, and then for axis 1: y[i][indices[j]][k] += alpha · source[i][j][k]. An index out of range is an "
             "error, which in place leaves the input as it was.",
      .inputs = {{"input", summable_doc},
                 {"indices", "A vector of i32 or i64. They may repeat."},
                 {"source", "Like the input, but as long on the axis as the indices."}},
      .outputs = {{"output", "Like the input, which it may be."}},
      .options = {{"axis", &IndexAdd::axis, indexed_axis_doc},
                  {"alpha", &IndexAdd::alpha, "The factor of the source, which for integers is an integer."}},
      .traits = {.in_place_inputs = 1},
      .infer = infer_index_add,
      .reference =
          [](const IndexAdd& options, Arrays inputs, Arrays outputs) {
            add_at_indices(options.axis, options.alpha, inputs[2].shape, inputs, outputs[0]);
          },
      .magnitude = index_add_magnitude,
      .gradient = index_add_gradient,
      .samples = index_add_samples,
      .random_sample = random_indexing_sample<IndexAdd, true, true>,
  });
}

}  // namespace ranvier::detail
