// Batch, group, instance, RMS and local response norm.
#include <algorithm>
#include <cmath>

#include "ops/expectations.hpp"

namespace ranvier::expectations {
namespace {

/// Normalises nine copies of `values` in each norm that has a weight per channel, and compares with double precision.
void expect_normalised_accurately(const std::vector<float>& values, double tolerance) {
  const auto length = std::ssize(values);
  double mean = 0;
  double variance = 0;
  for (const float value : values) mean += static_cast<double>(value) / static_cast<double>(length);
  for (const float value : values) variance += (value - mean) * (value - mean) / static_cast<double>(length);
  in_both_layouts([&](Layout layout) {
    const Tensor x = copy(Tensor::from_values(values, {1, 1, length}).broadcast_to({1, 9, length}), {layout});
    for (const Tensor& output :
         {batch_norm_training(x).output, group_norm(x, {}, {}, {.groups = 3}), instance_norm(x)}) {
      const std::vector<float> y = output.select(1, -1).to_vector();
      double worst = 0;
      for (std::size_t i = 0; i < y.size(); ++i) {
        const double expected = (values[i] - mean) / std::sqrt(variance + 1e-5);
        const double error = std::abs(y[i] - expected) / std::max(std::abs(expected), 1.0);
        if (!(error <= worst)) worst = std::isnan(error) ? infinity : error;
      }
      EXPECT_LT(worst, tolerance);
    }
  });
}

std::vector<float> values_about(double mean, double deviation, int count) {
  detail::Random random(1);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(mean + deviation * std::sqrt(3.0) * random.real(-1, 1));
  return values;
}

TEST(ChannelNorms, ALargeMeanDoesNotSwampASmallDeviation) {
  expect_normalised_accurately(values_about(100, 0.01, 32768), 1e-6);
}

TEST(ChannelNorms, OutliersWhereTheMeanIsGuessedCostNoAccuracy) {
  std::vector<float> values = values_about(0, 1, 800);
  for (const int i : {100, 300, 500, 700}) values[i] = 1e4;
  expect_normalised_accurately(values, 1e-6);
}

TEST(ChannelNorms, AConstantChannelGivesTheBias) {
  in_both_layouts([](Layout layout) {
    const Tensor bias = Tensor::full({20}, 2);
    for (const double value : {0.0, 0.1, -12345.678}) {
      const Tensor x = Tensor::full({3, 20, 700}, value, DType::f32, layout);
      for (const Tensor& y : {batch_norm_training(x, {}, bias).output, group_norm(x, {}, bias, {.groups = 4})}) {
        ASSERT_EQ(y.to_vector(), std::vector<float>(3 * 20 * 700, 2));
      }
    }
  });
}

TEST(BatchNorm, LongSumsLoseNothing) {
  constexpr int pixels = 1000000;
  in_both_layouts([](Layout layout) {
    const Tensor x = Tensor::full({1, 3, pixels}, 0.48, DType::f32, layout);
    for (const float mean : batch_norm_training(x).mean.to_vector()) EXPECT_NEAR(mean, 0.48, 1e-6);
    const NormGradients gradients = batch_norm_training_backward(x, x, Tensor::zeros({3}), Tensor::full({3}, 1));
    for (const float sum : gradients.bias.to_vector()) EXPECT_NEAR(sum / pixels, 0.48, 1e-6);
    for (const float sum : gradients.weight.to_vector()) EXPECT_NEAR(sum / pixels, 0.48 * 0.48, 1e-6);
  });
}

TEST(BatchNorm, RunningStatisticsTakeTheUnbiasedVariance) {
  on_every_isa([] {
    const Tensor mean = Tensor::full({1}, 10);
    const Tensor variance = Tensor::full({1}, 1);
    batch_norm_training(Tensor::from_values(std::vector<float>{1, 3, 5}, {3, 1}), {}, {}, mean, variance, {},
                        {.momentum = 0.25});
    EXPECT_FLOAT_EQ(mean.to_vector()[0], 8.25F);
    EXPECT_FLOAT_EQ(variance.to_vector()[0], 1.75F);
  });
}

TEST(BatchNorm, AnEmptyBatchLeavesTheRunningStatisticsAndGivesZeroGradients) {
  on_every_isa([] {
    const Tensor x = Tensor::zeros({0, 3, 4, 4});
    const Tensor mean = Tensor::full({3}, 5);
    const Tensor variance = Tensor::full({3}, 7);
    const NormResult result = batch_norm_training(x, {}, {}, mean, variance);
    EXPECT_EQ(mean.to_vector(), std::vector<float>(3, 5));
    EXPECT_EQ(variance.to_vector(), std::vector<float>(3, 7));
    call(BatchNormTrainingBackward{}, {x, x, result.mean, result.inverse_deviation}, {Tensor(), mean, variance});
    EXPECT_EQ(mean.to_vector(), std::vector<float>(3, 0));
    EXPECT_EQ(variance.to_vector(), std::vector<float>(3, 0));
  });
}

TEST(BatchNorm, ANanOrAnInfinitySpoilsOnlyItsOwnChannelAndSurvivesRelu) {
  in_both_layouts([](Layout layout) {
    std::vector<float> values = values_about(0, 1, 24 * 100);
    values[3 * 100 + 99] = not_a_number;
    values[17 * 100] = infinity;
    const Tensor x = Tensor::from_values(values, {1, 24, 100}).to(layout);
    const std::vector<float> y = batch_norm_training(x, {}, {}, {}, {}, {}, {.relu = true}).output.to_vector();
    for (std::size_t i = 0; i < y.size(); ++i) ASSERT_EQ(std::isnan(y[i]), i / 100 == 3 || i / 100 == 17) << i;

    const Tensor ones = Tensor::full({24}, 1);
    const Tensor dy = Tensor::full(x.shape(), 1, DType::f32, layout);
    for (const float dx : batch_norm_inference_backward(dy, x, ones, ones).input.to_vector()) ASSERT_NEAR(dx, 1, 1e-4);
  });
}

TEST(ChannelNorms, ManyPiecesInMixedLayoutsConform) {
  expect_conforms(
      "batch_norm_training/f32:3x1100x9x9,strides=89100x1x9900x1100/f32:1100/f32:1100/f32:1100/f32:1100,range=1:2");
  expect_conforms(
      "batch_norm_training,relu=true/f32:2x40x30x30/none/none/none/none/f32:2x40x30x30,strides=36000x1x1200x40");
  expect_conforms("batch_norm_inference/f32:2x72x40x40,strides=115200x1x2880x72/f32:72/f32:72,range=1:2");
  expect_conforms("group_norm,groups=1/f32:1x1100x130,strides=1x1x1100/f32:1100");
  expect_conforms("group_norm,groups=32/f32:1x320x4096,strides=1x1x320/f32:320");
  expect_conforms(
      "group_norm_backward,groups=32/f32:3x320x300/f32:3x320x300,strides=96000x1x320/f32:3x32/f32:3x32/f32:320");
  expect_conforms(
      "batch_norm_training_backward,relu=true/f32:3x24x70x70,strides=117600x1x1680x24/"
      "f32:3x24x70x70,strides=117600x1x1680x24/f32:24/f32:24/f32:24/f32:3x24x70x70/f32:3x24x70x70");
}

TEST(BatchNorm, TheBiasStandsInForTheOutputOfRelu) {
  expect_conforms(
      "batch_norm_training_backward,relu=true/f32:3x24x70x70,strides=117600x1x1680x24/"
      "f32:3x24x70x70,strides=117600x1x1680x24/f32:24/f32:24/f32:24/none/none/f32:24");
  expect_conforms(
      "batch_norm_training_backward,relu=true/f32:2x300x99/f32:2x300x99/f32:300/f32:300/none/none/none/f32:300");
}

TEST(Norms, ResultsThatAreStreamedToMemoryEqualThoseThatAreNot) {
  // The whole is too large for most last-level caches, and a sample is not.
  const Engine engine = Engine::cpu({.threads = 2, .strict = true});
  const StreamScope scope(Stream::default_for(engine));
  const Tensor sample = Tensor::from_values(values_about(0, 1, 64 * 4096), {1, 64, 4096});
  const Tensor ones = Tensor::full({64}, 1);
  for (const Layout layout : {Layout::contiguous, Layout::channels_last}) {
    const Tensor x = copy(sample.broadcast_to({24, 64, 4096}), {layout});
    const auto expect_same = [&](const std::function<Tensor(const Tensor&)>& op) {
      const std::vector<float> whole = op(x).select(0, -1).to_vector();
      const std::vector<float> alone = op(copy(sample, {layout})).to_vector();
      for (std::size_t i = 0; i < whole.size(); ++i)
        ASSERT_NEAR(whole[i], alone[i], 1e-5 * std::abs(alone[i]) + 1e-6) << i;
    };
    expect_same([&](const Tensor& input) { return batch_norm_inference(input, ones, ones); });
    expect_same([](const Tensor& input) { return rms_norm(input); });
    expect_same([](const Tensor& input) { return softmax(input, {.axis = 1}); });
    expect_same([](const Tensor& input) { return log_softmax(input.slice(2, 1, 4090)); });  // Rows of broken lines.
  }
}

TEST(RmsNorm, ZerosGiveZerosAndTheMeanIsKept) {
  on_every_isa([] {
    EXPECT_EQ(rms_norm(Tensor::zeros({2, 20})).to_vector(), std::vector<float>(40, 0));
    for (const float y : rms_norm(Tensor::full({2, 20}, -7)).to_vector()) EXPECT_NEAR(y, -1, 1e-6);
  });
}

TEST(LocalResponseNorm, ANanReachesOnlyTheWindowsThatHoldIt) {
  in_both_layouts([](Layout layout) {
    std::vector<float> values(9 * 20, 1);
    values[7] = not_a_number;
    const Tensor x = Tensor::from_values(values, {1, 9, 20}).to(layout);
    const std::vector<float> y = local_response_norm(x).to_vector();
    const std::vector<float> dx = local_response_norm_backward(Tensor::full(x.shape(), 1), x).to_vector();
    for (std::size_t i = 0; i < y.size(); ++i) {
      ASSERT_EQ(std::isnan(y[i]), i % 20 == 7 && i / 20 <= 2) << i;
      ASSERT_EQ(std::isnan(dx[i]), i % 20 == 7 && i / 20 <= 4) << i;
    }
  });
}

TEST(LocalResponseNorm, WindowsThatCrossTilesConform) {
  expect_conforms("local_response_norm,alpha=1/f32:1x200x11x11");
  expect_conforms("local_response_norm_backward,size=4,alpha=1/f32:1x9000/f32:1x9000");
  expect_conforms("local_response_norm,alpha=1,within_channel=true/f32:1x40x50x50,strides=1x1x2000x40");
  expect_conforms("local_response_norm_backward,size=2,alpha=1,within_channel=true/f32:1x1x200x300/f32:1x1x200x300");
}

TEST(Norms, ErrorsNameTheCause) {
  const Tensor x = Tensor::zeros({2, 6, 4});
  const Tensor six = Tensor::zeros({6});
  const auto invalid = [](const std::string& words, const std::function<void()>& action) {
    expect_error(ErrorCode::invalid_argument, words, action);
  };
  invalid("batch_norm_training: weight [4] must have shape [6], one value for each channel of input [2,6,4]",
          [&] { batch_norm_training(x, Tensor::zeros({4})); });
  invalid("input has shape [6], but must be [N,C,...]", [&] { batch_norm_training(six); });
  invalid("running_mean and running_variance must be given together", [&] { batch_norm_training(x, {}, {}, six); });
  invalid("input [1,6] has one value per channel",
          [&] { batch_norm_training(Tensor::zeros({1, 6}), {}, {}, six, Tensor::zeros({6})); });
  invalid("running_variance overlaps running_mean", [&] { batch_norm_training(x, {}, {}, six, six); });
  invalid("momentum is 2, but must be from 0 to 1",
          [&] { batch_norm_training(x, {}, {}, {}, {}, {}, {.momentum = 2}); });
  invalid("residual has shape [6], but must have [2,6,4]", [&] { batch_norm_inference(x, six, six, {}, {}, six); });
  invalid("output is absent, but with relu it is needed",
          [&] { batch_norm_training_backward(x, x, six, six, {}, {}, {}, {}, {.relu = true}); });
  invalid("output is absent", [&] { batch_norm_training_backward(x, x, six, six, {}, {}, x, six, {.relu = true}); });
  invalid("has 6 channels, but must have a positive multiple of groups, which is 4",
          [&] { group_norm(x, {}, {}, {.groups = 4}); });
  invalid("groups is 0, but must be at least 1", [&] { group_norm(x, {}, {}, {.groups = 0}); });
  invalid("mean has shape [6], but must have [2,6]", [&] { instance_norm_backward(x, x, six, six); });
  invalid("rms_norm: weight [6] must have shape [4]", [&] { rms_norm(x, six); });
  invalid("size is 0, but must be at least 1", [&] { local_response_norm(x, {.size = 0}); });
  invalid("k must be positive", [&] { local_response_norm(x, {.k = 0}); });
  expect_error(ErrorCode::invalid_type, "variance [6] is f64",
               [&] { batch_norm_inference(x, six, Tensor::zeros({6}, DType::f64)); });
}

}  // namespace
}  // namespace ranvier::expectations
