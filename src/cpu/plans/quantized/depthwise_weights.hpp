// The words in which an 8-bit depthwise convolution takes its taps, and its weights in that form.
#pragma once

#include "core/constants.hpp"
#include "cpu/kernels/byte_depthwise.hpp"
#include "cpu/plans/conv/image.hpp"

namespace ranvier::detail::cpu {

class DepthwiseWeights {
 public:
  DepthwiseWeights(const Problem& problem, const ConvGeometry& geometry, ScratchLayout& scratch,
                   const Machine& machine);

  const WordLayout& layout() const { return layout_; }
  /// The words that one output sums.
  Index terms() const { return kernel_[1] * kernel_[2] * layout_.words; }

  Index blocks() const { return ceil_div(channels_, kernels_.block); }
  /// A last block that would be short is moved back over its neighbour instead.
  Range channels_of(Index block) const {
    const Index end = std::min((block + 1) * kernels_.block, channels_);
    return {std::max<Index>(end - kernels_.block, 0), end};
  }
  Index block_size() const {
    return (1 + (layout_.windows ? std::ssize(window_words) : terms() * layout_.phases)) * kernels_.block;
  }

  /// Every block, as `DepthwiseBlock::weights`. They are packed once if the weights and their zero point are constants.
  const std::int32_t* get(const Arguments& arguments) const;
  void prepare() const {
    if (kept_) get({});
  }

 private:
  void pack(const void* weights, const void* zero_points, std::int32_t* to) const;
  void pack_block(const std::uint8_t* weights, const ZeroPoints& zero_points, Index block, std::int32_t* to) const;
  void pack_windows(const std::uint8_t* weights, const ZeroPoints& zero_points, Index block, std::int32_t* to) const;

  const Machine& machine_;
  const ByteDepthwiseKernels& kernels_;
  Index channels_;
  PerAxis kernel_;
  Image image_;
  Index zero_point_stride_;
  WordLayout layout_;
  Constants* constants_;
  Constants::Packed* kept_ = nullptr;
  ScratchLayout::Piece<std::int32_t> piece_;
};

}  // namespace ranvier::detail::cpu
