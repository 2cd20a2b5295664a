#include <cmath>
#include <limits>
#include <ranvier/nn/attention.hpp>
#include <ranvier/nn/init.hpp>
#include <ranvier/ops/attention.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/reduce.hpp>
#include <ranvier/ops/softmax.hpp>
#include <ranvier/size.hpp>

#include "base/element.hpp"
#include "base/math.hpp"
#include "core/access.hpp"
#include "core/placement.hpp"
#include "nn/layer_support.hpp"

namespace ranvier::nn {
namespace {

using detail::as_type;
using detail::require;
using detail::shape_can_be;

constexpr std::string_view multihead = "MultiheadAttention";

Tensor hidden_score() { return Tensor::full({}, -std::numeric_limits<double>::infinity()); }

Tensor mask_term(std::string_view name, const Tensor& mask) {
  const detail::EngineScope scope(mask);
  if (mask.dtype() == DType::boolean) return where(mask, hidden_score(), Tensor::zeros({}));
  if (!detail::is_floating(mask.dtype())) {
    detail::fail(ErrorCode::invalid_type, "{}: {} is {}, but must be boolean or floating-point", multihead, name,
                 mask.dtype());
  }
  return as_type(mask, DType::f32);
}

/// Both masks as one f32 term that broadcasts to the scores, [N,H,L,S], or an absent tensor.
Tensor masks_term(const MultiheadMasks& masks, const Dims& scores) {
  Tensor term;
  if (masks.mask.defined()) {
    const Dims shared{scores[2], scores[3]};
    const Dims per_head{Size(scores[0]) * scores[1], scores[2], scores[3]};
    require(shape_can_be(masks.mask.shape(), shared) || shape_can_be(masks.mask.shape(), per_head),
            "{}: mask {} must be {} or {}", multihead, masks.mask.shape(), shared, per_head);
    term = mask_term("mask", masks.mask);
    if (term.rank() == 3) term = term.reshape(scores);
  }
  if (masks.key_padding_mask.defined()) {
    const Dims expected{scores[0], scores[3]};
    require(shape_can_be(masks.key_padding_mask.shape(), expected), "{}: key_padding_mask {} must be {}", multihead,
            masks.key_padding_mask.shape(), expected);
    const Tensor padding = mask_term("key_padding_mask", masks.key_padding_mask).unsqueeze(1).unsqueeze(1);
    term = term.defined() ? term + padding : padding;
  }
  return term;
}

/// The `attention` op taken apart, so that its softmax can be dropped out.
Tensor attention_with_dropout(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& term,
                              bool causal, double probability) {
  const detail::EngineScope scope(query);
  Tensor scores =
      matmul(query, key.transpose(), {}, {DType::f32}) * (1 / std::sqrt(static_cast<double>(query.size(3))));
  if (term.defined()) scores = scores + term;
  if (causal) {
    const auto positions = [](std::int64_t count) { return cumulative_sum(Tensor::full(count, 1)); };
    scores = where(positions(key.size(2)) > positions(query.size(2)).unsqueeze(1), hidden_score(), scores);
  }
  Tensor weights;
  if (term.defined()) {
    const Tensor sees_none = all(scores.detach() == hidden_score(), {.axes = -1, .keep_dims = true});
    const Tensor zero = Tensor::zeros({});
    weights = where(sees_none, zero, softmax(where(sees_none, zero, scores)));
  } else {
    weights = softmax(scores);
  }
  return matmul(detail::dropped_out(weights, probability), value, {}, {value.dtype()});
}

}  // namespace

MultiheadAttention::MultiheadAttention(std::int64_t features, std::int64_t heads,
                                       const MultiheadAttentionOptions& options)
    : features_(features), heads_(heads), options_(options) {
  const std::int64_t key_features = options.key_features.value_or(features);
  const std::int64_t value_features = options.value_features.value_or(features);
  detail::require_count(multihead, "features", features);
  detail::require_count(multihead, "heads", heads);
  detail::require_count(multihead, "key_features", key_features);
  detail::require_count(multihead, "value_features", value_features);
  detail::require_fraction(multihead, "dropout", options.dropout);
  require(features % heads == 0, "{}: heads is {}, but must divide the {} features", multihead, heads, features);

  const auto add_weight = [&](const char* name, const Dims& shape) {
    init::xavier_uniform(weights_.emplace_back(add_parameter(name, Tensor::empty(shape))));
  };
  if (key_features == features && value_features == features) {
    add_weight("in_proj_weight", {detail::checked_multiply(3, features), features});
  } else {
    add_weight("q_proj_weight", {features, features});
    add_weight("k_proj_weight", {features, key_features});
    add_weight("v_proj_weight", {features, value_features});
  }
  if (options.bias) bias_ = add_parameter("in_proj_bias", Tensor::zeros(3 * features));
  output_ = &add("out_proj", Linear(features, features, {options.bias}));
  if (options.bias) fill(output_->bias().detach(), 0);
}

std::vector<Tensor> MultiheadAttention::project(const Tensor& query, const Tensor& key, const Tensor& value) const {
  using detail::Access;
  const bool packed = weights_.size() == 1;
  if (packed && Access::impl(query) == Access::impl(key) && Access::impl(key) == Access::impl(value)) {
    return split(linear(query, weights_[0], bias_, {precision()}), {.axis = -1, .parts = 3});
  }
  std::vector<Tensor> projected;
  for (const Tensor& input : {query, key, value}) {
    const std::int64_t i = std::ssize(projected);
    const auto third = [&](const Tensor& all) { return all.slice(0, i * features_, (i + 1) * features_); };
    projected.push_back(linear(input, packed ? third(weights_[0]) : weights_[projected.size()],
                               bias_.defined() ? third(bias_) : Tensor(), {precision()}));
  }
  return projected;
}

Tensor MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const MultiheadMasks& masks) const {
  const auto check = [&](std::string_view name, const Tensor& tensor, std::int64_t features) {
    detail::require_present(multihead, name, tensor);
    require(tensor.rank() == 3 && detail::size_can_be(tensor.size(2), features), "{}: {} {} must be [{},{}]", multihead,
            name, tensor.shape(), options_.batch_first ? "N,tokens" : "tokens,N", features);
  };
  check("query", query, features_);
  check("key", key, options_.key_features.value_or(features_));
  check("value", value, options_.value_features.value_or(features_));
  const int batch = options_.batch_first ? 0 : 1;
  const int tokens = 1 - batch;
  require(detail::size_can_be(query.size(batch), key.size(batch)) &&
              shape_can_be({key.size(0), key.size(1)}, {value.size(0), value.size(1)}),
          "{}: query {}, key {} and value {} must have one batch size, and the last two one number of tokens",
          multihead, query.shape(), key.shape(), value.shape());
  const Tensor term = masks_term(masks, {query.size(batch), heads_, query.size(tokens), key.size(tokens)});

  std::vector<Tensor> parts = project(query, key, value);
  for (Tensor& part : parts) {
    part = part.reshape({part.size(0), part.size(1), heads_, features_ / heads_}).permute({batch, 2, tokens, 3});
  }
  const Tensor mixed =
      training() && options_.dropout > 0
          ? attention_with_dropout(parts[0], parts[1], parts[2], term, masks.causal, options_.dropout)
          : attention(parts[0], parts[1], parts[2], {as_type(term, precision())}, {.causal = masks.causal});
  const Tensor by_token = mixed.permute(options_.batch_first ? Dims{0, 2, 1, 3} : Dims{2, 0, 1, 3});
  return (*output_)(by_token.reshape({query.size(0), query.size(1), features_}));
}

}  // namespace ranvier::nn
