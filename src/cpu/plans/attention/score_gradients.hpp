// The weights of a block of queries, made again from the log-sum-exp, and the gradients of their scores. Both backward
// ops of attention start from these.
#pragma once

#include <array>
#include <optional>

#include "cpu/plans/attention/layout.hpp"

namespace ranvier::detail::cpu {

class ScoreGradients {
 public:
  /// The gradients come out multiplied by `factor`.
  ScoreGradients(const Problem& problem, const AttentionLayout& layout, float factor, ScratchLayout& scratch,
                 int workers);

  /// A block in a worker's scratch memory. Its scaled copies have a column for each query, and the others a row.
  struct Staged {
    QueryBlock block;
    ScratchTile queries;
    ScratchTile grad_outputs;
    ScratchTile scaled_queries;
    ScratchTile scaled_grad_outputs;
    SoftmaxTerms terms;
  };
  /// `number` counts the blocks of all units. A block's first staging works out its terms, which are kept.
  Staged stage(const Arguments& arguments, const QueryBlock& block, Index number, bool first, int worker) const;

  /// What staging will read of a block: its queries, the gradients of its outputs, and the outputs.
  std::array<Upcoming, 3> ahead(const Arguments& arguments, const QueryBlock& block) const;

  /// With a row for each key and a column for each query.
  struct Tiles {
    ScratchTile weights;
    ScratchTile gradients;
  };
  /// For a part of the keys, which starts at `key_rows` and `values`. Nothing if the mask hides it all.
  std::optional<Tiles> compute(const Arguments& arguments, const Staged& staged, Range part,
                               Strided<const float> key_rows, Strided<const float> values, int worker,
                               Upcoming upcoming = {}) const;
  /// A part of the keys as f32, in the worker's scratch memory if they are narrow.
  Strided<const float> keys_of(const Arguments& arguments, const QueryBlock& block, Range part, int worker) const;

 private:
  Tiles tiles_for(const Arguments& arguments, const Staged& staged, Range part, int worker) const;
  void find_excesses(const Arguments& arguments, const Staged& staged, float* excesses, int worker) const;

  const AttentionLayout& layout_;
  float factor_;
  TokenTensor grad_output_;
  TokenTensor output_;
  TokenTensor log_sum_exp_;
  Index query_pitch_;
  Index value_pitch_;
  ScratchLayout::Piece<float> terms_;
  ScratchLayout::Piece<float> queries_;
  ScratchLayout::Piece<float> grad_outputs_;
  ScratchLayout::Piece<float> outputs_;
  ScratchLayout::Piece<float> scaled_queries_;
  ScratchLayout::Piece<float> scaled_grad_outputs_;
  ScratchLayout::Piece<float> weights_;
  ScratchLayout::Piece<float> gradients_;
  ScratchLayout::Piece<float> mask_;
  ScratchLayout::Piece<float> widened_keys_;
};

}  // namespace ranvier::detail::cpu
