// Max and average pooling, sliding and adaptive, and their gradients.
#include "ops/pool.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "ops/definition.hpp"
#include "ops/pool_samples.hpp"
#include "ops/quantize.hpp"

namespace ranvier::detail {
namespace {

template <class Pool>
constexpr bool is_adaptive_pool = requires { &Pool::output_size; };
template <class Pool>
constexpr bool is_max_pool = requires { &Pool::return_indices; };

void infer_pool(const Pooling& pooling, const TensorSpec& input, SpecList& outputs) {
  if (!pooling.takes_max || !is_8_bit(input.dtype)) require_floating("input", input);
  require(!pooling.returns_indices || !is_8_bit(input.dtype), "input {} is {}, but return_indices is only for floats",
          input.shape, input.dtype);
  const Dims shape = pooling.output_shape(input.shape);
  outputs.push_back(spec_like(input, input.dtype, shape));
  if (!pooling.returns_indices) return;
  outputs.push_back(spec_like(input, pooling.indices == PoolIndices::taps ? DType::u8 : DType::i64, shape));
}

void infer_pool_backward(const Pooling& pooling, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[1];
  const Dims shape = pooling.output_shape(input.shape);
  require_floating("input", input);
  require_same_dtype("grad_output", inputs[0], "input", input);
  require_shape("grad_output", inputs[0], shape);
  const bool indexed = pooling.takes_max && inputs[2].defined();
  if (indexed) {
    if (pooling.indices == PoolIndices::taps) {
      require_dtype("indices", inputs[2], {DType::u8});
    } else {
      require_dtype("indices", inputs[2], {DType::i32, DType::i64});
    }
    require_shape("indices", inputs[2], shape);
  }
  // One element that stands in for the input has no layout to follow, but compact indices still have the input's.
  const bool stand_in = indexed && !input.strides.empty() && offset_range(input).size() == 1;
  const TensorSpec& model = !stand_in ? input : inputs[pooling.indices == PoolIndices::taps ? 2 : 0];
  outputs.push_back(spec_like(model, input.dtype, input.shape));
}

/// One window, for the references.
struct PoolWindow {
  struct Tap {
    /// In the image's flattened spatial axes.
    Index place;
    Index number;
  };
  /// The offset of its channel of its image.
  Index plane;
  /// Those that are inside the input, in order.
  std::vector<Tap> taps{{0, 0}};
  double divisor = 1;

  PoolWindow(const Pooling& pooling, const Dims& index, Index channels)
      : plane((index[0] * channels + index[1]) * pooling.input_pixels()) {
    for (int i = 2; i < index.size(); ++i) {
      const PoolAxis& axis = pooling.axes[3 - index.size() + i];
      const Index end = std::min(axis.end(index[i]), axis.input);
      std::vector<Tap> extended;
      for (const Tap& outer : taps) {
        for (Index at = axis.start(index[i]), tap = 0; at < end; at += axis.dilation, ++tap) {
          if (at >= 0) extended.push_back({outer.place * axis.input + at, outer.number * axis.kernel + tap});
        }
      }
      taps = std::move(extended);
      divisor *= static_cast<double>(axis.padded_taps(index[i]));
    }
    if (!pooling.counts_padding) divisor = static_cast<double>(taps.size());
  }

