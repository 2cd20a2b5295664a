// Attention on cuDNN, which recognises these graphs of plain operations and compiles one fused kernel for each.
//
// Its kernels round the softmax's weights to the operands' type before they multiply by them, where ours keep f32. So,
// like TF32, they are used only on request. They also have their own idea of a query that sees no key, so they get no
// call in which there could be one.
#include "ops/attention.hpp"

#include <cmath>

#include "gpu/cuda/cudnn.hpp"
#include "gpu/cuda/planners.hpp"

namespace ranvier::detail::gpu::cuda {
namespace {

using Value = CudnnGraph::Value;

/// Elements in a vector load. Head sizes and strides must be multiples of it.
constexpr Index attention_vector = library_alignment / 2;
/// What the backward kernels of every generation take.
constexpr Index largest_head = 128;
/// The keys that a backward kernel takes at a time.
constexpr Index key_tile = 128;
/// Before 9.5.1 the output's gradient is read by the output's strides. NVIDIA's front end refuses 9.10.0 and 9.10.1.
constexpr std::size_t oldest_cudnn_for_attention = 91002;
constexpr Latitude attention_latitude{.tensor_cores = true, .compiling = true};

Declined check_attention(const Recipe& recipe, const Call& call, const Attention& options,
                         const AttentionInputs& places) {
  const Operand& query = call.inputs[places.query];
  const Operand& value = call.inputs[places.value];
  if (query.dtype() == DType::f32 || query.dtype() != value.dtype()) return "the operands are not all bf16, or all f16";
  if (!recipe.target().tf32) return "it rounds the softmax's weights, which only the option tf32 allows";
  for (const std::size_t place : {places.mask, places.query_lengths, places.key_lengths}) {
    if (call.inputs[place].defined()) return "there is a mask, or there are lengths";
  }
  if (options.window) return "there is a window";
  if (options.causal && options.align_ends && query.size(2) != value.size(2)) return "the diagonal is shifted";
  if (query.count() == 0 || query.size(2) < 2 || value.size(2) < 2) return "there are fewer than two queries or keys";
  for (const Index size : {query.size(3), value.size(3)}) {
    if (size == 0 || size % attention_vector != 0 || size > largest_head) {
      return "a head's size is not a multiple of 8 up to 128";
    }
  }
  const auto scale = static_cast<float>(attention_scale(options, query.size(3)));
  return scale > 0 && std::isfinite(scale) ? accepted : "the scale is not positive";
}

/// With strides for its axes of size 1 that cuDNN takes.
Operand with_plain_strides(const Operand& operand) {
  Dims strides = operand.strides();
  const Index extent = offset_range(operand.spec).end;
  for (int axis = 0; axis < 2; ++axis) strides[axis] = operand.size(axis) == 1 ? extent : strides[axis];
  return operand.as_strided(operand.shape(), strides);
}

bool has_vector_rows(const Operand& operand) {
  for (int axis = 0; axis < 3; ++axis) {
    if (operand.size(axis) > 1 && (operand.stride(axis) <= 0 || operand.stride(axis) % attention_vector != 0)) {
      return false;
    }
  }
  return operand.stride(3) == 1;
}

Operand readable(Recipe& recipe, const Operand& operand) {
  return with_plain_strides(has_vector_rows(operand) ? operand
                                                     : recipe.in_layout(operand, Layout::contiguous, operand.dtype()));
}

Operand writable(Recipe& recipe, const Operand& operand) {
  const bool has_gaps = offset_range(operand.spec).size() != operand.count();
  return has_vector_rows(operand) && !has_gaps ? operand : recipe.temporary(operand.dtype(), operand.shape());
}

/// A contiguous [N,H,L] as [N,H,L,1].
Operand as_column(const Operand& statistics) {
  const Dims shape{statistics.size(0), statistics.size(1), statistics.size(2), 1};
  return statistics.as_strided(shape, strides_for(shape));
}

Dims with_last(Dims shape, Index size) {
  shape[shape.size() - 1] = size;
  return shape;
}

TensorSpec transposed(const TensorSpec& spec, DType dtype) {
  return Operand{{dtype, spec.shape, spec.strides}}.transpose().spec;
}

/// scale · query·keyᵀ, and −∞ where a key is hidden.
Value scores_of(CudnnGraph& graph, const Value& query, const Value& key_transposed, const Value& scale, bool causal) {
  const Dims shape = with_last(query.spec.shape, key_transposed.spec.shape[3]);
  const Value products = graph.matmul(query, key_transposed, graph.inner(shape));
  const Value scores = graph.pointwise(CUDNN_POINTWISE_MUL, {products, scale});
  if (!causal) return scores;
  const auto position = [&](Index axis) {
    return graph.pointwise(CUDNN_POINTWISE_GEN_INDEX, {scores}, graph.inner(shape, DType::i32), DType::i32, axis);
  };
  const Value row = position(2);
  const Value column = position(3);
  const Value seen =
      graph.pointwise(CUDNN_POINTWISE_CMP_GE, {row, column}, graph.inner(shape, DType::boolean), DType::boolean);
  return graph.pointwise(CUDNN_POINTWISE_BINARY_SELECT, {scores, graph.scalar(-INFINITY), seen});
}

/// result = weightsᵀ·rows, summed over the heads of a group.
void add_gradient_of_keys(CudnnGraph& graph, const Value& weights, const Value& rows, const Value& result) {
  const DType dtype = rows.spec.dtype;
  const Value turned = graph.reshape(weights, graph.inner(transposed(weights.spec, dtype)));
  const Dims per_head = with_last(turned.spec.shape, rows.spec.shape[3]);
  if (per_head == result.spec.shape) {
    graph.matmul(turned, rows, result);
  } else {
    graph.reduce(CUDNN_REDUCE_TENSOR_ADD, graph.matmul(turned, rows, graph.inner(per_head, dtype)), result);
  }
}

Declined add_attention(Recipe& recipe, const Call& call, Cudnn& cudnn, const CudnnGraph& graph,
                       std::span<const Operand> results) {
  if (cudnn.version() < oldest_cudnn_for_attention) return "cuDNN is older than 9.10.2";
  const Cudnn::Choice choice = cudnn.choose(graph, attention_latitude);
  if (!choice.plan) return choice.declined;
  cudnn.add_call(recipe, graph, choice);
  for (std::size_t i = 0; i < results.size(); ++i) recipe.copy(results[i], call.outputs[i]);
  return accepted;
}

}  // namespace

Declined plan_attention(Recipe& recipe, const Call& call, Cudnn& cudnn) {
  const auto& options = call.options<Attention>();
  if (const Declined reason = check_attention(recipe, call, options, forward_attention_inputs)) return reason;
  const Operand results[] = {writable(recipe, call.outputs[0]),
                             result_for(recipe, call.outputs[1], Layout::contiguous, DType::f32)};
  CudnnGraph graph;
  const Value query = graph.input(readable(recipe, call.inputs[0]));
  const Value key = graph.input(readable(recipe, call.inputs[1]).transpose());
  const Value value = graph.input(readable(recipe, call.inputs[2]));
  const Value scale = graph.scalar(static_cast<float>(attention_scale(options, query.spec.shape[3])));
  const Value scores = scores_of(graph, query, key, scale, options.causal);

  const Dims column = with_last(scores.spec.shape, 1);
  const Value greatest = graph.reduce(CUDNN_REDUCE_TENSOR_MAX, scores, graph.inner(column));
  const Value powers = graph.pointwise(CUDNN_POINTWISE_EXP, {graph.pointwise(CUDNN_POINTWISE_SUB, {scores, greatest})});
  const Value total = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, powers, graph.inner(column));
  const Value log_total = graph.pointwise(CUDNN_POINTWISE_LOG, {total});
  graph.pointwise(CUDNN_POINTWISE_ADD, {greatest, log_total}, graph.output(as_column(results[1])));
  const Value weights =
      graph.pointwise(CUDNN_POINTWISE_DIV, {powers, total}, graph.inner(scores.spec.shape, query.spec.dtype));
  graph.matmul(weights, value, graph.output(with_plain_strides(results[0])));
  return add_attention(recipe, call, cudnn, graph, results);
}

