#include <ranvier/ops/movement.hpp>
#include "base/element.hpp"
#include "ops/definition.hpp"

namespace ranvier::detail {
namespace {

/// Values that every type of its kind holds.
SampleInput values_of(DType dtype, const Dims& shape) {
  if (is_floating(dtype)) return {shape, dtype};
  return {shape, dtype, 0, dtype == DType::boolean ? 1.0 : 127.0};
}

DType random_dtype(Random& random) {
  if (random.chance()) return DType::f32;
  return random.pick(
      {DType::f64, DType::f16, DType::bf16, DType::i8, DType::u8, DType::i16, DType::i32, DType::i64, DType::boolean});
}

Dims random_shape(Random& random) {
  Dims shape;
  const Index rank = random.integer(1, 5);
  for (Index axis = 0; axis < rank; ++axis) shape.push_back(random.integer(1, axis == 1 ? 40 : 7));
  return shape;
}

void infer_copy(const Copy& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[0];
  const Layout layout = options.layout.value_or(Layout::contiguous);
  require(layout == Layout::contiguous || layout == Layout::channels_last,
          "layout must be contiguous or channels_last, but is {}", static_cast<int>(layout));
  outputs.push_back(options.layout ? spec_in(*options.layout, input.dtype, input.shape) : spec_like(input));
}

std::vector<Sample> copy_samples() {
  return {
      {Copy{}, {{Dims{}}}},
      {Copy{}, {{Dims{2, 0, 3}}}},
      {Copy{Layout::channels_last}, {{Dims{2, 3, 10, 23}}}},
      {Copy{Layout::contiguous}, {{Dims{2, 3, 10, 23}}}},
      {Copy{Layout::channels_last}, {{Dims{1, 64, 7, 7}}}},
      {Copy{Layout::contiguous}, {{Dims{1, 70, 25, 23}}}},
      {Copy{Layout::channels_last}, {values_of(DType::u8, {2, 3, 9, 11})}},
      {Copy{Layout::contiguous}, {values_of(DType::bf16, {2, 19, 3, 4, 5})}},
      {Copy{}, {values_of(DType::i64, {5, 13})}},
  };
}

Sample random_copy_sample(Random& random) {
  const Dims shape = random_shape(random);
  Copy options;
  if (shape.size() > 2 && random.chance(0.8)) options.layout = random.pick({Layout::contiguous, Layout::channels_last});
  return {options, {values_of(random_dtype(random), shape)}};
}

void infer_concat(const Concat& options, Specs inputs, SpecList& outputs) {
  require(!inputs.empty(), "expects at least one input, but was given none");
  const TensorSpec& first = inputs[0];
  const int axis = checked_axis(options.axis, first.rank());
  // An axis of size 1 hides its place in memory, so the input with the fewest of them shows the layout best.
  const auto long_axes = [](const TensorSpec& spec) {
    return std::ranges::count_if(spec.shape, [](Index size) { return size > 1; });
  };
  const TensorSpec* model = &first;
  Dims shape = first.shape;
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    const TensorSpec& input = inputs[i];
    if (input.dtype != first.dtype) {
      fail(ErrorCode::invalid_type, "input {} is {}, but input 0 is {}", i, input.dtype, first.dtype);
    }
    require(input.rank() == first.rank(), "input {} {} must have as many axes as input 0 {}", i, input.shape,
            first.shape);
    for (int a = 0; a < first.rank(); ++a) {
      const Index size = input.shape[a];
      if (a == axis) {
        shape[a] = shape[a] == open_dim || size == open_dim ? open_dim : checked_add(shape[a], size);
        continue;
      }
      require(may_equal(shape[a], size),
              "input {} {} has size {} on axis {}, but those before it have {}; only axis {} may differ", i,
              input.shape, size, a, shape[a], axis);
      if (shape[a] == open_dim) shape[a] = size;
    }
    if (long_axes(input) > long_axes(*model)) model = &input;
  }
  // Rows of height 1 that are joined into an image must give channels-last, which their memory order alone does not
  // say.
  const bool channels_last = has_layout(*model, Layout::channels_last) && !has_layout(*model, Layout::contiguous);
  outputs.push_back(channels_last ? spec_in(Layout::channels_last, first.dtype, shape)
                                  : spec_like(*model, first.dtype, shape));
}

void concat_reference(const Concat& options, Arrays inputs, Arrays outputs) {
  const int axis = checked_axis(options.axis, outputs[0].shape.size());
  Index start = 0;
  for (const Array& input : inputs) {
    for_each_index(input.shape, [&](const Dims& index) {
      Dims place = index;
      place[axis] += start;
      outputs[0].at(place) = input.at(index);
    });
    start += input.shape[axis];
  }
}

std::vector<Tensor> concat_gradient(const Concat& options, const GradientContext& context) {
  const Tensor& dy = context.grad_outputs[0];
  const int axis = checked_axis(options.axis, dy.rank());
  std::vector<Tensor> gradients(context.inputs.size());
  Index start = 0;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const Index stop = start + context.inputs[i].size(axis);
    if (context.wanted[i]) gradients[i] = dy.slice(axis, start, stop);
    start = stop;
  }
  return gradients;
}

