// Copy, fill, concat and split.
#include "ops/movement.hpp"
#include "ops/open_sizes.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/element.hpp"
#include "ops/definition.hpp"

namespace ranvier::detail {

/// A list of integers that may be longer than Dims can be.
template <>
void OptionCodec<std::vector<Index>>::describe(OptionSchema& schema) {
  schema.type = OptionType::integers;
}

namespace {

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
      {Copy{Layout::channels_last}, {movable_values(DType::u8, {2, 3, 9, 11})}},
      {Copy{Layout::contiguous}, {movable_values(DType::bf16, {2, 19, 3, 4, 5})}},
      {Copy{Layout::channels_last}, {movable_values(DType::i8, {1, 41, 5, 7})}},
      {Copy{Layout::channels_last}, {movable_values(DType::f64, {1, 13, 2, 9})}},
      {Copy{}, {movable_values(DType::i64, {5, 13})}},
  };
}

Sample random_copy_sample(Random& random) {
  const Dims shape = random_movable_shape(random);
  Copy options;
  if (shape.size() > 2 && random.chance(0.8)) options.layout = random.pick({Layout::contiguous, Layout::channels_last});
  return {options, {movable_values(random_movable_dtype(random), shape)}};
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
  outputs.push_back(spec_following(*model, shape));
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
    const Index stop = Size(start) + context.inputs[i].size(axis);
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
      {Concat{.axis = 1}, {movable_values(DType::i64, {3, 2}), movable_values(DType::i64, {3, 9})}},
  };
}

Sample random_concat_sample(Random& random) {
  Dims shape = random_movable_shape(random);
  const DType dtype = random_movable_dtype(random);
  const Index axis = random.integer(-shape.size(), shape.size() - 1);
  Sample sample{Concat{axis}, {}};
  for (Index i = random.integer(1, 5); i > 0; --i) {
    shape[checked_axis(axis, shape.size())] = random.integer(0, 18);
    sample.inputs.push_back(movable_values(dtype, shape));
  }
  return sample;
}

void infer_split(const Split& options, Specs inputs, SpecList& outputs) {
  // Each part is a tensor of its own, so a count far beyond any model's is a mistake that would exhaust the memory.
  constexpr Index most_parts = 1 << 20;
  const TensorSpec& input = inputs[0];
  const int axis = checked_axis(options.axis, input.rank());
  const Index length = input.shape[axis];
  require(options.sizes.empty() != (options.parts == 0), "expects either sizes or parts, but was given {}",
          options.parts == 0 ? "neither" : "both");
  require(options.parts >= 0 && options.parts <= most_parts, "parts is {}, but must be from 1 to {}", options.parts,
          most_parts);
  Dims shape = input.shape;
  const auto add_part = [&](Index size) {
    shape[axis] = size;
    outputs.push_back(spec_following(input, shape));
  };
  for (Index part = 0; part < options.parts; ++part) {
    const Range range = block_of(length, ceil_div(length, options.parts), part);
    add_part(length == open_dim ? open_dim : std::max<Index>(range.size(), 0));
  }
  Index total = 0;
  for (const Index size : options.sizes) {
    require(size >= 0, "sizes hold {}, but must not be negative", size);
    total = checked_add(total, size);
    add_part(size);
  }
  require(options.sizes.empty() || may_equal(total, length), "sizes add up to {}, but input {} has {} on axis {}",
          total, input.shape, length, axis);
}

void split_reference(const Split& options, Arrays inputs, Arrays outputs) {
  const int axis = checked_axis(options.axis, inputs[0].shape.size());
  Index start = 0;
  for (Array& output : outputs) {
    for_each_index(output.shape, [&](const Dims& index) {
      Dims place = index;
      place[axis] += start;
      output.at(index) = inputs[0].at(place);
    });
    start += output.shape[axis];
  }
}

std::vector<Tensor> split_gradient(const Split& options, const GradientContext& context) {
  std::vector<Tensor> parts(context.grad_outputs.begin(), context.grad_outputs.end());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i].defined()) parts[i] = full_like(context.outputs[i], 0);
  }
  return {concat(parts, {options.axis})};
}

std::vector<Sample> split_samples() {
  return {
      {Split{.parts = 1}, {{Dims{5}}}},
      {Split{.axis = -1, .parts = 3}, {{Dims{2, 5, 51}}}},
      {Split{.axis = 1, .parts = 4}, {{Dims{3, 5}}}},
      {Split{.axis = 1, .sizes = {1, 0, 20, 3}}, {{Dims{2, 24, 3, 5}}}},
      {Split{.sizes = {1, 2, 1, 2, 1, 2, 1, 2, 1, 2}}, {movable_values(DType::i16, {15, 3})}},
  };
}

