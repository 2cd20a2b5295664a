// Each op's planners, in order of preference.
#include <algorithm>
#include <array>

#include "cpu/plans/planner.hpp"

// clang-format off
#define RANVIER_PLANNERS(ROW) \
  ROW("abs", "elementwise", plan_elementwise) \
  ROW("abs_max", "folds", plan_reduction) \
  ROW("adagrad", "fused_step", plan_dense_step) \
  ROW("adam", "fused_step", plan_dense_step) \
  ROW("adamw", "fused_step", plan_dense_step) \
  ROW("adaptive_avg_pool", "global", plan_global_pool) \
  ROW("adaptive_avg_pool", "planes", plan_pool_planes) \
  ROW("adaptive_avg_pool", "bands", plan_pool_bands) \
  ROW("adaptive_avg_pool", "windows", plan_pool) \
  ROW("adaptive_avg_pool_backward", "global", plan_global_average_backward) \
  ROW("adaptive_avg_pool_backward", "windows", plan_pool_backward) \
  ROW("adaptive_max_pool", "byte blocks", plan_byte_pool) \
  ROW("adaptive_max_pool", "global", plan_global_pool) \
  ROW("adaptive_max_pool", "planes", plan_pool_planes) \
  ROW("adaptive_max_pool", "windows", plan_pool) \
  ROW("adaptive_max_pool_backward", "places", plan_unpool) \
  ROW("adaptive_max_pool_backward", "windows", plan_pool_backward) \
  ROW("add", "elementwise", plan_elementwise) \
  ROW("advance_random_state", "counter", plan_advance_random_state) \
  ROW("all", "folds", plan_reduction) \
  ROW("any", "folds", plan_reduction) \
  ROW("argmax", "folds", plan_reduction) \
  ROW("argmin", "folds", plan_reduction) \
  ROW("attention", "tiles", plan_attention) \
  ROW("attention_backward", "tiles", plan_attention_backward) \
  ROW("attention_backward_scores", "tiles", plan_attention_backward_scores) \
  ROW("avg_pool", "global", plan_global_pool) \
  ROW("avg_pool", "planes", plan_pool_planes) \
  ROW("avg_pool", "bands", plan_pool_bands) \
  ROW("avg_pool", "windows", plan_pool) \
  ROW("avg_pool_backward", "global", plan_global_average_backward) \
  ROW("avg_pool_backward", "windows", plan_pool_backward) \
  ROW("batch_norm_inference", "channel_norm", plan_batch_norm_inference) \
  ROW("batch_norm_inference_backward", "channel_norm", plan_batch_norm_inference_backward) \
  ROW("batch_norm_training", "channel_norm", plan_batch_norm_training) \
  ROW("batch_norm_training_backward", "channel_norm", plan_batch_norm_training_backward) \
  ROW("binary_cross_entropy", "pointwise_loss", plan_pointwise_loss) \
  ROW("binary_cross_entropy_backward", "pointwise_loss", plan_pointwise_loss) \
  ROW("binary_cross_entropy_with_logits", "pointwise_loss", plan_pointwise_loss) \
  ROW("binary_cross_entropy_with_logits_backward", "pointwise_loss", plan_pointwise_loss) \
  ROW("cast", "elementwise", plan_cast) \
  ROW("ceil", "elementwise", plan_elementwise) \
  ROW("channel_shuffle", "copy", plan_channel_shuffle) \
  ROW("clip", "elementwise", plan_elementwise) \
  ROW("clip_backward", "elementwise", plan_elementwise) \
  ROW("clip_by_global_norm", "global_norm", plan_clipping) \
  ROW("concat", "concat", plan_concat) \
  ROW("conv", "depthwise_planes", plan_conv_depthwise_planes) \
  ROW("conv", "channelwise", plan_conv_channelwise) \
  ROW("conv", "winograd", plan_conv_winograd) \
  ROW("conv", "planes", plan_conv_planes) \
  ROW("conv", "direct", plan_conv_direct) \
  ROW("conv_backward_data", "depthwise_planes", plan_conv_depthwise_planes) \
  ROW("conv_backward_data", "channelwise", plan_conv_channelwise) \
  ROW("conv_backward_data", "winograd", plan_conv_winograd) \
  ROW("conv_backward_data", "planes", plan_conv_planes) \
  ROW("conv_backward_data", "direct", plan_conv_direct) \
  ROW("conv_backward_data", "scatter", plan_conv_scatter) \
  ROW("conv_backward_weight", "depthwise_planes", plan_conv_weight_depthwise_planes) \
  ROW("conv_backward_weight", "channelwise", plan_conv_weight_channelwise) \
  ROW("conv_backward_weight", "winograd", plan_conv_weight_winograd) \
  ROW("conv_backward_weight", "direct", plan_conv_weight_direct) \
  ROW("conv_transpose", "depthwise_planes", plan_conv_depthwise_planes) \
  ROW("conv_transpose", "channelwise", plan_conv_channelwise) \
  ROW("conv_transpose", "winograd", plan_conv_winograd) \
  ROW("conv_transpose", "planes", plan_conv_planes) \
  ROW("conv_transpose", "direct", plan_conv_direct) \
  ROW("conv_transpose", "scatter", plan_conv_scatter) \
  ROW("copy", "copy", plan_copy) \
  ROW("cos", "elementwise", plan_elementwise) \
  ROW("cross_entropy", "softmax", plan_class_loss) \
  ROW("cross_entropy_backward", "softmax", plan_class_loss_backward) \
  ROW("ctc_loss", "ctc", plan_ctc_loss) \
  ROW("ctc_loss_backward", "ctc", plan_ctc_loss) \
  ROW("cumulative_product", "scan", plan_cumulative_product) \
  ROW("cumulative_sum", "scan", plan_cumulative_sum) \
  ROW("depth_to_space", "copy", plan_depth_to_space) \
  ROW("dequantize", "blocks", plan_dequantize) \
  ROW("dequantize_weight", "panels", plan_dequantize_weight) \
  ROW("divide", "elementwise", plan_elementwise) \
  ROW("dropout", "philox", plan_dropout) \
  ROW("dropout_backward", "philox", plan_dropout) \
  ROW("elu", "tabulated", plan_tabulated) \
  ROW("elu", "elementwise", plan_elementwise) \
  ROW("elu_backward", "tabulated", plan_tabulated) \
  ROW("elu_backward", "elementwise", plan_elementwise) \
  ROW("embedding", "gather", plan_embedding) \
  ROW("embedding_backward", "sorted_rows", plan_embedding_backward) \
  ROW("embedding_backward_sparse", "rows", plan_embedding_backward) \
  ROW("embedding_bag", "bags", plan_embedding_bag) \
  ROW("embedding_bag_backward", "sorted_rows", plan_embedding_bag_backward) \
  ROW("embedding_bag_backward_sparse", "rows", plan_embedding_bag_backward) \
  ROW("equal", "elementwise", plan_elementwise) \
  ROW("erf", "tabulated", plan_tabulated) \
  ROW("erf", "elementwise", plan_elementwise) \
  ROW("exp", "tabulated", plan_tabulated) \
  ROW("exp", "elementwise", plan_elementwise) \
  ROW("floor", "elementwise", plan_elementwise) \
  ROW("full_like", "fill", plan_full_like) \
  ROW("gather", "gather", plan_gather) \
  ROW("gelu", "tabulated", plan_tabulated) \
  ROW("gelu", "elementwise", plan_elementwise) \
  ROW("gelu_backward", "tabulated", plan_tabulated) \
  ROW("gelu_backward", "elementwise", plan_elementwise) \
  ROW("greater", "elementwise", plan_elementwise) \
  ROW("greater_equal", "elementwise", plan_elementwise) \
  ROW("group_norm", "channel_norm", plan_group_norm) \
  ROW("group_norm_backward", "channel_norm", plan_group_norm_backward) \
  ROW("gru", "slices of units", plan_recurrent) \
  ROW("gru_backward", "slices of units", plan_recurrent_backward) \
  ROW("hard_sigmoid", "elementwise", plan_elementwise) \
  ROW("hard_sigmoid_backward", "elementwise", plan_elementwise) \
  ROW("hard_swish", "elementwise", plan_elementwise) \
  ROW("hard_swish_backward", "elementwise", plan_elementwise) \
  ROW("huber_loss", "pointwise_loss", plan_pointwise_loss) \
  ROW("huber_loss_backward", "pointwise_loss", plan_pointwise_loss) \
  ROW("index_add", "scatter", plan_index_add) \
  ROW("index_select", "gather", plan_index_select) \
  ROW("instance_norm", "channel_norm", plan_instance_norm) \
  ROW("instance_norm_backward", "channel_norm", plan_instance_norm_backward) \
  ROW("kl_divergence", "pointwise_loss", plan_pointwise_loss) \
  ROW("kl_divergence_backward", "pointwise_loss", plan_pointwise_loss) \
  ROW("l1_loss", "pointwise_loss", plan_pointwise_loss) \
  ROW("l1_loss_backward", "pointwise_loss", plan_pointwise_loss) \
  ROW("layer_norm", "layer_norm", plan_layer_norm) \
  ROW("layer_norm_backward", "layer_norm", plan_layer_norm_backward) \
  ROW("leaky_relu", "elementwise", plan_elementwise) \
  ROW("leaky_relu_backward", "elementwise", plan_elementwise) \
  ROW("less", "elementwise", plan_elementwise) \
  ROW("less_equal", "elementwise", plan_elementwise) \
  ROW("linear", "thin", plan_matmul_thin) \
  ROW("linear", "outer products", plan_matmul_outer) \
  ROW("linear", "slices", plan_matmul_slices) \
  ROW("linear", "tiles", plan_matmul_tiles) \
  ROW("local_response_norm", "local_response", plan_local_response_norm) \
  ROW("local_response_norm_backward", "local_response", plan_local_response_norm_backward) \
  ROW("log", "tabulated", plan_tabulated) \
  ROW("log", "elementwise", plan_elementwise) \
  ROW("log_softmax", "softmax", plan_log_softmax) \
  ROW("log_softmax_backward", "softmax", plan_log_softmax_backward) \
  ROW("logical_and", "elementwise", plan_elementwise) \
  ROW("logical_not", "elementwise", plan_elementwise) \
  ROW("logical_or", "elementwise", plan_elementwise) \
  ROW("logical_xor", "elementwise", plan_elementwise) \
  ROW("lstm", "slices of units", plan_recurrent) \
  ROW("lstm_backward", "slices of units", plan_recurrent_backward) \
  ROW("matmul", "thin", plan_matmul_thin) \
  ROW("matmul", "outer products", plan_matmul_outer) \
  ROW("matmul", "slices", plan_matmul_slices) \
  ROW("matmul", "tiles", plan_matmul_tiles) \
  ROW("max", "folds", plan_reduction) \
  ROW("max_pool", "byte blocks", plan_byte_pool) \
  ROW("max_pool", "global", plan_global_pool) \
  ROW("max_pool", "planes", plan_pool_planes) \
  ROW("max_pool", "windows", plan_pool) \
  ROW("max_pool_backward", "planes", plan_pool_planes) \
  ROW("max_pool_backward", "windows", plan_pool_backward) \
  ROW("max_pool_backward", "places", plan_unpool) \
  ROW("maximum", "elementwise", plan_elementwise) \
  ROW("mean", "folds", plan_reduction) \
  ROW("mean_squared_error", "pointwise_loss", plan_pointwise_loss) \
  ROW("mean_squared_error_backward", "pointwise_loss", plan_pointwise_loss) \
  ROW("min", "folds", plan_reduction) \
  ROW("min_max", "folds", plan_reduction) \
  ROW("minimum", "elementwise", plan_elementwise) \
  ROW("mish", "tabulated", plan_tabulated) \
  ROW("mish", "elementwise", plan_elementwise) \
  ROW("mish_backward", "tabulated", plan_tabulated) \
  ROW("mish_backward", "elementwise", plan_elementwise) \
  ROW("multiply", "elementwise", plan_elementwise) \
  ROW("negate", "elementwise", plan_elementwise) \
  ROW("negative_log_likelihood", "labels", plan_class_loss) \
  ROW("negative_log_likelihood_backward", "labels", plan_class_loss_backward) \
  ROW("normal", "philox", plan_normal) \
  ROW("not_equal", "elementwise", plan_elementwise) \
  ROW("pad", "pad", plan_pad) \
  ROW("pad_backward", "fold", plan_pad_backward) \
  ROW("pow", "elementwise", plan_elementwise) \
  ROW("prelu", "elementwise", plan_elementwise) \
  ROW("prelu_backward", "prelu_backward", plan_prelu_backward) \
  ROW("product", "folds", plan_reduction) \
  ROW("quantize", "blocks", plan_quantize) \
  ROW("quantize_dynamic", "blocks", plan_quantize_dynamic) \
  ROW("quantize_weight", "rows", plan_quantize_weight) \
  ROW("quantized_adaptive_avg_pool", "byte blocks", plan_byte_pool) \
  ROW("quantized_add", "blocks", plan_quantized_add) \
  ROW("quantized_avg_pool", "byte blocks", plan_byte_pool) \
  ROW("quantized_conv", "depthwise", plan_quantized_depthwise) \
  ROW("quantized_conv", "bytes", plan_quantized_product) \
  ROW("quantized_matmul", "thin", plan_quantized_thin) \
  ROW("quantized_matmul", "bytes", plan_quantized_product) \
  ROW("relu", "elementwise", plan_elementwise) \
  ROW("relu_backward", "elementwise", plan_elementwise) \
  ROW("resample", "bands", plan_resample) \
  ROW("resample_backward", "bands", plan_resample) \
  ROW("rms_norm", "layer_norm", plan_rms_norm) \
  ROW("rms_norm_backward", "layer_norm", plan_rms_norm_backward) \
  ROW("rmsprop", "fused_step", plan_dense_step) \
  ROW("rnn", "slices of units", plan_recurrent) \
  ROW("rnn_backward", "slices of units", plan_recurrent_backward) \
  ROW("rotary_embedding", "rotary", plan_rotary_embedding) \
  ROW("rotary_embedding_backward", "rotary", plan_rotary_embedding) \
  ROW("round", "elementwise", plan_elementwise) \
  ROW("rsqrt", "tabulated", plan_tabulated) \
  ROW("rsqrt", "elementwise", plan_elementwise) \
  ROW("scale", "elementwise", plan_elementwise) \
  ROW("scatter_add", "scatter", plan_scatter_add) \
  ROW("sgd", "fused_step", plan_dense_step) \
  ROW("sigmoid", "tabulated", plan_tabulated) \
  ROW("sigmoid", "elementwise", plan_elementwise) \
  ROW("sigmoid_backward", "elementwise", plan_elementwise) \
  ROW("sign", "elementwise", plan_elementwise) \
  ROW("sin", "elementwise", plan_elementwise) \
  ROW("slice", "window", plan_slice) \
  ROW("slice_assign", "window", plan_slice_assign) \
  ROW("slice_scatter", "window", plan_slice_scatter) \
  ROW("softmax", "softmax", plan_softmax) \
  ROW("softmax_backward", "softmax", plan_softmax_backward) \
  ROW("softplus", "tabulated", plan_tabulated) \
  ROW("softplus", "elementwise", plan_elementwise) \
  ROW("softplus_backward", "tabulated", plan_tabulated) \
  ROW("softplus_backward", "elementwise", plan_elementwise) \
  ROW("space_to_depth", "copy", plan_space_to_depth) \
  ROW("sparse_adagrad", "sorted_rows", plan_sparse_step) \
  ROW("sparse_matmul", "sparse rows", plan_sparse_matmul) \
  ROW("sparse_matmul_backward_values", "sampled dots", plan_sparse_value_gradient) \
  ROW("sparse_sgd", "sorted_rows", plan_sparse_step) \
  ROW("split", "split", plan_split) \
  ROW("sqrt", "elementwise", plan_elementwise) \
  ROW("square", "elementwise", plan_elementwise) \
  ROW("subtract", "elementwise", plan_elementwise) \
  ROW("sum", "folds", plan_reduction) \
  ROW("swish", "tabulated", plan_tabulated) \
  ROW("swish", "elementwise", plan_elementwise) \
  ROW("swish_backward", "tabulated", plan_tabulated) \
  ROW("swish_backward", "elementwise", plan_elementwise) \
  ROW("tanh", "tabulated", plan_tabulated) \
  ROW("tanh", "elementwise", plan_elementwise) \
  ROW("tanh_backward", "elementwise", plan_elementwise) \
  ROW("top_k", "threshold", plan_top_k) \
  ROW("uniform", "philox", plan_uniform) \
  ROW("variance", "folds", plan_reduction) \
  ROW("vector_norm", "folds", plan_reduction) \
  ROW("weight_only_linear", "dots", plan_weight_only_dots) \
  ROW("weight_only_linear", "panels", plan_weight_only_panels) \
  ROW("weighted_sum", "weighted_sum", plan_weighted_sum) \
  ROW("where", "elementwise", plan_elementwise)

// clang-format on

namespace ranvier::detail::cpu {

#define RANVIER_DECLARE(op, kernel, plan) Planned plan(const Problem&, const Machine&);
RANVIER_PLANNERS(RANVIER_DECLARE)  // NOLINT(readability-redundant-declaration): a planner may serve several ops.

std::span<const Planner> planners() {
#define RANVIER_ROW(op, kernel, plan) Planner{op, kernel, plan},
  static constexpr std::array rows{RANVIER_PLANNERS(RANVIER_ROW)};
  return rows;
}

bool computes_in_f32(const Problem& problem) {
  const auto fits = [](const TensorSpec& spec) { return spec.dtype != DType::f64; };
  return std::ranges::all_of(problem.inputs, fits) && std::ranges::all_of(problem.outputs, fits);
}

}  // namespace ranvier::detail::cpu
