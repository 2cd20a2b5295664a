// The options of the pooling ops, checked and brought into one form.
#include <algorithm>

#include "base/element.hpp"
#include "ops/definition.hpp"
#include "ops/pool.hpp"

namespace ranvier::detail {
namespace {

/// What a u8 can count.
constexpr Index most_compact_taps = 256;

int pooled_axis_count(const Dims& input) {
  const int spatial = input.size() - 2;
  require(spatial >= 1 && spatial <= 3, "input {} must be [N,C,...] with 1, 2 or 3 spatial axes", input);
  for (int axis = 2; axis < input.size(); ++axis) {
    require(input[axis] != 0, "input {} is empty along axis {}, so there is nothing to pool", input, axis);
  }
  return spatial;
}

Index count_windows(const PoolAxis& axis, bool ceil_mode) {
  const Index room = axis.input + axis.padding + axis.padding_end - axis.span();
  if (!ceil_mode) return floor_div(room, axis.stride) + 1;
  const Index count = ceil_div(room, axis.stride) + 1;
  return axis.start(count - 1) < axis.input ? count : count - 1;
}

template <class Pool>
PoolAxes sliding_axes(const Pool& options, const Dims& input) {
  const int spatial = pooled_axis_count(input);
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
    axis.output = count_windows(axis, options.ceil_mode);
    require(axis.output > 0, "kernel {} spans {} on axis {}, but input {} has only {} there, padding included", kernel,
            axis.span(), 2 + i, input, axis.input + axis.padding + axis.padding_end);
  }
  return axes;
}

PoolAxes adaptive_axes(const Dims& output_size, const Dims& input) {
  const int spatial = pooled_axis_count(input);
  const Dims sizes = per_axis("output_size", output_size, spatial, 1);
  PoolAxes axes;
  for (int i = 0; i < spatial; ++i) {
    PoolAxis& axis = axes[3 - spatial + i];
    axis = {input[2 + i], sizes[i]};
    if (axis.input == open_dim) continue;
    checked_multiply(4, checked_multiply(axis.input, axis.output));
    axis.uneven = axis.input % axis.output != 0;
    axis.stride = ceil_div(axis.input, axis.output);
    axis.kernel = axis.uneven ? std::min(axis.stride + 1, axis.input) : axis.stride;
  }
  return axes;
}

}  // namespace

void Pooling::check_index(const Dims& position, Index value) const {
  const Range valid = valid_indices();
  if (value >= valid.begin && value < valid.end) return;
  fail(ErrorCode::invalid_data, "indices{} is {}, but must be {} from 0 to {}", position, value,
       indices == PoolIndices::taps ? "a tap" : "-1 or a place", valid.end - 1);
}

void Pooling::check_indices(const void* data, const TensorSpec& spec) const {
  for_each_index(spec.shape, [&](const Dims& position) {
    const Index offset = offset_of(position, spec.strides);
    check_index(position, spec.dtype == DType::i64 ? static_cast<const Index*>(data)[offset]
                                                   : static_cast<Index>(load_element(data, spec.dtype, offset)));
  });
}

Pooling pooling_of(const MaxPool& options, const Dims& input) {
  const Pooling pooling{.axes = sliding_axes(options, input),
                        .takes_max = true,
                        .returns_indices = options.return_indices,
                        .indices = options.compact_indices ? PoolIndices::taps : PoolIndices::places};
  require(!options.compact_indices || pooling.window_taps() <= most_compact_taps,
          "kernel {} has {} taps, but compact indices count at most {}", options.kernel, pooling.window_taps(),
          most_compact_taps);
  return pooling;
}

Pooling pooling_of(const AvgPool& options, const Dims& input) {
  return {.axes = sliding_axes(options, input), .counts_padding = options.count_padding};
}

Pooling pooling_of(const AdaptiveMaxPool& options, const Dims& input) {
  return {
      .axes = adaptive_axes(options.output_size, input), .takes_max = true, .returns_indices = options.return_indices};
}

Pooling pooling_of(const AdaptiveAvgPool& options, const Dims& input) {
  return {.axes = adaptive_axes(options.output_size, input)};
}

Pooling pooling_of_op(const Op& op, const Dims& input) {
  // A backward or quantised op's options are those of the plain op, at the same address.
  std::string_view name = op.name();
  if (constexpr std::string_view prefix = "quantized_"; name.starts_with(prefix)) name.remove_prefix(prefix.size());
  if (name.starts_with(MaxPool::op_name)) return pooling_of(options_of<MaxPool>(op), input);
  if (name.starts_with(AvgPool::op_name)) return pooling_of(options_of<AvgPool>(op), input);
  if (name.starts_with(AdaptiveMaxPool::op_name)) return pooling_of(options_of<AdaptiveMaxPool>(op), input);
  return pooling_of(options_of<AdaptiveAvgPool>(op), input);
}

}  // namespace ranvier::detail
