// An attention problem as blocks of queries that meet blocks of keys. Every attention plan starts here.
//
// A tile of scores has a row for each key and a column for each query. The softmax then needs no sums across lanes, and
// keys and values are the contraction kernel's left operand, which it reads where they lie, whatever their strides and
// their size. Only queries and results are transposed, once for all the keys. Narrow keys and values are widened a
// block at a time, or in registers if the queries are few.
#pragma once

#include <algorithm>
#include <cstddef>

#include "cpu/kernels/attention.hpp"
#include "cpu/plans/contraction.hpp"
#include "cpu/plans/planner.hpp"
#include "ops/attention.hpp"

namespace ranvier::detail::cpu {

/// The width of the widest tile of the contraction kernel.
constexpr Index block_queries = 64;
/// A whole number of that kernel's tiles, which repays the start of each product. More would gain nothing.
constexpr Index block_keys = 192;

constexpr Range common_part(Range a, Range b) { return {std::max(a.begin, b.begin), std::min(a.end, b.end)}; }

/// The same queries of some heads that share their keys. They are numbered head by head.
struct QueryBlock {
  Index sample;
  Index group;
  Range heads;
  Range queries;
  /// The rest of the block, which lies beyond the sample's length.
  Range padding;
  Visibility visibility;

  Index count() const { return heads.size() * queries.size(); }
  /// Those that any of the queries sees.
  Range keys() const {
    if (queries.empty()) return {};
    return {visibility.keys_of(queries.begin).begin, visibility.keys_of(queries.end - 1).end};
  }
};

/// A tile whose rows are queries or keys, and one whose columns are, as matrices with a row for each of those.
template <class T = float>
Strided<T> rows_of(const ScratchTile& tile) {
  return {tile.data, tile.pitch, 1};
}
template <class T = float>
Strided<T> columns_of(const ScratchTile& tile) {
  return {tile.data, 1, tile.pitch};
}
constexpr Strided<const float> transposed_matrix(Strided<const float> matrix) {
  return {matrix.data, matrix.column_stride, matrix.row_stride};
}

/// A tensor [N,H,L,width] or [N,H,L], with a row for each query, or [N,G,S,width], with one for each key.
class TokenTensor {
 public:
  TokenTensor() = default;
  TokenTensor(DType type, const Dims& strides, Index row_width);
  explicit TokenTensor(const TensorSpec& spec)
      : TokenTensor(spec.dtype, spec.strides, spec.rank() == 4 ? spec.shape[3] : 1) {}

  bool narrow() const { return is_narrow_float(dtype); }
  Index offset(Index sample, Index head, Index token) const {
    return start + sample * sample_stride + head * head_stride + token * token_stride;
  }
  /// The tokens of one head from `token` on.
  AnyMatrix at(const void* data, Index sample, Index head, Index token) const {
    return {AnyFloats(data, dtype) + offset(sample, head, token), token_stride, stride};
  }
  TokenTensor only(Range columns) const {
    TokenTensor part = *this;
    part.start += columns.begin * stride;
    part.width = columns.size();
    return part;
  }

  DType dtype = DType::f32;
  Index start = 0;
  Index sample_stride = 0;
  Index head_stride = 0;
  Index token_stride = 0;
  Index stride = 1;
  Index width = 0;
};

class AttentionLayout {
 public:
  AttentionLayout(const Problem& problem, const Attention& options, const AttentionInputs& places,
                  const Machine& machine);

  Index samples;
  Index groups;
  Index keys;
  float scale;
  TokenTensor query;
  TokenTensor key;
  TokenTensor value;

  /// A unit is one group of one sample. No key is shared between units.
  Index units() const { return samples * groups; }
  /// The blocks of a unit, which are in the order of their queries, and the most queries in one.
  Index blocks() const { return head_parts_ * query_parts_; }
  Index most_queries() const { return most_queries_; }
  /// Of a tile with a column for each query.
  Index column_pitch() const { return column_pitch_; }

