// How a pooling problem is cut into tiles, and how a tile of each tensor is brought into the kernels' layout.
//
// A tile is a box of windows of one image, over a block of channels. Going backward it owns the inputs from its first
// window's start to the next tile's, and also reads the earlier windows that reach into those. Each input's gradient
// is therefore summed by one tile, in the order of the windows, however the problem is cut.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/kernels/pool.hpp"
#include "cpu/plans/staging.hpp"
#include "ops/pool.hpp"

namespace ranvier::detail::cpu {

/// Along depth, height and width.
using Extent = std::array<Index, 3>;
using PixelBox = std::array<Range, 3>;

struct PoolTile {
  Index image;
  Range channels;
  PixelBox windows;
  /// The first that are its own. Any before are its neighbours'.
  Extent first_own;
  /// The inputs that the windows reach.
  PixelBox inputs;
  /// Going backward, the inputs whose gradients this tile delivers.
  PixelBox owned;
};

/// A tile's pixels, with adjacent channels, addressed by their place in the whole tensor.
template <class T>
struct PoolPixels {
  PointerTo<T> data;
  Extent strides;
  /// The offset that the place of `data` would have.
  Index origin;

  Index offset(const Extent& place) const {
    return place[0] * strides[0] + place[1] * strides[1] + place[2] * strides[2] - origin;
  }
  PointerTo<T> at(const Extent& place) const { return data + offset(place); }
  PerWindow<T> row(const Extent& first) const { return {at(first), strides[2]}; }
  PoolPixels<const T> read_only() const { return {data, strides, origin}; }
  template <class Typed>
  PoolPixels<Typed> as() const {
    return {data.template as<Typed>(), strides, origin};
  }
  Taps<T> taps(const Extent& first, const PoolAxes& axes) const {
    return {at(first),
            axes[2].stride * strides[2],
            {axes[0].dilation * strides[0], axes[1].dilation * strides[1], axes[2].dilation * strides[2]}};
  }
};

/// A tile's winners, which are in one of these.
struct WinnerPixels {
  PoolPixels<float> tile{};
  PoolPixels<std::uint8_t> bytes{};

  Winners row(const Extent& first) const {
    return tile.data ? Winners{tile.at(first), nullptr, tile.strides[2]}
                     : Winners{nullptr, bytes.at(first), bytes.strides[2]};
  }
};

/// What a step along each axis adds to the number of a winner.
inline Extent number_strides(const PoolAxes& axes, PoolIndices indices) {
  const auto size = [&](int i) { return indices == PoolIndices::taps ? axes[i].kernel : axes[i].input; };
  return {size(1) * size(2), size(2), 1};
}

/// Going backward, each window's gradient is scattered over its taps, or each input gathers from its windows.
enum class PoolPass { forward, scatter, gather, search_and_gather };

inline bool windows_overlap(const PoolAxes& axes) {
  return std::ranges::any_of(axes, [](const PoolAxis& axis) { return axis.overlap() > 0; });
}

class PoolTiling {
 public:
  PoolTiling(const PoolAxes& axes, const Problem& problem, PoolPass pass, const Machine& machine);

  const PoolAxes& axes() const { return axes_; }
  const TileTasks& tasks() const { return tasks_; }
  PoolTile tile(Index number) const;
  /// Whether every one of the tile's inputs is a tap of exactly one of its windows.
  bool covers_once(const PoolTile& tile) const;
  /// The most windows and inputs that a tile has.
  Extent window_extent() const;
  Extent input_extent() const;

 private:
  friend class PoolOperand;
  /// What a tile's work and size go by, for each channel.
  Index tile_pixels() const;
  void choose_tile(bool staged);

  PoolAxes axes_;
  PoolPass pass_;
  /// Where strides allow, all images count as the channels of one, which fills vectors when channels are few.
  bool images_are_channels_ = true;
  Index images_;
  Index channels_;
  Index tile_channels_ = 0;
  /// A tile's own windows, and the most before those that it may have to read.
  Extent tile_windows_{};
  Extent halo_{};
  Extent tile_counts_{};
  Index channel_blocks_ = 0;
  TileTasks tasks_;
};

/// One tensor of a problem. Its tiles are used where they lie if its channels are adjacent and kernels take its type,
/// and are staged otherwise.
class PoolOperand {
 public:
  /// The last three have a value per window. `compact` indices are used where they lie if they can be, and otherwise
  /// are `winners`. Those, like whatever is `temporary`, always have a tile in scratch memory.
  enum class Role { per_window, input, grad_input, compact, winners, temporary };

  PoolOperand() = default;
  /// Kernels take floats in their own type if they are `typed`, and else in f32.
  PoolOperand(const PoolTiling& tiling, const TensorSpec& spec, Role role, ScratchLayout& scratch,
              const Machine& machine, bool typed = false);

  bool staged() const { return staged_; }
  template <class T>
  PoolPixels<T> in_place(T* tensor, const PoolTile& tile) const {
    return {tensor + offset_of(tile), strides_, 0};
  }
  PoolPixels<AnyFloat> read(const void* tensor, const PoolTile& tile, const Arguments& arguments, int slot) const;
  /// Where to compute a tile, which `write_back` then delivers.
  PoolPixels<AnyFloat> target(void* tensor, const PoolTile& tile, const Arguments& arguments, int slot) const;
  void write_back(const PoolPixels<AnyFloat>& pixels, void* tensor, const PoolTile& tile) const;

  WinnerPixels winners(void* tensor, const PoolTile& tile, const Arguments& arguments, int slot) const;
  /// Delivers a tile of winners, if there is one, to a tensor of indices.
  void write_winners(void* tensor, const PoolTile& tile, const Arguments& arguments, int slot) const;
  /// Fills it from compact indices, and returns the largest that it read.
  Index read_winners(const std::uint8_t* tensor, const PoolTile& tile, const Arguments& arguments, int slot) const;

 private:
  Index offset_of(const PoolTile& tile) const {
    return tile.image * image_stride_ + tile.channels.begin * channel_stride_;
  }
  PoolPixels<AnyFloat> floats_in_place(const void* tensor, const PoolTile& tile) const {
    return {AnyFloats(tensor, dtype_) + offset_of(tile), strides_, 0};
  }
  const PixelBox& box_of(const PoolTile& tile) const {
    return role_ == Role::input ? tile.inputs : role_ == Role::grad_input ? tile.owned : tile.windows;
  }
  /// Calls `visit(tile_offset, tensor_offset, stride, count)` for the runs of a tile of winners without gaps, which has
  /// its channels outermost if they are `transposed_`.
  template <class Visit>
  void for_each_run(const PoolTile& tile, const Visit& visit) const;
  /// From a tile of winners, as the tensor, to its transpose.
  static StagedBox transposing_box(const PoolTile& tile);
  PoolPixels<AnyFloat> in_scratch(const PoolTile& tile, const Arguments& arguments, int slot) const;
  StagedBox staged_box(const PixelBox& box, Range channels, const Extent& tile_strides) const;

  Role role_ = Role::input;
  Index image_stride_ = 0;
  Index channel_stride_ = 0;
  Extent strides_{};
  bool staged_ = false;
  bool transposed_ = false;
  DType dtype_ = DType::f32;
  DType kernel_dtype_ = DType::f32;
  ScratchLayout::Piece<float> buffer_;
  ScratchLayout::Piece<float> transposed_buffer_;
  const PoolKernels* kernels_ = nullptr;
  const TransposeKernels* transpose_ = nullptr;
};

}  // namespace ranvier::detail::cpu
