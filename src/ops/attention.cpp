// attention and its gradients.
#include "ops/attention.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranvier/ops/reduce.hpp>
#include <span>
#include <vector>

#include "ops/attention_samples.hpp"
#include "ops/definition.hpp"
#include "ops/mixed_types.hpp"

namespace ranvier::detail {
namespace {

constexpr double hidden_score = -std::numeric_limits<double>::infinity();

void require_sequence_lengths(std::string_view name, const TensorSpec& lengths, Index batch) {
  require_dtype(name, lengths, {DType::i32, DType::i64});
  require(broadcasts_to(lengths.shape, batch),
          "{} has shape {}, but must have one length, or one for each of {} samples", name, lengths.shape, batch);
}

struct AttentionSpecs {
  TensorSpec output;
  TensorSpec log_sum_exp;
  Dims scores;
};

AttentionSpecs checked_attention(const Attention& options, Specs inputs, const AttentionInputs& places) {
  const TensorSpec& query = inputs[places.query];
  const TensorSpec& key = inputs[places.key];
  const TensorSpec& value = inputs[places.value];
  const TensorSpec& mask = inputs[places.mask];
  require_floating("query", query);
  require_mixable("key", key.dtype, "query", query.dtype);
  require_same_dtype("value", value, "key", key);
  require_dtype("mask", mask, {DType::boolean, query.dtype});
  require(query.rank() == 4 && key.rank() == 4 && value.rank() == 4,
          "query {}, key {} and value {} must each be [batch,heads,tokens,features]", query.shape, key.shape,
          value.shape);
  const Index batch = query.shape[0];
  const Index heads = query.shape[1];
  const Index groups = key.shape[1];
  require_shape("key", key, {batch, groups, key.shape[2], query.shape[3]});
  require_shape("value", value, {batch, groups, key.shape[2], value.shape[3]});
  require(heads <= 0 || groups == open_dim || (groups > 0 && heads % groups == 0),
          "query {} has {} heads, which must be a multiple of the {} of key {}", query.shape, heads, groups, key.shape);
  const Dims scores{batch, heads, query.shape[2], key.shape[2]};
  require(broadcasts_to(mask.shape, scores), "mask {} cannot be broadcast to the scores, which are {}", mask.shape,
          scores);
  require_sequence_lengths("query_lengths", inputs[places.query_lengths], batch);
  require_sequence_lengths("key_lengths", inputs[places.key_lengths], batch);
  require(std::isfinite(options.scale.value_or(1)), "scale must be finite, but is {}", options.scale.value_or(1));
  require(options.window.value_or(1) >= 1, "window must be at least 1, but is {}", options.window.value_or(1));

  return {spec_like(query, query.dtype, {batch, heads, scores[2], value.shape[3]}),
          spec_in(Layout::contiguous, query.dtype == DType::f64 ? DType::f64 : DType::f32, {batch, heads, scores[2]}),
          scores};
}

/// Returns the shape of the scores.
Dims checked_attention_backward(const Attention& options, Specs inputs) {
  const AttentionSpecs forward = checked_attention(options, inputs, backward_attention_inputs);
  const auto require_like = [](std::string_view name, const TensorSpec& spec, const TensorSpec& expected) {
    require_dtype(name, spec, {expected.dtype});
    require_shape(name, spec, expected.shape);
  };
  require_like("grad_output", inputs[0], forward.output);
  require_like("output", inputs[attention_output_input], forward.output);
  require_like("log_sum_exp", inputs[log_sum_exp_input], forward.log_sum_exp);
  return forward.scores;
}

struct KeyScore {
  /// Counted over all samples and groups.
  Index row;
  Index position;
  double value;
  /// The size of its terms.
  double size;
};

/// Calls `visit(row, scores)` for each real query, counted over all samples and heads, with the keys that it sees.
template <class Visit>
void for_each_query(const Attention& options, Arrays inputs, const AttentionInputs& places, const Visit& visit) {
  const Array& query = inputs[places.query];
  const Array& key = inputs[places.key];
  const Array& mask = inputs[places.mask];
  const Index head_size = query.shape[3];
  const double scale = attention_scale(options, head_size);
  std::vector<KeyScore> scores;
  Index row = -1;
  for_each_index({query.shape[0], query.shape[1], query.shape[2]}, [&](const Dims& index) {
    ++row;
    const auto length = [&](std::string_view name, const Array& lengths, Index most) {
      if (!lengths.defined()) return most;
      const double found = std::min(lengths.broadcast_at(index[0]), 0x1p62);
      return checked_sequence_length(name, index[0], static_cast<Index>(found), most);
    };
    const Visibility visibility{options, length("query_lengths", inputs[places.query_lengths], query.shape[2]),
                                length("key_lengths", inputs[places.key_lengths], key.shape[2])};
    if (index[2] >= visibility.queries()) return;
    const Index group = index[0] * key.shape[1] + index[1] / (query.shape[1] / key.shape[1]);
    const Range keys = visibility.keys_of(index[2]);
    scores.clear();
    for (Index j = keys.begin; j < keys.end; ++j) {
      double term = mask.defined() ? mask.broadcast_at({index[0], index[1], index[2], j}) : 0;
      if (mask.dtype == DType::boolean) term = term != 0 ? 0 : hidden_score;
      KeyScore score{group * key.shape[2] + j, j, 0, std::abs(term)};
      for (Index e = 0; e < head_size; ++e) {
        const double product = scale * query[row * head_size + e] * key[score.row * head_size + e];
        score.value += product;
        score.size += std::abs(product);
      }
      score.value += term;
      if (score.value != hidden_score) scores.push_back(score);
    }
    if (!scores.empty()) visit(row, scores);
  });
}

double sum_of_weights(const std::vector<KeyScore>& scores, double offset) {
  double total = 0;
  for (const KeyScore& score : scores) total += std::exp(score.value - offset);
  return total;
}

/// With `magnitude`, every term counts by its size, and a weight also by the rounding of its score.
template <bool magnitude>
void attention_reference(const Attention& options, Arrays inputs, Arrays outputs) {
  const Array& value = inputs[2];
  const Index width = value.shape[3];
  if (!magnitude) std::ranges::fill(outputs[1].values, hidden_score);
  for_each_query(options, inputs, forward_attention_inputs, [&](Index row, const std::vector<KeyScore>& scores) {
    const double greatest = std::ranges::max(scores, {}, &KeyScore::value).value;
    const double total = sum_of_weights(scores, greatest);
    if (!magnitude) outputs[1][row] = greatest + std::log(total);
    for (const KeyScore& score : scores) {
      const double weight = std::exp(score.value - greatest) / total * (magnitude ? 1 + score.size : 1);
      if (magnitude) outputs[1][row] += weight;
      for (Index e = 0; e < width; ++e) {
        const double term = weight * value[score.row * width + e];
        outputs[0][row * width + e] += magnitude ? std::abs(term) : term;
      }
    }
  });
}

/// Calls `visit(row, score, weight, gradient of the score)` for each query and each key that it sees.
template <bool magnitude, class Visit>
void for_each_score_gradient(const Attention& options, Arrays inputs, const Visit& visit) {
  const Array& grad_output = inputs[0];
  const Index width = grad_output.shape[3];
  for_each_query(options, inputs, backward_attention_inputs, [&](Index row, const std::vector<KeyScore>& scores) {
    const auto dot = [&](const Array& other, Index other_row) {
      double total = 0;
      for (Index e = 0; e < width; ++e) {
        const double term = grad_output[row * width + e] * other[other_row * width + e];
        total += magnitude ? std::abs(term) : term;
      }
      return total;
    };
    const double log_sum_exp = inputs[log_sum_exp_input][row];
    if (log_sum_exp == hidden_score) return;
    const double total = log_sum_exp < least_precise_log_sum_exp ? sum_of_weights(scores, log_sum_exp) : 1;
    const double shared = dot(inputs[attention_output_input], row) * (magnitude ? 1 : -1);
    for (const KeyScore& score : scores) {
      const double weight =
          std::exp(score.value - log_sum_exp) / (total > 0 ? total : 1) * (magnitude ? 1 + score.size : 1);
      visit(row, score, weight, weight * (dot(inputs[backward_attention_inputs.value], score.row) + shared));
    }
  });
}

template <bool magnitude>
void attention_backward_reference(const AttentionBackward& options, Arrays inputs, Arrays outputs) {
  const auto add_row = [](Array& to, Index to_row, double factor, const Array& from, Index from_row) {
    const Index width = to.shape[3];
    for (Index e = 0; e < width; ++e) {
      const double term = factor * from[from_row * width + e];
      to[to_row * width + e] += magnitude ? std::abs(term) : term;
    }
  };
  const Array& query = inputs[backward_attention_inputs.query];
  const double scale = attention_scale(options.forward, query.shape[3]);
  for_each_score_gradient<magnitude>(
      options.forward, inputs, [&](Index row, const KeyScore& score, double weight, double gradient) {
        add_row(outputs[0], row, scale * gradient, inputs[backward_attention_inputs.key], score.row);
        add_row(outputs[1], score.row, scale * gradient, query, row);
        add_row(outputs[2], score.row, weight, inputs[0], row);
      });
}

template <bool magnitude>
void attention_scores_reference(const AttentionBackwardScores& options, Arrays inputs, Arrays outputs) {
  for_each_score_gradient<magnitude>(options.forward, inputs,
                                     [&](Index row, const KeyScore& score, double /*weight*/, double gradient) {
                                       outputs[0][row * outputs[0].shape[3] + score.position] = gradient;
                                     });
}

std::vector<Tensor> attention_gradient(const Attention& options, const GradientContext& context) {
  const std::span<const Tensor> inputs = context.inputs;
  const Tensor& grad_output = context.grad_outputs[0];
  const AttentionResult result{context.outputs[0], context.outputs[1]};
  const AttentionMasks masks{inputs[3], inputs[4], inputs[5]};
  std::vector<Tensor> gradients(inputs.size());
  if (context.wanted[0] || context.wanted[1] || context.wanted[2]) {
    const AttentionGradients all =
        attention_backward(grad_output, inputs[0], inputs[1], inputs[2], result, masks, options);
    if (context.wanted[0]) gradients[0] = all.query;
    if (context.wanted[1]) gradients[1] = all.key;
    if (context.wanted[2]) gradients[2] = all.value;
  }
  if (context.wanted[3] && masks.mask.dtype() == inputs[0].dtype()) {
    const Tensor scores =
        attention_backward_scores(grad_output, inputs[0], inputs[1], inputs[2], result, masks, options);
    gradients[3] = sum_to(scores, masks.mask.shape());
  }
  return gradients;
}

/// How many keys these queries see in all. Each end of their keys stands still or moves by one a query, so the range is
/// halved until both are straight lines.
double scores_of(const Visibility& visibility, Range queries) {
  if (queries.empty()) return 0;
  const Range first = visibility.keys_of(queries.begin);
  const Range last = visibility.keys_of(queries.end - 1);
  const auto is_straight = [&](Index rise) { return rise == 0 || rise == queries.size() - 1; };
  if (is_straight(last.begin - first.begin) && is_straight(last.end - first.end)) {
    return static_cast<double>(queries.size()) * static_cast<double>(first.size() + last.size()) / 2;
  }
  const Index middle = queries.begin + queries.size() / 2;
  return scores_of(visibility, {queries.begin, middle}) + scores_of(visibility, {middle, queries.end});
}

/// For so many products over the keys' features and over the values'. Scores that the options hide are not counted.
double attention_flops(const Attention& options, Specs inputs, const AttentionInputs& places, Index key_products,
                       Index value_products) {
  const Dims& query = inputs[places.query].shape;
  const Dims& value = inputs[places.value].shape;
  const Visibility visibility(options, query[2], value[2]);
  const double scores = scores_of(visibility, {0, query[2]});
  return 2 * scores * static_cast<double>(query[0] * query[1] * (key_products * query[3] + value_products * value[3]));
}

std::vector<Option> attention_options() {
  return {{"scale", &Attention::scale, "Multiplies query·keyᵀ. By default 1 / √E."},
          {"causal", &Attention::causal, "A query sees no key after its own position."},
          {"window", &Attention::window, "A query sees only keys less than this far from its own position."},
          {"align_ends", &Attention::align_ends,
           "Whether a sample's last query has the position of its last key, as when decoding against a cache. "
           "Otherwise the first has that of the first."}};
}

std::vector<OperandSchema> attention_inputs() {
  return {{"query", "[N,H,L,E]."},
          {"key", "[N,G,S,E], where G divides H. Head h reads group h / (H / G)."},
          {"value", "[N,G,S,V]."},
          {"mask", "Broadcast to [N,H,L,S]: true where the key is seen, or a term of the query's type.", true},
          {"query_lengths", "i32 or i64, [N] or one for all. Later queries are not read, and give zeros.", true},
          {"key_lengths", "Like query_lengths. Later keys and values are not read.", true}};
}

std::vector<OperandSchema> attention_backward_inputs() {
  std::vector<OperandSchema> inputs = attention_inputs();
  inputs.insert(inputs.begin(), {"grad_output", "[N,H,L,V]."});
  inputs.insert(inputs.begin() + attention_output_input,
                {{"output", "As attention returned it."}, {"log_sum_exp", "As attention returned it."}});
  return inputs;
}

template <class Backward>
Sample attention_backward_sample(const Sample& forward) {
  return {Backward{options_of<Attention>(forward.op)}, attention_backward_sample_inputs(forward)};
}

template <class Backward>
std::vector<Sample> attention_backward_samples() {
  std::vector<Sample> samples = attention_samples();
  for (Sample& sample : samples) sample = attention_backward_sample<Backward>(sample);
  return samples;
}

}  // namespace

double attention_scale(const Attention& options, Index head_size) {
  return options.scale.value_or(1 / std::sqrt(static_cast<double>(std::max<Index>(head_size, 1))));
}

Index checked_sequence_length(std::string_view name, Index sample, Index length, Index most) {
  if (length < 0 || length > most) {
    fail(ErrorCode::invalid_data, "{}[{}] is {}, but must be from 0 to {}", name, sample, length, most);
  }
  return length;
}

OpRecord attention_record() {
  return make_record<Attention>({
      .doc = "softmax(scale · query·keyᵀ + mask) · value, over the keys that each query sees, in memory linear in the "
             "sequence. A query that sees no key gives zeros. To decode against a cache, pass its whole buffers, its "
             "filled length as key_lengths, causal and align_ends.",
      .inputs = attention_inputs(),
      .outputs = {{"output", "[N,H,L,V], in the query's type and layout."},
                  {"log_sum_exp", "[N,H,L]: the log of the softmax's denominator; f32 unless the query is f64."}},
      .options = attention_options(),
      .infer =
          [](const Attention& options, Specs inputs, SpecList& outputs) {
            const AttentionSpecs specs = checked_attention(options, inputs, forward_attention_inputs);
            outputs.push_back(specs.output);
            outputs.push_back(specs.log_sum_exp);
          },
      .reference = attention_reference<false>,
      .magnitude = attention_reference<true>,
      .gradient = attention_gradient,
      .flops = [](const Attention& options, Specs inputs,
                  Specs) { return attention_flops(options, inputs, forward_attention_inputs, 1, 1); },
      .samples = attention_samples,
      .random_sample = random_attention_sample,
  });
}

OpRecord attention_backward_record() {
  return make_record<AttentionBackward>({
      .doc = "The gradients of attention with respect to its query, key and value, in memory linear in the sequence.",
      .inputs = attention_backward_inputs(),
      .outputs = {{"grad_query", "In the query's shape and layout."},
                  {"grad_key", "In the key's shape and layout."},
                  {"grad_value", "In the value's shape and layout."}},
      .options = attention_options(),
      .infer =
          [](const AttentionBackward& options, Specs inputs, SpecList& outputs) {
            checked_attention_backward(options.forward, inputs);
            for (const TensorSpec& input : inputs.subspan(1, 3)) outputs.push_back(spec_like(input));
          },
      .reference = attention_backward_reference<false>,
      .magnitude = attention_backward_reference<true>,
      .flops = [](const AttentionBackward& options, Specs inputs,
                  Specs) { return attention_flops(options.forward, inputs, backward_attention_inputs, 3, 2); },
      .samples = attention_backward_samples<AttentionBackward>,
      .random_sample =
          [](Random& random) { return attention_backward_sample<AttentionBackward>(random_attention_sample(random)); },
  });
}

OpRecord attention_backward_scores_record() {
  return make_record<AttentionBackwardScores>({
      .doc = "The gradient of attention with respect to what its softmax is taken of. Summed over the axes along which "
             "an additive mask was broadcast, it is that mask's gradient.",
      .inputs = attention_backward_inputs(),
      .outputs = {{"grad_scores", "[N,H,L,S], contiguous; 0 where a key is hidden."}},
      .options = attention_options(),
      .infer =
          [](const AttentionBackwardScores& options, Specs inputs, SpecList& outputs) {
            const Dims scores = checked_attention_backward(options.forward, inputs);
            outputs.push_back(spec_in(Layout::contiguous, inputs[0].dtype, scores));
          },
      .reference = attention_scores_reference<false>,
      .magnitude = attention_scores_reference<true>,
      .flops = [](const AttentionBackwardScores& options, Specs inputs,
                  Specs) { return attention_flops(options.forward, inputs, backward_attention_inputs, 1, 1); },
      .samples = attention_backward_samples<AttentionBackwardScores>,
      .random_sample =
          [](Random& random) {
            return attention_backward_sample<AttentionBackwardScores>(random_attention_sample(random));
          },
  });
}

}  // namespace ranvier::detail
