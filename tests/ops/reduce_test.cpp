#include <cmath>
#include <cstdint>
#include <limits>

#include "ops/expectations.hpp"

namespace ranvier {
namespace {

using namespace expectations;
using Floats = std::vector<float>;
using Integers = std::vector<std::int64_t>;

/// Runs `test(x)` on [19, n] in which every row is `row`, with either axis contiguous.
void with_rows_of(const Floats& row, const std::function<void(const Tensor&)>& test) {
  on_every_isa([&] {
    const Tensor rows = Tensor::from_values(row, {1, std::ssize(row)}).broadcast_to({19, std::ssize(row)});
    test(copy(rows, {Layout::contiguous}));
    test(copy(rows.transpose(), {Layout::contiguous}).transpose());
  });
}

template <class T = float>
T last_of(const Tensor& tensor) {
  return tensor.to_vector<T>().back();
}

TEST(Sum, DoesNotDriftOverFiftyMillionRows) {
  on_every_isa([] {
    // Repeating a million rows keeps the memory small, and reaches the same kernels as 600 MB would.
    const Tensor x = Tensor::full({1'000'000, 3}, 0.48).broadcast_to({50, 1'000'000, 3});
    for (const float total : sum(x, {.axes = {0, 1}}).to_vector()) EXPECT_NEAR(total / 50e6, 0.48, 1e-6);
    EXPECT_NEAR(sum(x).item() / 150e6, 0.48, 1e-6);
  });
}

TEST(Sum, OfNothingIsZero) {
  on_every_isa([] {
    const Tensor output = Tensor::full({3}, 7);
    call(Sum{.axes = {0, 2}}, {Tensor::empty({0, 3, 5})}, {output});
    EXPECT_EQ(output.to_vector(), Floats(3, 0));
  });
}

TEST(Sum, HasTheSameBitsOnAnyThreadsHoweverItIsCut) {
  expect_conforms("sum,axes=0x2x3/f32:8x20x24x24,strides=11520x1x480x20");
  expect_conforms("sum,axes=0x2x3/f32:9x7x50x50");
  expect_conforms("sum,axes=0/f32:100x1500/out:0,strides=2");
  expect_conforms("sum,axes=0/f32:3200x700");
  expect_conforms("sum,axes=1/f32:30001x3");
  expect_conforms("sum,axes=1/f32:9000x2x3");
  expect_conforms("sum,axes=1/f32:700x90,strides=-180x2");
  expect_conforms("sum/f32:30001x3,strides=4x1");
}

TEST(Mean, DoesNotDriftOverFiftyMillionRows) {
  on_every_isa([] {
    const Tensor x = Tensor::full({100'000, 3}, 0.48).broadcast_to({500, 100'000, 3});
    for (const float value : mean(x, {.axes = {0, 1}}).to_vector()) EXPECT_NEAR(value, 0.48, 1e-6);
  });
}

TEST(Reductions, OfNothingHaveTheirDocumentedValues) {
  on_every_isa([] {
    const Tensor x = Tensor::empty({3, 0});
    EXPECT_TRUE(std::isnan(mean(x).item()));
    EXPECT_TRUE(std::isnan(variance(x, {.correction = 0}).item()));
    EXPECT_EQ(product(x, {.axes = 1}).to_vector(), Floats(3, 1));
    EXPECT_EQ(abs_max(x).item(), 0);
    EXPECT_EQ(vector_norm(x).item(), 0);
    EXPECT_EQ(any(x).item(), 0);
    EXPECT_EQ(all(x).item(), 1);
  });
}

TEST(Reductions, KeepANanWhereverItIsAndFindTheFirst) {
  for (const std::int64_t place : {0, 1, 17, 63, 64, 81, 82}) {
    Floats row(83, infinity);
    row[2] = -infinity;
    row[place] = row[82] = not_a_number;
    with_rows_of(row, [&](const Tensor& x) {
      const MinMaxResult both = min_max(x, {.axes = 1});
      for (const Tensor& result : {min(x, {.axes = 1}), max(x), both.min, both.max, abs_max(x, {.axes = 1}),
                                   vector_norm(x, {.order = -infinity}), vector_norm(x, {.order = 3, .min_sum = 1})}) {
        for (const float value : result.to_vector()) EXPECT_TRUE(std::isnan(value)) << place;
      }
      EXPECT_EQ(argmin(x, {.axes = 1}).to_vector<std::int64_t>(), Integers(19, place));
      EXPECT_EQ(argmax(x).item<std::int64_t>(), place);
    });
  }
}

TEST(Argmax, FindsTheFirstOfEqualsInTheTensorsOwnOrder) {
  with_rows_of(Floats(70, -infinity), [](const Tensor& x) { EXPECT_EQ(argmax(x).item(), 0); });
  on_every_isa([] {
    // [2][0] comes first in memory, and [0][1] in the tensor.
    EXPECT_EQ(argmax(Tensor::from_values<float>({0, 0, 7, 7, 0, 0}, {2, 3}).transpose()).item(), 1);
  });
}

TEST(Variance, LosesNothingToALargeMean) {
  Floats row(32768);
  for (std::size_t i = 0; i < row.size(); ++i) row[i] = i % 2 == 0 ? 1e6F : 1e6F + 0.125F;
  with_rows_of(row, [](const Tensor& x) { EXPECT_EQ(last_of(variance(x, {.axes = 1, .correction = 0})), 0x1p-8F); });
  with_rows_of(Floats(100, 0.1F), [](const Tensor& x) { EXPECT_EQ(variance(x).item(), 0); });
}

TEST(VectorNorm, NeitherOverflowsNorUnderflowsOnTheWay) {
  for (const float size : {1e30F, 1e-30F}) {
    with_rows_of(Floats(64, -size), [&](const Tensor& x) {
      EXPECT_FLOAT_EQ(last_of(vector_norm(x, {.axes = 1})), 8 * size);
      EXPECT_FLOAT_EQ(last_of(vector_norm(x, {.axes = 1, .order = 6})), 2 * size);
    });
  }
}

TEST(Reductions, AreExactOnAllOf64Bits) {
  on_every_isa([] {
    constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
    constexpr std::int64_t least = std::numeric_limits<std::int64_t>::min();
    const auto exact = [](const Tensor& tensor) { return tensor.data<std::int64_t>()[tensor.element_count() - 1]; };
    const Tensor x = Tensor::from_values<std::int64_t>({most - 1, least + 1, most, least, 5}, {5});
    EXPECT_EQ(exact(max(x)), most);
    EXPECT_EQ(exact(min(x)), least);
    EXPECT_EQ(exact(argmax(x)), 2);
    EXPECT_EQ(exact(argmin(x)), 3);
    EXPECT_EQ(exact(sum(x)), 3);
    EXPECT_EQ(exact(cumulative_sum(x)), 3);
  });
}

TEST(Reductions, HaveTheSameBitsOnAnyThreadsHoweverTheyAreCut) {
  expect_conforms("argmax/f32:70001");
  expect_conforms("argmin,axes=0x2/i32:40x3x900,range=0:9");
  expect_conforms("argmax,axes=0/f32:3000x30,strides=0x1");
  expect_conforms("min_max,axes=0/f32:30001x3/out:1,strides=2");
  expect_conforms("variance,axes=0x2x3/f32:8x20x24x24,strides=11520x1x480x20,range=100:101");
  expect_conforms("variance,axes=1/f32:700x90,strides=-180x2");
  expect_conforms("sum,axes=0/boolean:30001x3,range=0:1");
  expect_conforms("mean,axes=0/f32:49x2048");
}

TEST(Reductions, MissNoTermOfRowsThatOverflowTheCaches) {
  constexpr std::int64_t count = 9 * 250'007;
  std::vector<float> values(count);
  for (std::int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(i % 3);
  values[count - 2] = 7;
  on_every_isa([&] {
    const Tensor x = Tensor::from_values(values, {9, count / 9});
    EXPECT_EQ(sum(x).item(), count + 6);
    EXPECT_EQ(sum(sum(x, {.axes = 1})).item(), count + 6);
    EXPECT_EQ(max(x).item(), 7);
    EXPECT_EQ(last_of(argmax(x, {.axes = 1})), count / 9 - 2);
  });
}

TEST(TopK, PutsNanFirstAndKeepsTheOrderOfEquals) {
  Floats row(200, 0);
  row[3] = -0.0F;
  row[150] = -not_a_number;
  row[170] = not_a_number;
  row[20] = infinity;
  row[199] = -infinity;
  with_rows_of(row, [](const Tensor& x) {
    EXPECT_EQ(top_k(x, {.k = 7}).indices.select(0, -1).to_vector<std::int64_t>(), (Integers{150, 170, 20, 0, 1, 2, 3}));
    EXPECT_EQ(top_k(x, {.k = 3, .largest = false}).indices.select(0, -1).to_vector<std::int64_t>(),
              (Integers{199, 0, 1}));
  });
}

TEST(TopK, FindsTheFewLiveValuesAtTheEndOfAMaskedRow) {
  Floats row(5003, -infinity);
  row[4000] = -2;
  row[5002] = -1;
  with_rows_of(row, [](const Tensor& x) {
    EXPECT_EQ(top_k(x, {.k = 5}).indices.select(0, -1).to_vector<std::int64_t>(), (Integers{5002, 4000, 0, 1, 2}));
  });
}

TEST(TopK, IsTheSameHoweverALineIsCut) {
  expect_conforms("top_k,k=9/f32:70001");
  expect_conforms("top_k,k=3,axis=0/f32:40000x2,range=1:1.000001");
  expect_conforms("top_k,k=900/f32:5000");
}

TEST(CumulativeSum, DoesNotDriftOverALongLine) {
  on_every_isa([] {
    const Tensor sums = cumulative_sum(Tensor::full({1'000'000}, 0.48F));
    EXPECT_FLOAT_EQ(sums.select(0, -1).item(), static_cast<float>(1e6 * 0.48F));
    EXPECT_EQ(cumulative_sum(Tensor::full({32}, infinity)).to_vector(), Floats(32, infinity));
  });
  expect_conforms("cumulative_sum,exclusive=true,reverse=true/f32:100001");
  expect_conforms("cumulative_sum,axis=0/f32:30001x3");
  expect_conforms("cumulative_sum,axis=0/f32:30001x3,strides=8x2");
  expect_conforms("cumulative_sum,axis=0/f32:30x2100");
}

TEST(CumulativeProduct, KeepsItsRangeAndItsZeros) {
  const auto expect_products = [](const Floats& row, const Floats& expected) {
    with_rows_of(row, [&](const Tensor& x) { EXPECT_EQ(cumulative_product(x).select(0, -1).to_vector(), expected); });
  };
  expect_products({0x1p100F, 0x1p100F, 0x1p-100F, -0x1p-100F, 0x1p-100F, 0x1p-100F, 0x1p100F, 0x1p100F, 3},
                  {0x1p100F, infinity, 0x1p100F, -1, -0x1p-100F, 0, -0x1p-100F, -1, -3});
  // The product of any long part after the 0 is infinite.
  Floats tens(300'000, 10);
  tens[0] = 0;
  on_every_isa([&] {
    EXPECT_EQ(cumulative_product(Tensor::from_values(tens, std::ssize(tens))).to_vector(), Floats(tens.size(), 0));
    EXPECT_EQ(cumulative_product(Tensor::full({41}, 3, DType::i8)).to_vector<std::int64_t>().back(),
              -420491770248316829);  // 3⁴¹ − 2⁶⁵
  });
}

TEST(CumulativeProduct, DoesNotDriftOverALongLine) {
  expect_conforms("cumulative_product/f32:300001,range=1.00001:1.00001");
  expect_conforms("cumulative_product,axis=0,reverse=true/f32:30001x3,range=0.999:1.001");
  expect_conforms("cumulative_product,exclusive=true/bf16:2x9001,range=0.99:1.01");
  expect_conforms("cumulative_product/f32:2x9001,range=0.8:0.9");
}

TEST(CumulativeProduct, HasAGradientAtZeros) {
  const auto gradient = [](const Floats& row, const CumulativeProduct& options, DType dtype = DType::f32) {
    const Tensor x = cast(Tensor::from_values(row, std::ssize(row)), dtype).set_requires_grad();
    sum(cumulative_product(x, options)).backward();
    return x.grad().to_vector();
  };
  EXPECT_EQ(gradient({2, 0, 3, 5}, {}), (Floats{1, 38, 0, 0}));
  EXPECT_EQ(gradient({2, 0, 3, 0, 5}, {}), (Floats{1, 8, 0, 0, 0}));
  EXPECT_EQ(gradient({2, 0, 3, 5}, {.exclusive = true}), (Floats{1, 8, 0, 0}));
  EXPECT_EQ(gradient({5, 0, 3, 0, 2}, {.reverse = true}), (Floats{0, 0, 0, 8, 1}));
  // The second product is 0 in f16.
  EXPECT_EQ(gradient({0x1p-14F, 0x1p-14F}, {}, DType::f16), (Floats{1, 0x1p-14F}));
}

TEST(Reductions, ErrorsNameTheCause) {
  const Tensor x = Tensor::zeros({2, 3});
  const auto invalid = [](const std::string& words, const std::function<void()>& action) {
    expect_error(ErrorCode::invalid_argument, words, action);
  };
  invalid("max: input [2,0] is empty along axis 1", [] { max(Tensor::zeros({2, 0})); });
  invalid("vector_norm: order is NaN", [&] { vector_norm(x, {.order = not_a_number}); });
  invalid("epsilon is -1, but must be at least 0", [&] { vector_norm(x, {.epsilon = -1}); });
  invalid("top_k: k is 4, but must be from 0 to the size of axis 1 of input [2,3]", [&] { top_k(x, {.k = 4}); });
  invalid("cumulative_sum: axis 2 is out of range", [&] { cumulative_sum(x, {.axis = 2}); });
  expect_error(ErrorCode::invalid_type, "mean: input [2] is i32", [] { mean(Tensor::zeros({2}, DType::i32)); });
}

TEST(SumTo, UndoesABroadcast) {
  const Tensor x = Tensor::full({4, 2, 3}, 1);
  EXPECT_EQ(sum_to(x, {2, 1}).shape(), (Dims{2, 1}));
  EXPECT_EQ(sum_to(x, {2, 1}).to_vector(), Floats(2, 12));
  EXPECT_EQ(sum_to(x, {}).item(), 24);
  EXPECT_EQ(sum_to(x.unsqueeze(0), x.shape()).data(), x.data());
  expect_error(ErrorCode::invalid_argument, "sum_to: shape [2] does not broadcast to that of input [4,2,3]",
               [&] { sum_to(x, {2}); });
}

TEST(ConvBackwardBias, AccumulatesNarrowTypesWidely) {
  for (const Layout layout : {Layout::contiguous, Layout::channels_last}) {
    const Engine engine = Engine::cpu({.strict = false, .log = [](LogLevel, std::string_view) {}});
    EXPECT_EQ(conv_backward_bias(Tensor::full({1, 2, 40, 40}, 1, DType::bf16, layout, engine)).to_vector(),
              Floats(2, 1600));
  }
}

TEST(Sum, ErrorsNameTheAxes) {
  const Tensor x = Tensor::zeros({2, 3});
  expect_error(ErrorCode::invalid_argument, "sum: axes [1,-1] name the same axis twice",
               [&] { sum(x, {.axes = {1, -1}}); });
  expect_error(ErrorCode::invalid_argument, "sum: axis 2 is out of range for a tensor with 2 dimensions",
               [&] { sum(x, {.axes = 2}); });
  expect_error(ErrorCode::invalid_argument,
               "conv_backward_bias: grad_output [2,3] must be [N,C,...] with a spatial axis",
               [&] { conv_backward_bias(x); });
}

}  // namespace
}  // namespace ranvier
