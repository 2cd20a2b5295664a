// Attention, and the rotary embedding of its queries and keys. Tensors are [batch,heads,tokens,features] with any
// strides, so one that is stored token by token is passed as `x.transpose(1, 2)`.
#pragma once

#include <cstdint>
#include <optional>
#include <ranvier/op.hpp>

namespace ranvier {

/// output = softmax(scale · query·keyᵀ + mask) · value, over the keys that each query sees, in memory linear in the
/// sequence. query is [N,H,L,E], key [N,G,S,E], value [N,G,S,V] and output [N,H,L,V]. G divides H, and head h reads
/// group h / (H / G). The op's second output is the log of each softmax's denominator, [N,H,L]. A query that sees no
/// key gives zeros, and −∞ there.
///
/// To decode against a cache, pass its whole buffers, its filled length as `key_lengths`, and
/// `{.causal = true, .align_ends = true}`. Key and value have one type, which may be f32, bf16 or f16 whichever of
/// those the query is. The output has the query's, and the second output is f32 unless all are f64.
struct Attention {
  static constexpr std::string_view op_name = "attention";
  /// By default 1 / √E.
  std::optional<double> scale{};
  /// A query sees no key after its own position.
  bool causal = false;
  /// A query sees only keys less than this far from its own position.
  std::optional<std::int64_t> window{};
  /// Whether a sample's last query has the position of its last key. Otherwise the first has that of the first.
  bool align_ends = false;
};

/// What else hides keys; each may be absent.
struct AttentionMasks {
  /// Broadcast to [N,H,L,S]: a boolean that is true where the key is seen, or a term of the query's type, where −∞
  /// hides it. As in PyTorch, a NaN or an infinity in a hidden key or value may still spoil the results.
  Tensor mask{};
  /// i32 or i64, [N] or one for all: how many of a sample's tokens are real. The others are never read, and their
  /// outputs and gradients are zeros.
  Tensor query_lengths{};
  Tensor key_lengths{};
};
struct AttentionResult {
  Tensor output;
  Tensor log_sum_exp;
};
inline AttentionResult attention_with_statistics(const Tensor& query, const Tensor& key, const Tensor& value,
                                                 const AttentionMasks& masks = {}, const Attention& options = {}) {
  const std::vector<Tensor> outputs =
      call(options, {query, key, value, masks.mask, masks.query_lengths, masks.key_lengths});
  return {outputs[0], outputs[1]};
}
inline Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionMasks& masks = {},
                        const Attention& options = {}) {
  return attention_with_statistics(query, key, value, masks, options).output;
}

/// The gradients of `forward` with respect to its query, key and value, from both of its results, in memory linear in
/// the sequence.
struct AttentionBackward {
  static constexpr std::string_view op_name = "attention_backward";
  Attention forward{};
};
struct AttentionGradients {
  Tensor query;
  Tensor key;
  Tensor value;
};
inline AttentionGradients attention_backward(const Tensor& grad_output, const Tensor& query, const Tensor& key,
                                             const Tensor& value, const AttentionResult& result,
                                             const AttentionMasks& masks = {}, const Attention& forward = {}) {
  const std::vector<Tensor> outputs =
      call(AttentionBackward{forward}, {grad_output, query, key, value, result.output, result.log_sum_exp, masks.mask,
                                        masks.query_lengths, masks.key_lengths});
  return {outputs[0], outputs[1], outputs[2]};
}

/// The gradient with respect to what the softmax is taken of, [N,H,L,S]. `sum_to` makes it that of a learned mask.
struct AttentionBackwardScores {
  static constexpr std::string_view op_name = "attention_backward_scores";
  Attention forward{};
};
inline Tensor attention_backward_scores(const Tensor& grad_output, const Tensor& query, const Tensor& key,
                                        const Tensor& value, const AttentionResult& result,
                                        const AttentionMasks& masks = {}, const Attention& forward = {}) {
  return call(AttentionBackwardScores{forward}, {grad_output, query, key, value, result.output, result.log_sum_exp,
                                                 masks.mask, masks.query_lengths, masks.key_lengths})[0];
}

/// Turns P pairs of the features of input [N,H,L,E], (a, b) to (a·cos − b·sin, a·sin + b·cos), and copies the last
/// E − 2P. With `positions`, i32 or i64 and [N,L] or [L], `cosines` and `sines` are tables [positions,P]; without, they
/// are [N,L,P] or [L,P]. In each, N may be 1. The output may be the input.
struct RotaryEmbedding {
  static constexpr std::string_view op_name = "rotary_embedding";
  /// Whether pair j is features 2j and 2j + 1. Otherwise it is j and P + j.
  bool interleaved = false;
};
inline Tensor rotary_embedding(const Tensor& input, const Tensor& cosines, const Tensor& sines,
                               const Tensor& positions = {}, const RotaryEmbedding& options = {}) {
  return call(options, {input, cosines, sines, positions})[0];
}

/// The gradient of `forward` with respect to its input, which is the opposite turn.
struct RotaryEmbeddingBackward {
  static constexpr std::string_view op_name = "rotary_embedding_backward";
  RotaryEmbedding forward{};
};
inline Tensor rotary_embedding_backward(const Tensor& grad_output, const Tensor& cosines, const Tensor& sines,
                                        const Tensor& positions = {}, const RotaryEmbedding& forward = {}) {
  return call(RotaryEmbeddingBackward{forward}, {grad_output, cosines, sines, positions})[0];
}

}  // namespace ranvier
