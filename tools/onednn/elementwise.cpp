// The primitives that work on elements, move them or reduce them.
#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "onednn/counterparts.hpp"

namespace ranvier::tools::onednn {
namespace {

using dnnl::memory;
using Algorithms = std::map<std::string_view, dnnl::algorithm>;

void set_up_eltwise(const Job& job, Plan& plan) {
  const memory::desc source = plan.wanted("src");
  const memory::desc destination = plan.wanted("dst");
  const dnnl::algorithm method = eltwise_algorithm(job.algorithm());
  const float alpha = float_of(job, "alpha");
  const float beta = float_of(job, "beta");
  const auto forward = [=, &job, &plan] {
    return dnnl::eltwise_forward::primitive_desc(plan.engine(), forward_kind(job), method, source, destination, alpha,
                                                 beta, plan.attributes());
  };
  if (job.forward()) return plan.create(forward);
  plan.create([=, &plan, hint = forward()] {
    return dnnl::eltwise_backward::primitive_desc(plan.engine(), method, source, destination, source, alpha, beta, hint,
                                                  plan.attributes());
  });
  // A linear function's gradient has no use for the source, but oneDNN asks for one.
  if (!plan.has("src")) plan.bind(DNNL_ARG_SRC, plan.given("diff_dst"));
}

void set_up_binary(const Job& job, Plan& plan) {
  plan.create([&plan, method = binary_algorithm(job.algorithm()), a = plan.wanted("src"), b = plan.wanted("src_1"),
               condition = plan.wanted("src_2"), destination = plan.wanted("dst")] {
    if (condition.is_zero())
      return dnnl::binary::primitive_desc(plan.engine(), method, a, b, destination, plan.attributes());
    return dnnl::binary::primitive_desc(plan.engine(), method, a, b, condition, destination, plan.attributes());
  });
}

void set_up_prelu(const Job& job, Plan& plan) {
  const memory::desc source = plan.wanted("src");
  const memory::desc weights = plan.wanted("weights");
  const memory::desc destination = plan.wanted("dst");
  const auto forward = [=, &job, &plan] {
    return dnnl::prelu_forward::primitive_desc(plan.engine(), forward_kind(job), source, weights, destination,
                                               plan.attributes());
  };
  if (job.forward()) return plan.create(forward);
  plan.create([=, &plan, hint = forward()] {
    return dnnl::prelu_backward::primitive_desc(plan.engine(), source, weights, source, weights, destination, hint,
                                                plan.attributes());
  });
}

/// For a primitive that takes any number of sources.
std::vector<memory::desc> bind_sources(const Job& job, Plan& plan) {
  std::vector<memory::desc> layouts;
  for (std::size_t i = 0; i < job.geometry.sources.size(); ++i) {
    const memory source = plan.given(source_name(i));
    plan.bind(DNNL_ARG_MULTIPLE_SRC + static_cast<int>(i), source);
    layouts.push_back(source.get_desc());
  }
  return layouts;
}

/// Some descriptors have a base of their own, though they hold the same thing.
dnnl::primitive_desc as_descriptor(dnnl::primitive_desc_base&& own) {
  dnnl::primitive_desc descriptor;
  static_cast<dnnl::primitive_desc_base&>(descriptor) = std::move(own);
  return descriptor;
}

void set_up_sum(const Job& job, Plan& plan) {
  const std::vector<float> scales(job.numbers.at("scales").begin(), job.numbers.at("scales").end());
  plan.create([=, &plan, sources = bind_sources(job, plan), destination = plan.wanted("dst")] {
    return as_descriptor(dnnl::sum::primitive_desc(plan.engine(), destination, scales, sources, plan.attributes()));
  });
}

void set_up_concat(const Job& job, Plan& plan) {
  const auto axis = static_cast<int>(job.integer("axis"));
  plan.create([=, &plan, sources = bind_sources(job, plan), destination = plan.wanted("dst")] {
    return as_descriptor(dnnl::concat::primitive_desc(plan.engine(), destination, axis, sources, plan.attributes()));
  });
}

void set_up_reorder(const Job& /*job*/, Plan& plan) {
  plan.create([&plan, source = plan.wanted("src"), destination = plan.wanted("dst")] {
    return as_descriptor(
        dnnl::reorder::primitive_desc(plan.engine(), source, plan.engine(), destination, plan.attributes()));
  });
}

void set_up_shuffle(const Job& job, Plan& plan) {
  const memory::desc source = plan.wanted("src");
  const memory::desc destination = plan.wanted("dst");
  const auto axis = static_cast<int>(job.integer("axis"));
  const auto group = static_cast<int>(job.integer("group"));
  const auto forward = [=, &job, &plan] {
    return dnnl::shuffle_forward::primitive_desc(plan.engine(), forward_kind(job), source, destination, axis, group,
                                                 plan.attributes());
  };
  if (job.forward()) return plan.create(forward);
  plan.create([=, &plan, hint = forward()] {
    return dnnl::shuffle_backward::primitive_desc(plan.engine(), source, destination, axis, group, hint,
                                                  plan.attributes());
  });
}

/// oneDNN's only fast reduction is over the last axes of a row-major tensor, which may be worth a reorder.
void put_reduced_axes_last(const Job& job, Plan& plan) {
  std::vector<std::size_t> order(job.geometry.destination.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](std::size_t axis) { return job.geometry.destination[axis] != 1; });
  for (PeerTensor* tensor : {&plan.tensor("src"), &plan.tensor("dst")}) {
    const PeerTensor original = *tensor;
    for (std::size_t i = 0; i < order.size(); ++i) {
      tensor->shape[i] = original.shape[order[i]];
      tensor->strides[i] = original.strides[order[i]];
    }
    tensor->any_layout = false;
  }
}

void set_up_reduction(const Job& job, Plan& plan) {
  if (plan.layouts().activations == Layouts::Choice::row_major && job.post_ops.empty())
    put_reduced_axes_last(job, plan);
  using enum dnnl::algorithm;
  static const Algorithms algorithms{{"sum", reduction_sum},
                                     {"mean", reduction_mean},
                                     {"mul", reduction_mul},
                                     {"min", reduction_min},
                                     {"max", reduction_max},
                                     {"norm_lp_max", reduction_norm_lp_max},
                                     {"norm_lp_sum", reduction_norm_lp_sum},
                                     {"norm_lp_power_p_max", reduction_norm_lp_power_p_max},
                                     {"norm_lp_power_p_sum", reduction_norm_lp_power_p_sum}};
  plan.create([&job, &plan, source = plan.wanted("src"), destination = plan.wanted("dst")] {
    return dnnl::reduction::primitive_desc(plan.engine(), algorithms.at(job.algorithm()), source, destination,
                                           float_of(job, "p"), float_of(job, "eps"), plan.attributes());
  });
}

}  // namespace

