// Our graphs, given to the real cuDNN, which validates them and plans for a GPU from its description alone.
#include "gpu/cuda/cudnn.hpp"

#include <dlfcn.h>
#include <gtest/gtest.h>

#include "base/format.hpp"
#include "cuda/planning.hpp"
#include "gpu/coverage.hpp"
#include "gpu/cuda/planners.hpp"

namespace ranvier::cuda_tests {
namespace {

using namespace detail;
using gpu::cuda::Cudnn;

struct Card {
  const char* name;
  int version;
  int multiprocessors;
  int shared_bytes;
  int cache_bytes;
};

std::string description_of(const Card& card) {
  return formatted(
      R"({{"deviceVer":{},"multiProcessorCount":{},"warpSize":32,"maxSharedMemoryPerBlock":49152,)"
      R"("maxSharedMemoryPerBlockOptin":{},"reservedSharedMemoryPerBlock":1024,"maxRegistersPerSM":65536,)"
      R"("maxCtasPerSM":32,"maxThreadsPerBlock":1024,"maxThreadsPerSM":2048,"regsPerBlock":65536,)"
      R"("totalGlobalMem":85000000000,"smClockRateKHz":1410000,"memClockRateKHz":1593000,"l2CacheSize":{},)"
      R"("maxBlockSize":[1024,1024,64],"maxGridSize":[2147483647,65535,65535],"supportCoopLaunch":1,)"
      R"("pciDeviceId":0,"isTccDriver":0,"cudaDeviceId":0,"driverVer":13000,"deviceName":"{}"}})",
      card.version, card.multiprocessors, card.shared_bytes, card.cache_bytes, card.name);
}

class CudnnFor : public testing::TestWithParam<Card> {
 public:
  void SetUp() override {
    cudnn = Cudnn::open_for_description(description_of(GetParam()));
    if (!cudnn) GTEST_SKIP() << "cuDNN 9.11 or newer is not installed";
  }
  void TearDown() override { cudnn.reset(); }

  /// "cudnn" if it takes the problem, and otherwise its reason not to.
  static std::string outcome_of(const check::Case& problem, bool tf32 = false, std::size_t* steps = nullptr) {
    gpu::Target target = cuda_target(tf32);
    std::vector<gpu::Planner>& planners = target.planners[record_of(problem.op).id];
    planners.insert(planners.begin(), {problem.op.name(), "cudnn", plan_with_cudnn});
    DeclinedList declined;
    const std::optional<gpu::Recipe> recipe = recipe_for(problem, target, &declined);
    if (steps && recipe) *steps = recipe->steps().size();
    return declined.empty() ? "cudnn" : declined[0].reason;
  }
  static std::string outcome_of(const std::string& text, bool tf32 = false, std::size_t* steps = nullptr) {
    return outcome_of(check::parse_case(text), tf32, steps);
  }

  static gpu::Declined plan_with_cudnn(gpu::Recipe& recipe, const gpu::Call& call) {
    if (call.op.name() == "attention") return gpu::cuda::plan_attention(recipe, call, *cudnn);
    if (call.op.name() == "attention_backward") return gpu::cuda::plan_attention_backward(recipe, call, *cudnn);
    return gpu::cuda::plan_convolution(recipe, call, *cudnn);
  }