Sample random_split_sample(Random& random) {
  Dims shape = random_movable_shape(random);
  Split options{.axis = random.integer(-shape.size(), shape.size() - 1)};
  if (random.chance()) {
    options.parts = random.integer(1, 4);
  } else {
    for (Index i = random.integer(1, 4); i > 0; --i) options.sizes.push_back(random.integer(0, 9));
    shape[checked_axis(options.axis, shape.size())] = std::reduce(options.sizes.begin(), options.sizes.end());
  }
  return {options, {movable_values(random_movable_dtype(random), shape)}};
}

std::vector<Sample> full_like_samples() {
  return {
      {FullLike{}, {{Dims{}}}},
      {FullLike{}, {{Dims{3, 700}}}},
      {FullLike{-std::numeric_limits<double>::infinity()}, {{Dims{2, 19, 3}}}},
      {FullLike{300.5}, {movable_values(DType::u8, {70})}},
  };
}

Sample random_full_like_sample(Random& random) {
  const Dims shape = random_movable_shape(random);
  return {FullLike{random.real(-3, 3)}, {movable_values(random_movable_dtype(random), shape)}};
}

}  // namespace

TensorSpec spec_following(const TensorSpec& model, const Dims& shape) {
  // Rows of height 1 that become an image must give channels-last, which their memory order alone does not say.
  const bool channels_last = has_layout(model, Layout::channels_last) && !has_layout(model, Layout::contiguous);
  return channels_last ? spec_in(Layout::channels_last, model.dtype, shape) : spec_like(model, model.dtype, shape);
}

SampleInput movable_values(DType dtype, const Dims& shape) {
  if (is_floating(dtype)) return {shape, dtype};
  return {shape, dtype, 0, dtype == DType::boolean ? 1.0 : 127.0};
}

DType random_movable_dtype(Random& random) {
  if (random.chance()) return DType::f32;
  return random.pick(
      {DType::f64, DType::f16, DType::bf16, DType::i8, DType::u8, DType::i16, DType::i32, DType::i64, DType::boolean});
}

Dims random_movable_shape(Random& random, Index least_rank, Index most_rank) {
  Dims shape;
  const Index rank = random.integer(least_rank, most_rank);
  for (Index axis = 0; axis < rank; ++axis) shape.push_back(random.integer(1, axis == 1 ? 36 : rank > 3 ? 4 : 9));
  return shape;
}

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

OpRecord split_record() {
  return make_record(Definition<Split>{
      .doc = "Cuts a tensor along one axis into copies of its parts. It takes either sizes or parts.",
      .inputs = {{"input", "Any type and shape."}},
      .outputs = {{.name = "outputs", .doc = "One for each part, in the input's layout.", .list = true}},
      .options = {{"axis", &Split::axis, "The axis to cut. A negative one counts from the end."},
                  {"sizes", &Split::sizes, "The length of each part. They add up to that of the axis."},
                  {"parts", &Split::parts,
                   "How many parts there are, each as long as the axis divided by this and rounded up, or as what is "
                   "left."}},
      .traits = {.differentiable_outputs = std::numeric_limits<std::size_t>::max()},
      .infer = infer_split,
      .reference = split_reference,
      .gradient = split_gradient,
      .flops = [](const Split&, Specs, Specs) { return 0.0; },
      .samples = split_samples,
      .random_sample = random_split_sample,
  });
}

OpRecord full_like_record() {
  return make_record(Definition<FullLike>{
      .doc = "One value throughout. With the input as its output, it fills a tensor in place.",
      .inputs = {{.name = "input", .doc = "It gives only the type, the shape and the layout.", .shape_only = true}},
      .outputs = {{"output", "Like the input."}},
      .options = {{"value", &FullLike::value, "It is rounded to the nearest that the type holds."}},
      .infer = [](const FullLike&, Specs inputs, SpecList& outputs) { outputs.push_back(spec_like(inputs[0])); },
      .reference = [](const FullLike& options, Arrays,
                      Arrays outputs) { std::ranges::fill(outputs[0].values, options.value); },
      .flops = [](const FullLike&, Specs, Specs) { return 0.0; },
      .samples = full_like_samples,
      .random_sample = random_full_like_sample,
  });
}

}  // namespace ranvier::detail
