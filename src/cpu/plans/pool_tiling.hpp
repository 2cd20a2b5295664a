// How a pooling problem is cut into tiles, and how a tile of each tensor is brought into the kernels' layout.
//
// A tile is a box of windows of one image, over a block of channels. Going backward it owns the inputs from its first
// window's start to the next tile's, and also redoes the earlier windows that reach into those. Each input's gradient
// is therefore summed by one tile, in the order of the windows, however the problem is cut.
#pragma once

#include <array>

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
  /// The inputs that the windows reach, and those that the tile owns.
  PixelBox inputs;
  /// Going backward, the inputs whose gradients this tile delivers.
  PixelBox owned;
};

/// A tile's pixels, with adjacent channels, addressed by their place in the whole tensor.
template <class T>
struct Pixels {
  T* data;
  Extent strides;
  /// The offset that the place of `data` would have.
  Index origin;

  T* at(const Extent& place) const {
    return data + (place[0] * strides[0] + place[1] * strides[1] + place[2] * strides[2] - origin);
  }
  Taps<T> taps(const Extent& first, const PoolAxes& axes) const {
    return {at(first),
            axes[2].stride * strides[2],
            {axes[0].dilation * strides[0], axes[1].dilation * strides[1], axes[2].dilation * strides[2]}};
  }
};

class PoolTiling {
 public:
  /// `tensors` are those that the plan will touch.
  PoolTiling(const PoolAxes& axes, std::initializer_list<const TensorSpec*> tensors, bool backward,
             const Machine& machine);

  const PoolAxes& axes() const { return axes_; }
  const TileTasks& tasks() const { return tasks_; }
  PoolTile tile(Index number) const;
  bool windows_overlap() const;
  /// Whether every one of the tile's inputs is a tap of exactly one of its windows.
  bool covers_once(const PoolTile& tile) const;

 private:
  friend class PoolOperand;
  Extent window_extent() const;
  Extent input_extent() const;
  void choose_tile(bool staged);

  PoolAxes axes_;
  bool backward_;
  /// Where strides allow, all images count as the channels of one, which fills vectors when channels are few.
  bool images_are_channels_ = true;
  Index images_;
  Index channels_;
  Index tile_channels_ = 0;
  /// A tile's own windows, and the most before those that it may have to redo.
  Extent tile_windows_{};
  Extent halo_{};
  Extent tile_counts_{};
  Index channel_blocks_ = 0;
  TileTasks tasks_;
};

/// One tensor of a problem. Its tiles are used where they lie if its channels are adjacent, and are staged otherwise.
class PoolOperand {
 public:
  enum class Role { per_window, input, grad_input };

  PoolOperand() = default;
  PoolOperand(const PoolTiling& tiling, const TensorSpec& spec, Role role, ScratchLayout& scratch,
              const Machine& machine);

  Pixels<const float> read(const float* tensor, const PoolTile& tile, const Arguments& arguments, int slot) const;
  /// Where to compute a tile, which `write_back` then delivers.
  Pixels<float> target(float* tensor, const PoolTile& tile, const Arguments& arguments, int slot) const;
  void write_back(const Pixels<float>& pixels, float* tensor, const PoolTile& tile) const;

 private:
  const PixelBox& box_of(const PoolTile& tile) const { return role_ == Role::per_window ? tile.windows : tile.inputs; }
  template <class T>
  Pixels<T> in_place(T* tensor, const PoolTile& tile) const {
    return {tensor + tile.image * image_stride_ + tile.channels.begin * channel_stride_, strides_, 0};
  }
  Pixels<float> in_scratch(const PoolTile& tile, const Arguments& arguments, int slot) const;
  StagedBox staged_box(const PixelBox& box, Range channels, const Extent& tile_strides) const;

  Role role_ = Role::input;
  Index image_stride_ = 0;
  Index channel_stride_ = 0;
  Extent strides_{};
  bool staged_ = false;
  ScratchLayout::Piece<float> buffer_;
  const TransposeKernels* transpose_ = nullptr;
};

}  // namespace ranvier::detail::cpu
