// Ops that deal channels into blocks of pixels, or among themselves.
#include <algorithm>
#include <type_traits>

#include "ops/definition.hpp"
#include "ops/movement.hpp"
#include "ops/open_sizes.hpp"

namespace ranvier::detail {

template <>
std::vector<std::string_view> enumerator_names<BlockOrder>() {
  return {"depth_column_row", "column_row_depth"};
}

namespace {

/// Checks what both directions share, and returns the pixels in a block.
Index block_pixels(Index block_size, BlockOrder order, const Dims& shape) {
  require(shape.size() >= 3 && shape.size() <= 5, "input {} must be [N,C,...] with 1, 2 or 3 spatial axes", shape);
  require(block_size >= 1, "block_size is {}, but must be at least 1", block_size);
  require(order == BlockOrder::depth_column_row || order == BlockOrder::column_row_depth,
          "order must be depth_column_row or column_row_depth, but is {}", static_cast<int>(order));
  Index pixels = 1;
  for (int axis = 2; axis < shape.size(); ++axis) pixels = checked_multiply(pixels, block_size);
  return pixels;
}

template <class Options>
void infer_blocks(const Options& options, Specs inputs, SpecList& outputs) {
  Dims shape = inputs[0].shape;
  const Index pixels = block_pixels(options.block_size, options.order, shape);
  for (int axis = 1; axis < shape.size(); ++axis) {
    if (shape[axis] == open_dim) continue;
    const Index factor = axis == 1 ? pixels : options.block_size;
    if ((axis == 1) == std::is_same_v<Options, DepthToSpace>) {
      require(shape[axis] % factor == 0, "input {} has size {} on axis {}, but block_size {} needs a multiple of {}",
              inputs[0].shape, shape[axis], axis, options.block_size, factor);
      shape[axis] /= factor;
    } else {
      shape[axis] = checked_multiply(shape[axis], factor);
    }
  }
  outputs.push_back(spec_following(inputs[0], shape));
}

template <class Options>
void blocks_reference(const Options& options, Arrays inputs, Arrays outputs) {
  constexpr bool to_space = std::is_same_v<Options, DepthToSpace>;
  const Dims& wide_shape = to_space ? outputs[0].shape : inputs[0].shape;
  const Index pixels = block_pixels(options.block_size, options.order, wide_shape);
  for_each_index(wide_shape, [&](const Dims& wide) {
    Dims deep = wide;
    Index pixel = 0;
    for (int axis = 2; axis < wide.size(); ++axis) {
      pixel = pixel * options.block_size + wide[axis] % options.block_size;
      deep[axis] /= options.block_size;
    }
    deep[1] =
        options.order == BlockOrder::depth_column_row ? pixel * wide_shape[1] + wide[1] : wide[1] * pixels + pixel;
    outputs[0].at(to_space ? wide : deep) = inputs[0].at(to_space ? deep : wide);
  });
}

/// `shape` has the channels of the wide tensor and the pixels of the deep one.
template <class Options>
Sample blocks_sample(const Options& options, Dims shape, DType dtype = DType::f32) {
  for (int axis = 2; axis < shape.size(); ++axis) {
    shape[std::is_same_v<Options, DepthToSpace> ? 1 : axis] *= options.block_size;
  }
  return {options, {movable_values(dtype, shape)}};
}

template <class Options, class Inverse>
OpRecord blocks_record(std::string_view doc) {
  return make_record(Definition<Options>{
      .doc = doc,
      .inputs = {{"input", "[N,C,...] of any type, with 1, 2 or 3 spatial axes."}},
      .outputs = {{"output", "In the input's layout."}},
      .options =
          {{"block_size", &Options::block_size, "The side b of a block of pixels."},
           {"order", &Options::order,
            "How channel c at place (i, j) of a block is numbered: as (i·b + j)·C + c, which is ONNX's DCR, or as "
            "(c·b + i)·b + j, which is its CRD and PyTorch's pixel shuffle."}},
      .infer = infer_blocks<Options>,
      .reference = blocks_reference<Options>,
      .gradient =
          [](const Options& options, const GradientContext& context) {
            return call(Inverse{options.block_size, options.order}, {context.grad_outputs[0]});
          },
      .flops = [](const Options&, Specs, Specs) { return 0.0; },
      .samples =
          [] {
            constexpr BlockOrder pixel_shuffle = BlockOrder::column_row_depth;
            return std::vector{blocks_sample<Options>({}, {2, 0, 1, 3}),
                               blocks_sample<Options>({}, {2, 3, 2, 19}),
                               blocks_sample<Options>({2, pixel_shuffle}, {1, 17, 3, 2}),
                               blocks_sample<Options>({3, pixel_shuffle}, {1, 3, 2, 9}, DType::u8),
                               blocks_sample<Options>({4}, {2, 5, 7}, DType::bf16),
                               blocks_sample<Options>({2, pixel_shuffle}, {2, 2, 2, 3, 2})};
          },
      .random_sample =
          [](Random& random) {
            Dims shape = random_movable_shape(random, 3, 4);
            shape[1] = random.integer(1, 9);
            const Options options{random.integer(1, 3), static_cast<BlockOrder>(random.integer(0, 1))};
            return blocks_sample(options, shape, random_movable_dtype(random));
          },
  });
}

void infer_channel_shuffle(const ChannelShuffle& options, Specs inputs, SpecList& outputs) {
  const TensorSpec& input = inputs[0];
  require(input.rank() < max_rank, "input {} must have fewer than {} axes", input.shape, max_rank);
  const Index channels = input.shape[checked_axis(options.axis, input.rank())];
  require(options.groups >= 1 && (channels == open_dim || channels % options.groups == 0),
          "groups is {}, but must be a positive divisor of the {} channels of input {}", options.groups, channels,
          input.shape);
  outputs.push_back(spec_like(input));
}

void channel_shuffle_reference(const ChannelShuffle& options, Arrays inputs, Arrays outputs) {
  const int axis = checked_axis(options.axis, inputs[0].shape.size());
  const Index group_size = inputs[0].shape[axis] / options.groups;
  for_each_index(inputs[0].shape, [&](const Dims& index) {
    Dims place = index;
    place[axis] = index[axis] % group_size * options.groups + index[axis] / group_size;
    outputs[0].at(place) = inputs[0].at(index);
  });
}

std::vector<Tensor> channel_shuffle_gradient(const ChannelShuffle& options, const GradientContext& context) {
  const Tensor& dy = context.grad_outputs[0];
  const Size group_size = Size(dy.size(static_cast<int>(options.axis))) / options.groups;
  return {channel_shuffle(dy, {maximum(group_size, Size(1)), options.axis})};
}

std::vector<Sample> channel_shuffle_samples() {
  return {
      {ChannelShuffle{3}, {{Dims{2, 0, 3}}}},     {ChannelShuffle{2}, {{Dims{2, 58, 3, 4}}}},
      {ChannelShuffle{3}, {{Dims{1, 24, 3, 7}}}}, {ChannelShuffle{17}, {{Dims{1, 68, 2, 3}}}},
      {ChannelShuffle{8, -1}, {{Dims{5, 72}}}},   {ChannelShuffle{4}, {movable_values(DType::i8, {1, 80, 2, 3})}},
  };
}

Sample random_channel_shuffle_sample(Random& random) {
  Dims shape = random_movable_shape(random, 1, 4);
  const ChannelShuffle options{random.integer(1, 5), random.integer(-shape.size(), shape.size() - 1)};
  shape[checked_axis(options.axis, shape.size())] = options.groups * random.integer(1, 6);
  return {options, {movable_values(random_movable_dtype(random), shape)}};
}

void add_view_axis(ViewPair& views, Index size, Index input_stride, Index output_stride) {
  views.input.shape.push_back(size);
  views.input.strides.push_back(input_stride);
  views.output.shape.push_back(size);
  views.output.strides.push_back(output_stride);
}

}  // namespace

ViewPair block_views(Index block_size, BlockOrder order, const TensorSpec& deep, const TensorSpec& wide) {
  const Index channels = wide.shape[1];
  const Index pixels = deep.shape[1] / channels;
  const bool channels_inside = order == BlockOrder::depth_column_row;
  ViewPair views{{deep.dtype}, {deep.dtype}};
  add_view_axis(views, deep.shape[0], deep.strides[0], wide.strides[0]);
  add_view_axis(views, channels, deep.strides[1] * (channels_inside ? 1 : pixels), wide.strides[1]);
  Index step = channels_inside ? deep.shape[1] : pixels;
  for (int axis = 2; axis < deep.rank(); ++axis) {
    step /= block_size;
    add_view_axis(views, deep.shape[axis], deep.strides[axis], wide.strides[axis] * block_size);
    add_view_axis(views, block_size, deep.strides[1] * step, wide.strides[axis]);
  }
  return views;
}

ViewPair shuffle_views(const ChannelShuffle& options, const TensorSpec& input, const TensorSpec& output) {
  ViewPair views{{input.dtype}, {input.dtype}};
  const int shuffled = checked_axis(options.axis, input.rank());
  for (int axis = 0; axis < input.rank(); ++axis) {
    const Index groups = axis == shuffled ? options.groups : 1;
    const Index size = input.shape[axis] / groups;
    add_view_axis(views, size, input.strides[axis], output.strides[axis] * groups);
    if (axis == shuffled) add_view_axis(views, groups, input.strides[axis] * size, output.strides[axis]);
  }
  return views;
}

OpRecord depth_to_space_record() {
  return blocks_record<DepthToSpace, SpaceToDepth>(
      "Deals channels into blocks of pixels: [N,C·b²,H,W] becomes [N,C,H·b,W·b]. Its inverse and its gradient are "
      "space_to_depth.");
}

OpRecord space_to_depth_record() {
  return blocks_record<SpaceToDepth, DepthToSpace>(
      "Stacks blocks of pixels as channels: [N,C,H·b,W·b] becomes [N,C·b²,H,W]. Its inverse and its gradient are "
      "depth_to_space.");
}

OpRecord channel_shuffle_record() {
  return make_record(Definition<ChannelShuffle>{
      .doc = "Interleaves equal groups of the C channels: channel k of group g goes to k·groups + g. Its inverse and "
             "its gradient are the shuffle of C / groups groups.",
      .inputs = {{"input", "Any type, with up to 7 axes."}},
      .outputs = {{"output", "Like the input."}},
      .options = {{"groups", &ChannelShuffle::groups, "How many groups the input's channels form."},
                  {"axis", &ChannelShuffle::axis, "The axis of the channels. A negative one counts from the end."}},
      .infer = infer_channel_shuffle,
      .reference = channel_shuffle_reference,
      .gradient = channel_shuffle_gradient,
      .flops = [](const ChannelShuffle&, Specs, Specs) { return 0.0; },
      .samples = channel_shuffle_samples,
      .random_sample = random_channel_shuffle_sample,
  });
}

}  // namespace ranvier::detail