  /// Its place is -1 if there are no taps.
  Tap largest(const Array& input) const {
    Tap best = taps.empty() ? Tap{-1, 0} : taps[0];
    for (const Tap& tap : taps) {
      const double value = input[plane + tap.place];
      if (value > input[plane + best.place] || std::isnan(value)) best = tap;
    }
    return best;
  }
  Index place_of_tap(Index number) const {
    const auto found = std::ranges::find(taps, number, &Tap::number);
    return found == taps.end() ? -1 : found->place;
  }
};

void pool_reference(const Pooling& pooling, const Array& input, Arrays outputs) {
  for_each_index(outputs[0].shape, [&](const Dims& index) {
    const PoolWindow window(pooling, index, input.shape[1]);
    double& result = outputs[0].at(index);
    if (!pooling.takes_max) {
      for (const PoolWindow::Tap& tap : window.taps) result += input[window.plane + tap.place];
      if (!window.taps.empty()) result /= window.divisor;
      return;
    }
    const PoolWindow::Tap best = window.largest(input);
    result = best.place < 0 ? -std::numeric_limits<double>::infinity() : input[window.plane + best.place];
    if (!pooling.returns_indices) return;
    outputs[1].at(index) = static_cast<double>(pooling.indices == PoolIndices::taps ? best.number : best.place);
  });
}

/// With `absolute`, it gives the size of the terms instead.
void pool_backward_reference(const Pooling& pooling, Arrays inputs, Array& grad_input, bool absolute) {
  for_each_index(inputs[0].shape, [&](const Dims& index) {
    const PoolWindow window(pooling, index, grad_input.shape[1]);
    const double gradient = absolute ? std::abs(inputs[0].at(index)) : inputs[0].at(index);
    if (!pooling.takes_max) {
      for (const PoolWindow::Tap& tap : window.taps) grad_input[window.plane + tap.place] += gradient / window.divisor;
      return;
    }
    Index place = window.largest(inputs[1]).place;
    if (inputs[2].defined()) {
      const auto given = static_cast<Index>(std::clamp(inputs[2].at(index), -0x1p62, 0x1p62));
      pooling.check_index(index, given);
      place = pooling.indices == PoolIndices::taps ? window.place_of_tap(given) : given;
    }
    if (place >= 0) grad_input[window.plane + place] += gradient;
  });
}

void infer_quantized_pool(const Pooling& pooling, Specs inputs, SpecList& outputs) {
  constexpr Index most_taps = std::numeric_limits<std::int32_t>::max() / 255;
  const TensorSpec& input = inputs[0];
  require_dtype("input", input, {DType::i8, DType::u8});
  check_quantization("input_", inputs[1], inputs[2], input.dtype, input.shape, 1);
  check_quantization("output_", inputs[3], inputs[4], input.dtype, input.shape, 1);
  require(pooling.window_taps() <= most_taps,
          "input {} needs sums of {} terms, but only those of up to {} are sure to fit in 32 bits", input.shape,
          pooling.window_taps(), most_taps);
  outputs.push_back(spec_like(input, input.dtype, pooling.output_shape(input.shape)));
}

void quantized_pool_reference(const Pooling& pooling, Arrays inputs, Array& output) {
  for_each_index(output.shape, [&](const Dims& index) {
    const PoolWindow window(pooling, index, output.shape[1]);
    const double zero_point = of_element(inputs[2], index, 1, 0);
    double sum = 0;
    for (const PoolWindow::Tap& tap : window.taps) sum += inputs[0][window.plane + tap.place] - zero_point;
    const float multiplier = in_steps(of_element(inputs[1], index, 1, 1), of_element(inputs[3], index, 1, 1)) *
                             (1 / static_cast<float>(std::max(window.divisor, 1.0)));
    output.at(index) =
        from_steps(static_cast<float>(sum) * multiplier, of_element(inputs[4], index, 1, 0), output.dtype);
  });
}

double count_pool_taps(const Pooling& pooling, const Dims& input) {
  return static_cast<double>(element_count(pooling.output_shape(input))) * static_cast<double>(pooling.window_taps());
}

template <class Pool>
std::vector<Option> sliding_options() {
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
std::vector<Option> pool_options() {
  std::vector<Option> options;
  if constexpr (is_adaptive_pool<Pool>) {
    options.emplace_back("output_size", &Pool::output_size,
                         "The number of windows. Of m over n inputs, window i is from ⌊i·n/m⌋ up to ⌈(i + 1)·n/m⌉.");
  } else {
    options = sliding_options<Pool>();
  }
  if constexpr (is_max_pool<Pool>) {
    options.emplace_back("return_indices", &Pool::return_indices, "Whether the forward op also gives the indices.");
  }
  if constexpr (requires { &Pool::compact_indices; }) {
    options.emplace_back("compact_indices", &Pool::compact_indices,
                         "Whether indices are u8 and count through a window's own taps, which trains fastest.");
  }
  return options;
}

template <class Pool, class Backward>
OpRecord pool_record(std::string_view doc) {
  Definition<Pool> definition{
      .doc = doc,
      .inputs = {{"input", "[N,C,...], with 1, 2 or 3 spatial axes."}},
      .outputs = {{"output", "[N,C,...], in the input's layout."}},
      .options = pool_options<Pool>(),
      .traits = {.multilinear = !is_max_pool<Pool>},
      .infer = [](const Pool& options, Specs inputs,
                  SpecList& outputs) { infer_pool(pooling_of(options, inputs[0].shape), inputs[0], outputs); },
      .reference = [](const Pool& options, Arrays inputs,
                      Arrays outputs) { pool_reference(pooling_of(options, inputs[0].shape), inputs[0], outputs); },
      .gradient = [](const Pool& options, const GradientContext& context) -> std::vector<Tensor> {
        std::vector<Tensor> inputs{context.grad_outputs[0], context.inputs[0]};
        if (context.outputs.size() > 1) inputs.push_back(context.outputs[1]);
        return call(Backward{options}, inputs);
      },
      .flops = [](const Pool& options, Specs inputs,
                  Specs /*outputs*/) { return count_pool_taps(pooling_of(options, inputs[0].shape), inputs[0].shape); },
      .samples = [] { return pool_samples(Op(Pool{})); },
      .random_sample = [](Random& random) { return random_pool_sample(Op(Pool{}), random); }};
  if (is_max_pool<Pool>) {
    definition.outputs.push_back({.name = "indices",
                                  .doc = "Where each window's first largest value, or its last NaN, is: an i64 index "
                                         "into the flattened spatial axes, or -1 if the window misses the input.",
                                  .optional = true});
  }
  return make_record(definition);
}

template <class Backward, class Pool = decltype(Backward::forward)>
OpRecord pool_backward_record(std::string_view doc) {
  Definition<Backward> definition{
      .doc = doc,
      .inputs = {{"grad_output", "The gradient of the forward op's output."}},
      .outputs = {{"grad_input", "In the input's shape and layout."}},
      .options = pool_options<Pool>(),
      .traits = {.multilinear = !is_max_pool<Pool>},
      .infer =
          [](const Backward& options, Specs inputs, SpecList& outputs) {
            infer_pool_backward(pooling_of(options.forward, inputs[1].shape), inputs, outputs);
          },
      .reference =
          [](const Backward& options, Arrays inputs, Arrays outputs) {
            pool_backward_reference(pooling_of(options.forward, outputs[0].shape), inputs, outputs[0], false);
          },
      .flops =
          [](const Backward& options, Specs inputs, Specs /*outputs*/) {
            return count_pool_taps(pooling_of(options.forward, inputs[1].shape), inputs[1].shape);
          },
      .samples = [] { return pool_samples(Op(Backward{})); },
      .random_sample = [](Random& random) { return random_pool_sample(Op(Backward{}), random); }};
  if constexpr (is_max_pool<Pool>) {
    definition.inputs.push_back({"input", "The forward op's input. With indices, only its shape and layout count."});
    definition.inputs.push_back({.name = "indices",
                                 .doc = "The forward op's, or any i32 or i64 places in the flattened spatial axes. A "
                                        "place of -1, or a compact index into the padding, takes nothing.",
                                 .optional = true});
    definition.magnitude = [](const Backward& options, Arrays inputs, Arrays outputs) {
      pool_backward_reference(pooling_of(options.forward, outputs[0].shape), inputs, outputs[0], true);
    };
  } else {
    definition.inputs.push_back(
        {.name = "input", .doc = "The forward op's input, for its shape and layout.", .shape_only = true});
    definition.gradient = [](const Backward& options, const GradientContext& context) -> std::vector<Tensor> {
      return {call(options.forward, {context.grad_outputs[0]})[0], Tensor()};
    };
  }
  return make_record(definition);
}

template <class Quantized, class Pool = decltype(Quantized::windows)>
OpRecord quantized_pool_record(std::string_view doc) {
  static_assert(std::is_standard_layout_v<Quantized>, "the members of `windows` are reached through the whole struct");
  constexpr std::string_view scale = "f32, with one element or [C]; by default 1.";
  constexpr std::string_view zero_point = "Of the input's type, with one element or [C]; by default 0.";
  return make_record(Definition<Quantized>{
      .doc = doc,
      .inputs = {{"input", "[N,C,...], i8 or u8, with 1, 2 or 3 spatial axes."},
                 {"input_scale", scale, true},
                 {"input_zero_point", zero_point, true},
                 {"output_scale", scale, true},
                 {"output_zero_point", zero_point, true}},
      .outputs = {{"output", "[N,C,...], in the input's type and layout."}},
      .options = pool_options<Pool>(),
      .infer =
          [](const Quantized& options, Specs inputs, SpecList& outputs) {
            infer_quantized_pool(pooling_of(options.windows, inputs[0].shape), inputs, outputs);
          },
      .reference =
          [](const Quantized& options, Arrays inputs, Arrays outputs) {
            quantized_pool_reference(pooling_of(options.windows, inputs[0].shape), inputs, outputs[0]);
          },
      .flops =
          [](const Quantized& options, Specs inputs, Specs /*outputs*/) {
            return count_pool_taps(pooling_of(options.windows, inputs[0].shape), inputs[0].shape);
          },
      .samples = [] { return pool_samples(Op(Quantized{})); },
      .random_sample = [](Random& random) { return random_pool_sample(Op(Quantized{}), random); }});
}

}  // namespace

void pool_records(std::vector<OpRecord>& records) {
  records.push_back(pool_record<MaxPool, MaxPoolBackward>(
      "The largest value in each window. NaN counts as largest, and padding never does: a dilated window that misses "
      "the input gives minus infinity, or the least i8 or u8. Those types are taken without indices."));
  records.push_back(pool_backward_record<MaxPoolBackward>(
      "The gradient of max_pool: each window's is added where its index says, or without indices to the first of its "
      "largest inputs, or to its last NaN."));
  records.push_back(pool_record<AvgPool, AvgPoolBackward>(
      "The mean of each window, where padding is 0. A dilated window that misses the input gives 0."));
  records.push_back(
      pool_backward_record<AvgPoolBackward>("The gradient of avg_pool: each window's is spread evenly over it."));
  records.push_back(pool_record<AdaptiveMaxPool, AdaptiveMaxPoolBackward>(
      "The largest value in each of a given number of windows, by default one. NaN counts as largest. It takes i8 and "
      "u8 too, without indices."));
  records.push_back(
      pool_backward_record<AdaptiveMaxPoolBackward>("The gradient of adaptive_max_pool, as in max_pool_backward."));
  records.push_back(pool_record<AdaptiveAvgPool, AdaptiveAvgPoolBackward>(
      "The mean of each of a given number of windows, by default one."));
  records.push_back(pool_backward_record<AdaptiveAvgPoolBackward>(
      "The gradient of adaptive_avg_pool: each window's is spread evenly over it."));
  records.push_back(quantized_pool_record<QuantizedAvgPool>(
      "`avg_pool` on 8 bits: round(Σ (x − input_zero_point) · ((input_scale / output_scale) · (1 / divisor))) + "
      "output_zero_point, with ties to even and saturation. The sum is exact, each other operation is rounded to f32, "
      "and the padding stands for 0."));
  records.push_back(quantized_pool_record<QuantizedAdaptiveAvgPool>(
      "`quantized_avg_pool` over a given number of windows, by default one."));
}

}  // namespace ranvier::detail
