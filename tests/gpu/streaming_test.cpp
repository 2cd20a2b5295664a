// What the samples of element-wise and moving ops do not reach: corners, errors in the data, and long chains.
#include <cstdint>
#include <limits>

#include "base/format.hpp"
#include "check/check.hpp"
#include "core/support.hpp"
#include "gpu/runtime/driver.hpp"
#include "gpu/support.hpp"
#include "ops/accuracy.hpp"

namespace ranvier::gpu_tests {
namespace {

class GpuStreaming : public GpuTest {
 public:
  template <class T>
  static Tensor on_device(const std::vector<T>& values) {
    return Tensor::from_values(values, {std::ssize(values)}).to(engine());
  }

  /// The op's last input is x, and any before it is 1.
  static void expect_within_four_ulp(const Op& op, const std::vector<float>& x, double floor) {
    std::vector<Tensor> tensors;
    if (op.name().ends_with("_backward")) tensors.push_back(on_device<float>({1}));
    tensors.push_back(on_device(x));
    std::vector<detail::Array> arrays;
    for (const Tensor& tensor : tensors) arrays.push_back(detail::to_array(tensor.to(Engine())));
    const std::vector<double> exact = detail::run_reference(op, arrays)[0].values;
    const std::vector<float> found = call(op, tensors)[0].to_vector();
    for (std::size_t i = 0; i < exact.size(); ++i) {
      if (found[i] == static_cast<float>(exact[i]) || (std::isnan(found[i]) && std::isnan(exact[i]))) continue;
      ASSERT_LE(std::abs(found[i] - exact[i]), std::max(4 * expectations::ulp_at(exact[i]), floor))
          << to_string(op) << " of " << x[i] << " is " << found[i] << ", not " << exact[i];
    }
  }