Declined plan_attention_backward(Recipe& recipe, const Call& call, Cudnn& cudnn) {
  const Attention& options = call.options<AttentionBackward>().forward;
  const AttentionInputs& places = backward_attention_inputs;
  if (const Declined reason = check_attention(recipe, call, options, places)) return reason;
  // The zeros that fill the last tile may be scored as keys. Their weight, exp(0 − log_sum_exp), overflows for a query
  // whose scores are all below about −89, and makes its gradient NaN. A causal mask hides them.
  const Index keys = call.inputs[places.key].size(2);
  if (keys % key_tile != 0 && !(options.causal && call.inputs[places.query].size(2) <= keys)) {
    return "the number of keys is not a multiple of 128";
  }
  const Operand results[] = {writable(recipe, call.outputs[0]), writable(recipe, call.outputs[1]),
                             writable(recipe, call.outputs[2])};
  CudnnGraph graph;
  const Value grad_output = graph.input(readable(recipe, call.inputs[0]));
  const Value query = graph.input(readable(recipe, call.inputs[places.query]));
  const Value key = graph.input(readable(recipe, call.inputs[places.key]).transpose());
  const Value value = graph.input(readable(recipe, call.inputs[places.value]).transpose());
  const Value output = graph.input(readable(recipe, call.inputs[attention_output_input]));
  const Value log_sum_exp =
      graph.input(as_column(recipe.in_layout(call.inputs[log_sum_exp_input], Layout::contiguous, DType::f32)));
  const Value scale = graph.scalar(static_cast<float>(attention_scale(options, query.spec.shape[3])));
  // The pattern has two factors for dropout, whether there is any or not.
  const Value one = graph.scalar(1);
  const auto times = [&](const Value& a, const Value& b) { return graph.pointwise(CUDNN_POINTWISE_MUL, {a, b}); };
  const auto minus = [&](const Value& a, const Value& b) { return graph.pointwise(CUDNN_POINTWISE_SUB, {a, b}); };

  const Value terms = times(grad_output, output);
  const Value common = times(graph.reduce(CUDNN_REDUCE_TENSOR_ADD, terms, graph.inner(log_sum_exp.spec.shape)), one);
  const Value scores = scores_of(graph, query, key, scale, options.causal);
  const Value weights = graph.pointwise(CUDNN_POINTWISE_EXP, {minus(scores, log_sum_exp)});
  add_gradient_of_keys(graph, weights, grad_output, graph.output(with_plain_strides(results[2])));

  const Value grad_weights = times(graph.matmul(grad_output, value, graph.inner(scores.spec.shape)), one);
  const Value grad_products = times(times(minus(grad_weights, common), weights), scale);
  add_gradient_of_keys(graph, grad_products, query, graph.output(with_plain_strides(results[1])));
  // With no tensor in which to accumulate the query's gradient, cuDNN uses no atomic additions.
  const Value key_rows = graph.reshape(key, graph.inner(transposed(key.spec, DType::f32)));
  graph.matmul(grad_products, key_rows, graph.output(with_plain_strides(results[0])));
  return add_attention(recipe, call, cudnn, graph, results);
}

}  // namespace ranvier::detail::gpu::cuda
