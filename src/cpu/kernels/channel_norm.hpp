// The norms that have a weight for each channel: batch, group and instance norm. Each takes two sums for every channel
// of a piece, and then applies an affine map to it. Arrays have a float per channel.
#pragma once

#include <optional>

#include "cpu/kernels/pieces.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// A mean is the sum of two parts, so that rounding it costs nothing however small the deviation is.
struct ChannelMoments {
  float* centre;
  float* remainder;
  float* variance;
};

/// The moments of several pieces, each `stride` floats after the last.
struct PieceMoments {
  ChannelMoments first;
  /// Each piece's share of the elements.
  const float* share;
  Index count;
  Index stride;
};

/// Of a clip.
struct ClipBounds {
  float low;
  float high;
};

/// y = (x − centre) · slope + offset, to which the gradient adds dy · gain.
struct ChannelMap {
  const float* centre;
  float* slope;
  float* offset;
  float* gain;
  /// Null, unless dy counts as 0 where (x − centre) · gain + bias is at most 0, or else outside the piece's bounds, or
  /// is multiplied by the slope of hard Swish there.
  const float* bias;
};

struct ChannelNormPiece {
  PieceShape shape;
  PieceRows<AnyFloat> input;
  /// May be absent.
  PieceRows<AnyFloat> residual;
  /// May be either of those.
  PieceRows<AnyFloat> output;
  bool relu;
  std::optional<ClipBounds> bounds;
  bool hard_swish;
  StoreMode mode;
  /// Unless it is 0, the input this many elements further on is fetched meanwhile.
  Index ahead;
};

struct ChannelGradientPiece {
  PieceShape shape;
  PieceRows<AnyFloat> grad_output;
  /// Absent from `differentiate` if the statistics do not depend on it, which leaves dx = dy · gain.
  PieceRows<AnyFloat> input;
  /// If present, dy counts as 0 where this is at most 0.
  PieceRows<AnyFloat> rectified;
  std::optional<ClipBounds> bounds;
  bool hard_swish;
  /// May be `grad_output`.
  PieceRows<AnyFloat> grad_input;
  /// If present, it receives dy as it counts.
  PieceRows<AnyFloat> grad_residual;
  StoreMode mode;
  /// Unless it is 0, `correlate` fetches the input this many elements further on, and `differentiate` the gradient.
  Index ahead;
};

/// All the rows of a piece have one type.
struct ChannelPieceKernels {
  void (*measure)(const PieceShape& shape, const PieceRows<AnyFloat>& input, const ChannelMoments& moments);
  void (*normalise)(const ChannelNormPiece& piece, const ChannelMap& map);
  /// Σ dy and Σ dy · (x − centre). It uses the map's gain only with its bias, and never its slope and offset.
  void (*correlate)(const ChannelGradientPiece& piece, const ChannelMap& map, float* sums, float* products);
  void (*differentiate)(const ChannelGradientPiece& piece, const ChannelMap& map);
};

/// Weights, biases and remainders may be null.
struct ChannelNormKernels {
  ByType<ChannelPieceKernels> pieces;
  /// The centre that it gives is the rounded mean.
  void (*merge)(const PieceMoments& pieces, Index channels, const ChannelMoments& whole);
  /// inverse_deviation = 1 / √(variance + epsilon).
  void (*invert)(const float* variance, float epsilon, Index channels, float* inverse_deviation);
  void (*forward_map)(const float* remainder, const float* inverse_deviation, const float* weight, const float* bias,
                      Index channels, const ChannelMap& map);
  /// running = keep · running + share · latest.
  void (*blend)(float* running, float keep, const float* latest, float share, Index channels);

  /// From the sums of `correlate` over channels of 1 / `inverse_length` elements. It turns `products` into the weight's
  /// gradient.
  void (*backward_map)(const float* sums, float* products, const float* inverse_deviation, const float* weight,
                       float inverse_length, Index channels, const ChannelMap& map);
};

const ChannelNormKernels& channel_norm_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