  /// Throws if a length is out of range. Returns about how many keys a block sees at most.
  Index check_lengths(const Arguments& arguments) const;
  Visibility visibility_of(const Arguments& arguments, Index sample) const;
  QueryBlock block(const Arguments& arguments, Index unit, Index index) const;
  /// An estimate for all the blocks, of two products over so many keys.
  double cycles(Index seen_keys) const;

  /// Between a tensor and a matrix with a row for each of the block's queries.
  void read(const TokenTensor& tensor, const void* data, const QueryBlock& block, Strided<float> to) const;
  void write(Strided<const float> from, const QueryBlock& block, const TokenTensor& tensor, void* data) const;
  void fill(float filler, const QueryBlock& block, Range queries, const TokenTensor& tensor, void* data) const;

  /// The floats that `f32_rows` needs for so many keys or values.
  Index widened_floats(const TokenTensor& tensor, Index count) const;
  /// Some keys or values of a block's group: where they lie if they are f32, else widened into `buffer`.
  Strided<const float> f32_rows(const TokenTensor& tensor, const void* data, const QueryBlock& block, Range part,
                                float* buffer) const;

  /// What the mask does to some scores.
  enum class MaskEffect { none, terms, hides_all };
  Index mask_scratch_floats() const { return mask_dtype_ == DType::boolean ? most_queries_ * block_keys : 0; }
  /// Fills `terms`, which has a row for each query, only if that is the effect.
  MaskEffect read_mask(const Arguments& arguments, const QueryBlock& block, Range part, Strided<float> terms,
                       float* scratch) const;

  /// The masked scores of a part of the keys, which starts at `key_rows`, against the columns of scaled queries.
  /// Returns false instead if the mask hides them all.
  bool score(const Arguments& arguments, const QueryBlock& block, Range part, Strided<const float> key_rows,
             const ScratchTile& queries, const ScratchTile& scores, float* scratch, Upcoming upcoming = {}) const;

  /// c = a·b, or c += a·b. The rows of b, which are `b_step` apart, must be readable in whole vectors.
  void multiply(Strided<const float> a, Index depth, const float* b, Index b_step, const ScratchTile& c, bool add,
                Upcoming upcoming = {}) const;
  void multiply(Strided<const float> a, const ScratchTile& b, const ScratchTile& c, bool add,
                Upcoming upcoming = {}) const {
    multiply(a, b.rows, b.data, b.pitch, c, add, upcoming);
  }

  const Machine& machine;
  const AttentionKernels& kernels;
  const TransposeKernels& copies;

 private:
  struct Lengths {
    std::size_t input;
    DType dtype;
    Index stride;
    Index most;

    Index of(const Arguments& arguments, Index sample) const;
  };

  Attention options_;
  std::size_t mask_input_;
  DType mask_dtype_;
  TokenTensor mask_;
  Lengths query_lengths_;
  Lengths key_lengths_;
  Index queries_;
  Index group_heads_;
  Index head_parts_;
  Index query_parts_;
  Index most_queries_;
  Index column_pitch_;
};

/// The pitch of a tile whose rows have so many floats. Those wider than a panel of the contraction kernel are read a
/// panel at a time, and so must not crowd into a few sets of L1.
Index attention_pitch(Index floats, const Machine& machine);

/// Rows that lie one after another can be fetched under a product.
inline Upcoming token_rows_ahead(const AnyMatrix& rows, Index first, Index count, Index width) {
  if (rows.row_stride != width || rows.column_stride != 1) return {};
  return upcoming_floats(rows.data + first * width, count * width);
}

inline Upcoming block_ahead(const TokenTensor& tensor, const void* data, const QueryBlock& block) {
  return token_rows_ahead(tensor.at(data, block.sample, block.heads.begin, block.queries.begin), 0,
                          block.queries.size(), tensor.width);
}

void clear_tile(const ScratchTile& tile);

}  // namespace ranvier::detail::cpu
