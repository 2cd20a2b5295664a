// max_pool, avg_pool and their gradients.
#include "ops/pool.hpp"

#include <cmath>
#include <limits>

#include "ops/definition.hpp"

namespace ranvier::detail {
namespace {

Index count_windows(const PoolAxis& axis, bool ceil_mode) {
  const Index room = axis.input + axis.padding + axis.padding_end - axis.span();
  if (!ceil_mode) return floor_div(room, axis.stride) + 1;
  const Index count = ceil_div(room, axis.stride) + 1;
  return axis.start(count - 1) < axis.input ? count : count - 1;
}

template <class Pool>
PoolAxes checked_pool_axes(const Pool& options, const Dims& input) {
  const int spatial = input.size() - 2;
  require(spatial >= 1 && spatial <= 3, "input {} must be [N,C,...] with 1, 2 or 3 spatial axes", input);
  require(!options.kernel.empty(), "kernel must be given, as one size for all spatial axes or one for each");
  const Dims kernel = per_axis("kernel", options.kernel, spatial, 1);
  const Dims stride = options.stride.empty() ? kernel : per_axis("stride", options.stride, spatial, 1);
  const Dims dilation = per_axis("dilation", options.dilation, spatial, 1);
  const Dims padding = per_axis("padding", options.padding, spatial, 0);
  const Dims padding_end =
      options.padding_end.empty() ? padding : per_axis("padding_end", options.padding_end, spatial, 0);

  PoolAxes axes;
  Index taps = 1;
  for (int i = 0; i < spatial; ++i) {
    PoolAxis& axis = axes[3 - spatial + i];
    axis = {input[2 + i], open_dim, kernel[i], stride[i], dilation[i], padding[i], padding_end[i]};
    // Once these fit in 64 bits, so does every count of taps and every position.
    taps = checked_multiply(taps, axis.kernel);
    checked_multiply(4,
                     checked_add(checked_multiply(axis.kernel, axis.dilation), checked_add(axis.input, axis.stride)));

    const Index widest = std::max(axis.padding, axis.padding_end);
    require(widest < axis.span(), "padding {} on axis {} must be less than the window, which spans {}", widest, 2 + i,
            axis.span());
    if (axis.input == open_dim) continue;
    require(axis.input > 0, "input {} is empty along axis {}, so there is nothing to pool", input, 2 + i);
    axis.output = count_windows(axis, options.ceil_mode);
    require(axis.output > 0, "kernel {} spans {} on axis {}, but input {} has only {} there, padding included", kernel,
            axis.span(), 2 + i, input, axis.input + axis.padding + axis.padding_end);
  }
  return axes;
}

template <class Pool>
Dims pooled_shape(const Pool& options, const Dims& input) {
  const PoolAxes axes = pool_axes(options, input);
  Dims shape = input;
  for (int axis = 2; axis < input.size(); ++axis) shape[axis] = axes[3 - input.size() + axis].output;
  return shape;
}

template <class Pool>
void infer_forward(const Pool& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[0];
  require_floating("input", input);
  outputs.push_back(spec_like(input, input.dtype, pooled_shape(options, input.shape)));
}

template <class Backward>
void infer_backward(const Backward& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[1];
  require_floating("input", input);
  require_same_dtype("grad_output", inputs[0], "input", input);
  require_shape("grad_output", inputs[0], pooled_shape(options.forward, input.shape));
  outputs.push_back(spec_like(input));
}

/// One window, for the references.
struct Window {
  /// The offsets of its taps inside the input, in order.
  std::vector<Index> taps;
  Index padded_taps = 1;

  Window(const PoolAxes& axes, const Array& input, const Dims& index)
      : taps{index[0] * input.strides[0] + index[1] * input.strides[1]} {
    for (int i = 2; i < index.size(); ++i) {
      const PoolAxis& axis = axes[3 - index.size() + i];
      std::vector<Index> extended;
      for (const Index offset : taps) {
        for (Index at = axis.start(index[i]), tap = 0; tap < axis.kernel && at < axis.input;
             at += axis.dilation, ++tap) {
          if (at >= 0) extended.push_back(offset + at * input.strides[i]);
        }
      }
      taps = std::move(extended);
      padded_taps *= axis.padded_taps(index[i]);
    }
  }

