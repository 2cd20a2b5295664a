#include "cpu/plans/quantized/product_shape.hpp"

#include "ops/matmul.hpp"

namespace ranvier::detail::cpu {
namespace {

using Input = QuantizedInput;

ProductShape conv_shape(const Problem& problem, Index lanes) {
  const auto& options = problem.options<QuantizedConv>();
  const TensorSpec& weight = problem.inputs[Input::weights];
  ConvGeometry geometry = conv_geometry(conv_of(options), problem.inputs[Input::values].shape, weight.shape);
  const Index groups = geometry.groups;
  geometry.groups = std::clamp<Index>(lanes / geometry.output_channels, 1, groups);
  while (groups % geometry.groups != 0) --geometry.groups;
  const Index columns = geometry.groups * geometry.output_channels;

  const Image input(problem.inputs[Input::values]);
  const Image output(problem.outputs[0]);
  const Image weights(weight);
  Image bias = output;
  bias.strides = {};
  ProductShape shape{.result = options,
                     .geometry = geometry,
                     .copies = groups / geometry.groups,
                     .input = {input, geometry.groups * geometry.input_channels * input.channel_stride},
                     .output = {output, columns * output.channel_stride},
                     .bias = {bias, 0},
                     .matrices = groups / geometry.groups,
                     .weights = {weights, columns * weights.strides[0]},
                     .channels_per_copy = columns,
                     .output_axes = {0, -1, -1, -1},
                     .column_axis = 1,
                     .rank = weight.rank()};
  for (int axis = 2; axis < shape.rank; ++axis) shape.output_axes[pixel_axis_of(axis, shape.rank)] = axis;
  return shape;
}

ProductShape matmul_product_shape(const Problem& problem) {
  const TensorSpec& a = problem.inputs[Input::values];
  const TensorSpec& b = problem.inputs[Input::weights];
  const MatmulShape sizes = matmul_shape(a.shape, b.shape);
  const int rank = sizes.output.size();
  const auto with_batch = [&](Index rows, Index columns) {
    Dims shape = sizes.batch;
    shape.push_back(rows);
    shape.push_back(columns);
    return shape;
  };
  const auto own_size = [&](int axis) { return axis < rank - b.rank() ? 1 : b.shape[axis - (rank - b.rank())]; };

  ConvGeometry geometry{.input_channels = sizes.k, .output_channels = sizes.n};
  std::array<int, pixel_axes> output_axes{-1, -1, -1, -1};
  int copy_axes = rank - 1;
  for (int along = width_axis; along == width_axis || (along >= 0 && copy_axes > 0 && own_size(copy_axes - 1) == 1);
       --along) {
    output_axes[along] = --copy_axes;
    geometry.axes[along].input = geometry.axes[along].output = sizes.output[copy_axes];
  }
  const auto of_copies = [&](const Dims& all) {
    return Dims(std::span(all.begin(), static_cast<std::size_t>(copy_axes)));
  };
  const auto operand = [&](const TensorSpec& spec, const Dims& shape) {
    const Dims strides = broadcast_strides(spec, shape);
    Image image({spec.dtype, {1, shape.back()}, {0, strides.back()}});
    for (int along = 0; along < pixel_axes; ++along) {
      if (output_axes[along] >= 0) image.strides[along] = strides[output_axes[along]];
    }
    return ProductShape::Operand{image, of_copies(strides)};
  };

  const Dims b_strides = broadcast_strides(b, with_batch(sizes.k, sizes.n));
  Dims matrices;
  for (int axis = 0; axis < copy_axes; ++axis) matrices.push_back(own_size(axis));
  ProductShape shape{.result = problem.options<QuantizedMatmul>(),
                     .geometry = geometry,
                     .copies = of_copies(sizes.output),
                     .input = operand(a, with_batch(sizes.m, sizes.k)),
                     .output = operand(problem.outputs[0], sizes.output),
                     .bias = operand(problem.inputs[Input::bias], sizes.output),
                     .matrices = matrices,
                     .weights = {Image({b.dtype, {sizes.n, sizes.k}, {b_strides[rank - 1], b_strides[rank - 2]}}),
                                 of_copies(b_strides)},
                     .output_axes = output_axes,
                     .column_axis = rank - 1,
                     .rank = rank};
  const auto varies = [&](std::size_t input) { return element_count(problem.inputs[input].shape) > 1; };
  const bool bias_varies = shape.bias.image.strides != PerAxis{};
  shape.scales_by_row = varies(Input::scale) || bias_varies;
  shape.starts_by_row = varies(Input::zero_point) || (bias_varies && problem.inputs[Input::bias].dtype == DType::i32);
  return shape;
}

}  // namespace

ProductShape ProductShape::of(const Problem& problem, Index lanes) {
  ProductShape shape = is<QuantizedConv>(problem.op) ? conv_shape(problem, lanes) : matmul_product_shape(problem);
  // An epilogue needs the results' true indices, and so do parameters that go by row.
  if (problem.epilogue.empty() && !shape.by_row()) {
    shape.geometry = join_rows(shape.geometry, shape.input.image, shape.output.image);
  }
  return shape;
}

}  // namespace ranvier::detail::cpu
