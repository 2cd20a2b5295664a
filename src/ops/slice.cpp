// Reading and writing a window of a tensor.
#include <algorithm>
#include <limits>

#include "base/axis_slice.hpp"
#include "ops/definition.hpp"
#include "ops/movement.hpp"
#include "ops/open_sizes.hpp"

namespace ranvier::detail {
namespace {

void check_offsets_spec(const TensorSpec& offsets, const SliceWindow& window, const Dims& shape) {
  if (!offsets.defined()) return;
  require_dtype("offsets", offsets, {DType::i32, DType::i64});
  const Index count = window.axes.size();
  require(offsets.rank() <= 2 && may_equal(offsets.rank() == 0 ? 1 : offsets.shape.back(), count),
          "offsets have shape {}, but must have a value for each of the axes {}, or a row of them for each sample",
          offsets.shape, window.axes);
  if (offsets.rank() < 2) return;
  require(!shape.empty() && std::ranges::count(window.axes, 0) == 0,
          "offsets {} have a row for each sample, so there must be an axis 0 that is not sliced", offsets.shape);
  require_shape("offsets", offsets, {shape[0], count});
}

void infer_slice(const Slice& options, Specs inputs, SpecList& outputs) {
  const SliceWindow window = slice_window(options, inputs[0].shape, nullptr);
  check_offsets_spec(inputs[1], window, inputs[0].shape);
  outputs.push_back(spec_following(inputs[0], window.shape));
}

void check_written_window(const Slice& options, std::string_view name, Specs inputs) {
  require_same_dtype("source", inputs[1], name, inputs[0]);
  check_offsets_spec(inputs[2], slice_window(options, inputs[0].shape, &inputs[1].shape), inputs[0].shape);
}

/// Calls `visit` with each index of the window and its place in a tensor of this shape.
template <class Visit>
void for_each_in_window(const SliceWindow& window, const Dims& shape, const Array& offsets, const Visit& visit) {
  for_each_index(window.shape, [&](const Dims& index) {
    Dims place = window.first;
    for (int axis = 0; axis < shape.size(); ++axis) place[axis] += index[axis] * window.steps[axis];
    for (int i = 0; offsets.defined() && i < window.axes.size(); ++i) {
      const Index position = offsets.shape.size() == 2 ? index[0] * window.axes.size() + i : i;
      const auto offset = static_cast<Index>(std::clamp(offsets[position], -0x1p62, 0x1p62));
      check_slice_offset(window, shape, i, offset, unravel(position, offsets.shape));
      place[static_cast<int>(window.axes[i])] += offset;
    }
    visit(index, place);
  });
}

void slice_reference(const Slice& options, Arrays inputs, Arrays outputs) {
  for_each_in_window(slice_window(options, inputs[0].shape, nullptr), inputs[0].shape, inputs[1],
                     [&](const Dims& index, const Dims& place) { outputs[0].at(index) = inputs[0].at(place); });
}

void write_window(const Slice& options, Arrays inputs, Array& target) {
  for_each_in_window(slice_window(options, target.shape, &inputs[1].shape), target.shape, inputs[2],
                     [&](const Dims& index, const Dims& place) { target.at(place) = inputs[1].at(index); });
}

std::vector<Tensor> slice_gradient(const Slice& options, const GradientContext& context) {
  const Tensor dx = full_like(context.inputs[0], 0);
  call(SliceScatter{options.axes, options.starts, options.stops, options.steps},
       {dx, context.grad_outputs[0], context.inputs[1]}, {dx});
  return {dx, Tensor()};
}

/// The options that read the very window which `options` write `source` into.
Slice with_stops(Slice options, const Dims& shape, const Dims& source) {
  if (!options.stops.empty()) return options;
  const SliceWindow window = slice_window(options, shape, &source);
  for (const Index sliced : window.axes) {
    const auto axis = static_cast<int>(sliced);
    const Index stop = window.first[axis] + window.shape[axis] * window.steps[axis];
    options.stops.push_back(stop < 0 ? std::numeric_limits<Index>::min() : stop);
  }
  return options;
}

std::vector<Tensor> slice_scatter_gradient(const SliceScatter& options, const GradientContext& context) {
  const Tensor& dy = context.grad_outputs[0];
  const Tensor& source = context.inputs[1];
  const Tensor& offsets = context.inputs[2];
  std::vector<Tensor> gradients(3);
  if (context.wanted[0]) gradients[0] = slice_scatter(dy, full_like(source, 0), offsets, options);
  if (!context.wanted[1]) return gradients;
  const int moved = options.axes.empty() ? std::max(options.starts.size(), options.steps.size()) : options.axes.size();
  for (int i = 0; options.stops.empty() && i < (moved > 0 ? moved : dy.rank()); ++i) {
    const auto axis = static_cast<int>(options.axes.empty() ? i : options.axes[i]);
    for (const Tensor* tensor : {&dy, &source}) known_size(tensor->size(axis), "without stops, the length of an axis");
  }
  gradients[1] = slice(dy, offsets, with_stops(as_slice(options), dy.shape(), source.shape()));
  return gradients;
}

struct SliceProblem {
  Slice options;
  SampleInput input;
  SampleInput offsets = absent_input;
};

std::vector<SliceProblem> slice_problems() {
  return {
      {{}, {Dims{}}},
      {{.starts = 3, .stops = 2}, {Dims{5, 2}}},
      {{.starts = {1, -20}, .stops = {100, -1}}, {Dims{3, 23, 5}}},
      {{.axes = -1, .steps = -1}, {Dims{3, 37}}},
      {{.axes = {3, 2}, .starts = {1, 0}, .steps = {2, 2}}, {Dims{1, 3, 5, 70}}},
      {{.axes = 1, .starts = 140, .stops = -200, .steps = -3}, movable_values(DType::u8, {2, 150})},
      {{.axes = 2, .stops = 1}, {Dims{2, 3, 9, 16}}, {Dims{}, DType::i64, 0, 8}},
      {{.axes = 2, .stops = 2}, {Dims{3, 2, 9, 5}}, {Dims{3, 1}, DType::i32, 0, 7}},
      {{.axes = {2, 1}, .starts = {6, 2}, .stops = {1, 5}, .steps = {-2, 1}},
       {Dims{2, 7, 9}},
       {Dims{2}, DType::i32, -2, 2}},
  };
}

SliceProblem random_slice_problem(Random& random) {
  const Dims shape = random_movable_shape(random);
  Slice options;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (random.chance(0.4)) continue;
    const Index step = random.pick({1, 1, 1, 2, 3, -1, -2});
    const Index low = random.integer(0, shape[axis] / 3);
    const Index high = random.integer(shape[axis] / 2, shape[axis] + 1);
    options.axes.push_back(axis - random.pick({0, shape.size()}));
    options.starts.push_back(step > 0 ? low : high);
    options.stops.push_back(step > 0 ? high : low - shape[axis] - 1);
    options.steps.push_back(step);
  }
  return {options, movable_values(random_movable_dtype(random), shape)};
}

template <class Options>
Sample slice_sample(const SliceProblem& problem) {
  const Slice& given = problem.options;
  Sample sample{Options{given.axes, given.starts, given.stops, given.steps}, {problem.input}};
  if constexpr (!std::is_same_v<Options, Slice>) {
    sample.inputs.push_back(
        movable_values(problem.input.dtype, slice_window(given, problem.input.shape, nullptr).shape));
    // Offsets are mostly given without stops.
    if (problem.offsets.dtype != DType::none) sample.op = Options{given.axes, given.starts, {}, given.steps};
  }
  sample.inputs.push_back(problem.offsets);
  return sample;
}

/// What the three ops share.
template <class Options>
OpRecord window_record(Definition<Options> definition) {
  definition.inputs.push_back(
      {.name = "offsets",
       .doc = "i32 or i64, read when the op runs. They move the window along the sliced axes: one value per axis, or "
              "[N,axes] to move each sample of axis 0 by its own. A window that leaves the tensor is an error.",
       .optional = true});
  definition.options = {
      {"axes", &Options::axes, "The axes to slice; by default the first ones, as many as the other lists have values."},
      {"starts", &Options::starts, "The first index on each axis. A negative one counts from the end."},
      {"stops", &Options::stops, "The index before which each axis stops. Both ends are clamped, as in Python."},
      {"steps", &Options::steps, "The step along each axis, which may be negative; by default 1."}};
  definition.flops = [](const Options&, Specs, Specs) { return 0.0; };
  definition.samples = [] {
    std::vector<Sample> samples;
    for (const SliceProblem& problem : slice_problems()) samples.push_back(slice_sample<Options>(problem));
    return samples;
  };
  definition.random_sample = [](Random& random) { return slice_sample<Options>(random_slice_problem(random)); };
  return make_record(definition);
}

Dims sliced_axes(const Slice& options, int rank) {
  Dims axes = options.axes;
  if (axes.empty()) {
    const int count = std::max({options.starts.size(), options.stops.size(), options.steps.size()});
    for (int axis = 0; axis < count; ++axis) axes.push_back(axis);
  }
  checked_axes(axes, rank);
  for (Index& axis : axes) axis = checked_axis(axis, rank);
  const auto check = [&](std::string_view name, const Dims& values) {
    require(values.empty() || values.size() == axes.size(), "{} are {}, but must be one for each of the axes {}", name,
            values, axes);
  };
  check("starts", options.starts);
  check("stops", options.stops);
  check("steps", options.steps);
  require(std::ranges::count(options.steps, 0) == 0, "steps are {}, but none may be 0", options.steps);
  return axes;
}

}  // namespace

