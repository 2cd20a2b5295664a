// cuDNN's attention, which the conformance test never meets, since it needs the option tf32.
#include <cmath>
#include <ranvier/ranvier.hpp>

#include "gpu/support.hpp"

namespace ranvier::gpu_tests {
namespace {

using FusedAttention = GpuTest;

/// The relative L2 error of a GPU's result.
double fused_attention_error(const Tensor& found, const Tensor& exact) {
  const Tensor difference = cast(found.to(exact.engine()), DType::f32) - exact;
  return std::sqrt(sum(difference * difference).item() / sum(exact * exact).item());
}

TEST_F(FusedAttention, IsWithinTwoRoundingsOfTheCpu) {
  if (engine().kind() != "cuda") GTEST_SKIP() << "only the CUDA engine has it";
  const Engine fast = new_engine({.tf32 = true});
  const Tensor state = random_state(1);
  for (const auto& [dtype, rounding] : {std::pair{DType::bf16, 0x1p-8}, std::pair{DType::f16, 0x1p-11}}) {
    const Attention options{.causal = dtype == DType::bf16};
    const std::int64_t groups = options.causal ? 2 : 4;
    std::vector<Tensor> narrow;
    std::vector<Tensor> wide;
    for (const Dims& shape : {Dims{2, 70, 4, 64}, {2, 256, groups, 64}, {2, 256, groups, 64}, {2, 70, 4, 64}}) {
      const Tensor values = normal(advance_random_state(state), {.shape = shape, .dtype = dtype}).transpose(1, 2);
      narrow.push_back(values.to(fast));
      wide.push_back(cast(values, DType::f32));
    }
    const Explanation explanation =
        Primitive(fast, options).explain({narrow[0].spec(), narrow[1].spec(), narrow[2].spec()});
    if (explanation.kernel != "cudnn_attention") GTEST_SKIP() << to_string(explanation);

    const AttentionResult found = attention_with_statistics(narrow[0], narrow[1], narrow[2], {}, options);
    const AttentionResult exact = attention_with_statistics(wide[0], wide[1], wide[2], {}, options);
    EXPECT_LT(fused_attention_error(found.output, exact.output), 2 * rounding);
    EXPECT_LT(fused_attention_error(found.log_sum_exp, exact.log_sum_exp), 1e-5);
    const AttentionGradients gradients =
        attention_backward(narrow[3], narrow[0], narrow[1], narrow[2], found, {}, options);
    const AttentionGradients wanted = attention_backward(wide[3], wide[0], wide[1], wide[2], exact, {}, options);
    EXPECT_LT(fused_attention_error(gradients.query, wanted.query), 2 * rounding);
    EXPECT_LT(fused_attention_error(gradients.key, wanted.key), 2 * rounding);
    EXPECT_LT(fused_attention_error(gradients.value, wanted.value), 2 * rounding);
  }
}

}  // namespace
}  // namespace ranvier::gpu_tests
