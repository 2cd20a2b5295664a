// What attention does beside the products of the contraction kernel.
#pragma once

#include <cstdint>

#include "cpu/kernels/transpose.hpp"

namespace ranvier::detail::cpu {

/// A matrix in scratch memory. Its rows, and any array with an element per column, have room for whole vectors; what
/// lies there may be read and changed, and has no effect on the rest.
struct ScratchTile {
  float* data;
  Index rows;
  Index columns;
  Index pitch;

  float* row(Index r) const { return data + r * pitch; }
};

/// A softmax that meets its scores a block at a time. Each array has an element per query.
struct RunningSoftmax {
  /// The greatest score so far, from the lowest finite float on.
  float* maxima;
  /// The sum so far of e^(score − maximum).
  float* totals;
  /// What the query's sums of values must be multiplied by, after the last kernel that was given this.
  float* factors;
};

/// What turns a query's scores into weights, e^(score − offset) · 2^excess, and the weights' gradients into the
/// scores'.
struct SoftmaxTerms {
  const float* offsets;
  const float* excesses;
  /// The mean of the weights' gradients, under the weights.
  const float* means;
};

struct AttentionKernels {
  /// Adds to the scores the dot products of a few rows of queries with the rows of `keys`, whose column stride is 1.
  /// The time goes in waiting for memory, so the same rows of `values` are fetched meanwhile; they need not be
  /// readable.
  void (*score_rows)(ScratchTile queries, const AnyMatrix& keys, const AnyMatrix& values, ScratchTile scores);
  /// Adds to each row of `sums` the narrow `values`, whose column stride is 1, under the same row of weights. Rows of
  /// `next_keys` are fetched meanwhile.
  void (*add_narrow_values)(ScratchTile weights, const AnyMatrix& values, const AnyMatrix& next_keys, ScratchTile sums);

  /// Replace scores by e^(score − maximum), and bring the softmax up to date. A query has a column, or a row.
  void (*weigh_columns)(ScratchTile scores, RunningSoftmax softmax);
  void (*weigh_rows)(ScratchTile scores, RunningSoftmax softmax);
  /// Leaves the log-sum-exp in `maxima`, and 1 / total in `factors`, or 0 for a query that saw no key.
  void (*conclude)(RunningSoftmax softmax, Index queries);
  /// Replaces scores by weights, and their gradients, in a tile of the same form, by the scores'. A query has a column.
  void (*differentiate)(ScratchTile scores, float* gradients, SoftmaxTerms terms);

  /// Sets each column to −∞ outside its rows from `begins` up to `ends`.
  void (*hide)(ScratchTile scores, const float* begins, const float* ends);
  /// 0 for each byte that is set and −∞ for the others, into a row of a tile. Returns how many are set.
  Index (*widen_mask)(const std::uint8_t* bytes, Index stride, Index count, float* terms);

  void (*scale)(ScratchTile tile, float factor);
  void (*scale_columns)(ScratchTile tile, const float* factors);
  /// factor · the dot product of each row with the same row of a tile of the same form.
  void (*row_products)(ScratchTile tile, const float* other, float factor, float* products);
};

const AttentionKernels& attention_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
