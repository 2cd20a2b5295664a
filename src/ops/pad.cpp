#include <algorithm>
#include <optional>

#include "ops/definition.hpp"
#include "ops/movement.hpp"

namespace ranvier::detail {

template <>
std::vector<std::string_view> enumerator_names<PadMode>() {
  return {"constant", "reflect", "replicate", "circular"};
}

namespace {

void check_padded_axis(PadMode mode, const Dims& shape, int axis, Index before, Index after) {
  const Index size = shape[axis];
  require(size + before + after >= 0, "padding {} and {} would crop more than all of axis {} of input {}", before,
          after, axis, shape);
  const Index longest = std::max(before, after);
  if (longest <= 0 || mode == PadMode::constant) return;
  require(size > 0, "axis {} of input {} is empty, so it can only be padded with a constant", axis, shape);
  if (mode == PadMode::replicate) return;
  const Index most = mode == PadMode::reflect ? size - 1 : size + std::min({before, after, Index{0}});
  require(longest <= most, "axis {} of input {} is padded by {}, but {} padding can be at most {}", axis, shape,
          longest, mode == PadMode::reflect ? "reflect" : "circular", most);
}

Dims padded_shape(const Pad& options, Dims shape) {
  const PadAmounts amounts = pad_amounts(options, shape);
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != open_dim) shape[axis] += amounts.before[axis] + amounts.after[axis];
  }
  return shape;
}

/// The index of the input that an index of the output copies, unless it holds the constant.
std::optional<Dims> padded_from(PadMode mode, const PadAmounts& amounts, const Dims& shape, Dims index) {
  for (int axis = 0; axis < shape.size(); ++axis) {
    Index& place = index[axis];
    place -= amounts.before[axis];
    const Index size = shape[axis];
    if (place >= 0 && place < size) continue;
    const Index kept = size + std::min({amounts.before[axis], amounts.after[axis], Index{0}});
    switch (mode) {
      case PadMode::constant: return std::nullopt;
      case PadMode::reflect: place = place < 0 ? -place : 2 * (size - 1) - place; break;
      case PadMode::replicate: place = place < 0 ? 0 : size - 1; break;
      case PadMode::circular: place += place < 0 ? kept : -kept; break;
    }
  }
  return index;
}

void pad_reference(const Pad& options, Arrays inputs, Arrays outputs) {
  const PadAmounts amounts = pad_amounts(options, inputs[0].shape);
  for_each_index(outputs[0].shape, [&](const Dims& index) {
    const std::optional<Dims> from = padded_from(options.mode, amounts, inputs[0].shape, index);
    outputs[0].at(index) = from ? inputs[0].at(*from) : options.value;
  });
}

void infer_pad_backward(const PadBackward& options, Specs inputs, SpecList& outputs) {
  require_floating("grad_output", inputs[0]);
  require_same_dtype("input", inputs[1], "grad_output", inputs[0]);
  require_shape("grad_output", inputs[0], padded_shape(options.forward, inputs[1].shape));
  outputs.push_back(spec_like(inputs[1]));
}

void pad_backward_reference(const PadBackward& options, Arrays inputs, Arrays outputs) {
  const PadAmounts amounts = pad_amounts(options.forward, outputs[0].shape);
  for_each_index(inputs[0].shape, [&](const Dims& index) {
    const std::optional<Dims> from = padded_from(options.forward.mode, amounts, outputs[0].shape, index);
    if (from) outputs[0].at(*from) += inputs[0].at(index);
  });
}

std::vector<Sample> pad_samples() {
  using enum PadMode;
  return {
      {Pad{.padding = 2, .value = 7}, {{Dims{3, 0}}}},
      {Pad{.padding = {1, 1}, .value = -0.5}, {{Dims{2, 19, 4, 5}}}},
      {Pad{.padding = {-1, 2}, .padding_end = {3, -4}, .axes = {0, 2}}, {{Dims{3, 2, 23}}}},
      {Pad{.padding = -4, .padding_end = 3}, {{Dims{2, 3}}}},
      {Pad{.padding = 3, .axes = {2, 3}, .mode = reflect}, {{Dims{1, 17, 4, 6}}}},
      {Pad{.padding = 20, .padding_end = -15, .mode = reflect}, {{Dims{2, 21}}}},
      {Pad{.padding = {2, 0, 3}, .padding_end = {1, 2, 18}, .mode = replicate}, {{Dims{1, 5, 1, 2, 3}}}},
      {Pad{.padding = {3, -1}, .padding_end = {2, 4}, .mode = circular}, {{Dims{2, 3, 5}}}},
      {Pad{.padding = {1, 2}, .value = 255}, {movable_values(DType::u8, {2, 3, 4, 9})}},
  };
}

