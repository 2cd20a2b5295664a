#include "gpu/plans/planners.hpp"

// clang-format off
#define RANVIER_FAMILIES(FAMILY) \
  FAMILY(attention_planners) \
  FAMILY(class_loss_planners) \
  FAMILY(conv_planners) \
  FAMILY(ctc_planners) \
  FAMILY(cumulative_planners) \
  FAMILY(elementwise_planners) \
  FAMILY(embedding_planners) \
  FAMILY(indexing_planners) \
  FAMILY(matmul_planners) \
  FAMILY(movement_planners) \
  FAMILY(norm_gradient_planners) \
  FAMILY(norm_planners) \
  FAMILY(optimizer_planners) \
  FAMILY(pad_planners) \
  FAMILY(pointwise_loss_planners) \
  FAMILY(pool_planners) \
  FAMILY(random_planners) \
  FAMILY(recurrent_planners) \
  FAMILY(reduce_planners) \
  FAMILY(resample_planners) \
  FAMILY(response_norm_planners) \
  FAMILY(rotary_planners) \
  FAMILY(softmax_planners) \
  FAMILY(sparse_matmul_planners) \
  FAMILY(top_k_planners) \
  FAMILY(weight_only_planners)

// clang-format on

namespace ranvier::detail::gpu {

#define RANVIER_DECLARE_FAMILY(family) std::span<const Planner> family();
RANVIER_FAMILIES(RANVIER_DECLARE_FAMILY)

std::span<const PlannerFamily> planner_families() {
#define RANVIER_LIST_FAMILY(family) family,
  static constexpr PlannerFamily families[] = {RANVIER_FAMILIES(RANVIER_LIST_FAMILY)};
  return families;
}

}  // namespace ranvier::detail::gpu
