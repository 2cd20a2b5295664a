#include "base/shape.hpp"
#include "cpu/runtime/isa.hpp"
#include "ops/expectations.hpp"

namespace ranvier::expectations {
namespace {

/// Each test runs on every instruction set.
class QuantizedProduct : public testing::TestWithParam<std::string_view> {
  StreamScope scope_{Stream::default_for(Engine::cpu({.max_isa = std::string(GetParam()), .strict = true}))};
};

std::vector<std::string_view> level_names() {
  std::vector<std::string_view> names;
  for (const detail::cpu::IsaLevel& level : detail::cpu::available_levels()) names.push_back(level.name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(, QuantizedProduct, testing::ValuesIn(level_names()),
                         [](const auto& level) { return std::string(level.param); });

std::int32_t sum_of(std::int64_t terms, DType a_dtype, int a, DType b_dtype, int b) {
  return quantized_matmul(Tensor::full({1, terms}, a, a_dtype), {}, Tensor::full({terms, 1}, b, b_dtype), {}, {}, {},
                          {DType::i32})
      .item<std::int32_t>();
}

/// A column of values times 1, quantised to i8 with zero point 10.
std::vector<int> requantized(const std::vector<std::int8_t>& values, double scale) {
  const Tensor a = Tensor::from_values(values, {std::ssize(values), 1});
  const Quantization of_output{Tensor::full({}, scale), Tensor::full({}, 10, DType::i8)};
  return quantized_matmul(a, {}, Tensor::full({1, 1}, 1, DType::i8), {}, {}, of_output, {DType::i8}).to_vector<int>();
}

TEST_P(QuantizedProduct, SumsDoNotSaturate) {
  EXPECT_EQ(sum_of(64, DType::u8, 255, DType::i8, 127), 2'072'640);
  EXPECT_EQ(sum_of(64, DType::i8, -128, DType::i8, -128), 1'048'576);
}

TEST_P(QuantizedProduct, ASumThatCouldPass32BitsIsAnError) {
  EXPECT_EQ(sum_of(33'025, DType::u8, 255, DType::u8, 255), 2'147'450'625);
  expect_error(ErrorCode::invalid_argument, "sums of 33026 terms, but only those of up to 33025",
               [] { sum_of(33'026, DType::u8, 255, DType::u8, 255); });
  EXPECT_EQ(sum_of(65'793, DType::u8, 255, DType::i8, -128), -2'147'483'520);
}

TEST_P(QuantizedProduct, ScalesAndZeroPointsGoByRowAndColumn) {
  const Tensor a = Tensor::from_values<std::uint8_t>({11, 12, 23, 24}, {2, 2});
  const Tensor b = Tensor::from_values<std::int8_t>({2, -1, 1, 0}, {2, 2});
  const Quantization of_a{Tensor::from_values<float>({1, 0.5}, {2}), Tensor::from_values<std::uint8_t>({10, 20}, {2})};
  const Quantization of_b{Tensor::from_values<float>({1, 4}, {2}), Tensor::from_values<std::int8_t>({1, -1}, {2})};
  EXPECT_EQ(quantized_matmul(a, of_a, b, of_b, Tensor::from_values<float>({100, 200}, {2})).to_vector(),
            (std::vector<float>{101, 208, 101.5, 208}));
}

TEST_P(QuantizedProduct, RoundsTiesToEvenAndSaturates) {
  EXPECT_EQ(requantized({1, 3, 5, -1, -3}, 2), (std::vector<int>{10, 12, 12, 10, 8}));
  EXPECT_EQ(requantized({127, -128}, 0.5), (std::vector<int>{127, -128}));
}

TEST_P(QuantizedProduct, AnOutputScaleOfZeroGivesTheEndsOrTheZeroPoint) {
  EXPECT_EQ(requantized({1, 0, -1}, 0), (std::vector<int>{127, 10, -128}));
}

TEST_P(QuantizedProduct, AFewLargePairsAmongConstantWeightsDoNotSaturate) {
  constexpr std::int64_t terms = 80;
  constexpr std::int64_t columns = 70;
  std::vector<std::int8_t> weights(terms * columns, 1);
  for (const std::int64_t term : {6, 7}) weights[term * columns + 3] = 127;
  for (const std::int64_t term : {76, 77, 78, 79}) weights[term * columns + 69] = -128;
  const Primitive product(Stream::current().engine(), QuantizedMatmul{DType::i32},
                          {.constants = {Tensor::from_values(weights, {terms, columns})}});
  std::vector<int> expected(columns, 255 * terms);
  expected[3] = 255 * (78 + 2 * 127);
  expected[69] = 255 * (76 - 4 * 128);
  EXPECT_EQ(product({Tensor::full({1, terms}, 255, DType::u8)})[0].to_vector<int>(), expected);
}

TEST_P(QuantizedProduct, PaddingStandsForTheZeroPoint) {
  const Tensor input = Tensor::full({1, 2, 2, 3}, 145, DType::u8);
  const Tensor sums =
      quantized_conv(input, {.zero_point = Tensor::full({}, 144, DType::u8)}, Tensor::full({1, 2, 3, 3}, 1, DType::i8),
                     {}, {}, {}, {.padding = 1, .output_dtype = DType::i32});
  EXPECT_EQ(sums.to_vector<int>(), (std::vector<int>{8, 12, 8, 8, 12, 8}));
}

TEST_P(QuantizedProduct, ADepthwiseKernelGivesTheBitsOfItsDiagonalMatrix) {
  constexpr std::int64_t channels = 41;
  const auto bytes = [](const Dims& shape, DType dtype) {
    std::vector<int> values(static_cast<std::size_t>(detail::element_count(shape)));
    for (int i = 0; int& value : values) value = (i += 7919) % 257 % 256 - (dtype == DType::i8 ? 128 : 0);
    return cast(Tensor::from_values(values, shape), dtype);
  };
  const Tensor taps = bytes({channels, 1, 3, 3}, DType::i8);
  const std::vector<int> values = taps.to_vector<int>();
  std::vector<std::int8_t> diagonal(channels * channels * 9);
  for (std::int64_t i = 0; i < channels * 9; ++i)
    diagonal[i / 9 * channels * 9 + i] = static_cast<std::int8_t>(values[i]);
  const Tensor matrix = Tensor::from_values(diagonal, {channels, channels, 3, 3});
  const Quantization of_weights{(cast(bytes({channels}, DType::u8), DType::f32) + 50.0) * 1e-5};

  for (const DType dtype : {DType::u8, DType::i8}) {
    const Quantization shifted{.zero_point = Tensor::full({}, 99, dtype)};
    for (const std::int64_t stride : {1, 2}) {
      for (const std::int64_t padding : {0, 1, 4}) {
        for (const std::int64_t width : {3, 4, 5, 6, 12, 13}) {
          const Tensor input = bytes({1, channels, 4, width}, dtype).to(Layout::channels_last);
          const auto convolved = [&](const Tensor& weights, std::int64_t groups) {
            return quantized_conv(input, shifted, weights, of_weights, {}, shifted,
                                  {.stride = stride, .padding = padding, .groups = groups, .output_dtype = dtype})
                .to_vector<int>();
          };
          EXPECT_TRUE(convolved(taps, channels) == convolved(matrix, 1))
              << to_string(dtype) << ", stride " << stride << ", padding " << padding << ", width " << width;
        }
      }
    }
  }
}

TEST_P(QuantizedProduct, AnIntegerBiasJoinsTheSumBeforeItIsScaled) {
  const Tensor one = Tensor::full({1, 1}, 1, DType::i8);
  EXPECT_EQ(quantized_matmul(one, {Tensor::full({}, 0.5)}, one, {}, Tensor::full({1}, 9, DType::i32)).item<float>(), 5);
}

TEST_P(QuantizedProduct, BoundsAreRealAndComeBeforeQuantising) {
  const Tensor a = Tensor::from_values<std::int8_t>({-3, 2, 9}, {3, 1});
  const auto bounded = [&](double scale) {
    const Quantization of_output{Tensor::full({}, scale), Tensor::full({}, 100, DType::u8)};
    return quantized_matmul(a, {}, Tensor::full({1, 1}, 1, DType::i8), {}, {}, of_output, {DType::u8, 0, 6})
        .to_vector<int>();
  };
  EXPECT_EQ(bounded(0.5), (std::vector<int>{100, 104, 112}));
  EXPECT_EQ(bounded(-0.5), (std::vector<int>{100, 96, 88}));
}

TEST_P(QuantizedProduct, StepsBeyond32BitsSaturateInWholeVectors) {
  const Tensor a = Tensor::from_values<std::int8_t>({127, -128, 0, 1}, {4, 1});
  const Tensor y =
      quantized_matmul(a, {}, Tensor::full({1, 80}, 127, DType::i8), {}, {}, {Tensor::full({}, 1e-9)}, {DType::i8});
  std::vector<int> expected;
  for (const int value : {127, -128, 0, 127}) expected.insert(expected.end(), 80, value);
  EXPECT_EQ(y.to_vector<int>(), expected);
}

TEST_P(QuantizedProduct, ErrorsNameTheCause) {
  const Tensor a = Tensor::zeros({2, 3}, DType::u8);
  const Tensor b = Tensor::zeros({3, 4}, DType::i8);
  const Tensor one = Tensor::full({}, 1);
  expect_error(ErrorCode::invalid_argument, "quantized_matmul: a [2,3] has 3 columns, but b [2,3] has 2 rows",
               [&] { quantized_matmul(a, {}, a, {}); });
  expect_error(ErrorCode::invalid_argument, "b_scale [3] must have one element, or one per column of b: [4]",
               [&] { quantized_matmul(a, {}, b, {Tensor::zeros({3})}); });
  expect_error(ErrorCode::invalid_type, "a_zero_point [] is f32, but must be u8",
               [&] { quantized_matmul(a, {one, one}, b, {}); });
  expect_error(ErrorCode::invalid_argument, "an i32 output is the sum alone",
               [&] { quantized_matmul(a, {one}, b, {}, {}, {}, {DType::i32}); });
  expect_error(ErrorCode::invalid_argument, "are for an i8 or u8 output, but output_dtype is f32",
               [&] { quantized_matmul(a, {}, b, {}, {}, {one}); });
  expect_error(ErrorCode::invalid_argument, "min is 2, but must be at most max, which is 1",
               [&] { quantized_matmul(a, {}, b, {}, {}, {}, {.min = 2, .max = 1}); });
  expect_error(ErrorCode::invalid_argument, "input_scale has shape [3], but must have one element",
               [&] { quantized_conv(a.unsqueeze(2), {Tensor::zeros({3})}, Tensor::zeros({4, 3, 1}, DType::i8), {}); });
}

}  // namespace
}  // namespace ranvier::expectations
