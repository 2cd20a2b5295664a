// Attention and rotary embeddings, as ONNX has them and as ONNX Runtime's optimisers and model builders write them.
#include <cmath>
#include <limits>
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/attention.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/softmax.hpp>

#include "io/onnx/rules/elements.hpp"
#include "io/onnx/rules/families.hpp"
#include "io/onnx/rules/quantization.hpp"

namespace ranvier::detail::onnx {
namespace {

constexpr double hidden = -std::numeric_limits<double>::infinity();

/// [N,H,L,E], from that or from [N,L,H·E].
Tensor split_heads(const Tensor& x, Index heads) {
  if (x.rank() == 4) return x;
  require(x.rank() == 3 && heads > 0, "{} must have four axes, or three and a number of heads",
          with_open_dims(x.shape()));
  return x.reshape({x.size(0), x.size(1), heads, Size(x.size(2)) / heads}).transpose(1, 2);
}

Tensor joined_heads(const Tensor& x) {
  return x.transpose(1, 2).reshape({x.size(0), x.size(2), Size(x.size(1)) * x.size(3)});
}

Tensor after(const Tensor& past, const Tensor& x) { return past.defined() ? concat({past, x}, {2}) : x; }

/// A mask as what is added to the scores.
Tensor as_term(const Tensor& mask, DType dtype, double if_hidden = hidden) {
  return mask.dtype() == DType::boolean ? where(mask, scalar(0, dtype), scalar(if_hidden, dtype))
                                        : as_type(mask, dtype);
}

/// Either may be absent.
Tensor both(const Tensor& a, const Tensor& b, DType dtype) {
  if (!a.defined() || !b.defined()) return a.defined() ? a : b;
  return a.dtype() == DType::boolean && b.dtype() == DType::boolean ? a & b : as_term(a, dtype) + as_term(b, dtype);
}

/// [L,S], for queries that follow `past` keys.
Tensor causal_mask(Index queries, Index keys, Index past) {
  return iota(keys) <= (iota(queries) + size_tensor(past)).unsqueeze(1);
}

void refuse(const Context& node, std::initializer_list<std::string_view> flags, int first_unknown_input) {
  for (const std::string_view flag : flags) {
    if (node.integer(flag, 0) > 0) fail(ErrorCode::unsupported, "its attribute {} is not supported", flag);
  }
  for (int i = first_unknown_input; i < node.input_count(); ++i) {
    if (node.has(i)) fail(ErrorCode::unsupported, "its input {} is not supported", i);
  }
}

/// Op by op, for a cap on the scores or for the scores themselves.
Results spelt_out(Context& node, const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask) {
  const DType dtype = working_type(query.dtype());
  const Index groups = key.size(1);
  const auto grouped = [&](const Tensor& x) {
    return x.reshape({x.size(0), groups, Size(x.size(1)) / groups, x.size(2), x.size(3)});
  };
  const auto product = [&](const Tensor& a, const Tensor& b) {
    return matmul(grouped(a), b.unsqueeze(2), {}, {dtype}).reshape(joined(part_of(a.shape(), 0, 3), b.size(3)));
  };
  const double scale = node.has("scale") ? node.real("scale") : 1 / std::sqrt(node.known(query.size(3)));
  const double cap = node.real("softcap", 0);
  std::vector<Tensor> stages{product(query, key.transpose()) * scale};
  stages.push_back(mask.defined() ? stages.back() + as_term(mask, dtype) : stages.back());
  stages.push_back(cap > 0 ? tanh(stages.back() * (1 / cap)) * cap : stages.back());
  stages.push_back(softmax(stages.back()));
  const auto stage = static_cast<std::size_t>(node.integer("qk_matmul_output_mode", 0));
  require(stage < stages.size(), "qk_matmul_output_mode must be from 0 to 3");
  return {as_type(product(stages.back(), value), query.dtype()), key, value, as_type(stages[stage], query.dtype())};
}

Results standard_attention(Context& node) {
  const Tensor query = split_heads(node.input(0), node.integer("q_num_heads", 0));
  const Tensor key = after(node.optional_input(4), split_heads(node.input(1), node.integer("kv_num_heads", 0)));
  const Tensor value = after(node.optional_input(5), split_heads(node.input(2), node.integer("kv_num_heads", 0)));
  const DType dtype = query.dtype();
  const Index keys = key.size(2);
  Tensor mask = node.optional_input(3);
  if (mask.defined() && mask.dtype() != DType::boolean) mask = as_type(mask, dtype);
  if (mask.defined() && mask.rank() > 0 && mask.size(-1) != keys && mask.size(-1) != 1) {
    const Dims rest = joined(part_of(mask.shape(), 0, mask.rank() - 1), {Size(keys) - mask.size(-1)});
    mask = concat({mask, Tensor::full(rest, mask.dtype() == DType::boolean ? 0 : hidden, mask.dtype())}, {-1});
  }
  const bool by_op = node.real("softcap", 0) <= 0 && !node.wants(3);
  const bool causal = node.flag("is_causal");
  if (causal && (node.has(4) || !by_op)) {
    mask = both(mask, causal_mask(query.size(2), keys, node.has(4) ? node.input(4).size(2) : 0), dtype);
  }
  Results results;
  if (by_op) {
    const Attention options{node.has("scale") ? std::optional(node.real("scale")) : std::nullopt,
                            causal && !node.has(4)};
    results = {attention(query, key, value, {.mask = mask, .key_lengths = node.optional_input(6)}, options), key,
               value};
  } else {
    if (node.has(6)) mask = both(mask, iota(keys) < laid_along(node.input(6), 0, 4), dtype);
    results = spelt_out(node, query, key, value, mask);
  }
  if (node.input(0).rank() == 3) results[0] = joined_heads(results[0].tensor);
  return results;
}

/// com.microsoft's 0 stands for the default.
std::optional<double> scale_of(const Context& node) {
  return node.real("scale", 0) != 0 ? std::optional(node.real("scale")) : std::nullopt;
}

/// `padding` holds flags [N,S] or [N,L,S], or else each sample's end, and after those maybe its start.
Tensor padding_term(const Context& node, const Tensor& padding, const Tensor& key) {
  const Index samples = key.size(0);
  Tensor seen;
  if (padding.rank() == 1) {
    const Tensor bounds = concat({as_type(padding, DType::i64), Tensor::zeros(samples, DType::i64)});
    const Tensor places = iota(key.size(2));
    seen = (places < bounds.slice(0, 0, samples).reshape({samples, 1, 1, 1})) &
           (places >= bounds.slice(0, samples, Size(samples) * 2).reshape({samples, 1, 1, 1}));
  } else {
    require(padding.rank() <= 3, "the mask {} must have at most three axes", with_open_dims(padding.shape()));
    seen = (padding > scalar(0, padding.dtype())).unsqueeze(1);
    if (padding.rank() == 2) seen = seen.unsqueeze(1);
  }
  return as_term(seen, key.dtype(), node.real("mask_filter_value", -10000));
}

Tensor padded_attention(const Context& node, const Tensor& query, const Tensor& key, const Tensor& value,
                        const Tensor& padding, const Tensor& bias) {
  const Tensor mask = both(padding.defined() ? padding_term(node, padding, key) : Tensor(), bias, query.dtype());
  const Attention options{.scale = scale_of(node), .causal = node.flag("unidirectional"), .align_ends = true};
  return joined_heads(attention(query, key, value, {mask}, options));
}

/// `all` holds the queries, keys and values side by side, and `past` the earlier keys and values.
Results projected_attention(Context& node, const Tensor& all, const Tensor& padding, const Tensor& past,
                            const Tensor& bias) {
  std::vector<Index> widths = node.integers("qkv_hidden_sizes");
  if (widths.empty()) widths.assign(3, Size(all.size(-1)) / 3);
  require(widths.size() == 3, "qkv_hidden_sizes has {} values, but must have 3", widths.size());
  const auto part = [&](Index begin, Index width) {
    return split_heads(all.slice(-1, begin, Size(begin) + width), node.integer("num_heads"));
  };
  const Tensor key = after(past.defined() ? past.select(0, 0) : past, part(widths[0], widths[1]));
  const Tensor value = after(past.defined() ? past.select(0, 1) : past, part(Size(widths[0]) + widths[1], widths[2]));
  return {padded_attention(node, part(0, widths[0]), key, value, padding, bias),
          node.wants(1) ? concat({key.unsqueeze(0), value.unsqueeze(0)}) : Tensor()};
}

Results self_attention(Context& node) {
  refuse(node, {"do_rotary", "past_present_share_buffer"}, 6);
  return projected_attention(node, matmul(node.input(0), node.input(1), node.optional_input(2)), node.optional_input(3),
                             node.optional_input(4), node.optional_input(5));
}

Results quantized_attention(Context& node) {
  refuse(node, {"do_rotary", "past_present_share_buffer"}, 9);
  const Tensor all =
      integer_product(node.input(0), quantization_at(node, 3, 6), node.input(1), weight_quantization_at(node, 4, 7),
                      node.input(2).dtype(), as_type(node.input(2), DType::f32));
  return projected_attention(node, all, node.optional_input(5), node.optional_input(8), {});
}

Results multi_head_attention(Context& node) {
  refuse(node, {}, 8);
  Size offset;
  const auto part = [&](int i) {
    Tensor x = node.input(i);
    // Keys and values that come with their heads apart have had their bias.
    if (node.has(3) && x.rank() == 3) {
      x = x + node.input(3).slice(0, offset, offset + x.size(2));
      offset = offset + x.size(2);
    }
    return split_heads(x, node.integer("num_heads"));
  };
  const Tensor query = part(0);
  const Tensor key = after(node.optional_input(6), part(1));
  const Tensor value = after(node.optional_input(7), part(2));
  return {padded_attention(node, query, key, value, node.optional_input(4), node.optional_input(5)), key, value};
}

Results group_query_attention(Context& node) {
  refuse(node, {"smooth_softmax", "qk_output"}, 11);
  if (node.real("softcap", 0) != 0) fail(ErrorCode::unsupported, "its attribute softcap is not supported");
  const Index heads = node.integer("num_heads");
  const Index groups = node.integer("kv_num_heads");
  const Tensor first = split_heads(node.input(0), node.has(1) ? heads : Index{Size(groups) * 2 + heads});
  Tensor query = first.slice(1, 0, heads);
  Tensor key = node.has(1) ? split_heads(node.input(1), groups) : first.slice(1, heads, Size(heads) + groups);
  const Tensor value = node.has(1) ? split_heads(node.input(2), groups) : first.slice(1, Size(heads) + groups);
  const Index samples = query.size(0);
  const Index tokens = query.size(2);
  const Dims cache_shape{samples, groups, open_dim, query.size(3)};
  node.promise(0, query.dtype(), {samples, tokens, Size(heads) * query.size(3)});
  for (const int output : {1, 2}) node.promise(output, query.dtype(), cache_shape);
  const Size total(node.size(6));

  // Input 5 is each sample's last position. A first prompt may be padded beyond it.
  const Tensor last = as_type(node.input(5), DType::i64).reshape({samples, 1});
  const Tensor starts = maximum(last - size_tensor(Size(tokens) - 1), scalar(0, DType::i64));
  if (node.flag("do_rotary")) {
    const Tensor positions = node.has(9) ? node.input(9) : starts + iota(tokens);
    const RotaryEmbedding turn{node.flag("rotary_interleaved")};
    query = rotary_embedding(query, node.input(7), node.input(8), positions, turn);
    key = rotary_embedding(key, node.input(7), node.input(8), positions, turn);
  }
  const auto cached = [&](const Tensor& past, const Tensor& x) {
    Dims room = cache_shape;
    room[2] = maximum(total - (past.defined() ? past.size(2) : 0), Size(0));
    return slice_scatter(after(past, Tensor::zeros(room, x.dtype())), x, starts, {.axes = 2});
  };
  const Tensor keys = cached(node.optional_input(3), key);
  const Tensor values = cached(node.optional_input(4), value);
  const Index window = node.integer("local_window_size", -1);
  const Tensor output =
      attention(query, keys.slice(2, 0, total), values.slice(2, 0, total),
                {.mask = node.optional_input(10), .key_lengths = starts.select(1, 0) + size_tensor(tokens)},
                {scale_of(node), true, window > 0 ? std::optional(window) : std::nullopt, true});
  return {joined_heads(output), keys, values};
}

Results turned(Context& node, Index heads, const Tensor& cosines, const Tensor& sines, const Tensor& positions) {
  const Index features = node.integer("rotary_embedding_dim", 0);
  const auto used = [&](const Tensor& table) { return features > 0 ? table.slice(-1, 0, features / 2) : table; };
  const Tensor y = rotary_embedding(split_heads(node.input(0), heads), used(cosines), used(sines), positions,
                                    {node.flag("interleaved")});
  return {node.input(0).rank() == 3 ? joined_heads(y) : y};
}

Results standard_rotary(Context& node) {
  return turned(node, node.integer("num_heads", 0), node.input(1), node.input(2), node.optional_input(3));
}

Results microsoft_rotary(Context& node) {
  refuse(node, {"is_packed_batching"}, 4);
  const Tensor x = node.input(0);
  Index heads = node.integer("num_heads", 0);
  if (heads == 0) heads = node.known(Size(x.size(-1)) / (Size(node.input(2).size(-1)) * 2));
  // One number is the first token's position.
  const Tensor positions = node.input(1).rank() == 2 ? node.input(1) : node.input(1) + iota(x.size(-2));
  return turned(node, heads, node.input(2), node.input(3), positions);
}

}  // namespace

std::span<const Rule> attention_rules() {
  static constexpr Rule rules[] = {
      {"Attention", standard_attention},
      {"RotaryEmbedding", standard_rotary},
      {"com.microsoft.Attention", self_attention},
      {"com.microsoft.GroupQueryAttention", group_query_attention},
      {"com.microsoft.MultiHeadAttention", multi_head_attention},
      {"com.microsoft.QAttention", quantized_attention},
      {"com.microsoft.RotaryEmbedding", microsoft_rotary},
  };
  return rules;
}

}  // namespace ranvier::detail::onnx
