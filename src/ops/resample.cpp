// resample and its gradient.
#include "ops/resample.hpp"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "ops/definition.hpp"

namespace ranvier::detail {

template <>
std::vector<std::string_view> enumerator_names<Interpolation>() {
  return {"nearest", "nearest_exact", "linear", "cubic"};
}

namespace {

/// Beyond this, a place would not be exact in f64.
constexpr double largest_resampled_size = 0x1p50;

/// Without a call to the C library, which SSE2 would need.
Index floor_of_place(double place) {
  const auto whole = static_cast<Index>(place);
  return static_cast<double>(whole) > place ? whole - 1 : whole;
}

/// The weight of an input that is `distance`, at most 2, away.
double keys_cubic(double distance) {
  constexpr double a = -0.75;
  return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                       : a * (distance - 1) * (distance - 2) * (distance - 2);
}

/// `scale` is 0 if the size was given.
void place_outputs(ResampleAxis& axis, double scale, bool align_corners) {
  const double from = scale > 0 ? 1 : static_cast<double>(axis.input);
  const double to = scale > 0 ? scale : static_cast<double>(axis.output);
  if (align_corners) {
    axis.step = static_cast<double>(axis.input - 1);
    axis.unit = static_cast<double>(std::max<Index>(axis.output - 1, 1));
    return;
  }
  axis.step = 2 * from;
  axis.start = axis.mode == Interpolation::nearest ? 0 : axis.mode == Interpolation::nearest_exact ? from : from - to;
  axis.unit = 2 * to;
}

Dims resampled_shape(const Resample& options, const Dims& input) {
  const ResampleAxes axes = resample_axes(options, input);
  Dims shape = input;
  for (int axis = 2; axis < input.size(); ++axis) shape[axis] = axes[3 - input.size() + axis].output;
  return shape;
}

void infer_resample(const Resample& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[0];
  require_floating("input", input);
  outputs.push_back(spec_like(input, input.dtype, resampled_shape(options, input.shape)));
}

void infer_resample_backward(const ResampleBackward& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[1];
  require_floating("input", input);
  require_same_dtype("grad_output", inputs[0], "input", input);
  require_shape("grad_output", inputs[0], resampled_shape(options.forward, input.shape));
  outputs.push_back(spec_like(input));
}

/// Resamples one axis after another, or their transposes. With `Absolute` it gives the size of the terms instead.
template <bool Absolute>
void resample_array(const ResampleAxes& axes, bool backward, Array from, Array& result) {
  for (int i = 2; i < from.shape.size(); ++i) {
    const ResampleAxis& axis = axes[3 - from.shape.size() + i];
    Dims shape = from.shape;
    shape[i] = result.shape[i];
    Array to(TensorSpec{from.dtype, shape});
    const Index inner = to.strides[i];
    for_each_index(backward ? from.shape : to.shape, [&](Dims index) {
      const Index at_output = offset_of(index, backward ? from.strides : to.strides);
      const ResampleTaps taps = axis.taps(std::exchange(index[i], 0));
      const Index line = offset_of(index, backward ? to.strides : from.strides);
      for (Index tap = 0; tap < taps.count; ++tap) {
        const Index at_input = line + (taps.first + tap) * inner;
        const double term = taps.weights[tap] * from[backward ? at_output : at_input];
        to[backward ? at_input : at_output] += Absolute ? std::abs(term) : term;
      }
    });
    from = std::move(to);
  }
  result.values = std::move(from.values);
}

template <bool Absolute>
void resample_reference(const Resample& options, Arrays inputs, Arrays outputs) {
  resample_array<Absolute>(resample_axes(options, inputs[0].shape), false, inputs[0], outputs[0]);
}

template <bool Absolute>
void resample_backward_reference(const ResampleBackward& options, Arrays inputs, Arrays outputs) {
  resample_array<Absolute>(resample_axes(options.forward, outputs[0].shape), true, inputs[0], outputs[0]);
}

std::vector<Option> resample_options() {
  return {{"size", &Resample::size, "The output's spatial sizes, as one for all axes or one for each."},
          {"scale", &Resample::scale, "In place of a size: the output's is then ⌊the input's · scale⌋."},
          {"mode", &Resample::mode,
           "With r the input's size over the output's, or 1 / scale, output i is input ⌊i·r⌋ for nearest and "
           "⌊(i + ½)·r⌋ for nearest_exact, which is oneDNN's rule. linear and cubic interpolate at (i + ½)·r − ½."},
          {"align_corners", &Resample::align_corners,
           "For linear and cubic: whether the first and last outputs fall on the first and last inputs."}};
}

template <bool Backward>
Sample resample_sample(const Resample& options, const Dims& input) {
  if (!Backward) return {options, {{input}}};
  return {ResampleBackward{options}, {{resampled_shape(options, input)}, {input}}};
}

template <bool Backward>
std::vector<Sample> resample_samples() {
  using enum Interpolation;
  const auto make = resample_sample<Backward>;
  return {make({.scale = {2}}, {2, 19, 4, 5}),
          make({.size = {7, 3}, .mode = nearest_exact}, {1, 70, 3, 8}),
          make({.scale = {2}, .mode = linear}, {1, 3, 9, 21}),
          make({.size = {5, 40}, .mode = linear, .align_corners = true}, {2, 2, 5, 90}),
          make({.scale = {1.7, 0.6}, .mode = cubic}, {1, 17, 4, 11}),
          make({.size = {3, 5, 4}, .mode = linear}, {1, 9, 2, 7, 3}),
          make({.size = {9, 7}, .mode = cubic, .align_corners = true}, {1, 18, 1, 3}),
          make({.size = 23, .mode = linear}, {2, 1, 300}),  // Taps too far apart to be permuted into place.
          make({.size = 200, .mode = linear}, {1, 9, 2}),   // Long sums going backward.
          make({.size = {4, 5}, .mode = cubic}, {2, 3, 4, 5}),
          make({.size = 3}, {0, 3, 4, 4})};
}

template <bool Backward>
Sample random_resample_sample(Random& random) {
  using enum Interpolation;
  const int spatial = random.pick({1, 2, 2, 2, 3});
  Resample options{.mode = random.pick({nearest, nearest_exact, linear, linear, cubic})};
  options.align_corners = options.mode >= linear && random.chance(0.4);
  const bool by_size = random.chance();
  const Index most = spatial == 1 ? 60 : spatial == 2 ? 10 : 4;
  Dims input{random.integer(1, 2), random.chance() ? random.integer(1, 8) : random.integer(9, 24)};
  for (int i = 0; i < spatial; ++i) {
    input.push_back(random.integer(1, most));
    if (by_size) {
      options.size.push_back(random.integer(1, 2 * most));
    } else {
      options.scale.push_back(random.pick({input.back() > 2 ? 0.375 : 3, 1.0, 1.25, 2.0}));
    }
  }
  return resample_sample<Backward>(options, input);
}

}  // namespace

bool ResampleAxis::is_identity() const {
  return input == output && (input == 1 || (step == unit && (start == 0 || support() == 1)));
}

ResampleTaps ResampleAxis::taps(Index position) const {
  const double place = (static_cast<double>(position) * step + start) / unit;
  const Index below = floor_of_place(place);
  const double fraction = place - static_cast<double>(below);
  const auto inside = [&](Index index) { return std::clamp<Index>(index, 0, input - 1); };
  const Index first = mode == Interpolation::cubic ? below - 1 : below;
  const Range reach{inside(first), inside(first + support() - 1) + 1};
  if (reach.size() == 1 || fraction == 0) return {inside(below), 1, {1}, reach};
  if (mode == Interpolation::linear) return {below, 2, {1 - fraction, fraction}, reach};
  ResampleTaps found{reach.begin, reach.size(), {}, reach};
  for (Index tap = -1; tap <= 2; ++tap) {
    found.weights[inside(below + tap) - found.first] += keys_cubic(std::abs(static_cast<double>(tap) - fraction));
  }
  return found;
}

ResampleAxes resample_axes(const Resample& options, const Dims& input) {
  const int spatial = input.size() - 2;
  require(spatial >= 1 && spatial <= 3, "input {} must be [N,C,...] with 1, 2 or 3 spatial axes", input);
  const Index scales = std::ssize(options.scale);
  require(options.size.empty() != (scales == 0), "either size or scale must be given, and not both");
  require(scales <= 1 || scales == spatial,
          "scale has {} values, but must have one, or one for each of {} spatial axes", scales, spatial);
  require(options.mode >= Interpolation::nearest && options.mode <= Interpolation::cubic,
          "mode is {}, but must be an Interpolation", static_cast<int>(options.mode));
  require(!options.align_corners || options.mode >= Interpolation::linear,
          "align_corners is set, but applies only to the modes linear and cubic");
  const Dims sizes = scales == 0 ? per_axis("size", options.size, spatial, 1) : Dims::filled(spatial, open_dim);

  ResampleAxes axes;
  for (int i = 0; i < spatial; ++i) {
    ResampleAxis& axis = axes[3 - spatial + i];
    axis = {input[2 + i], sizes[i], options.mode};
    const double scale = scales == 0 ? 0 : options.scale[scales == 1 ? 0 : i];
    require(scales == 0 || (scale > 0 && std::isfinite(scale)), "scale is {}, but must be positive and finite", scale);
    if (axis.input == open_dim) continue;
    require(axis.input > 0, "input {} is empty along axis {}, so there is nothing to resample", input, 2 + i);
    if (scales > 0) {
      const double size = std::floor(static_cast<double>(axis.input) * scale);
      require(size >= 1 && size <= largest_resampled_size,
              "scale {} gives axis {} of input {} the size {}, but that must be from 1 to 2^50", scale, 2 + i, input,
              size);
      axis.output = static_cast<Index>(size);
    }
    place_outputs(axis, scale, options.align_corners);
  }
  return axes;
}

OpRecord resample_record() {
  return make_record(Definition<Resample>{
      .doc = "Nearest, linear or cubic resampling, as PyTorch's interpolate without antialiasing, except that places "
             "are never rounded to f32. Beyond its edges the input repeats them.",
      .inputs = {{"input", "[N,C,...], with 1, 2 or 3 spatial axes."}},
      .outputs = {{"output", "[N,C,...], in the input's layout."}},
      .options = resample_options(),
      .infer = infer_resample,
      .reference = resample_reference<false>,
      .magnitude = resample_reference<true>,
      .gradient = [](const Resample& options, const GradientContext& context) -> std::vector<Tensor> {
        return {resample_backward(context.grad_outputs[0], context.inputs[0], options)};
      },
      .samples = resample_samples<false>,
      .random_sample = random_resample_sample<false>});
}

OpRecord resample_backward_record() {
  return make_record(Definition<ResampleBackward>{
      .doc = "The gradient of resample: each output's is added to its inputs, by their weights.",
      .inputs = {{"grad_output", "The gradient of resample's output."},
                 {.name = "input", .doc = "The input of resample, for its shape and layout.", .shape_only = true}},
      .outputs = {{"grad_input", "In the input's shape and layout."}},
      .options = resample_options(),
      .infer = infer_resample_backward,
      .reference = resample_backward_reference<false>,
      .magnitude = resample_backward_reference<true>,
      .gradient = [](const ResampleBackward& options, const GradientContext& context) -> std::vector<Tensor> {
        return {resample(context.grad_outputs[0], options.forward), Tensor()};
      },
      .samples = resample_samples<true>,
      .random_sample = random_resample_sample<true>});
}

}  // namespace ranvier::detail
