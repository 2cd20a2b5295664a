// Convolution, matmul and the inner product, and the other primitives that slide over images.
#include <utility>

#include "onednn/counterparts.hpp"

namespace ranvier::tools::onednn {
namespace {

using dnnl::algorithm;
using dnnl::memory;

struct Wanted {
  explicit Wanted(const Plan& plan)
      : source(plan.wanted("src")),
        weights(plan.wanted("weights")),
        bias(plan.wanted("bias")),
        destination(plan.wanted("dst")) {}

  memory::desc source;
  memory::desc weights;
  memory::desc bias;
  memory::desc destination;
};

/// oneDNN has an axis for the groups, and the output channels first in a transposed convolution too.
void reshape_weights(const Job& job, PeerTensor& weights) {
  const std::int64_t groups = job.geometry.groups;
  if (groups > 1) {
    weights.shape[0] /= groups;
    weights.strides.insert(weights.strides.begin(), weights.strides[0] * weights.shape[0]);
    weights.shape.insert(weights.shape.begin(), groups);
  }
  if (job.driver == "deconv") {
    const std::size_t axis = groups > 1 ? 1 : 0;
    std::swap(weights.shape[axis], weights.shape[axis + 1]);
    std::swap(weights.strides[axis], weights.strides[axis + 1]);
  }
}

/// Convolution and its transpose take the same arguments.
template <class Forward, class BackwardData, class BackwardWeights>
void set_up_convolution(const Job& job, algorithm method, Plan& plan) {
  for (const char* name : {"weights", "diff_weights"}) {
    if (plan.has(name)) reshape_weights(job, plan.tensor(name));
  }
  const Wanted wanted(plan);
  const Window& window = job.geometry.window;
  const auto forward = [=, &job, &plan] {
    return typename Forward::primitive_desc(plan.engine(), forward_kind(job), method, wanted.source, wanted.weights,
                                            wanted.bias, wanted.destination, window.stride, window.dilation,
                                            window.padding, window.padding_end, plan.attributes());
  };
  if (job.forward()) return plan.create(forward);
  plan.create([=, &job, &plan, hint = forward()]() -> dnnl::primitive_desc {
    if (job.direction == Direction::backward_data) {
      return typename BackwardData::primitive_desc(plan.engine(), method, wanted.source, wanted.weights,
                                                   wanted.destination, window.stride, window.dilation, window.padding,
                                                   window.padding_end, hint, plan.attributes());
    }
    return typename BackwardWeights::primitive_desc(plan.engine(), method, wanted.source, wanted.weights, wanted.bias,
                                                    wanted.destination, window.stride, window.dilation, window.padding,
                                                    window.padding_end, hint, plan.attributes());
  });
}

void set_up_conv(const Job& job, Plan& plan) {
  set_up_convolution<dnnl::convolution_forward, dnnl::convolution_backward_data, dnnl::convolution_backward_weights>(
      job, job.algorithm() == "direct" ? algorithm::convolution_direct : algorithm::convolution_auto, plan);
}

void set_up_deconv(const Job& job, Plan& plan) {
  set_up_convolution<dnnl::deconvolution_forward, dnnl::deconvolution_backward_data,
                     dnnl::deconvolution_backward_weights>(job, algorithm::deconvolution_direct, plan);
}

void set_up_matmul(const Job& job, Plan& plan) {
  if (job.weight_only()) set_up_weight_decompression(job, plan);
  if (plan.has("bias")) {
    PeerTensor& bias = plan.tensor("bias");
    bias.strides.insert(bias.strides.begin(), job.geometry.destination.size() - 1, bias.shape[0]);
    bias.shape.insert(bias.shape.begin(), job.geometry.destination.size() - 1, 1);
  }
  plan.create([&plan, wanted = Wanted(plan)] {
    return dnnl::matmul::primitive_desc(plan.engine(), wanted.source, wanted.weights, wanted.bias, wanted.destination,
                                        plan.attributes());
  });
}

void set_up_inner_product(const Job& job, Plan& plan) {
  const Wanted wanted(plan);
  const auto forward = [=, &job, &plan] {
    return dnnl::inner_product_forward::primitive_desc(plan.engine(), forward_kind(job), wanted.source, wanted.weights,
                                                       wanted.bias, wanted.destination, plan.attributes());
  };
  if (job.forward()) return plan.create(forward);
  plan.create([=, &job, &plan, hint = forward()]() -> dnnl::primitive_desc {
    if (job.direction == Direction::backward_data) {
      return dnnl::inner_product_backward_data::primitive_desc(plan.engine(), wanted.source, wanted.weights,
                                                               wanted.destination, hint, plan.attributes());
    }
    return dnnl::inner_product_backward_weights::primitive_desc(
        plan.engine(), wanted.source, wanted.weights, wanted.bias, wanted.destination, hint, plan.attributes());
  });
}

void set_up_pool(const Job& job, Plan& plan) {
  const Wanted wanted(plan);
  const Window& window = job.geometry.window;
  const algorithm method = job.algorithm() == "max"     ? algorithm::pooling_max
                           : job.algorithm() == "avg_p" ? algorithm::pooling_avg_include_padding
                                                        : algorithm::pooling_avg_exclude_padding;
  const auto forward = [=, &job, &plan] {
    return dnnl::pooling_forward::primitive_desc(plan.engine(), forward_kind(job), method, wanted.source,
                                                 wanted.destination, window.stride, window.kernel, window.dilation,
                                                 window.padding, window.padding_end, plan.attributes());
  };
  if (job.forward()) return plan.create(forward);
  if (method == algorithm::pooling_max) plan.run_forward(forward());
  plan.create([=, &plan, hint = forward()] {
    return dnnl::pooling_backward::primitive_desc(plan.engine(), method, wanted.source, wanted.destination,
                                                  window.stride, window.kernel, window.dilation, window.padding,
                                                  window.padding_end, hint, plan.attributes());
  });
}

void set_up_resampling(const Job& job, Plan& plan) {
  const Wanted wanted(plan);
  const algorithm method = job.algorithm() == "linear" ? algorithm::resampling_linear : algorithm::resampling_nearest;
  const auto forward = [=, &job, &plan] {
    return dnnl::resampling_forward::primitive_desc(plan.engine(), forward_kind(job), method, wanted.source,
                                                    wanted.destination, plan.attributes());
  };
  if (job.forward()) return plan.create(forward);
  plan.create([=, &plan, hint = forward()] {
    return dnnl::resampling_backward::primitive_desc(plan.engine(), method, wanted.source, wanted.destination, hint,
                                                     plan.attributes());
  });
}

}  // namespace

std::vector<Counterpart> contraction_counterparts() {
  using enum Layouts::Choice;
  const std::vector<Layouts> of_convolution{
      {preferred, preferred}, {channels_last, preferred}, {given, preferred}, {given, given}};
  return {{"conv", set_up_conv, of_convolution},
          {"deconv", set_up_deconv, of_convolution},
          {"matmul", set_up_matmul, {{given, preferred}, {given, given}, {given, row_major}}},
          {"ip", set_up_inner_product, {{preferred, preferred}, {given, preferred}, {given, given}}},
          {"pool", set_up_pool, image_layouts()},
          {"resampling", set_up_resampling, image_layouts()}};
}

}  // namespace ranvier::tools::onednn