  static inline std::unique_ptr<Cudnn> cudnn;
};

TEST_P(CudnnFor, RejectsAResultOfTheWrongShape) {
  const auto declined = [](Index height) {
    const auto tensor = [](const Dims& shape) { return gpu::Operand{spec_in(Layout::contiguous, DType::f32, shape)}; };
    gpu::cuda::CudnnGraph graph;
    const auto x = graph.input(tensor({1, 8, 9, 9}));
    const auto w = graph.input(tensor({8, 8, 3, 3}));
    const auto y = graph.output(tensor({1, 8, height, 7}));
    graph.convolution(gpu::cuda::ConvResult::y, {{1, 1}, {1, 1}, {0, 0}, {0, 0}}, x, w, y);
    return cudnn->choose(graph, {}).declined;
  };
  EXPECT_STREQ(declined(7), gpu::accepted);
  EXPECT_STREQ(declined(8), Cudnn::invalid_graph);
}

TEST_P(CudnnFor, UsesTf32OnlyOnRequest) {
  const auto tensor = [](const Dims& shape) { return gpu::Operand{spec_in(Layout::channels_last, DType::f32, shape)}; };
  gpu::cuda::CudnnGraph graph;
  const auto x = graph.input(tensor({32, 128, 28, 28}));
  const auto w = graph.input(tensor({128, 128, 3, 3}));
  const auto y = graph.output(tensor({32, 128, 28, 28}));
  graph.convolution(gpu::cuda::ConvResult::y, {{1, 1}, {1, 1}, {1, 1}, {1, 1}}, x, w, y);
  EXPECT_TRUE(cudnn->choose(graph, {.tensor_cores = true}).uses_tensor_cores);
  const Cudnn::Choice exact = cudnn->choose(graph, {});
  EXPECT_TRUE(exact.plan && !exact.uses_tensor_cores);
}

TEST_P(CudnnFor, AgreesWithEveryConvolutionSample) {
  Random random{0};
  for (const char* name : {"conv", "conv_backward_data", "conv_backward_weight", "conv_transpose"}) {
    const auto samples = gpu_tests::covered_samples(record_of(Op(name)), test_scale() > 0 ? 200 : 10, random);
    std::size_t taken = 0;
    for (const Sample& sample : samples) {
      const check::Case problem = check::case_of(sample);
      const std::string outcome = outcome_of(problem);
      EXPECT_NE(outcome, Cudnn::invalid_graph) << to_string(problem);
      taken += outcome == "cudnn" ? 1 : 0;
    }
    EXPECT_GT(taken, samples.size() / 2) << name;
  }
}

TEST_P(CudnnFor, TakesAResidualLayerWithoutACopy) {
  for (const std::string type : {"f32", "bf16", "f16"}) {
    const std::string x = type + ":32x128x28x28,strides=100352x1x3584x128";
    const std::string w = type + ":128x128x3x3,strides=1152x1x384x128";
    const std::pair<std::string, std::size_t> problems[] = {
        {formatted("conv,padding=1/{}/{}", x, w), 1},
        {formatted("conv,padding=1/{}/{}/{}:128", x, w, type), type == "f32" ? 2 : 1},
        {formatted("conv,padding=1/{}/{}/then:relu", x, w), 2},
        {formatted("conv,padding=1/{0}/{1}/{2}:128/then:add/{0}/then:relu", x, w, type), 2},
        {formatted("conv_backward_data,padding=1/{0}/{1}/{0}", x, w), 1},
        {formatted("conv_backward_weight,padding=1/{0}/{0}/{1}", x, w), 1}};
    for (const auto& [problem, expected] : problems) {
      std::size_t steps = 0;
      EXPECT_EQ(outcome_of(problem, false, &steps), "cudnn") << problem;
      EXPECT_EQ(steps, expected) << problem;
    }
  }
}

TEST_P(CudnnFor, WidensANarrowGradientThatGetsNoTensorCores) {
  const std::string problem = "conv_backward_data,groups=64/f16:2x64x7x7/f16:64x1x3x3/f16:2x64x9x9";
  std::size_t steps = 0;
  EXPECT_EQ(outcome_of(problem, false, &steps), "cudnn");
  EXPECT_EQ(steps, 4U) << "two factors are widened, and the result is rounded";
}

TEST_P(CudnnFor, RecognisesOurGraphsOfAttention) {
  // cuDNN offers a fused kernel only if there is some driver. With the toolkit's stub it compiles one and cannot load
  // it.
  if (!dlopen("libcuda.so.1", RTLD_LAZY) && !dlopen(RANVIER_DRIVER_STUB, RTLD_LAZY)) GTEST_SKIP() << "there is no stub";
  const auto expect_recognised = [](const std::string& problem) {
    const std::string outcome = outcome_of(problem, true);
    EXPECT_TRUE(outcome == "cudnn" || outcome == Cudnn::unbuilt_plan) << problem << ": " << outcome;
  };
  const std::string query = "bf16:2x4x128x64";
  const std::string grouped = "bf16:2x2x128x64";
  expect_recognised(formatted("attention,causal=true/{0}/{1}/{1}", query, grouped));
  expect_recognised(formatted("attention_backward,causal=true/{0}/{0}/{1}/{1}/{0}/f32:2x4x128", query, grouped));
  EXPECT_EQ(outcome_of(formatted("attention/{0}/{0}/{0}", query)),
            "it rounds the softmax's weights, which only the option tf32 allows");
  if (test_scale() == 0) return;
  const std::string by_token = "f16:1x4x70x40,strides=1x40x160x1";
  expect_recognised(formatted("attention/{0}/{0}/{0}", by_token));
  expect_recognised(formatted("attention_backward,causal=true/{0}/{0}/{0}/{0}/{0}/f32:1x4x70", by_token));
}

INSTANTIATE_TEST_SUITE_P(, CudnnFor,
                         testing::Values(Card{"A100", 800, 108, 166912, 40 << 20},
                                         Card{"H100", 900, 132, 232448, 50 << 20}),
                         [](const auto& test) { return std::string(test.param.name); });

}  // namespace
}  // namespace ranvier::cuda_tests
