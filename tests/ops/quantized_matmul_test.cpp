#include "ops/expectations.hpp"

namespace ranvier::expectations {
namespace {

class QuantizedProduct : public testing::Test {
  StreamScope scope_{Stream::default_for(Engine::cpu({.strict = false, .log = [](LogLevel, std::string_view) {}}))};
};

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

TEST_F(QuantizedProduct, SumsDoNotSaturate) {
  EXPECT_EQ(sum_of(64, DType::u8, 255, DType::i8, 127), 2'072'640);
  EXPECT_EQ(sum_of(64, DType::i8, -128, DType::i8, -128), 1'048'576);
}

TEST_F(QuantizedProduct, ASumThatCouldPass32BitsIsAnError) {
  EXPECT_EQ(sum_of(33'025, DType::u8, 255, DType::u8, 255), 2'147'450'625);
  expect_error(ErrorCode::invalid_argument, "sums of 33026 terms, but only those of up to 33025",
               [] { sum_of(33'026, DType::u8, 255, DType::u8, 255); });
  EXPECT_EQ(sum_of(65'793, DType::u8, 255, DType::i8, -128), -2'147'483'520);
}

TEST_F(QuantizedProduct, ScalesAndZeroPointsGoByRowAndColumn) {
  const Tensor a = Tensor::from_values<std::uint8_t>({11, 12, 23, 24}, {2, 2});
  const Tensor b = Tensor::from_values<std::int8_t>({2, -1, 1, 0}, {2, 2});
  const Quantization of_a{Tensor::from_values<float>({1, 0.5}, {2}), Tensor::from_values<std::uint8_t>({10, 20}, {2})};
  const Quantization of_b{Tensor::from_values<float>({1, 4}, {2}), Tensor::from_values<std::int8_t>({1, -1}, {2})};
  EXPECT_EQ(quantized_matmul(a, of_a, b, of_b, Tensor::from_values<float>({100, 200}, {2})).to_vector(),
            (std::vector<float>{101, 208, 101.5, 208}));
}

TEST_F(QuantizedProduct, RoundsTiesToEvenAndSaturates) {
  EXPECT_EQ(requantized({1, 3, 5, -1, -3}, 2), (std::vector<int>{10, 12, 12, 10, 8}));
  EXPECT_EQ(requantized({127, -128}, 0.5), (std::vector<int>{127, -128}));
}

TEST_F(QuantizedProduct, AnOutputScaleOfZeroGivesTheEndsOrTheZeroPoint) {
  EXPECT_EQ(requantized({1, 0, -1}, 0), (std::vector<int>{127, 10, -128}));
}

TEST_F(QuantizedProduct, ErrorsNameTheCause) {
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
}

}  // namespace
}  // namespace ranvier::expectations