SliceWindow slice_window(const Slice& options, const Dims& shape, const Dims* source) {
  const int rank = shape.size();
  SliceWindow window{sliced_axes(options, rank), Dims::filled(rank, 0), Dims::filled(rank, 1), shape};
  if (source) require(source->size() == rank, "source {} must have as many axes as {}", *source, shape);
  for (int i = 0; i < window.axes.size(); ++i) {
    const auto axis = static_cast<int>(window.axes[i]);
    const Index length = shape[axis];
    if (length == open_dim) continue;
    const auto end = [&](const Dims& ends) { return ends.empty() ? std::nullopt : std::optional(ends[i]); };
    auto [first, step, count] =
        slice_axis(length, end(options.starts), end(options.stops), options.steps.empty() ? 1 : options.steps[i]);
    if (source && options.stops.empty()) count = std::min(count, (*source)[axis]);
    window.first[axis] = first;
    window.steps[axis] = step;
    window.shape[axis] = count;
  }
  if (source) {
    require(may_equal(*source, window.shape), "source has shape {}, but the window of {} has {}", *source, shape,
            window.shape);
  }
  return window;
}

void check_slice_offset(const SliceWindow& window, const Dims& shape, int number, Index offset, const Dims& position) {
  const auto axis = static_cast<int>(window.axes[number]);
  const Index first = window.first[axis];
  const Index last = first + (window.shape[axis] - 1) * window.steps[axis];
  const Index least = -std::min(first, last);
  const Index most = shape[axis] - 1 - std::max(first, last);
  if (offset >= least && offset <= most) return;
  fail(ErrorCode::invalid_data, "offsets{} is {}, but must be from {} to {} to keep the window within axis {} of {}",
       position, offset, least, most, axis, shape);
}

