// Normalisation and softmax.
#include <array>
#include <utility>

#include "onednn/counterparts.hpp"

namespace ranvier::tools::onednn {
namespace {

using dnnl::algorithm;
using dnnl::memory;
using dnnl::normalization_flags;
using dnnl::prop_kind;

/// Without `A`, which no kernel for CPUs takes.
normalization_flags flags_of(const Job& job) {
  using enum normalization_flags;
  constexpr auto letters = std::to_array<std::pair<char, normalization_flags>>(
      {{'G', use_global_stats}, {'C', use_scale}, {'H', use_shift}, {'R', fuse_norm_relu}, {'M', rms_norm}});
  normalization_flags flags = none;
  for (const auto& [letter, flag] : letters) {
    if (job.has_flag(letter) && !(letter == 'R' && job.has_flag('A'))) flags |= flag;
  }
  return flags;
}

/// oneDNN may decline `backward_data` with a scale, and ours gives all three gradients in any case.
prop_kind backward_kind(const Job& job) {
  return job.has_flag('C') || job.has_flag('H') ? prop_kind::backward : prop_kind::backward_data;
}

/// Batch, layer and group norm take the same arguments, apart from the number of `groups`.
template <class Forward, class Backward, class... Groups>
void set_up_norm(const Job& job, Plan& plan, Groups... groups) {
  const memory::desc source = plan.wanted("src");
  const memory::desc destination = plan.wanted("dst");
  const float epsilon = float_of(job, "eps");
  const normalization_flags flags = flags_of(job);
  const auto forward = [=, &job, &plan] {
    return typename Forward::primitive_desc(plan.engine(), forward_kind(job), source, destination, groups..., epsilon,
                                            flags, plan.attributes());
  };
  if (job.forward()) return plan.create(forward);
  plan.run_forward(forward());
  plan.create([=, &job, &plan, hint = forward()] {
    return typename Backward::primitive_desc(plan.engine(), backward_kind(job), source, destination, source, groups...,
                                             epsilon, flags, hint, plan.attributes());
  });
}

/// The addition and its ReLU are one more primitive, in place.
void add_residual(Plan& plan) {
  const memory::desc layout = plan.layout_of(DNNL_ARG_DST);
  dnnl::post_ops relu;
  relu.append_eltwise(algorithm::eltwise_relu, 0, 0);
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(relu);
  const memory destination = plan.output("dst", layout);
  plan.bind(DNNL_ARG_DST, destination);
  plan.run_last(
      {dnnl::binary({plan.engine(), algorithm::binary_add, layout, layout, layout, attributes}),
       {{DNNL_ARG_SRC_0, destination}, {DNNL_ARG_SRC_1, plan.input("src_1", layout)}, {DNNL_ARG_DST, destination}}});
}

/// The ReLU's gradient is the residual's, and is also what the norm's backward pass starts from.
void add_residual_gradient(Plan& plan) {
  constexpr algorithm relu = algorithm::eltwise_relu_use_dst_for_bwd;
  const memory::desc layout = plan.layout_of(DNNL_ARG_DIFF_DST);
  const dnnl::eltwise_forward::primitive_desc hint(plan.engine(), prop_kind::forward_training, relu, layout, layout,
                                                   0.F, 0.F);
  const memory masked = plan.output("diff_src_1", layout);
  plan.bind(DNNL_ARG_DIFF_DST, masked);
  plan.run_first({dnnl::eltwise_backward({plan.engine(), relu, layout, layout, layout, 0.F, 0.F, hint}),
                  {{DNNL_ARG_DST, plan.input("dst", layout)},
                   {DNNL_ARG_DIFF_DST, plan.input("diff_dst", layout)},
                   {DNNL_ARG_DIFF_SRC, masked}}});
}

void set_up_batch_norm(const Job& job, Plan& plan) {
  set_up_norm<dnnl::batch_normalization_forward, dnnl::batch_normalization_backward>(job, plan);
  if (job.has_flag('A')) (job.forward() ? add_residual : add_residual_gradient)(plan);
}

void set_up_layer_norm(const Job& job, Plan& plan) {
  set_up_norm<dnnl::layer_normalization_forward, dnnl::layer_normalization_backward>(job, plan);
}

void set_up_group_norm(const Job& job, Plan& plan) {
  set_up_norm<dnnl::group_normalization_forward, dnnl::group_normalization_backward>(job, plan, job.geometry.groups);
}

void set_up_local_response_norm(const Job& job, Plan& plan) {
  const memory::desc source = plan.wanted("src");
  const memory::desc destination = plan.wanted("dst");
  const algorithm method = job.algorithm() == "within" ? algorithm::lrn_within_channel : algorithm::lrn_across_channels;
  const memory::dim size = job.integer("ls");
  const float alpha = float_of(job, "alpha");
  const float beta = float_of(job, "beta");
  const float k = float_of(job, "k");
  const auto forward = [=, &job, &plan] {
    return dnnl::lrn_forward::primitive_desc(plan.engine(), forward_kind(job), method, source, destination, size, alpha,
                                             beta, k, plan.attributes());
  };
  if (job.forward()) return plan.create(forward);
  plan.run_forward(forward());
  plan.create([=, &plan, hint = forward()] {
    return dnnl::lrn_backward::primitive_desc(plan.engine(), method, source, destination, source, size, alpha, beta, k,
                                              hint, plan.attributes());
  });
}

void set_up_softmax(const Job& job, Plan& plan) {
  const memory::desc source = plan.wanted("src");
  const memory::desc destination = plan.wanted("dst");
  const algorithm method = job.algorithm() == "logsoftmax" ? algorithm::softmax_log : algorithm::softmax_accurate;
  const auto axis = static_cast<int>(job.integer("axis"));
  const auto forward = [=, &job, &plan] {
    return dnnl::softmax_forward::primitive_desc(plan.engine(), forward_kind(job), method, source, destination, axis,
                                                 plan.attributes());
  };
  if (job.forward()) return plan.create(forward);
  plan.create([=, &plan, hint = forward()] {
    return dnnl::softmax_backward::primitive_desc(plan.engine(), method, source, destination, destination, axis, hint,
                                                  plan.attributes());
  });
}

}  // namespace

std::vector<Counterpart> norm_counterparts() {
  return {{"bnorm", set_up_batch_norm, image_layouts()},
          {"lnorm", set_up_layer_norm},
          {"gnorm", set_up_group_norm, image_layouts()},
          {"lrn", set_up_local_response_norm, image_layouts()},
          {"softmax", set_up_softmax}};
}

}  // namespace ranvier::tools::onednn