dnnl::algorithm eltwise_algorithm(std::string_view name) {
  using enum dnnl::algorithm;
  static const Algorithms algorithms{{"relu", eltwise_relu},
                                     {"abs", eltwise_abs},
                                     {"clip", eltwise_clip},
                                     {"clip_v2", eltwise_clip_v2},
                                     {"elu", eltwise_elu},
                                     {"exp", eltwise_exp},
                                     {"gelu_erf", eltwise_gelu_erf},
                                     {"gelu_tanh", eltwise_gelu_tanh},
                                     {"hardsigmoid", eltwise_hardsigmoid},
                                     {"hardswish", eltwise_hardswish},
                                     {"linear", eltwise_linear},
                                     {"log", eltwise_log},
                                     {"logistic", eltwise_logistic},
                                     {"mish", eltwise_mish},
                                     {"pow", eltwise_pow},
                                     {"round", eltwise_round},
                                     {"soft_relu", eltwise_soft_relu},
                                     {"sqrt", eltwise_sqrt},
                                     {"square", eltwise_square},
                                     {"swish", eltwise_swish},
                                     {"tanh", eltwise_tanh},
                                     {"relu_dst", eltwise_relu_use_dst_for_bwd},
                                     {"clip_v2_dst", eltwise_clip_v2_use_dst_for_bwd},
                                     {"elu_dst", eltwise_elu_use_dst_for_bwd},
                                     {"exp_dst", eltwise_exp_use_dst_for_bwd},
                                     {"logistic_dst", eltwise_logistic_use_dst_for_bwd},
                                     {"sqrt_dst", eltwise_sqrt_use_dst_for_bwd},
                                     {"tanh_dst", eltwise_tanh_use_dst_for_bwd}};
  return algorithms.at(name);
}

dnnl::algorithm binary_algorithm(std::string_view name) {
  using enum dnnl::algorithm;
  static const Algorithms algorithms{
      {"add", binary_add}, {"sub", binary_sub}, {"mul", binary_mul},      {"div", binary_div}, {"min", binary_min},
      {"max", binary_max}, {"eq", binary_eq},   {"ne", binary_ne},        {"lt", binary_lt},   {"le", binary_le},
      {"gt", binary_gt},   {"ge", binary_ge},   {"select", binary_select}};
  return algorithms.at(name);
}

std::vector<Counterpart> elementwise_counterparts() {
  return {{"eltwise", set_up_eltwise},
          {"binary", set_up_binary},
          {"prelu", set_up_prelu},
          {"sum", set_up_sum},
          {"concat", set_up_concat},
          {"reorder", set_up_reorder},
          {"shuffle", set_up_shuffle, image_layouts()},
          {"reduction", set_up_reduction, {{}, {Layouts::Choice::row_major}}}};
}

}  // namespace ranvier::tools::onednn
