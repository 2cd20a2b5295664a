#include <cmath>

#include "ops/expectations.hpp"

namespace ranvier::expectations {
namespace {

Tensor floats(const std::vector<float>& values) { return Tensor::from_values(values, {std::ssize(values)}); }
Quantization per_tensor(double scale, int zero_point, DType dtype) {
  return {Tensor::full({}, scale), Tensor::full({}, zero_point, dtype)};
}
using Levels = std::vector<int>;

TEST(Quantize, RoundsTiesToEvenBeforeAddingTheZeroPoint) {
  on_every_isa([] {
    EXPECT_EQ(quantize(floats({1, 3, 5, -1, -3}), per_tensor(2, 11, DType::u8)).to_vector<int>(),
              (Levels{11, 13, 13, 11, 9}));
  });
}

TEST(Quantize, DividesRatherThanMultiplyingByAReciprocal) {
  std::vector<float> ties;
  Levels expected;
  for (int step = 0; step < 255; ++step) {
    ties.push_back((static_cast<float>(step) + 0.5F) * 41);
    expected.push_back(step + step % 2);
  }
  on_every_isa([&] { EXPECT_EQ(quantize(floats(ties), {Tensor::full({}, 41)}).to_vector<int>(), expected); });
}

TEST(Quantize, SaturatesAndTakesNanAsTheZeroPoint) {
  on_every_isa([] {
    const Tensor x = floats({infinity, 3e9F, 0, -3e9F, -infinity, not_a_number});
    const Levels expected{127, 127, -5, -128, -128, -5};
    EXPECT_EQ(quantize(x, per_tensor(1, -5, DType::i8)).to_vector<int>(), expected);
    EXPECT_EQ(quantize(x, per_tensor(0, -5, DType::i8)).to_vector<int>(), expected);
  });
}

TEST(QuantizeDynamic, MatchesTheExampleOfOnnx) {
  on_every_isa([] {
    const auto [values, quantization] = quantize_dynamic(floats({0, 2, -3, -2.5, 1.34F, 0.5}));
    EXPECT_EQ(values.to_vector<int>(), (Levels{153, 255, 0, 26, 221, 179}));
    EXPECT_EQ(quantization.scale.item<float>(), 5.0F / 255);
    EXPECT_EQ(quantization.zero_point.item<std::uint8_t>(), 153);
  });
}

TEST(QuantizeDynamic, ZerosGetAScaleOfOneAndNanStaysInItsRow) {
  on_every_isa([] {
    const Tensor x = Tensor::from_values<float>({0, 0, 1, not_a_number, -not_a_number, 1, -127, 3}, {4, 2});
    const auto [values, quantization] = quantize_dynamic(x, {DType::i8, true, true});
    const std::vector<float> scales = quantization.scale.to_vector();
    EXPECT_EQ(scales[0], 1);
    EXPECT_TRUE(std::isnan(scales[1]) && std::isnan(scales[2]));
    EXPECT_EQ(scales[3], 1);
    EXPECT_EQ(values.to_vector<int>(), (Levels{0, 0, 0, 0, 0, 0, -127, 3}));
  });
}

TEST(QuantizeDynamic, RowsGoStraightIntoAProduct) {
  const auto [a, of_a] = quantize_dynamic(Tensor::from_values<float>({-55, 200, 510, 4}, {2, 2}), {.per_row = true});
  EXPECT_EQ(quantized_matmul(a, of_a, Tensor::full({2, 1}, 1, DType::i8), {}).to_vector(),
            (std::vector<float>{145, 514}));
}

TEST(QuantizedAdd, AppliesReluAndSaturatesHoweverSmallTheScale) {
  on_every_isa([] {
    const Tensor a = Tensor::from_values<std::int8_t>({-100, 0, 7, 127}, {4});
    const Tensor b = Tensor::full({}, 12, DType::u8);
    const auto sum = [&](double scale, const QuantizedAdd& options) {
      return quantized_add(a, {}, b, per_tensor(0.5, 12, DType::u8), per_tensor(scale, 20, DType::u8), options)
          .to_vector<int>();
    };
    EXPECT_EQ(sum(0.5, {.min = 0}), (Levels{20, 20, 34, 255}));
    EXPECT_EQ(sum(1e-12, {}), (Levels{0, 20, 255, 255}));
    EXPECT_EQ(sum(0, {}), (Levels{0, 20, 255, 255}));
  });
}

TEST(QuantizedPool, PaddingStandsForTheZeroPoint) {
  in_both_layouts([](Layout layout) {
    const Quantization same = per_tensor(0.25, 144, DType::u8);
    const Tensor x = Tensor::full({1, 2, 1, 1}, 234, DType::u8, layout);
    EXPECT_EQ(quantized_avg_pool(x, same, same, {.kernel = 3, .padding = 1}).to_vector<int>(), (Levels{154, 154}));
    const Tensor negative = Tensor::full({1, 2, 1, 1}, -128, DType::i8, layout);
    EXPECT_EQ(max_pool(negative, {.kernel = 3, .padding = 1}).to_vector<int>(), (Levels{-128, -128}));
  });
}

TEST(QuantizedPool, LongSumsAreExact) {
  in_both_layouts([](Layout layout) {
    const Tensor x = Tensor::full({1, 70, 64, 64}, 255, DType::u8, layout);
    EXPECT_EQ(quantized_adaptive_avg_pool(x, {}, {}).to_vector<int>(), Levels(70, 255));
  });
}

/// Each kernel of its own, folded pixels, a last block that is moved back, strips, and a multiplier that is too large
/// for the usual results.
TEST(QuantizedDepthwise, ConformsInTheShapesOfModels) {
  const auto problem = [](int channels, int width, int kernel, int stride, const std::string& scale) {
    const std::string c = std::to_string(channels);
    const std::string k = std::to_string(kernel);
    return "quantized_conv,output_dtype=u8,stride=" + std::to_string(stride) +
           ",padding=" + std::to_string(kernel / 2) + ",groups=" + c + "/u8:1x" + c + "x5x" + std::to_string(width) +
           ",range=0:255,strides=1x1x" + std::to_string(channels * width) + "x" + c + "/i8:" + c + "x1x" + k + "x" + k +
           ",range=-128:127,const/f32:" + c + "/f32:" + c + ",range=" + scale +
           "/none/none/u8:,range=100:200/none/u8:,range=100:150";
  };
  for (const detail::cpu::IsaLevel& level : detail::cpu::available_levels()) {
    const Engine engine = Engine::cpu({.threads = 2, .max_isa = std::string(level.name), .strict = true});
    const auto expect_right = [&](const std::string& text) {
      EXPECT_EQ(check::check_case(check::parse_case(text), engine).failure, "") << level.name << ": " << text;
    };
    for (const int kernel : {3, 5}) {
      for (const int stride : {1, 2}) expect_right(problem(72, 13, kernel, stride, "0.001:0.003"));
    }
    for (const int channels : {3, 16, 32}) expect_right(problem(channels, 24, 3, 1, "0.001:0.003"));
    expect_right(problem(6, 24, 5, 2, "0.001:0.003"));
    expect_right(problem(64, 75, 3, 1, "0.001:0.003"));
    expect_right(problem(64, 3, 3, 1, "1e9:1e10"));
  }
}

TEST(Quantize, StreamsTensorsThatOverflowTheCaches) {
  std::vector<std::uint8_t> pattern(1031 + 6007);
  for (std::size_t i = 0; i < pattern.size(); ++i) pattern[i] = static_cast<std::uint8_t>(i * i / 7);
  const Tensor bytes = Tensor::borrow(pattern.data(), {1031, 6007}, {1, 1});
  const Quantization rows{Tensor::full({1031}, 0.3), Tensor::full({1031}, 7, DType::u8)};
  const Tensor real = dequantize(bytes, rows, {.axis = 0});
  EXPECT_TRUE(all(equal(quantize(real, rows, {.axis = 0}), bytes)).item<bool>());
}

TEST(Quantize, ErrorsNameTheCause) {
  const Tensor x = Tensor::zeros({2, 3});
  const Tensor bytes = Tensor::zeros({1, 3, 2}, DType::u8);
  expect_error(ErrorCode::invalid_argument,
               "scale [2] must have one element, or one per index along axis 1 of [2,3]: [3]",
               [&] { quantize(x, {Tensor::zeros({2})}); });
  expect_error(ErrorCode::invalid_type, "zero_point [] is u8, but must be i8",
               [&] { quantize(x, per_tensor(1, 0, DType::u8), {DType::i8}); });
  expect_error(ErrorCode::invalid_argument, "is i32, which takes no zero_point",
               [&] { dequantize(Tensor::zeros({2}, DType::i32), per_tensor(1, 0, DType::i32)); });
  expect_error(ErrorCode::invalid_argument, "min is 1, but must be at most max",
               [&] { quantized_add(bytes, {}, bytes, {}, {}, {.min = 1, .max = 0}); });
  expect_error(ErrorCode::invalid_argument, "return_indices is only for floats",
               [&] { max_pool_with_indices(bytes, {.kernel = 2}); });
}

}  // namespace
}  // namespace ranvier::expectations
