// The corners of reductions, scans and norms that samples do not reach: special values, long axes and high ranks.
#include <cmath>
#include <limits>
#include <ranvier/ops/norm.hpp>
#include <ranvier/ops/reduce.hpp>
#include <ranvier/ops/softmax.hpp>

#include "check/check.hpp"
#include "gpu/support.hpp"

namespace ranvier::gpu_tests {
namespace {

class GpuReductions : public GpuTest {
 public:
  using Floats = std::vector<float>;
  static constexpr float infinity = std::numeric_limits<float>::infinity();
  static constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
  /// Any device cuts a lone row of this length into pieces.
  static constexpr std::size_t long_row = 70000;

  template <class T>
  static Tensor row_of(const std::vector<T>& values) {
    return Tensor::from_values(values, {std::ssize(values)}, engine());
  }
  static Tensor repeated(float value, const Dims& shape) { return row_of(Floats{value}).broadcast_to(shape); }
  static float last_of(const Tensor& tensor) { return tensor.to_vector().back(); }
  static void expect_conforms(std::string_view text) {
    const check::Case problem = check::parse_case(text);
    const check::Verdict verdict = check::Expectation(problem).check(problem, engine(), check::Placement::before_guard);
    EXPECT_TRUE(verdict.passed()) << verdict.failure << "\n  " << text;
  }
};

TEST_F(GpuReductions, LongSumsDoNotDrift) {
  EXPECT_NEAR(last_of(mean(repeated(0.48F, {5'000'000, 3}), {.axes = 0})), 0.48, 1e-6);
  EXPECT_FLOAT_EQ(last_of(cumulative_sum(repeated(0.48F, {300'000}))), static_cast<float>(3e5 * 0.48F));
  EXPECT_EQ(cumulative_sum(repeated(infinity, {32})).to_vector(), Floats(32, infinity));
}

TEST_F(GpuReductions, LongProductsDoNotDrift) {
  constexpr float factor = 1.00001F;
  const auto exact = static_cast<float>(std::pow(double{factor}, 3e6));
  EXPECT_FLOAT_EQ(last_of(product(repeated(factor, {3'000'000}))), exact);
  EXPECT_FLOAT_EQ(last_of(cumulative_product(repeated(factor, {3'000'000}))), exact);
}

TEST_F(GpuReductions, RunningProductsKeepTheirRangeAndTheirZeros) {
  EXPECT_EQ(cumulative_product(row_of(Floats{0x1p100F, 0x1p100F, -0x1p-100F, infinity})).to_vector(),
            (Floats{0x1p100F, infinity, -0x1p100F, -infinity}));
  Floats tens(long_row, 10);
  tens[0] = 0;
  EXPECT_EQ(cumulative_product(row_of(tens)).to_vector(), Floats(long_row, 0));
  EXPECT_EQ(cumulative_product(row_of(std::vector<std::int8_t>(41, 3))).to_vector<std::int64_t>().back(),
            -420491770248316829);  // 3⁴¹ − 2⁶⁵
}

TEST_F(GpuReductions, ExtremesKeepANanAndFindTheFirst) {
  for (const std::size_t place : {std::size_t{0}, std::size_t{17}, long_row - 2}) {
    Floats row(long_row, infinity);
    row[2] = -infinity;
    row[place] = row.back() = not_a_number;
    const Tensor x = row_of(row);
    for (const Tensor& result : {min(x), max(x), abs_max(x), vector_norm(x, {.order = -infinity}),
                                 vector_norm(x, {.order = 3, .min_sum = 1})}) {
      EXPECT_TRUE(std::isnan(last_of(result))) << place;
    }
    EXPECT_EQ(argmin(x).item<std::int64_t>(), static_cast<std::int64_t>(place));
    EXPECT_EQ(argmax(x).item<std::int64_t>(), static_cast<std::int64_t>(place));
  }
  EXPECT_EQ(last_of(argmax(row_of(Floats(long_row, -infinity)))), 0);
  EXPECT_EQ(last_of(argmax(row_of(Floats{-1, -0.0F, 0}))), 1);
}

TEST_F(GpuReductions, IntegersAreExactOnAllOf64Bits) {
  using Limits = std::numeric_limits<std::int64_t>;
  const Tensor x = row_of<std::int64_t>({Limits::max() - 1, Limits::min() + 1, Limits::max(), Limits::min(), 5});
  const auto exact = [](const Tensor& tensor) {
    return tensor.to(Engine()).data<std::int64_t>()[tensor.element_count() - 1];
  };
  EXPECT_EQ(exact(max(x)), Limits::max());
  EXPECT_EQ(exact(min(x)), Limits::min());
  EXPECT_EQ(exact(argmax(x)), 2);
  EXPECT_EQ(exact(argmin(x)), 3);
  EXPECT_EQ(exact(sum(x)), 3);
  EXPECT_EQ(exact(cumulative_sum(x)), 3);
}

TEST_F(GpuReductions, NormsAndProductsNeitherOverflowNorUnderflowOnTheWay) {
  for (const float size : {1e30F, 1e-30F}) {
    EXPECT_FLOAT_EQ(last_of(vector_norm(repeated(-size, {64}))) / size, 8);
    EXPECT_FLOAT_EQ(last_of(vector_norm(repeated(-size, {64}), {.order = 6})) / size, 2);
    EXPECT_FLOAT_EQ(last_of(vector_norm(repeated(-size, {64}), {.order = -2})) / size, 0.125F);
  }
  EXPECT_EQ(last_of(vector_norm(row_of(Floats{1, infinity, 0}))), infinity);
  EXPECT_EQ(last_of(product(row_of(Floats{0x1p100F, 0x1p100F, 3, 0x1p-100F, 0x1p-100F}))), 3);
  EXPECT_EQ(last_of(product(row_of(Floats{0x1p100F, -0x1p100F}))), -infinity);
}

TEST_F(GpuReductions, ALargeMeanDoesNotSwampASmallDeviation) {
  Floats row(long_row);
  for (std::size_t i = 0; i < row.size(); ++i) row[i] = i % 2 == 0 ? 1e6F : 1e6F + 0.0625F;
  EXPECT_FLOAT_EQ(last_of(variance(row_of(row), {.correction = 0})), 0x1p-10F);
  // The mean lies between two floats.
  EXPECT_NEAR(last_of(layer_norm(row_of(row), {}, {}, {.epsilon = 0})), 1, 1e-6);
  EXPECT_EQ(layer_norm(repeated(-12345.678F, {700})).to_vector(), Floats(700, 0));
}

TEST_F(GpuReductions, SoftmaxGivesMaskedElementsNothingAndRowsWithoutAnAnswerNan) {
  for (const std::size_t length : {std::size_t{100}, long_row}) {
    Floats row(length, -infinity);
    EXPECT_TRUE(std::isnan(last_of(softmax(row_of(row)))));
    Floats expected(length, 0);
    row[3] = row.back() = -1e30F;
    expected[3] = expected.back() = 0.5F;
    EXPECT_EQ(softmax(row_of(row)).to_vector(), expected);
    for (const float spoiler : {infinity, not_a_number}) {
      row[length / 2] = spoiler;
      EXPECT_TRUE(std::isnan(last_of(softmax(row_of(row)))));
      EXPECT_TRUE(std::isnan(last_of(log_softmax(row_of(row)))));
    }
  }
}

TEST_F(GpuReductions, TermsCutIntoPiecesConform) {
  expect_conforms("product,axes=0/f32:30001x3,range=0.999:1.001");
  expect_conforms("min_max,axes=0/i32:30001x3,range=-1e9:1e9");
  expect_conforms("vector_norm,axes=0,order=3/f32:30001x3");
  expect_conforms("cumulative_sum,axis=0,exclusive=true,reverse=true/f32:30001x3");
  expect_conforms("cumulative_sum/i32:70001,range=-1e9:1e9");
  expect_conforms("cumulative_product,axis=0,exclusive=true,reverse=true/f32:30001x3,range=0.999:1.001");
  expect_conforms("softmax,axis=0/f32:2100x35,range=-9:9,output");
  expect_conforms("log_softmax_backward/f32:1x70000/f32:1x70000,range=-20:-9");
  expect_conforms("group_norm,groups=4/f32:2x40x2100,strides=84000x1x40/f32:40");
  expect_conforms(
      "group_norm_backward,groups=4/f32:1x40x2100/f32:1x40x2100,strides=1x1x40/f32:1x4/f32:1x4,range=1:2/f32:40");
  expect_conforms("layer_norm_backward/f32:2x70000/f32:2x70000/f32:2x1/f32:2x1/f32:70000");
  expect_conforms("batch_norm_training_backward/f32:9x3x2100/f32:9x3x2100/f32:3/f32:3/f32:3");
}

TEST_F(GpuReductions, TheHighestRankConforms) {
  expect_conforms("sum,axes=0x2x4x6/f32:2x3x2x3x2x3x2x3");
  expect_conforms("layer_norm,axes=1x3x5x7/f32:2x3x2x3x2x3x2x3/f32:3x3x3x3");
  expect_conforms("group_norm,groups=2/f32:2x4x2x3x2x3x2x3/f32:4/out:0,strides=1x2x8x16x48x96x288x576");
}

}  // namespace
}  // namespace ranvier::gpu_tests
