// A batch norm, or any constant factor or term per channel, after a convolution or a dense layer goes into that
// layer's weight and bias. Where a convolution's or its batch norm's tensors may change, each run does that anew.
#include <algorithm>
#include <cmath>
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/conv.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/norm.hpp>

#include "base/shape.hpp"
#include "core/placement.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/patterns.hpp"

namespace ranvier::detail {
namespace {

constexpr int most_folded_ops = 8;
/// About the root of the largest f32, so that no weight of a sane size overflows.
constexpr double largest_factor = 1e19;

/// y = factors · x + terms along `axis` of y, where each list has a number per channel.
struct ChannelMap {
  int axis;
  std::vector<double> factors;
  std::vector<double> terms;

  /// Makes it the map that applies `factor` and `term` to a channel first.
  void after(std::size_t channel, double factor, double term) {
    terms[channel] += factors[channel] * term;
    factors[channel] *= factor;
  }
};

/// A number for each channel, if the value is a constant that varies along no other axis of `result`.
std::optional<std::vector<double>> per_channel(const Analysis& graph, ValueId value, const Dims& result, int axis) {
  const Tensor* tensor = constant_of(graph, value);
  if (!tensor || tensor->rank() > result.size()) return std::nullopt;
  const int own_axis = axis - (result.size() - tensor->rank());
  const Index count = tensor->element_count();
  if (count != 1 && (own_axis < 0 || count != result[axis] || tensor->size(own_axis) != count)) return std::nullopt;
  std::vector<double> numbers = tensor->to_vector<double>();
  numbers.resize(static_cast<std::size_t>(result[axis]), count == 1 ? numbers[0] : 0);
  return numbers;
}

bool absorb_batch_norm(const Analysis& graph, const Node& node, ChannelMap& map) {
  if (map.axis != 1 || node.inputs[5] != no_value) return false;
  const auto channels = static_cast<Index>(map.factors.size());
  std::vector<double> parts[] = {{}, {}, std::vector(map.factors.size(), 1.0), std::vector(map.factors.size(), 0.0)};
  for (std::size_t i = 0; i < std::size(parts); ++i) {
    if (node.inputs[i + 1] == no_value) continue;
    std::optional<std::vector<double>> numbers = per_channel(graph, node.inputs[i + 1], channels, 0);
    if (!numbers) return false;
    parts[i] = std::move(*numbers);
  }
  const auto& [mean, variance, weight, bias] = parts;
  for (std::size_t c = 0; c < map.factors.size(); ++c) {
    const double factor = weight[c] / std::sqrt(variance[c] + options_at<BatchNormInference>(node).epsilon);
    map.after(c, factor, bias[c] - mean[c] * factor);
  }
  return true;
}

/// Takes the op that makes `value` into the map, and returns that op's input, or `no_value` if it is of another kind.
ValueId absorb(const Analysis& graph, ValueId value, bool is_last, ChannelMap& map) {
  if (const Node* norm = call_of<BatchNormInference>(graph, value)) {
    return (is_last || !options_at<BatchNormInference>(*norm).relu) && absorb_batch_norm(graph, *norm, map)
               ? norm->inputs[0]
               : no_value;
  }
  if (const std::optional<Affine> step = affine_step(graph, value)) {
    for (std::size_t c = 0; c < map.factors.size(); ++c) map.after(c, step->factor, step->offset);
    return step->value;
  }
  const Node* sum = call_of<Add>(graph, value);
  const Node* node = sum ? sum : call_of<Multiply>(graph, value);
  if (!node) return no_value;
  const Dims& shape = graph.ir().spec(value).shape;
  for (const auto& [inner, constant] : either_order(*node)) {
    const std::optional<std::vector<double>> numbers = per_channel(graph, constant, shape, map.axis);
    if (!numbers || graph.ir().spec(inner).shape != shape) continue;
    for (std::size_t c = 0; c < numbers->size(); ++c) map.after(c, sum ? 1 : (*numbers)[c], sum ? (*numbers)[c] : 0);
    return inner;
  }
  return no_value;
}

/// The axis of a layer's weight along which `axis` of its result runs, or −1 if it is no layer that can take a map.
int weight_axis(const Analysis& graph, const Node& layer, int axis) {
  const Op& op = layer.as<Call>()->op;
  const bool dense = is<Linear>(op) || is<Matmul>(op);
  if (!dense && !is<Conv>(op) && !(is<ConvTranspose>(op) && options_of<ConvTranspose>(op).groups == 1)) return -1;
  const Tensor* weight = constant_of(graph, layer.inputs[1]);
  const TensorSpec& result = graph.ir().spec(layer.outputs[0]);
  // Folding into a narrow weight would round it a second time. A convolution's is widened, as packing it would do.
  if (!weight || (dense && bits_of(weight->dtype()) < 32) || axis != (dense ? result.rank() - 1 : 1) ||
      (dense && weight->rank() != 2))
    return -1;
  return is<Matmul>(op) || is<ConvTranspose>(op) ? 1 : 0;
}

Tensor widened(const Tensor& x) { return bits_of(x.dtype()) < 32 ? cast(x, DType::f32) : x; }

/// The shape in which a vector varies along one axis of a tensor.
Dims along_axis(int axis, int rank, Index length) {
  Dims shape = Dims::filled(rank, 1);
  shape[axis] = length;
  return shape;
}

std::optional<Replacement> folded_layer(const Analysis& graph, const Node& layer, ChannelMap map, bool relu) {
  const int axis = weight_axis(graph, layer, map.axis);
  if (axis < 0) return std::nullopt;
  const auto channels = static_cast<Index>(map.factors.size());
  if (layer.inputs[2] != no_value) {
    const std::optional<std::vector<double>> bias = per_channel(graph, layer.inputs[2], channels, 0);
    if (!bias) return std::nullopt;
    for (std::size_t c = 0; c < bias->size(); ++c) map.after(c, 1, (*bias)[c]);
  }
  const bool scales = std::ranges::count(map.factors, 1.0) != channels;
  // A shared weight would be held twice, and a huge factor would turn it to infinities and NaN.
  if (scales && (graph.uses(layer.inputs[1]) > 1 ||
                 !std::ranges::all_of(map.factors, [](double factor) { return std::abs(factor) <= largest_factor; }))) {
    return std::nullopt;
  }
  return Replacement{{layer.inputs[0], layer.inputs[1]},
                     [=, op = layer.as<Call>()->op](TensorList in) {
                       const DType dtype = in[1].dtype() == DType::f64 ? DType::f64 : DType::f32;
                       const auto tensor_of = [&](const std::vector<double>& numbers, const Dims& shape) {
                         return compute_now([&] { return cast(Tensor::from_values(numbers, shape), dtype); });
                       };
                       const Dims shape = along_axis(axis, in[1].rank(), channels);
                       const auto scaled = [&] {
                         const Tensor factors = within_reach(tensor_of(map.factors, shape), in[1].engine());
                         const EngineScope scope(in[1]);
                         return widened(in[1]) * factors;
                       };
                       const Tensor weight = scales ? compute_now(scaled) : in[1];
                       const Tensor result = call(op, {in[0], weight, tensor_of(map.terms, channels)})[0];
                       return std::vector{relu ? ranvier::relu(result) : result};
                     },
                     layer.label};
}

std::optional<Replacement> folded(const Analysis& graph, const Node& node, int axis) {
  ValueId value = node.outputs[0];
  const Index channels = graph.ir().spec(value).shape[axis];
  // The lists are made only where there is a layer below, whose weight has as many numbers.
  const Node* layer = &node;
  for (int depth = 0; layer && depth < most_folded_ops && (layer == &node || weight_axis(graph, *layer, axis) < 0);
       ++depth) {
    const auto next = std::ranges::find_if(layer->inputs, [&](ValueId input) { return !constant_of(graph, input); });
    layer = next == layer->inputs.end() ? nullptr : plain_call(graph, *next);
  }
  if (!layer || weight_axis(graph, *layer, axis) < 0 || channels != graph.ir().spec(layer->outputs[0]).shape[axis])
    return std::nullopt;

  const auto count = static_cast<std::size_t>(channels);
  ChannelMap map{axis, std::vector(count, 1.0), std::vector(count, 0.0)};
  while (value != layer->outputs[0]) {
    value = absorb(graph, value, value == node.outputs[0], map);
    if (value == no_value || graph.uses(value) != 1) return std::nullopt;
  }
  const bool relu = call_of<BatchNormInference>(graph, node.outputs[0]) && options_at<BatchNormInference>(node).relu;
  return folded_layer(graph, *layer, std::move(map), relu);
}

/// Whether a convolution has fewer weights than results. An open size is taken to be that of a deep layer's side.
bool has_fewer_weights(const Dims& weight, const Dims& result) {
  constexpr double usual_side = 14;
  double results = 1;
  for (int axis = 0; axis < result.size(); ++axis)
    results *= !is_token(result[axis]) ? static_cast<double>(result[axis]) : axis == 0 ? 1 : usual_side;
  return static_cast<double>(element_count(weight)) <= results;
}

/// The norm's factors go to the weights or, as an epilogue, to the results, whichever are fewer.
std::optional<Replacement> folded_on_each_run(const Analysis& graph, const Node& node) {
  const Node* norm = node.outputs.empty() ? nullptr : call_of<BatchNormInference>(graph, node.outputs[0]);
  const Node* layer = norm ? only_call_of<Conv>(graph, norm->inputs[0]) : nullptr;
  if (!layer || norm->inputs[5] != no_value) return std::nullopt;
  const std::vector<ValueId> inputs{layer->inputs[0], layer->inputs[1], layer->inputs[2], norm->inputs[1],
                                    norm->inputs[2],  norm->inputs[3],  norm->inputs[4]};
  const auto is_fixed = [&](ValueId value) { return value == no_value || constant_of(graph, value); };
  const BatchNormInference options = options_at<BatchNormInference>(node);
  const TensorSpec& weight = graph.ir().spec(inputs[1]);
  const TensorSpec& result = graph.ir().spec(node.outputs[0]);
  // Without an epsilon a factor may be infinite.
  if (std::all_of(inputs.begin() + 1, inputs.end(), is_fixed) || result.dtype == DType::f64 ||
      options.epsilon * largest_factor < 1 || std::ranges::any_of(weight.shape, is_token)) {
    return std::nullopt;
  }
  const bool scales_weight = !is_fixed(inputs[1]) && has_fewer_weights(weight.shape, result.shape);
  if (!scales_weight && result.dtype != DType::f32) return std::nullopt;
  const auto trace = [=, op = layer->as<Call>()->op](TensorList in) {
    Tensor factors = rsqrt(widened(in[4]) + options.epsilon);
    if (in[5].defined()) factors = factors * widened(in[5]);
    Tensor terms = (in[2].defined() ? widened(in[2]) - widened(in[3]) : -widened(in[3])) * factors;
    if (in[6].defined()) terms = terms + widened(in[6]);
    const Dims shape = along_axis(scales_weight ? 0 : 1, in[1].rank(), in[1].shape()[0]);
    const Tensor y = scales_weight
                         ? call(op, {in[0], widened(in[1]) * factors.reshape(shape), terms})[0]
                         : call(op, {in[0], in[1], Tensor()})[0] * factors.reshape(shape) + terms.reshape(shape);
    return std::vector{options.relu ? relu(y) : y};
  };
  return Replacement{inputs, trace, layer->label};
}

void fold_results_of(Ir& ir, int least_bits) {
  const auto is_wide_enough = [&](const Node& node) {
    return !node.outputs.empty() && node.outputs[0] != no_value &&
           bits_of(ir.spec(node.outputs[0]).dtype) >= least_bits;
  };
  rewrite(ir, [&](const Analysis& graph, const Node& node) -> std::optional<Replacement> {
    const int rank = is_wide_enough(node) && plain_call(graph, node.outputs[0]) ? ir.spec(node.outputs[0]).rank() : 0;
    std::optional<Replacement> replacement = rank > 0 ? folded(graph, node, rank - 1) : std::nullopt;
    return replacement || rank < 3 ? replacement : folded(graph, node, 1);
  });
  const auto is_norm = [](const Node& node) { return node.as<Call>() && is<BatchNormInference>(node.as<Call>()->op); };
  if (std::ranges::none_of(ir.nodes, is_norm)) return;
  rewrite(ir, [&](const Analysis& graph, const Node& node) {
    return is_wide_enough(node) ? folded_on_each_run(graph, node) : std::nullopt;
  });
}

}  // namespace

void fold_batch_norms(Ir& ir) { fold_results_of(ir, 0); }
void fold_wide_batch_norms(Ir& ir) { fold_results_of(ir, 32); }

}  // namespace ranvier::detail
