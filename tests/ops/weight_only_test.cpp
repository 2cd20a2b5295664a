#include <cmath>

#include "ops/contractions.hpp"

namespace ranvier {
namespace {

using namespace expectations;
using Bytes = std::vector<std::uint8_t>;

/// One row, which takes dot products, and many, which take panels.
constexpr std::array<std::int64_t, 2> row_counts{1, 40};

Tensor scalar(float value) { return Tensor::full({}, value); }

TEST(WeightOnlyLinear, ReadsTheLowNibbleFirstAndSignsItByTheType) {
  on_every_isa([] {
    const Tensor x = Tensor::from_values<float>({1, 100, 10000}, {3});
    const Tensor bytes = Tensor::from_values(Bytes{0xf1, 0x72}, {1, 2});
    const Tensor signed_bytes = Tensor::from_values<std::int8_t>({-15, 0x72}, {1, 2});
    EXPECT_EQ(weight_only_linear(x, {bytes, scalar(1)}, {}, {.bits = 4}).to_vector(), Floats{21501});
    EXPECT_EQ(weight_only_linear(x, {signed_bytes, scalar(1)}, {}, {.bits = 4}).to_vector(), Floats{19901});
  });
}

TEST(WeightOnlyLinear, TakesTheBlocksOfMatMulNBitsAsAView) {
  on_every_isa([] {
    // 40 weights in two padded blocks of 32, with the default zero point of 8.
    const Tensor blocks = Tensor::full({3, 2, 16}, 0xa9, DType::u8);
    const QuantizedWeight weight{blocks.view({3, 32}).slice(1, 0, 20),
                                 Tensor::from_values<float>({1, 0, 0, 1, 2, 4}, {3, 2}),
                                 Tensor::full({}, 8, DType::u8)};
    EXPECT_EQ(weight_only_linear(Tensor::full({40}, 1), weight, {}, {.bits = 4, .group_size = 32}).to_vector(),
              (Floats{48, 12, 144}));
  });
}

TEST(WeightOnlyLinear, WeightsAtTheirZeroPointGiveExactlyZero) {
  on_every_isa([] {
    for (const std::int64_t bits : {8, 4}) {
      const QuantizedWeight weight{Tensor::full({9, 64 * bits}, 0xdd, DType::u8), Tensor::full({9, 16}, 0.37),
                                   Tensor::full({9, 2 * bits}, 0xdd, DType::u8)};
      for (const std::int64_t rows : row_counts) {
        for (const bool quantize_input : {false, true}) {
          const Tensor y =
              weight_only_linear(Tensor::full({rows, 512}, 1234.567), weight, {}, {bits, 32, quantize_input});
          EXPECT_EQ(y.to_vector(), Floats(static_cast<std::size_t>(rows) * 9, 0));
        }
      }
    }
  });
}

TEST(WeightOnlyLinear, KeepsTheWholeRangeOfF32) {
  on_every_isa([] {
    for (const std::int64_t bits : {8, 4}) {
      const QuantizedWeight weight{Tensor::full({1, 16 * bits}, bits == 4 ? 0x11 : 1, DType::i8), scalar(1)};
      for (const float value : {0x1p-120F, 0x1p119F, infinity}) {
        for (const std::int64_t rows : row_counts)
          EXPECT_EQ(weight_only_linear(Tensor::full({rows, 128}, value), weight, {}, {bits}).to_vector()[0],
                    128 * value);
      }
    }
  });
}

TEST(WeightOnlyLinear, KeepsANanInItsRow) {
  on_every_isa([] {
    const Tensor x = small_integers({3, 70});
    x.data<float>()[70 + 69] = not_a_number;
    for (const bool quantize_input : {false, true}) {
      const Floats y =
          weight_only_linear(x, {Tensor::zeros({5, 35}, DType::i8), scalar(1)}, {}, {4, 32, quantize_input})
              .to_vector();
      for (std::size_t i = 0; i < y.size(); ++i) EXPECT_EQ(std::isnan(y[i]), i / 5 == 1) << i;
    }
  });
}

TEST(WeightOnlyLinear, IntegerSumsDoNotSaturate) {
  on_every_isa([] {
    const QuantizedWeight weight{Tensor::full({1, 64}, 255, DType::u8), scalar(1)};
    EXPECT_EQ(weight_only_linear(Tensor::full({64}, 127), weight, {}, {.quantize_input = true}).to_vector(),
              Floats{2'072'640});
  });
}

TEST(WeightOnlyLinear, ConformsAcrossTasksAndAtTheEndsOfQuantizedRows) {
  expect_conforms(
      "weight_only_linear,bits=4,group_size=96/f32:2x2100/u8:700x1050,range=0:255/f16:700x22/"
      "u8:700x11,range=0:255/f32:700/then:relu/accumulate");
  expect_conforms("weight_only_linear,group_size=16/bf16:270x40/i8:1100x40,range=-128:127/f32:1100x3");
  expect_conforms("weight_only_linear,bits=4/f32:900x390/i8:100x195,range=-128:127/f32:100/none/f32:100/then:relu");
  for (const std::string shapes : {"3x0/i8:5x0", "3x13/i8:5x13", "20x0/i8:5x0", "20x1000/i8:5x1000"})
    expect_conforms("weight_only_linear,quantize_input=true/f16:" + shapes + ",range=-128:127/f32:5");
}

TEST(WeightOnlyLinear, NamesWhatDoesNotFit) {
  const Tensor x = Tensor::zeros({2, 64});
  const Tensor bytes = Tensor::zeros({5, 32}, DType::u8);
  const auto expect_refusal = [&](const std::string& words, const QuantizedWeight& weight, WeightOnlyLinear options) {
    expect_error(ErrorCode::invalid_argument, words, [&] { weight_only_linear(x, weight, {}, options); });
  };
  expect_refusal("64 input features of 8 bits take 64", {bytes, scalar(1)}, {});
  expect_refusal("bits is 3", {bytes, scalar(1)}, {.bits = 3});
  expect_refusal("group_size 16 need [5,4]", {bytes, Tensor::zeros({5, 2})}, {4, 16});
  expect_refusal("zero_point has shape [5,4]", {bytes, scalar(1), Tensor::zeros({5, 4}, DType::u8)}, {4, 16});
  expect_refusal("a multiple of 8", {bytes, scalar(1)}, {4, 12, true});
}

TEST(QuantizeWeight, RoundsTiesToEvenAndPacksTheZeroPoints) {
  on_every_isa([] {
    const Tensor weight = Tensor::from_values<float>({-3, 12, 0.5, 1.5, 30, 5}, {1, 6});
    const QuantizedWeight parts = quantize_weight(weight, {.bits = 4, .group_size = 4, .symmetric = false});
    EXPECT_EQ(parts.values.to_vector(), (Floats{0xf0, 0x53, 0x2f}));
    EXPECT_EQ(parts.scale.to_vector(), (Floats{1, 2}));
    EXPECT_EQ(parts.zero_point.to_vector(), Floats{0x03});
    EXPECT_EQ(dequantize_weight(parts, {.bits = 4, .group_size = 4}).to_vector(), (Floats{-3, 12, 0, 2, 30, 4}));
  });
}

TEST(QuantizeWeight, KeepsZerosAndMarksAGroupThatIsNotFinite) {
  on_every_isa([] {
    const Tensor weight = Tensor::from_values<float>({0, 0, 1, infinity, not_a_number, 1}, {3, 2});
    for (const bool symmetric : {true, false}) {
      const QuantizedWeight parts = quantize_weight(weight, {.symmetric = symmetric});
      const Floats scales = parts.scale.to_vector();
      EXPECT_EQ(parts.values.to_vector(), Floats(6, 0));
      EXPECT_EQ(parts.zero_point.to_vector(), Floats(symmetric ? 1 : 3, 0));
      EXPECT_TRUE(scales[0] == 0 && std::isnan(scales[1]) && std::isnan(scales[2]));
    }
  });
}

}  // namespace
}  // namespace ranvier
