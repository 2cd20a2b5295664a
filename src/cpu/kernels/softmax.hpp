// Softmax, its logarithm and their gradients, over the pixels of each channel of a piece that has one plane.
#pragma once

#include "cpu/kernels/pieces.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

struct SoftmaxPiece {
  PieceShape shape;
  bool logarithmic;
  /// x or, for a gradient, y.
  PieceRows<AnyFloat> input;
  /// Present only for a gradient.
  PieceRows<AnyFloat> grad_output;
  /// May be either input. Softmax itself keeps its exponentials here, from `measure` to `finish`.
  PieceRows<AnyFloat> output;
  StoreMode mode;
};

/// Two floats for each channel of a piece.
struct SoftmaxSums {
  float* largest;
  float* sums;
};

/// All the rows of a piece have one type.
struct SoftmaxSteps {
  /// All three steps, a few channels at a time, for a piece that has all of their pixels.
  void (*whole)(const SoftmaxPiece& piece);
  void (*measure)(const SoftmaxPiece& piece, SoftmaxSums sums);
  void (*finish)(const SoftmaxPiece& piece, SoftmaxSums sums);
};

struct SoftmaxKernels {
  /// For f32.
  SoftmaxSteps forward;
  ByType<SoftmaxSteps> gradient;
  /// Turns the sums of a block's pieces, each `stride` floats after the last, into what `finish` needs for each.
  void (*settle)(bool logarithmic, bool gradient, SoftmaxSums first, Index pieces, Index stride, Index channels);
};

const SoftmaxKernels& softmax_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