  Index largest(const Array& input) const {
    Index best = taps[0];
    for (const Index tap : taps) {
      if (input[tap] > input[best] || std::isnan(input[tap])) best = tap;
    }
    return best;
  }
  double divisor(const AvgPool& options) const {
    return static_cast<double>(options.count_padding ? padded_taps : std::ssize(taps));
  }
};

void max_reference(const MaxPool& options, Arrays inputs, Arrays outputs) {
  const Array& input = inputs[0];
  const PoolAxes axes = pool_axes(options, input.shape);
  for_each_index(outputs[0].shape, [&](const Dims& index) {
    const Window window(axes, input, index);
    outputs[0].at(index) =
        window.taps.empty() ? -std::numeric_limits<double>::infinity() : input[window.largest(input)];
  });
}

void max_backward_reference(const MaxPoolBackward& options, Arrays inputs, Arrays outputs) {
  const Array& input = inputs[1];
  const PoolAxes axes = pool_axes(options.forward, input.shape);
  for_each_index(inputs[0].shape, [&](const Dims& index) {
    const Window window(axes, input, index);
    if (!window.taps.empty()) outputs[0][window.largest(input)] += inputs[0].at(index);
  });
}

void max_backward_magnitude(const MaxPoolBackward& options, Arrays inputs, Arrays outputs) {
  std::array<Array, 2> absolute{inputs[0], inputs[1]};
  for (double& value : absolute[0].values) value = std::abs(value);
  max_backward_reference(options, absolute, outputs);
}

void average_reference(const AvgPool& options, Arrays inputs, Arrays outputs) {
  const Array& input = inputs[0];
  const PoolAxes axes = pool_axes(options, input.shape);
  for_each_index(outputs[0].shape, [&](const Dims& index) {
    const Window window(axes, input, index);
    double sum = 0;
    for (const Index tap : window.taps) sum += input[tap];
    if (!window.taps.empty()) outputs[0].at(index) = sum / window.divisor(options);
  });
}

void average_backward_reference(const AvgPoolBackward& options, Arrays inputs, Arrays outputs) {
  Array& grad_input = outputs[0];
  const PoolAxes axes = pool_axes(options.forward, grad_input.shape);
  for_each_index(inputs[0].shape, [&](const Dims& index) {
    const Window window(axes, grad_input, index);
    for (const Index tap : window.taps) grad_input[tap] += inputs[0].at(index) / window.divisor(options.forward);
  });
}

template <class Pool>
double count_taps(const Pool& options, const Dims& input) {
  double taps = static_cast<double>(input[0]) * static_cast<double>(input[1]);
  for (const PoolAxis& axis : pool_axes(options, input)) {
    taps *= static_cast<double>(axis.output) * static_cast<double>(axis.kernel);
  }
  return taps;
}

template <class Pool>
double forward_flops(const Pool& options, Specs inputs, Specs /*outputs*/) {
  return count_taps(options, inputs[0].shape);
}

template <class Backward>
double backward_flops(const Backward& options, Specs inputs, Specs /*outputs*/) {
  return count_taps(options.forward, inputs[1].shape);
}

template <class Pool>
std::vector<Option> pool_options() {
  std::vector<Option> options{
      {"kernel", &Pool::kernel, "The size of a window."},
      {"stride", &Pool::stride, "The step between windows; by default, the kernel."},
      {"padding", &Pool::padding, "The padding on both sides of each spatial axis, less than a window's span."},
      {"dilation", &Pool::dilation, "The step between a window's taps; 1 is dense."},
      {"padding_end", &Pool::padding_end, "The padding after each axis, where it differs from that before."},
      {"ceil_mode", &Pool::ceil_mode,
       "Whether a last window that overhangs the padded input is kept, if it starts before the end padding."}};
  if constexpr (requires { &Pool::count_padding; }) {
    options.emplace_back("count_padding", &Pool::count_padding,
                         "Whether padding counts in the divisor. What overhangs the padding never does.");
  }
  return options;
}

template <class Pool>
Sample forward_sample(const Pool& options, const Dims& input) {
  return {options, {{input}}};
}

template <class Backward>
Sample backward_sample(const decltype(Backward::forward)& options, const Dims& input) {
  return {Backward{options}, {{pooled_shape(options, input)}, {input}}};
}

template <class Pool, Sample (*make)(const Pool&, const Dims&)>
std::vector<Sample> pool_samples() {
  std::vector<Sample> samples{
      make({.kernel = 2}, {2, 20, 6, 8}),
      make({.kernel = 2}, {1, 67, 5, 7}),  // A rim that no window reaches.
      make({.kernel = 3, .stride = 2, .padding = 1}, {2, 17, 9, 10}),
      make({.kernel = 3, .stride = 1, .padding = 1}, {1, 5, 90, 37}),  // Tiles that share windows.
      make({.kernel = 7, .stride = 3, .padding = 3, .ceil_mode = true}, {1, 2, 9}),
      make({.kernel = 2, .stride = 2, .padding = 1, .ceil_mode = true}, {1, 3, 5, 5}),  // Its last window is dropped.
      make({.kernel = 4, .stride = 3, .ceil_mode = true}, {2, 3, 2, 3}),                // Larger than the input.
      make({.kernel = 1, .stride = 3}, {2, 4, 8, 7}),
      make({.kernel = {2, 3}, .stride = {1, 2}, .padding = {0, 2}, .dilation = {3, 2}, .padding_end = {1, 0}},
           {1, 9, 8, 11}),
      make({.kernel = {2, 3, 2}, .stride = {2, 1, 3}, .padding = 1}, {2, 6, 5, 4, 7}),
      make({.kernel = 7}, {3, 70, 7, 7}),  // Global.
      make({.kernel = {11, 13}}, {2, 3, 11, 13}),
      make({.kernel = 3, .stride = 2}, {19, 1, 7, 7}),
      make({.kernel = 2}, {0, 3, 4, 4})};
  if constexpr (requires { &Pool::count_padding; }) {
    samples.push_back(
        make({.kernel = 3, .stride = 2, .padding = 1, .ceil_mode = true, .count_padding = false}, {2, 18, 6, 7}));
  }
  return samples;
}

template <class Pool, Sample (*make)(const Pool&, const Dims&)>
Sample random_pool_sample(Random& random) {
  const int spatial = random.pick({1, 2, 2, 2, 3});
  Pool options{.padding = {}, .dilation = {}, .ceil_mode = random.chance(0.3)};
  if constexpr (requires { &Pool::count_padding; }) options.count_padding = random.chance();
  Dims input{random.integer(1, 3), random.chance() ? random.integer(1, 8) : random.integer(9, 80)};
  for (int i = 0; i < spatial; ++i) {
    const Index kernel = random.pick({1, 2, 2, 3, 3, 4, 5});
    const Index dilation = random.pick({1, 1, 1, 2});
    options.kernel.push_back(kernel);
    options.dilation.push_back(dilation);
    options.stride.push_back(random.chance(0.4) ? kernel : random.integer(1, 3));
    options.padding.push_back(random.chance() ? 0 : random.integer(0, kernel - 1));
    options.padding_end.push_back(random.chance() ? options.padding.back() : random.integer(0, kernel - 1));
    input.push_back((kernel - 1) * dilation + random.integer(1, 36 / (spatial * spatial)));
  }
  return make(options, input);
}

}  // namespace

PoolAxes pool_axes(const MaxPool& options, const Dims& input) { return checked_pool_axes(options, input); }
PoolAxes pool_axes(const AvgPool& options, const Dims& input) { return checked_pool_axes(options, input); }

OpRecord max_pool_record() {
  return make_record(Definition<MaxPool>{
      .doc = "The largest value in each window. NaN counts as largest, and padding never does: a dilated window that "
             "misses the input gives minus infinity.",
      .inputs = {{"input", "[N,C,...], with 1, 2 or 3 spatial axes."}},
      .outputs = {{"output", "[N,C,...], in the input's layout."}},
      .options = pool_options<MaxPool>(),
      .infer = infer_forward<MaxPool>,
      .reference = max_reference,
      .gradient = [](const MaxPool& options, const GradientContext& context) -> std::vector<Tensor> {
        return {max_pool_backward(context.grad_outputs[0], context.inputs[0], options)};
      },
      .flops = forward_flops<MaxPool>,
      .samples = pool_samples<MaxPool, forward_sample<MaxPool>>,
      .random_sample = random_pool_sample<MaxPool, forward_sample<MaxPool>>});
}

OpRecord max_pool_backward_record() {
  return make_record(Definition<MaxPoolBackward>{
      .doc = "The gradient of max_pool: each window's is added to the first of its largest inputs, or to its last NaN.",
      .inputs = {{"grad_output", "The gradient of max_pool's output."}, {"input", "The input of max_pool."}},
      .outputs = {{"grad_input", "In the input's shape and layout."}},
      .options = pool_options<MaxPool>(),
      .infer = infer_backward<MaxPoolBackward>,
      .reference = max_backward_reference,
      .magnitude = max_backward_magnitude,
      .flops = backward_flops<MaxPoolBackward>,
      .samples = pool_samples<MaxPool, backward_sample<MaxPoolBackward>>,
      .random_sample = random_pool_sample<MaxPool, backward_sample<MaxPoolBackward>>});
}

OpRecord avg_pool_record() {
  return make_record(Definition<AvgPool>{
      .doc = "The mean of each window, where padding is 0. A dilated window that misses the input gives 0.",
      .inputs = {{"input", "[N,C,...], with 1, 2 or 3 spatial axes."}},
      .outputs = {{"output", "[N,C,...], in the input's layout."}},
      .options = pool_options<AvgPool>(),
      .traits = {.multilinear = true},
      .infer = infer_forward<AvgPool>,
      .reference = average_reference,
      .gradient = [](const AvgPool& options, const GradientContext& context) -> std::vector<Tensor> {
        return {avg_pool_backward(context.grad_outputs[0], context.inputs[0], options)};
      },
      .flops = forward_flops<AvgPool>,
      .samples = pool_samples<AvgPool, forward_sample<AvgPool>>,
      .random_sample = random_pool_sample<AvgPool, forward_sample<AvgPool>>});
}

OpRecord avg_pool_backward_record() {
  return make_record(Definition<AvgPoolBackward>{
      .doc = "The gradient of avg_pool: each window's is spread evenly over it.",
      .inputs = {{"grad_output", "The gradient of avg_pool's output."},
                 {.name = "input", .doc = "The input of avg_pool, for its shape and layout.", .shape_only = true}},
      .outputs = {{"grad_input", "In the input's shape and layout."}},
      .options = pool_options<AvgPool>(),
      .traits = {.multilinear = true},
      .infer = infer_backward<AvgPoolBackward>,
      .reference = average_backward_reference,
      .gradient = [](const AvgPoolBackward& options, const GradientContext& context) -> std::vector<Tensor> {
        return {avg_pool(context.grad_outputs[0], options.forward), Tensor()};
      },
      .flops = backward_flops<AvgPoolBackward>,
      .samples = pool_samples<AvgPool, backward_sample<AvgPoolBackward>>,
      .random_sample = random_pool_sample<AvgPool, backward_sample<AvgPoolBackward>>});
}

}  // namespace ranvier::detail
