// softmax(scale · q·kᵀ + mask) · v, with the scale on either operand or on the scores, and masks that are added or that
// select. A query that sees no key gives zeros, where the spelt-out form gives NaN.
#include <algorithm>
#include <cmath>
#include <ranvier/ops/attention.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/softmax.hpp>

#include "base/shape.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/patterns.hpp"
#include "graph/tracer.hpp"

namespace ranvier::detail {
namespace {

/// No score changes a number below this by being added to it, so selecting it is the same as adding it.
constexpr double hiding_term = -1e30;
constexpr int most_masks = 3;

struct Mask {
  ValueId tensor;
  /// Unset for a term that is added. Else the tensor is a condition, and this is what replaces a hidden score.
  std::optional<double> fill{};
  bool true_where_seen = true;
};

struct Scores {
  ValueId query;
  ValueId transposed_key;
  double scale;
  std::vector<Mask> masks{};
};

bool is_plain_product(const Analysis& graph, const Node* node) {
  if (!node || node->inputs[2] != no_value) return false;
  const DType dtype = graph.ir().spec(node->outputs[0]).dtype;
  return std::ranges::all_of(std::span(node->inputs).first(2), [&](ValueId input) {
    const TensorSpec& spec = graph.ir().spec(input);
    return spec.dtype == dtype && spec.rank() >= 2 && spec.rank() <= 4 && !constant_of(graph, input);
  });
}

/// Takes a factor out of an operand.
ValueId unscaled(const Analysis& graph, ValueId value, double& scale) {
  const Affine form = affine_form(graph, value);
  if (form.offset != 0) return value;
  scale *= form.factor;
  return form.value;
}

std::optional<Scores> scores_of(const Analysis& graph, ValueId value, int masks_left) {
  double scale = 1;
  if (const Node* product = only_call_of<Matmul>(graph, unscaled(graph, value, scale));
      is_plain_product(graph, product)) {
    const ValueId query = unscaled(graph, product->inputs[0], scale);
    const ValueId key = unscaled(graph, product->inputs[1], scale);
    return std::isfinite(scale) ? std::optional(Scores{query, key, scale}) : std::nullopt;
  }
  const auto masked = [&](ValueId inner, const Mask& mask) {
    std::optional<Scores> scores = masks_left > 0 ? scores_of(graph, inner, masks_left - 1) : std::nullopt;
    if (scores) scores->masks.push_back(mask);
    return scores;
  };
  if (const Node* sum = only_call_of<Add>(graph, value)) {
    for (const auto& [inner, term] : either_order(*sum)) {
      if (std::optional<Scores> scores = masked(inner, {term})) return scores;
    }
  } else if (const Node* choice = only_call_of<Where>(graph, value)) {
    for (const bool seen : {true, false}) {
      const std::optional<double> fill = scalar_of(graph, choice->inputs[seen ? 2 : 1]);
      if (fill && *fill <= hiding_term) return masked(choice->inputs[seen ? 1 : 2], {choice->inputs[0], fill, seen});
    }
  }
  return std::nullopt;
}

/// The softmax, perhaps under `where(p ≠ p, 0, p)`, which PyTorch puts there for queries that see nothing.
const Node* softmax_of(const Analysis& graph, ValueId value) {
  const Node* choice = only_call_of<Where>(graph, value);
  if (!choice) return only_call_of<Softmax>(graph, value);
  const ValueId weights = choice->inputs[2];
  const Node* is_nan = only_call_of<NotEqual>(graph, choice->inputs[0]);
  const bool guard = is_nan && is_nan->inputs == std::vector{weights, weights} && graph.uses(weights) == 3 &&
                     scalar_of(graph, choice->inputs[1]) == 0;
  return guard ? call_of<Softmax>(graph, weights) : nullptr;
}

/// One term for all the masks, the innermost of which comes first.
Tensor joined_masks(std::span<const Mask> masks, TensorList tensors, DType dtype) {
  Tensor term;
  for (std::size_t i = 0; i < masks.size(); ++i) {
    const std::optional<double> fill = masks[i].fill;
    if (!fill) {
      term = term.defined() ? term + tensors[i] : tensors[i];
      continue;
    }
    const Tensor seen = term.defined() ? term : Tensor::zeros({}, dtype);
    const Tensor hidden = Tensor::full({}, *fill, dtype);
    term = masks[i].true_where_seen ? where(tensors[i], seen, hidden) : where(tensors[i], hidden, seen);
  }
  return term;
}

/// `in` holds the query, the transposed key, the value and the masks, which matmul and add would broadcast.
Tensor trace_attention(const Scores& scores, int rank, TensorList in) {
  const auto in_four_axes = [](Tensor tensor) {
    while (tensor.defined() && tensor.rank() < 4) tensor = tensor.unsqueeze(0);
    return tensor;
  };
  const Tensor query = in_four_axes(in[0]);
  const Tensor key = in_four_axes(in[1]).transpose();
  const Tensor value = in_four_axes(in[2]);
  const Tensor mask = in_four_axes(joined_masks(scores.masks, in.subspan(3), query.dtype()));
  const auto common = [&](int axis, TensorList tensors) {
    Index size = 1;
    for (const Tensor& tensor : tensors) {
      if (tensor.defined()) size = current_tracer().ir().sizes.apply(SizeOp::broadcast, size, tensor.size(axis));
    }
    return size;
  };
  const Index batch = common(0, {query, key, value, mask});
  const Index heads = common(1, {query, key, value, mask});
  Tensor result = attention(query.broadcast_to({batch, heads, common(2, {query, mask}), query.size(3)}),
                            key.broadcast_to({batch, heads, value.size(2), key.size(3)}),
                            value.broadcast_to({batch, heads, value.size(2), value.size(3)}), {mask}, {scores.scale});
  while (result.rank() > rank) result = result.select(0, 0);
  return result;
}

std::optional<Replacement> as_attention(const Analysis& graph, const Node& node) {
  if (node.outputs.empty() || !is_plain_product(graph, call_of<Matmul>(graph, node.outputs[0]))) return std::nullopt;
  const Node* softmax = softmax_of(graph, node.inputs[0]);
  if (!softmax) return std::nullopt;
  const int score_rank = graph.ir().spec(softmax->inputs[0]).rank();
  const std::optional<Scores> scores = scores_of(graph, softmax->inputs[0], most_masks);
  if (!scores || checked_axis(options_at<Softmax>(*softmax).axis, score_rank) != score_rank - 1) return std::nullopt;
  std::vector<ValueId> inputs{scores->query, scores->transposed_key, node.inputs[1]};
  for (const Mask& mask : scores->masks) inputs.push_back(mask.tensor);
  return Replacement{inputs, [found = *scores, rank = graph.ir().spec(node.outputs[0]).rank()](TensorList in) {
                       return std::vector{trace_attention(found, rank, in)};
                     }};
}

}  // namespace

void recognize_attention(Ir& ir) {
  rewrite(ir, [](const Analysis& graph, const Node& node) { return as_attention(graph, node); });
}

}  // namespace ranvier::detail
