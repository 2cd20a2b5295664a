#include <cmath>

#include "ops/expectations.hpp"

namespace ranvier::expectations {
namespace {

TEST(LayerNorm, ALargeMeanDoesNotSwampASmallDeviation) {
  constexpr int length = 32768;
  detail::Random random(1);
  std::vector<float> values(length);
  for (float& value : values) value = static_cast<float>(100 + 0.01 * std::sqrt(3.0) * random.real(-1, 1));
  double mean = 0;
  double variance = 0;
  for (const float value : values) mean += static_cast<double>(value) / length;
  for (const float value : values) variance += (value - mean) * (value - mean) / length;

  in_both_layouts([&](Layout layout) {
    const Tensor x = copy(Tensor::from_values(values, {1, length, 1}).broadcast_to({1, length, 9}), {layout});
    const std::vector<float> y = layer_norm(x, {}, {}, {.axes = 1}).select(2, -1).to_vector();
    double output_variance = 0;
    double worst = 0;
    for (int i = 0; i < length; ++i) {
      output_variance += static_cast<double>(y[i]) * y[i] / length;
      worst = std::max(worst, std::abs(y[i] - (values[i] - mean) / std::sqrt(variance + 1e-5)));
    }
    EXPECT_NEAR(output_variance, 0.909, 0.002);
    EXPECT_LT(worst, 1e-6);
  });
}

TEST(LayerNorm, AConstantGroupGivesTheBias) {
  in_both_layouts([](Layout layout) {
    for (const double value : {0.0, 0.1, -12345.678}) {
      const Tensor x = Tensor::full({1, 50, 21}, value, DType::f32, layout);
      for (const float y : layer_norm(x, {}, Tensor::full({50}, 2), {.axes = 1}).to_vector()) ASSERT_NEAR(y, 2, 1e-6);
    }
  });
}

TEST(LayerNorm, ANanOrAnInfinitySpoilsOnlyItsOwnGroup) {
  in_both_layouts([](Layout layout) {
    std::vector<float> values(40 * 20, 1);
    values[20 * 39 + 3] = not_a_number;
    values[5] = infinity;
    const Tensor x = Tensor::from_values(values, {1, 40, 20}).to(layout);
    const std::vector<float> y = layer_norm(x, {}, {}, {.axes = 1}).to_vector();
    for (std::size_t i = 0; i < y.size(); ++i) ASSERT_EQ(std::isnan(y[i]), i % 20 == 3 || i % 20 == 5) << i;
  });
}

TEST(LayerNorm, ParameterGradientsOfNoGroupsAreZero) {
  const Tensor x = Tensor::zeros({0, 3});
  const Tensor statistics = Tensor::zeros({0, 1});
  const Tensor grad_weight = Tensor::full({3}, not_a_number);
  const Tensor grad_bias = Tensor::full({3}, not_a_number);
  call(LayerNormBackward{}, {x, x, statistics, statistics}, {Tensor(), grad_weight, grad_bias});
  EXPECT_EQ(grad_weight.to_vector(), std::vector<float>(3, 0));
  EXPECT_EQ(grad_bias.to_vector(), std::vector<float>(3, 0));
}

TEST(LayerNorm, ParameterGradientsOfManyGroupsLoseNothing) {
  constexpr int groups = 200000;
  in_both_layouts([](Layout layout) {
    const Tensor x = Tensor::full({1, 16, groups}, 0.48, DType::f32, layout);
    const NormGradients gradients =
        layer_norm_backward(x, x, Tensor::zeros({1, 1, groups}), Tensor::full({1, 1, groups}, 1), {}, {.axes = 1});
    for (const float sum : gradients.bias.to_vector()) EXPECT_NEAR(sum / groups, 0.48, 1e-6);
    for (const float sum : gradients.weight.to_vector()) EXPECT_NEAR(sum / groups, 0.48 * 0.48, 1e-6);
  });
}

TEST(LayerNorm, ManyTilesInMixedLayoutsConform) {
  expect_conforms("layer_norm,axes=1/f32:2x40x30x30/f32:40/f32:40,strides=-1/out:0,strides=36000x1x1200x40");
  expect_conforms("layer_norm,axes=1x2x3/f32:5x12x20x20,strides=4800x1x240x12/f32:12x20x20/f32:12x20x20");
  expect_conforms(
      "layer_norm_backward,axes=1/f32:2x40x30x30,strides=36000x1x1200x40/f32:2x40x30x30/f32:2x1x30x30/"
      "f32:2x1x30x30/f32:40");
  expect_conforms("layer_norm_backward/f32:70x3000/f32:70x3000/f32:70x1/f32:70x1/f32:3000");
}

TEST(LayerNorm, ErrorsNameTheCause) {
  const Tensor x = Tensor::zeros({2, 3, 4});
  const auto invalid = [](const std::string& words, const std::function<void()>& action) {
    expect_error(ErrorCode::invalid_argument, words, action);
  };
  invalid("layer_norm: weight [3] must have shape [4], which input [2,3,4] has on axes [-1]",
          [&] { layer_norm(x, Tensor::zeros({3})); });
  invalid("axes must name at least one axis", [&] { layer_norm(x, {}, {}, {.axes = {}}); });
  invalid("epsilon must be finite and at least 0, but is -1", [&] { layer_norm(x, {}, {}, {.epsilon = -1}); });
  invalid("mean has shape [2,3], but must have [2,3,1]",
          [&] { layer_norm_backward(x, x, Tensor::zeros({2, 3}), Tensor::zeros({2, 3, 1})); });
  expect_error(ErrorCode::invalid_type, "bias [4] is f64", [&] { layer_norm(x, {}, Tensor::zeros({4}, DType::f64)); });
}

}  // namespace
}  // namespace ranvier::expectations