  static void expect_case_conforms(const std::string& text, const Engine& on) {
    const check::Verdict verdict = check::check_case(check::parse_case(text), on);
    EXPECT_TRUE(verdict.passed()) << verdict.failure << "\n  " << text;
  }
};

TEST_F(GpuStreaming, ActivationsAreWithinFourUlpOrATenMillionthAndKeepNanButInventNone) {
  const std::vector<float> x = expectations::swept_floats();
  for (const Op& op : std::vector<Op>{Relu{}, LeakyRelu{}, LeakyRelu{0}, Elu{1.67}, Gelu{},
                                      Gelu{GeluApproximation::tanh}, Sigmoid{}, HardSigmoid{}, Swish{}, Swish{1.702},
                                      HardSwish{}, Mish{}, Softplus{}, Softplus{-1}, Tanh{}, Clip{0, 6}, Clip{2, 1}}) {
    expect_within_four_ulp(op, x, 1e-7);
  }
}

TEST_F(GpuStreaming, SlopesAreWithinFourUlpOrThatOfOne) {
  const std::vector<float> x = expectations::swept_floats();
  for (const Op& op : std::vector<Op>{ReluBackward{}, LeakyReluBackward{}, EluBackward{}, GeluBackward{},
                                      GeluBackward{{GeluApproximation::tanh}}, SwishBackward{}, HardSigmoidBackward{},
                                      HardSwishBackward{}, MishBackward{}, SoftplusBackward{}, ClipBackward{{0, 6}}}) {
    expect_within_four_ulp(op, x, 0x1p-23);
  }
}

TEST_F(GpuStreaming, PowersKeepThePartOfAnExponentThatAFloatLoses) {
  const std::vector<float> x = expectations::swept_floats();
  for (const double exponent : {0.0, 2.0, 3.0, -0.5, 1.7, -2.3, 2 + 1e-9, 0x1p25 + 1}) {
    expect_within_four_ulp(Pow{exponent}, x, 0);
  }
}

TEST_F(GpuStreaming, CastsSaturateAndRoundOnceAsOnTheCpu) {
  constexpr std::int64_t above_a_tie = (std::int64_t{1} << 40) + (std::int64_t{1} << 32) + 1;
  const std::vector<std::int64_t> integers{above_a_tie, -above_a_tie, above_a_tie - 2, 65519, 65520, 256, -129, 0};
  for (const Tensor& x : {on_device(expectations::swept_floats()), on_device(integers)}) {
    using enum DType;
    for (const DType dtype : {bf16, f16, i8, u8, i16, i32, i64, boolean}) {
      const std::vector<double> found = cast(x, dtype).to_vector<double>();
      const std::vector<double> expected = cast(x.to(Engine()), dtype).to_vector<double>();
      const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
      EXPECT_TRUE(std::ranges::equal(found, expected, same)) << to_string(x.dtype()) << " to " << to_string(dtype);
    }
  }
}

TEST_F(GpuStreaming, IntegerDivisionIsDefinedForEveryPair) {
  using Integers = std::vector<std::int64_t>;
  constexpr std::int64_t least = std::numeric_limits<std::int64_t>::min();
  const Tensor a = on_device<std::int64_t>({least, 7, -7, 7, -8});
  const Tensor b = on_device<std::int64_t>({-1, 0, 2, -2, 2});
  EXPECT_EQ(divide(a, b, {RoundingMode::trunc}).to_vector<std::int64_t>(), (Integers{least, 0, -3, -3, -4}));
  EXPECT_EQ(divide(a, b, {RoundingMode::floor}).to_vector<std::int64_t>(), (Integers{least, 0, -4, -4, -4}));
}

TEST_F(GpuStreaming, CopiesKeepTheBitsOfDoubles) {
  const std::vector<double> values{0.1, 1e300, -5e-324};
  EXPECT_EQ(slice(on_device(values), {.steps = -1}).to_vector<double>(), (std::vector{-5e-324, 1e300, 0.1}));
}

TEST_F(GpuStreaming, AnOffsetOrAPositionOutOfRangeIsReportedAndNotFollowed) {
  if (setting("RANVIER_TEST_SCALE", 0) == 0) GTEST_SKIP() << "RANVIER_TEST_SCALE=1 runs it";
  const Tensor cache = on_device<float>({1, 2, 3, 4});
  EXPECT_TRUE(test::throws(ErrorCode::invalid_data, "is 3, but must be from 0 to 2", [&] {
    slice_assign(cache, on_device<float>({8, 9}), on_device<std::int32_t>({3}), {.axes = 0});
    cache.to_vector();
  }));
  EXPECT_EQ(cache.to_vector(), (test::Floats{1, 2, 3, 4}));
  EXPECT_TRUE(test::throws(ErrorCode::invalid_data, "is -1, but must be at least 0 and below the tables' 2 rows", [&] {
    const Tensor table = cache.view({2, 2});
    call(RotaryEmbedding{}, {cache.view({1, 1, 1, 4}), table, table, on_device<std::int32_t>({-1})})[0].to_vector();
  }));
}

TEST_F(GpuStreaming, AChainTooLongForOneKernelIsSplit) {
  if (setting("RANVIER_TEST_SCALE", 0) == 0) GTEST_SKIP() << "RANVIER_TEST_SCALE=1 runs it";
  std::string text = "relu/f32:3x50,output";
  for (int link = 0; link < 9; ++link) text += link % 2 == 0 ? "/then:add/f32:50" : "/then:multiply/f32:3x50,output";
  expect_case_conforms(text + "/accumulate", engine());
}

#ifdef RANVIER_WITH_OPENCL
/// A CPU would otherwise never run the kernels that are specialised by type and by rank.
TEST_F(GpuStreaming, TheKernelsOfAGpuAreRightForEveryWidth) {
  if (setting("RANVIER_TEST_SCALE", 0) == 0) GTEST_SKIP() << "RANVIER_TEST_SCALE=1 runs it";
  if (engine().kind() != "opencl") GTEST_SKIP() << "this engine has no others";
  std::unique_ptr<detail::gpu::Driver> driver = detail::gpu::open_opencl({});
  const_cast<detail::gpu::DeviceFacts&>(driver->facts()).is_cpu = false;
  const Engine as_gpu = detail::gpu::make_engine(std::move(driver), {});
  const std::pair<std::string_view, std::string_view> shapes[] = {
      {"2x5x7x7", "5x1x1"}, {"2x3x8x8", "3x1x1"}, {"9x32", "32"}, {"50x3", "3"}, {"1003", "1003"}};
  for (const std::string_view type : {"u8", "bf16", "i64"}) {
    for (const auto& [a, b] : shapes) {
      expect_case_conforms(detail::formatted("maximum/{0}:{1},range=0:99/{0}:{2},range=0:99", type, a, b), as_gpu);
    }
  }
  expect_case_conforms("cast,dtype=f16/f32:3x333", as_gpu);
  expect_case_conforms("dropout/f16:2x5x7x7,strides=245x1x35x5/i64:2,range=0:999", as_gpu);
  expect_case_conforms("pad,padding=8x8,mode=reflect/bf16:2x9x27", as_gpu);
  expect_case_conforms("rotary_embedding/bf16:2x3x5x40/bf16:5x17/bf16:5x17", as_gpu);
}
#endif

}  // namespace
}  // namespace ranvier::gpu_tests
