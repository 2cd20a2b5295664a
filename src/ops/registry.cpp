// The list of all ops. A family is a file of like ops that are made from one table.
#include <algorithm>

#include "base/lasting.hpp"
#include "core/record.hpp"

// clang-format off
#define RANVIER_OPS(OP) \
  OP(advance_random_state_record) \
  OP(attention_record) \
  OP(attention_backward_record) \
  OP(attention_backward_scores_record) \
  OP(batch_norm_inference_record) \
  OP(batch_norm_inference_backward_record) \
  OP(batch_norm_training_record) \
  OP(batch_norm_training_backward_record) \
  OP(cast_record) \
  OP(channel_shuffle_record) \
  OP(clip_by_global_norm_record) \
  OP(concat_record) \
  OP(conv_record) \
  OP(conv_backward_data_record) \
  OP(conv_backward_weight_record) \
  OP(conv_transpose_record) \
  OP(copy_record) \
  OP(cumulative_product_record) \
  OP(cumulative_sum_record) \
  OP(depth_to_space_record) \
  OP(dequantize_weight_record) \
  OP(dropout_record) \
  OP(dropout_backward_record) \
  OP(embedding_record) \
  OP(embedding_backward_record) \
  OP(embedding_backward_sparse_record) \
  OP(embedding_bag_record) \
  OP(embedding_bag_backward_record) \
  OP(embedding_bag_backward_sparse_record) \
  OP(full_like_record) \
  OP(gather_record) \
  OP(group_norm_record) \
  OP(group_norm_backward_record) \
  OP(index_add_record) \
  OP(index_select_record) \
  OP(instance_norm_record) \
  OP(instance_norm_backward_record) \
  OP(layer_norm_record) \
  OP(layer_norm_backward_record) \
  OP(linear_record) \
  OP(local_response_norm_record) \
  OP(local_response_norm_backward_record) \
  OP(log_softmax_record) \
  OP(log_softmax_backward_record) \
  OP(matmul_record) \
  OP(normal_record) \
  OP(pad_record) \
  OP(pad_backward_record) \
  OP(prelu_record) \
  OP(prelu_backward_record) \
  OP(quantize_weight_record) \
  OP(quantized_conv_record) \
  OP(quantized_matmul_record) \
  OP(resample_record) \
  OP(resample_backward_record) \
  OP(rms_norm_record) \
  OP(rms_norm_backward_record) \
  OP(rotary_embedding_record) \
  OP(rotary_embedding_backward_record) \
  OP(scale_record) \
  OP(scatter_add_record) \
  OP(slice_record) \
  OP(slice_assign_record) \
  OP(slice_scatter_record) \
  OP(softmax_record) \
  OP(softmax_backward_record) \
  OP(space_to_depth_record) \
  OP(split_record) \
  OP(top_k_record) \
  OP(uniform_record) \
  OP(weight_only_linear_record) \
  OP(weighted_sum_record) \
  OP(where_record)

#define RANVIER_FAMILIES(FAMILY) \
  FAMILY(activation_records) \
  FAMILY(class_loss_records) \
  FAMILY(ctc_records) \
  FAMILY(elementwise_records) \
  FAMILY(math_records) \
  FAMILY(optimizer_records) \
  FAMILY(pointwise_loss_records) \
  FAMILY(pool_records) \
  FAMILY(quantize_records) \
  FAMILY(recurrent_records) \
  FAMILY(reduction_records) \
  FAMILY(sparse_records)

// clang-format on

namespace ranvier::detail {

#define RANVIER_DECLARE(make) OpRecord make();
RANVIER_OPS(RANVIER_DECLARE)
#define RANVIER_DECLARE_FAMILY(append) void append(std::vector<OpRecord>& records);
RANVIER_FAMILIES(RANVIER_DECLARE_FAMILY)

std::span<const OpRecord> op_records() {
  return lasting_value([] {
    std::vector<OpRecord> list;
#define RANVIER_APPEND(make) list.push_back(make());
    RANVIER_OPS(RANVIER_APPEND)
#define RANVIER_APPEND_FAMILY(append) append(list);
    RANVIER_FAMILIES(RANVIER_APPEND_FAMILY)
    std::ranges::sort(list, {}, [](const OpRecord& record) { return record.schema.name; });
    for (std::size_t id = 0; id < list.size(); ++id) list[id].id = id;
    return list;
  });
}

}  // namespace ranvier::detail
