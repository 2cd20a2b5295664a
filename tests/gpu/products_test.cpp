// The paths of products and convolutions that their records' samples are too small or too regular to take.
#include "check/check.hpp"
#include "gpu/support.hpp"

namespace ranvier::gpu_tests {
namespace {

class GpuProducts : public GpuTest {
 public:
  static const Engine& own_kernels() {
    static const Engine* const own = new Engine(new_engine({.libraries = false}));
    return *own;
  }

  static void expect_right(std::string_view text, const Engine& on, std::string_view kernel) {
    const check::Case problem = check::parse_case(text);
    const check::Verdict verdict = check::Expectation(problem).check(problem, on, check::Placement::unaligned);
    EXPECT_TRUE(verdict.passed()) << verdict.failure << "\n  ranvier bench --engine=" << on.kind() << " --mode=C --op '"
                                  << text << "'";
    EXPECT_EQ(verdict.kernel, kernel) << text;
  }
  static void expect_right(std::string_view text) { expect_right(text, own_kernels(), "contraction"); }
};

/// These compile more kernels than the quick run has time for.
class GpuProductsInFull : public GpuProducts {
 public:
  void SetUp() override {
    if (setting("RANVIER_TEST_SCALE", 0) == 0) GTEST_SKIP() << "RANVIER_TEST_SCALE=1 runs it";
    GpuProducts::SetUp();
  }
};

TEST_F(GpuProducts, LongSumsOfOneSignStayAccurate) {
  expect_right("matmul/f32:5x200000,range=0:1/f32:200000x6,range=0:1/f32:6");
  expect_right("matmul/f32:1000000,range=0:1/f32:1000000,range=0:1");
  expect_right(
      "conv_backward_weight,padding=1,groups=2/f32:4x2x150x150,range=0:1/f32:4x2x150x150,range=0:1/f32:2x1x3x3");
}

TEST_F(GpuProducts, EqualTermsDoNotDrift) {
  expect_right("linear/f32:1x2000,strides=1x0/f32:5000x2000,strides=1x0");
  expect_right("linear/f32:1100x2000,strides=1x0/f32:9x2000,strides=1x0");
}

TEST_F(GpuProducts, BatchesMayBroadcastAlongEveryAxis) {
  expect_right("matmul/f32:2x1x3x1x2x1x7x9/f32:1x3x1x2x1x2x9x6/f32:3x1x1x1x2x1x6");
  expect_right("matmul/f32:2x1x3x1x2x1x7x9/f32:1x3x1x2x1x2x9x2");
}

TEST_F(GpuProducts, EveryPhaseOfAStridedGradientIsWritten) {
  expect_right("conv_backward_data,stride=8/f32:2x6x3x3/f32:6x5x8x8/f32:2x5x27x24");
  expect_right("conv_backward_data,stride=4x6,dilation=2x4,padding=3/f32:1x6x5x4/f32:6x5x3x3/f32:1x5x17x23");
  expect_right("conv_transpose,stride=2,groups=2/f32:2x4x3x3x3/f32:4x5x2x2x2/f32:10");
}

TEST_F(GpuProducts, PaddingMayDwarfTheInput) {
  expect_right("conv,stride=1000000,padding=1000000/f32:1x2x3x3/f32:5x2x2x2/f32:5");
}

TEST_F(GpuProductsInFull, WeightsAreReorderedForManyPixels) {
  expect_right("conv,padding=1/f32:1x5x50x50,strides=12500x1x250x5/f32:6x5x3x3");
  expect_right("conv_backward_data,padding=1/f32:1x6x50x50,strides=15000x1x300x6/f32:6x5x3x3/f32:1x5x50x50");
}

TEST_F(GpuProductsInFull, QuantizedWeightsAreExpandedInSlabs) {
  expect_right("weight_only_linear,bits=4,group_size=100/f32:1x4200/u8:4000x2100,range=0:255/f32:4000x42/none/f32:4000",
               own_kernels(), "weight_only");
}

TEST_F(GpuProductsInFull, ClblastTakesLargeProducts) {
  if (engine().kind() != "opencl") GTEST_SKIP() << "CLBlast is for OpenCL";
  expect_right("linear/f32:70x2100/f32:61x2100/f32:61", engine(), "clblast");
  expect_right("matmul/f32:3x130x150/f32:3x150x170", engine(), "clblast");
}

}  // namespace
}  // namespace ranvier::gpu_tests