std::vector<Sample> concat_samples() {
  return {
      {Concat{}, {{Dims{5}}}},
      {Concat{}, {{Dims{0, 4}}, {Dims{0, 4}}}},
      {Concat{.axis = -1}, {{Dims{3, 17}}, {Dims{3, 0}}, {Dims{3, 1}}}},
      {Concat{.axis = 1}, {{Dims{2, 1, 5, 6}}, {Dims{2, 20, 5, 6}}, {Dims{2, 3, 5, 6}}}},
      {Concat{.axis = 1}, {{Dims{2, 40, 21, 20}}, {Dims{2, 7, 21, 20}}}},
      {Concat{.axis = 2}, std::vector<SampleInput>(11, {Dims{2, 3, 2}})},
      {Concat{.axis = 1}, {values_of(DType::i64, {3, 2}), values_of(DType::i64, {3, 9})}},
  };
}

Sample random_concat_sample(Random& random) {
  Dims shape = random_shape(random);
  const DType dtype = random_dtype(random);
  const Index axis = random.integer(-shape.size(), shape.size() - 1);
  Sample sample{Concat{axis}, {}};
  for (Index i = random.integer(1, 5); i > 0; --i) {
    shape[checked_axis(axis, shape.size())] = random.integer(0, 18);
    sample.inputs.push_back(values_of(dtype, shape));
  }
  return sample;
}

}  // namespace

OpRecord copy_record() {
  return make_record(Definition<Copy>{
      .doc = "y = x, bit for bit, between any two layouts.",
      .inputs = {{"input", "Any type and shape."}},
      .outputs = {{"output", "The input's type and shape."}},
      .options = {{"layout", &Copy::layout, "The layout of an output that is allocated; by default, the input's."}},
      .infer = infer_copy,
      .reference = [](const Copy&, Arrays inputs, Arrays outputs) { outputs[0].values = inputs[0].values; },
      .gradient = [](const Copy&, const GradientContext& context) { return std::vector{context.grad_outputs[0]}; },
      .flops = [](const Copy&, Specs, Specs) { return 0.0; },
      .samples = copy_samples,
      .random_sample = random_copy_sample,
  });
}

OpRecord concat_record() {
  return make_record(Definition<Concat>{
      .doc = "Joins tensors whose shapes differ only along one axis.",
      .inputs = {{.name = "inputs", .doc = "One or more, all of one type. Some may be empty.", .list = true}},
      .outputs = {{"output", "It follows the layout of the inputs."}},
      .options = {{"axis", &Concat::axis, "The axis to join along. A negative one counts from the end."}},
      .infer = infer_concat,
      .reference = concat_reference,
      .gradient = concat_gradient,
      .flops = [](const Concat&, Specs, Specs) { return 0.0; },
      .samples = concat_samples,
      .random_sample = random_concat_sample,
  });
}

}  // namespace ranvier::detail
