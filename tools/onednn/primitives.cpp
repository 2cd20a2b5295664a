// The oneDNN primitive for each driver and direction.
#include <stdexcept>

#include "onednn/plan.hpp"

namespace ranvier::tools::onednn {
namespace {

using dnnl::memory;
using dnnl::prop_kind;

/// The default of our layer norm.
constexpr float epsilon = 1e-5F;

prop_kind forward_kind(const Job& job) {
  return job.direction == Direction::inference ? prop_kind::forward_inference : prop_kind::forward_training;
}

/// What to ask for a tensor of the forward pass, which a backward job may have only as a gradient.
struct Wanted {
  explicit Wanted(const Plan& plan)
      : source(plan.wanted(plan.has(Role::grad_source) ? Role::grad_source : Role::source)),
        weights(plan.wanted(plan.has(Role::grad_weights) ? Role::grad_weights : Role::weights)),
        bias(plan.wanted(plan.has(Role::grad_bias) ? Role::grad_bias : Role::bias)),
        destination(plan.wanted(plan.has(Role::grad_destination) ? Role::grad_destination : Role::destination)) {}

  memory::desc source;
  memory::desc weights;
  memory::desc bias;
  memory::desc destination;
};

/// The arguments that most primitives share.
void name_arguments(Plan& plan) {
  plan.input(DNNL_ARG_SRC, Role::source);
  plan.input(DNNL_ARG_WEIGHTS, Role::weights);
  plan.input(DNNL_ARG_BIAS, Role::bias);
  plan.input(DNNL_ARG_DIFF_DST, Role::grad_destination);
  plan.output(DNNL_ARG_DST, Role::destination);
  plan.output(DNNL_ARG_DIFF_SRC, Role::grad_source);
  plan.output(DNNL_ARG_DIFF_WEIGHTS, Role::grad_weights);
  plan.output(DNNL_ARG_DIFF_BIAS, Role::grad_bias);
}

/// Convolution and its transpose take the same arguments.
template <class Forward, class BackwardData, class BackwardWeights>
void set_up_convolution(const Job& job, dnnl::algorithm algorithm, Plan& plan) {
  const Wanted wanted(plan);
  const Window& window = job.geometry.window;
  const auto forward = [=, &job, &plan] {
    return typename Forward::primitive_desc(plan.engine(), forward_kind(job), algorithm, wanted.source, wanted.weights,
                                            wanted.bias, wanted.destination, window.stride, window.dilation,
                                            window.padding, window.padding_end, plan.attributes());
  };
  if (job.forward()) return plan.create(forward);
  plan.create([=, &job, &plan, hint = forward()]() -> dnnl::primitive_desc {
    if (job.direction == Direction::backward_data) {
      return typename BackwardData::primitive_desc(plan.engine(), algorithm, wanted.source, wanted.weights,
                                                   wanted.destination, window.stride, window.dilation, window.padding,
                                                   window.padding_end, hint, plan.attributes());
    }
    return typename BackwardWeights::primitive_desc(plan.engine(), algorithm, wanted.source, wanted.weights,
                                                    wanted.bias, wanted.destination, window.stride, window.dilation,
                                                    window.padding, window.padding_end, hint, plan.attributes());
  });
}

void set_up_conv(const Job& job, Plan& plan) {
  const dnnl::algorithm algorithm =
      job.algorithm == Algorithm::direct ? dnnl::algorithm::convolution_direct : dnnl::algorithm::convolution_auto;
  set_up_convolution<dnnl::convolution_forward, dnnl::convolution_backward_data, dnnl::convolution_backward_weights>(
      job, algorithm, plan);
}

void set_up_deconv(const Job& job, Plan& plan) {
  set_up_convolution<dnnl::deconvolution_forward, dnnl::deconvolution_backward_data,
                     dnnl::deconvolution_backward_weights>(job, dnnl::algorithm::deconvolution_direct, plan);
}

void set_up_matmul(Plan& plan) {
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
  const auto forward = [=, &job, &plan] {
    return dnnl::pooling_forward::primitive_desc(
        plan.engine(), forward_kind(job), algorithm_of(job.algorithm), wanted.source, wanted.destination, window.stride,
        window.kernel, window.dilation, window.padding, window.padding_end, plan.attributes());
  };
  const dnnl::pooling_forward::primitive_desc hint = forward();
  const memory workspace(hint.workspace_desc(), plan.engine());
  plan.bind(DNNL_ARG_WORKSPACE, workspace);
  if (job.forward()) return plan.create(forward);

  // oneDNN finds each window's maximum in the forward pass, which is outside the clock.
  dnnl::pooling_forward(hint).execute(plan.stream(),
                                      {{DNNL_ARG_SRC, plan.converted(Role::source, hint.src_desc())},
                                       {DNNL_ARG_DST, memory(hint.dst_desc(), plan.engine())},
                                       {DNNL_ARG_WORKSPACE, workspace},
                                       {DNNL_ARG_SCRATCHPAD, memory(hint.scratchpad_desc(), plan.engine())}});
  plan.stream().wait();
  plan.create([=, &job, &plan] {
    return dnnl::pooling_backward::primitive_desc(plan.engine(), algorithm_of(job.algorithm), wanted.source,
                                                  wanted.destination, window.stride, window.kernel, window.dilation,
                                                  window.padding, window.padding_end, hint, plan.attributes());
  });
}

/// oneDNN keeps the variance where we keep the inverse deviation.
void fill_statistics(const Plan& plan, const memory& mean, const memory& variance) {
  const auto floats = [](const memory& tensor) { return static_cast<float*>(tensor.get_data_handle()); };
  const float* our_mean = floats(plan.given(Role::mean));
  const float* inverse_deviation = floats(plan.given(Role::inverse_deviation));
  for (std::size_t row = 0; row < mean.get_desc().get_size() / sizeof(float); ++row) {
    floats(mean)[row] = our_mean[row];
    floats(variance)[row] = 1 / (inverse_deviation[row] * inverse_deviation[row]) - epsilon;
  }
}

void set_up_layer_norm(const Job& job, Plan& plan) {
  using dnnl::normalization_flags;
  const Wanted wanted(plan);
  const normalization_flags flags = (job.scale ? normalization_flags::use_scale : normalization_flags::none) |
                                    (job.bias ? normalization_flags::use_shift : normalization_flags::none);
  const Sizes rows(job.geometry.source.begin(), job.geometry.source.end() - 1);
  const memory::desc statistics(rows, memory::data_type::f32, Sizes{});
  const auto forward = [=, &job, &plan] {
    return dnnl::layer_normalization_forward::primitive_desc(plan.engine(), forward_kind(job), wanted.source,
                                                             wanted.destination, statistics, epsilon, flags,
                                                             plan.attributes());
  };
  const memory mean(statistics, plan.engine());
  const memory variance(statistics, plan.engine());
  if (job.forward()) {
    plan.create(forward);
  } else {
    fill_statistics(plan, mean, variance);
    // oneDNN declines `backward_data` with a scale, and ours gives all three gradients in any case.
    const prop_kind kind = job.scale || job.bias ? prop_kind::backward : prop_kind::backward_data;
    plan.create([=, &plan, hint = forward()] {
      return dnnl::layer_normalization_backward::primitive_desc(plan.engine(), kind, wanted.source, wanted.destination,
                                                                wanted.source, statistics, epsilon, flags, hint,
                                                                plan.attributes());
    });
  }
  if (job.direction != Direction::inference) {
    plan.bind(DNNL_ARG_MEAN, mean);
    plan.bind(DNNL_ARG_VARIANCE, variance);
  }
  plan.input(DNNL_ARG_SRC, Role::source);
  plan.input(DNNL_ARG_DIFF_DST, Role::grad_destination);
  plan.output(DNNL_ARG_DST, Role::destination);
  plan.output(DNNL_ARG_DIFF_SRC, Role::grad_source);
  if (job.scale) plan.input(DNNL_ARG_SCALE, Role::weights);
  if (job.bias) plan.input(DNNL_ARG_SHIFT, Role::bias);
  if (job.scale) plan.output(DNNL_ARG_DIFF_SCALE, Role::grad_weights);
  if (job.bias) plan.output(DNNL_ARG_DIFF_SHIFT, Role::grad_bias);
}

void set_up_elementwise(const Job& job, Plan& plan) {
  const Wanted wanted(plan);
  const auto alpha = static_cast<float>(job.alpha);
  const auto beta = static_cast<float>(job.beta);
  const auto forward = [=, &job, &plan] {
    return dnnl::eltwise_forward::primitive_desc(plan.engine(), forward_kind(job), algorithm_of(job.algorithm),
                                                 wanted.source, wanted.destination, alpha, beta, plan.attributes());
  };
  if (job.forward()) return plan.create(forward);
  plan.create([=, &job, &plan, hint = forward()] {
    return dnnl::eltwise_backward::primitive_desc(plan.engine(), algorithm_of(job.algorithm), wanted.source,
                                                  wanted.destination, wanted.source, alpha, beta, hint,
                                                  plan.attributes());
  });
  // A linear function's gradient has no use for the source, but oneDNN asks for one.
  if (!plan.has(Role::source)) plan.bind(DNNL_ARG_SRC, plan.given(Role::grad_destination));
}

void set_up_binary(const Job& job, Plan& plan) {
  plan.create([&job, &plan, wanted = Wanted(plan)] {
    return dnnl::binary::primitive_desc(plan.engine(), algorithm_of(job.algorithm), wanted.source, wanted.weights,
                                        wanted.destination, plan.attributes());
  });
  plan.input(DNNL_ARG_SRC_1, Role::weights);
}

}  // namespace

dnnl::algorithm algorithm_of(Algorithm algorithm) {
  switch (algorithm) {
    case Algorithm::max: return dnnl::algorithm::pooling_max;
    case Algorithm::average: return dnnl::algorithm::pooling_avg_exclude_padding;
    case Algorithm::average_with_padding: return dnnl::algorithm::pooling_avg_include_padding;
    case Algorithm::relu: return dnnl::algorithm::eltwise_relu;
    case Algorithm::linear: return dnnl::algorithm::eltwise_linear;
    case Algorithm::add: return dnnl::algorithm::binary_add;
    case Algorithm::multiply: return dnnl::algorithm::binary_mul;
    default: return dnnl::algorithm::undef;
  }
}

void set_up(const Job& job, Plan& plan) {
  switch (job.driver) {
    case Driver::conv: set_up_conv(job, plan); break;
    case Driver::deconv: set_up_deconv(job, plan); break;
    case Driver::matmul: set_up_matmul(plan); break;
    case Driver::inner_product: set_up_inner_product(job, plan); break;
    case Driver::pool: set_up_pool(job, plan); break;
    case Driver::elementwise: set_up_elementwise(job, plan); break;
    case Driver::binary: set_up_binary(job, plan); break;
    case Driver::layer_norm: return set_up_layer_norm(job, plan);
    case Driver::op: throw std::invalid_argument("--op has no counterpart in oneDNN");
  }
  name_arguments(plan);
}

}  // namespace ranvier::tools::onednn