Sample random_pad_sample(Random& random) {
  const Dims shape = random_movable_shape(random, 1, 4);
  Pad options{.padding = Dims(), .mode = static_cast<PadMode>(random.integer(0, 3)), .value = 1};
  for (int axis = static_cast<int>(random.integer(0, shape.size() - 1)); axis < shape.size(); ++axis) {
    const Index crop = (shape[axis] - 1) / 3;
    const Index most = std::min<Index>(shape[axis] - 1 - crop, 3);
    options.padding.push_back(random.integer(-crop, most));
    options.padding_end.push_back(random.integer(-crop, most));
  }
  return {options, {movable_values(random_movable_dtype(random), shape)}};
}

Sample pad_backward_sample(const Sample& forward) {
  const Pad& options = options_of<Pad>(forward.op);
  const Dims& shape = forward.inputs[0].shape;
  return {PadBackward{options}, {{padded_shape(options, shape)}, {shape}}};
}

std::vector<Option> pad_options() {
  return {
      {"padding", &Pad::padding, "What is added before each of the axes; one value serves for all."},
      {"padding_end", &Pad::padding_end, "The padding after each axis, where it differs from that before."},
      {"axes", &Pad::axes, "The axes to pad; by default the last ones, in order, as many as the padding has values."},
      {"mode", &Pad::mode,
       "What is put around a b c d: the value; c b | a b c d | c b; a a | a b c d | d d; or c d | a b c d | a b."},
      {"value", &Pad::value, "The constant, which is rounded to the nearest that the type holds."}};
}

}  // namespace

PadAmounts pad_amounts(const Pad& options, const Dims& shape) {
  // No tensor that fits in memory needs more, and sums of such values cannot overflow.
  constexpr Index most = Index{1} << 48;
  require(options.mode >= PadMode::constant && options.mode <= PadMode::circular,
          "mode must be constant, reflect, replicate or circular, but is {}", static_cast<int>(options.mode));
  const Dims& ends = options.padding_end.empty() ? options.padding : options.padding_end;
  Dims axes = options.axes;
  if (axes.empty()) {
    for (int axis = -std::max(options.padding.size(), ends.size()); axis < 0; ++axis) axes.push_back(axis);
  }
  checked_axes(axes, shape.size());
  const auto amount = [&](std::string_view name, const Dims& values, int i) {
    require(values.size() == 1 || values.size() == axes.size(),
            "{} is {}, but must have one value, or one for each of the axes {}", name, values, axes);
    const Index value = values[values.size() == 1 ? 0 : i];
    require(value >= -most && value <= most, "{} is {}, but must be from {} to {}", name, values, -most, most);
    return value;
  };
  PadAmounts amounts{Dims::filled(shape.size(), 0), Dims::filled(shape.size(), 0)};
  for (int i = 0; i < axes.size(); ++i) {
    const int axis = checked_axis(axes[i], shape.size());
    amounts.before[axis] = amount("padding", options.padding, i);
    amounts.after[axis] = amount("padding_end", ends, i);
    if (shape[axis] != open_dim)
      check_padded_axis(options.mode, shape, axis, amounts.before[axis], amounts.after[axis]);
  }
  return amounts;
}

OpRecord pad_record() {
  return make_record(Definition<Pad>{
      .doc = "Lengthens axes at both ends, or crops them where the padding is negative. A reflection is shorter than "
             "its axis. Circular padding repeats what cropping leaves, at most once.",
      .inputs = {{"input", "Any type and shape."}},
      .outputs = {{"output", "In the input's layout."}},
      .options = pad_options(),
      .infer =
          [](const Pad& options, Specs inputs, SpecList& outputs) {
            outputs.push_back(spec_following(inputs[0], padded_shape(options, inputs[0].shape)));
          },
      .reference = pad_reference,
      .gradient =
          [](const Pad& options, const GradientContext& context) {
            return std::vector{pad_backward(context.grad_outputs[0], context.inputs[0], options)};
          },
      .flops = [](const Pad&, Specs, Specs) { return 0.0; },
      .samples = pad_samples,
      .random_sample = random_pad_sample,
  });
}

OpRecord pad_backward_record() {
  return make_record(Definition<PadBackward>{
      .doc = "The gradient of pad: the sum of the gradients of each element's copies.",
      .inputs = {{"grad_output", "In the shape of the padded tensor."},
                 {.name = "input", .doc = "It gives only the result's shape and layout.", .shape_only = true}},
      .outputs = {{"grad_input", "Like the input."}},
      .options = pad_options(),
      .traits = {.multilinear = true},
      .infer = infer_pad_backward,
      .reference = pad_backward_reference,
      .samples =
          [] {
            std::vector<Sample> samples = pad_samples();
            for (Sample& sample : samples) sample = pad_backward_sample(sample);
            return samples;
          },
      .random_sample = [](Random& random) { return pad_backward_sample(random_pad_sample(random)); },
  });
}

}  // namespace ranvier::detail
