// Ops that move elements of any type without changing them.
#pragma once

#include <optional>
#include <ranvier/op.hpp>

namespace ranvier {

/// y = x, between any two layouts.
struct Copy {
  static constexpr std::string_view op_name = "copy";
  /// The layout of an output that is allocated. By default it follows the input.
  std::optional<Layout> layout{};
};
inline Tensor copy(const Tensor& input, const Copy& options = {}) { return call(options, {input})[0]; }
/// Writes `source`, broadcast to the shape of `destination`, into it.
inline void copy_into(const Tensor& destination, const Tensor& source) {
  call(Copy{}, {source.broadcast_to(destination.shape())}, {destination});
}

/// Joins tensors whose shapes differ only along `axis`. The output follows the layout of the inputs.
struct Concat {
  static constexpr std::string_view op_name = "concat";
  std::int64_t axis = 0;
};
inline Tensor concat(TensorList inputs, const Concat& options = {}) { return call(options, inputs)[0]; }

/// Cuts a tensor along `axis` into copies of its parts. It takes either `sizes` or `parts`. Its gradient is `concat`.
struct Split {
  static constexpr std::string_view op_name = "split";
  std::int64_t axis = 0;
  /// The length of each part. They add up to that of the axis.
  std::vector<std::int64_t> sizes{};
  /// How many parts there are, each as long as the axis divided by this and rounded up, or as what is left.
  std::int64_t parts = 0;
};
inline std::vector<Tensor> split(const Tensor& input, const Split& options) { return call(options, {input}); }

/// `value` throughout, rounded to the nearest that the type holds. The input gives only the type, shape and layout.
struct FullLike {
  static constexpr std::string_view op_name = "full_like";
  double value = 0;
};
inline Tensor full_like(const Tensor& input, double value) { return call(FullLike{value}, {input})[0]; }
/// Writes `value` into every element of `destination`.
inline void fill(const Tensor& destination, double value) { call(FullLike{value}, {destination}, {destination}); }

/// A copy of the window that Python's `start:stop:step` selects along each of `axes`, which by default are the first
/// ones. Each list has a value per axis, or is empty for Python's default.
///
/// `offsets`, an i32 or i64 tensor that is read when the op runs, move the window along these axes. They are one value
/// per axis, or [N,axes] to move each sample of axis 0 by its own. A window that leaves the tensor is an error.
struct Slice {
  static constexpr std::string_view op_name = "slice";
  Dims axes{};
  Dims starts{};
  Dims stops{};
  Dims steps{};
};
inline Tensor slice(const Tensor& input, const Slice& options) { return call(options, {input})[0]; }
inline Tensor slice(const Tensor& input, const Tensor& offsets, const Slice& options) {
  return call(options, {input, offsets})[0];
}

/// Writes `source` into a window of `destination`, which is that of Slice, except that without `stops` it is as long as
/// the source. `slice_assign(cache, keys, length, {.axes = 2})` appends to a cache whose length is a tensor.
struct SliceAssign {
  static constexpr std::string_view op_name = "slice_assign";
  Dims axes{};
  Dims starts{};
  Dims stops{};
  Dims steps{};
};
inline void slice_assign(const Tensor& destination, const Tensor& source, const SliceAssign& options) {
  call(options, {destination, source});
}
inline void slice_assign(const Tensor& destination, const Tensor& source, const Tensor& offsets,
                         const SliceAssign& options) {
  call(options, {destination, source, offsets});
}

/// SliceAssign into a copy of the input, which unlike it has gradients. Into zeros, it is the gradient of Slice.
struct SliceScatter {
  static constexpr std::string_view op_name = "slice_scatter";
  Dims axes{};
  Dims starts{};
  Dims stops{};
  Dims steps{};
};
inline Tensor slice_scatter(const Tensor& input, const Tensor& source, const SliceScatter& options) {
  return call(options, {input, source})[0];
}
inline Tensor slice_scatter(const Tensor& input, const Tensor& source, const Tensor& offsets,
                            const SliceScatter& options) {
  return call(options, {input, source, offsets})[0];
}

/// What is put around a b c d: `value`; c b | a b c d | c b; a a | a b c d | d d; or c d | a b c d | a b.
enum class PadMode { constant, reflect, replicate, circular };

/// Lengthens axes at both ends, or crops them where the padding is negative. A reflection is shorter than its axis.
/// Circular padding repeats what cropping leaves, at most once.
struct Pad {
  static constexpr std::string_view op_name = "pad";
  /// What is added before each of `axes`; one value serves for all.
  Dims padding = 0;
  /// The padding after each axis, where it differs from that before.
  Dims padding_end{};
  /// By default the last ones, as many as the padding has values.
  Dims axes{};
  PadMode mode = PadMode::constant;
  double value = 0;
};
inline Tensor pad(const Tensor& input, const Pad& options) { return call(options, {input})[0]; }

/// Sums the gradients of each element's copies. `input` gives only the result's shape and layout.
struct PadBackward {
  static constexpr std::string_view op_name = "pad_backward";
  Pad forward{};
};
inline Tensor pad_backward(const Tensor& grad_output, const Tensor& input, const Pad& forward) {
  return call(PadBackward{forward}, {grad_output, input})[0];
}

/// How channel c at place (i, j) of a b×b block is numbered among the C·b² channels that hold the block: as
/// (i·b + j)·C + c, which is ONNX's DCR, or as (c·b + i)·b + j, which is its CRD and PyTorch's pixel shuffle.
enum class BlockOrder { depth_column_row, column_row_depth };

/// [N,C·b²,H,W] to [N,C,H·b,W·b], and likewise for 1 or 3 spatial axes. It and SpaceToDepth are each other's inverse
/// and gradient.
struct DepthToSpace {
  static constexpr std::string_view op_name = "depth_to_space";
  std::int64_t block_size = 2;
  BlockOrder order = BlockOrder::depth_column_row;
};
inline Tensor depth_to_space(const Tensor& input, const DepthToSpace& options = {}) {
  return call(options, {input})[0];
}

/// [N,C,H·b,W·b] to [N,C·b²,H,W], and likewise for 1 or 3 spatial axes.
struct SpaceToDepth {
  static constexpr std::string_view op_name = "space_to_depth";
  std::int64_t block_size = 2;
  BlockOrder order = BlockOrder::depth_column_row;
};
inline Tensor space_to_depth(const Tensor& input, const SpaceToDepth& options = {}) {
  return call(options, {input})[0];
}

/// Interleaves `groups` equal runs of the C channels: channel k of group g goes to k·groups + g. Its inverse and
/// gradient is the shuffle of C / groups groups.
struct ChannelShuffle {
  static constexpr std::string_view op_name = "channel_shuffle";
  std::int64_t groups = 1;
  std::int64_t axis = 1;
};
inline Tensor channel_shuffle(const Tensor& input, const ChannelShuffle& options) { return call(options, {input})[0]; }

}  // namespace ranvier
