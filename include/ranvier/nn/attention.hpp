#pragma once

#include <optional>
#include <ranvier/nn/layers.hpp>

namespace ranvier::nn {

struct MultiheadAttentionOptions {
  /// In training, on the softmax. It takes memory for every pair of a query and a key, which is otherwise not needed.
  double dropout = 0;
  bool bias = true;
  /// By default those of the query.
  std::optional<std::int64_t> key_features{};
  std::optional<std::int64_t> value_features{};
  /// Whether tensors are [N,tokens,features], and not [tokens,N,features].
  bool batch_first = false;
};

/// What hides keys, for L queries and S keys. A tensor is absent, a term of the scores, or boolean and true where the
/// key is hidden: as in PyTorch's module, and unlike the `attention` op. A query that sees no key gives the output's
/// bias.
struct MultiheadMasks {
  /// [L,S] or [N·heads,L,S].
  Tensor mask{};
  /// [N,S].
  Tensor key_padding_mask{};
  /// Query i sees no key after key i.
  bool causal = false;
};

/// Its parameters are "in_proj_weight", or "q_proj_weight", "k_proj_weight" and "v_proj_weight" if their shapes differ,
/// "in_proj_bias", and those of the Linear "out_proj". With one argument it is self-attention without masks.
class RANVIER_API MultiheadAttention : public Module {
 public:
  MultiheadAttention(std::int64_t features, std::int64_t heads, const MultiheadAttentionOptions& options = {});

  Tensor forward(const Tensor& input) override { return (*this)(input, input, input); }
  using Module::operator();
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const MultiheadMasks& masks = {}) const;

 private:
  std::vector<Tensor> project(const Tensor& query, const Tensor& key, const Tensor& value) const;

  std::int64_t features_, heads_;
  MultiheadAttentionOptions options_;
  std::vector<Tensor> weights_;
  Tensor bias_;
  Linear* output_;
};

}  // namespace ranvier::nn
