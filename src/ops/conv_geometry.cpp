#include "ops/conv_geometry.hpp"

#include "ops/definition.hpp"

namespace ranvier::detail {
namespace {

/// The least that padding may be.
constexpr Index any = -(Index{1} << 31);

int checked_rank(const Dims& input, const Dims& weight) {
  const int rank = input.size();
  require(rank >= 3 && rank <= 5, "input {} must be [N,C,...] with 1, 2 or 3 spatial axes", input);
  require(weight.size() == rank, "weight {} must have {} dimensions, like input {}", weight, rank, input);
  return rank;
}

/// The most padding that a border can fill from an axis of this size.
Index most_padding(Border border, Index size) {
  if (border == Border::reflect) return size - 1;
  return border == Border::circular || (border == Border::replicate && size == 0) ? size : INT64_MAX;
}

}  // namespace

ConvGeometry conv_geometry(const Conv& options, const Dims& input, const Dims& weight) {
  const int rank = checked_rank(input, weight);
  require(options.border >= Border::zeros && options.border <= Border::circular,
          "border must be zeros, reflect, replicate or circular, but is {}", static_cast<int>(options.border));
  require(options.algorithm == ConvAlgorithm::automatic || options.algorithm == ConvAlgorithm::direct,
          "algorithm must be automatic or direct, but is {}", static_cast<int>(options.algorithm));
  const Index groups = options.groups;
  require(groups >= 1, "groups is {}, but must be at least 1", groups);
  require(weight[0] == open_dim || weight[0] % groups == 0,
          "weight {} has {} output channels, which do not make {} groups", weight, weight[0], groups);
  const Index channels = weight[1] == open_dim ? open_dim : checked_multiply(weight[1], groups);
  require(may_equal(input[1], channels), "weight {} expects {} input channels, but input {} has {}", weight, channels,
          input, input[1]);

  const Dims stride = per_axis("stride", options.stride, rank - 2, 1);
  const Dims dilation = per_axis("dilation", options.dilation, rank - 2, 1);
  const Dims before = per_axis("padding", options.padding, rank - 2, any);
  const Dims after = options.padding_end.empty() ? before : per_axis("padding_end", options.padding_end, rank - 2, any);

  ConvGeometry geometry{{}, groups, weight[1], weight[0] / groups, options.border};
  geometry.axes[0] = {.input = input[0], .output = input[0]};
  for (int i = 0; i < rank - 2; ++i) {
    ConvAxis& axis = geometry.axes[pixel_axis_of(i + 2, rank)];
    axis = {input[i + 2], open_dim, weight[i + 2], stride[i], dilation[i], before[i]};
    require(axis.kernel != 0, "weight {} has an empty kernel", weight);
    const Index span = checked_add(checked_multiply(axis.kernel - 1, axis.dilation), 1);
    Index end = after[i];
    require(!options.same_padding || (axis.padding == 0 && end == 0), "same_padding and padding cannot both be given");
    if (axis.input == open_dim || axis.kernel == open_dim) continue;
    if (options.same_padding) {
      const Index total = std::max<Index>((ceil_div(axis.input, axis.stride) - 1) * axis.stride + span - axis.input, 0);
      axis.padding = total / 2;
      end = total - axis.padding;
    }
    const Index padded = checked_add(axis.input, axis.padding + end);
    require(padded >= span, "weight {} spans {} along axis {}, but input {} has only {} with its padding", weight, span,
            i + 2, input, padded);
    const Index most = most_padding(options.border, axis.input);
    require(std::max(axis.padding, end) <= most,
            "padding is {} along axis {}, but this border can fill at most {} from input {}",
            std::max(axis.padding, end), i + 2, most, input);
    axis.output = (padded - span) / axis.stride + 1;
  }
  return geometry;
}

Conv conv_transposed_by(const ConvTranspose& options, int rank) {
  const Dims extra = per_axis("output_padding", options.output_padding, rank - 2, 0);
  require(!options.same_padding || std::ranges::max(extra) == 0,
          "same_padding and output_padding cannot both be given");
  Dims end = options.padding_end.empty() ? per_axis("padding", options.padding, rank - 2, any)
                                         : per_axis("padding_end", options.padding_end, rank - 2, any);
  for (int i = 0; i < end.size(); ++i) end[i] -= extra[i];
  return {options.stride,       options.padding, options.dilation, options.groups, end,
          options.same_padding, options.border,  options.algorithm};
}

Dims conv_transpose_output_shape(const ConvTranspose& options, const Dims& input, const Dims& weight) {
  const int rank = checked_rank(input, weight);
  require(options.groups >= 1, "groups is {}, but must be at least 1", options.groups);
  require(may_equal(input[1], weight[0]), "weight {} expects {} input channels, but input {} has {}", weight, weight[0],
          input, input[1]);
  require(weight[0] == open_dim || weight[0] % options.groups == 0,
          "weight {} has {} input channels, which do not make {} groups", weight, weight[0], options.groups);
  const Conv conv = conv_transposed_by(options, rank);
  const Dims stride = per_axis("stride", conv.stride, rank - 2, 1);
  const Dims dilation = per_axis("dilation", conv.dilation, rank - 2, 1);
  const Dims before = per_axis("padding", conv.padding, rank - 2, any);
  Dims shape{input[0], weight[1] == open_dim ? open_dim : checked_multiply(weight[1], options.groups)};
  for (int i = 0; i < rank - 2; ++i) {
    const Index size = input[i + 2];
    const Index kernel = weight[i + 2];
    require(size != 0, "input {} has no pixels", input);
    if (size == open_dim || kernel == open_dim) {
      shape.push_back(open_dim);
      continue;
    }
    const Index last = options.same_padding ? stride[i]
                                            : checked_add(checked_multiply(kernel - 1, dilation[i]),
                                                          1 - before[i] - conv.padding_end[i]);
    shape.push_back(checked_add(checked_multiply(size - 1, stride[i]), last));
    require(shape.back() >= 1, "the padding leaves nothing along axis {} of the output for input {} and weight {}",
            i + 2, input, weight);
  }
  conv_geometry(conv, shape, weight);
  return shape;
}

Dims conv_output_shape(const ConvGeometry& geometry, const Dims& weight) {
  Dims shape{geometry.axes[0].output, weight[0]};
  for (int axis = 2; axis < weight.size(); ++axis)
    shape.push_back(geometry.axes[pixel_axis_of(axis, weight.size())].output);
  return shape;
}

}  // namespace ranvier::detail