OpRecord slice_record() {
  return window_record<Slice>({
      .doc = "A copy of the window that Python's start:stop:step selects along some axes.",
      .inputs = {{"input", "Any type and shape."}},
      .outputs = {{"output", "The window, in the input's layout."}},
      .infer = infer_slice,
      .reference = slice_reference,
      .gradient = slice_gradient,
  });
}

OpRecord slice_assign_record() {
  return window_record<SliceAssign>({
      .doc = "Writes a tensor into a window of another, in place. The window is that of slice, except that without "
             "stops it is as long as the source. With a cache's length as the offset, it appends to the cache.",
      .inputs = {{.name = "destination", .doc = "Any type and shape.", .mutated = true},
                 {"source", "Of the destination's type and the window's shape."}},
      .outputs = {},
      .infer = [](const SliceAssign& options, Specs inputs,
                  SpecList&) { check_written_window(as_slice(options), "destination", inputs); },
      .reference = [](const SliceAssign& options, Arrays inputs,
                      Arrays) { write_window(as_slice(options), inputs, inputs[0]); },
  });
}

OpRecord slice_scatter_record() {
  return window_record<SliceScatter>({
      .doc = "slice_assign into a copy of the input. Into zeros, it is the gradient of slice.",
      .inputs = {{"input", "Any type and shape."}, {"source", "Of the input's type and the window's shape."}},
      .outputs = {{"output", "Like the input, which it may be."}},
      .traits = {.in_place_inputs = 1},
      .infer =
          [](const SliceScatter& options, Specs inputs, SpecList& outputs) {
            check_written_window(as_slice(options), "input", inputs);
            outputs.push_back(spec_like(inputs[0]));
          },
      .reference =
          [](const SliceScatter& options, Arrays inputs, Arrays outputs) {
            outputs[0].values = inputs[0].values;
            write_window(as_slice(options), inputs, outputs[0]);
          },
      .gradient = slice_scatter_gradient,
  });
}

}  // namespace ranvier::detail
