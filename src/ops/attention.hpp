// The rules of attention that its reference and its kernels share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <ranvier/ops/attention.hpp>
#include <string_view>

#include "base/math.hpp"

namespace ranvier::detail {

/// Where an op's inputs are: a backward op has the gradient before these, and the forward results among them.
struct AttentionInputs {
  std::size_t query;
  std::size_t key;
  std::size_t value;
  std::size_t mask;
  std::size_t query_lengths;
  std::size_t key_lengths;
};
constexpr AttentionInputs forward_attention_inputs{0, 1, 2, 3, 4, 5};
constexpr AttentionInputs backward_attention_inputs{1, 2, 3, 6, 7, 8};
constexpr std::size_t attention_output_input = 4;
constexpr std::size_t log_sum_exp_input = 5;

/// Only a finite mask over all of a query's keys gives a log-sum-exp below this. Its rounding then loses part of the
/// denominator, or all of it, so the backward ops add up that query's weights again.
constexpr float least_precise_log_sum_exp = -4096;

double attention_scale(const Attention& options, Index head_size);

/// Returns `length`, or throws `invalid_data` unless it is from 0 to `most`.
Index checked_sequence_length(std::string_view name, Index sample, Index length, Index most);

/// Which keys the queries of one sample see, the mask apart.
class Visibility {
 public:
  Visibility(const Attention& options, Index queries, Index keys) : queries_(queries), keys_(keys) {
    const Index shift = options.align_ends ? keys - queries : 0;
    const Index reach = std::min(options.window.value_or(queries + keys), queries + keys);
    first_ = shift - reach + 1;
    end_ = shift + (options.causal ? 1 : reach);
  }

  Index queries() const { return queries_; }
  Index keys() const { return keys_; }
  /// Neither end ever falls from one query to the next.
  Range keys_of(Index query) const {
    return {std::clamp<Index>(query + first_, 0, keys_), std::clamp<Index>(query + end_, 0, keys_)};
  }
  /// The most that a query sees.
  Index span() const { return std::min(end_ - first_, keys_); }

 private:
  Index queries_;
  Index keys_;
  Index first_;
  Index end_;
};

}  // namespace ranvier::detail
