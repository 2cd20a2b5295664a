// The pointwise losses and CTC. The losses over classes are in cross_entropy_test.cpp.
#include <cmath>
#include <cstdint>
#include <vector>

#include "ops/expectations.hpp"

namespace ranvier::expectations {
namespace {

Tensor float_row(const std::vector<float>& values) { return Tensor::from_values(values, std::ssize(values)); }
Tensor length_row(const std::vector<std::int64_t>& values) { return Tensor::from_values(values, std::ssize(values)); }

TEST(PointwiseLoss, ALongMeanOfEqualTermsIsAccurate) {
  on_every_isa([] {
    const Dims shape{4000000, 3};
    const Tensor input = Tensor::full({}, 0.48).broadcast_to(shape);
    EXPECT_NEAR(l1_loss(input, Tensor::zeros({}).broadcast_to(shape)).item(), 0.48, 1e-6);
  });
}

TEST(PointwiseLoss, TheMeanOfNothingIsNanAndTheSumZero) {
  const Tensor empty = Tensor::zeros({2, 0});
  EXPECT_TRUE(std::isnan(mean_squared_error(empty, empty).item()));
  EXPECT_EQ(mean_squared_error(empty, empty, {Reduction::sum}).item(), 0);
  EXPECT_EQ(mean_squared_error(empty, empty, {Reduction::batch_mean}).item(), 0);
}

TEST(PointwiseLoss, ANanIsNeverLost) {
  on_every_isa([] {
    for (const std::string name : {"mean_squared_error", "l1_loss", "huber_loss", "binary_cross_entropy",
                                   "binary_cross_entropy_with_logits", "kl_divergence"}) {
      SCOPED_TRACE(name);
      const Tensor bad = float_row({not_a_number, 0.5});
      for (const Tensor& good : {float_row({0, 0.5}), float_row({1, 0.5})}) {
        EXPECT_TRUE(std::isnan(call(Op(name), {bad, good})[0].item()));
        EXPECT_TRUE(std::isnan(call(Op(name), {good, bad})[0].item()));
        EXPECT_TRUE(std::isnan(call(Op(name + "_backward"), {Tensor(), good, bad})[0].to_vector()[0]));
      }
    }
  });
}

TEST(PointwiseLoss, CertaintyInventsNoNan) {
  using Values = std::vector<float>;
  on_every_isa([] {
    const Tensor logits = float_row({1e30F, -1e30F, infinity, -infinity, 1e30F, -infinity});
    const Tensor target = float_row({1, 0, 1, 0, 0, 1});
    EXPECT_EQ(binary_cross_entropy_with_logits(logits, target, {}, {}, {Reduction::none}).to_vector(),
              (Values{0, 0, 0, 0, 1e30F, infinity}));
    EXPECT_EQ(binary_cross_entropy_with_logits(logits, target).item(), infinity);
    EXPECT_EQ(binary_cross_entropy_with_logits_backward({}, logits, target, {}, {}, {Reduction::sum}).to_vector(),
              (Values{0, 0, 0, 0, 1, -1}));
    EXPECT_EQ(binary_cross_entropy(float_row({1, 0, 1, 0, 1, 0}), target, {}, {Reduction::none}).to_vector(),
              (Values{0, 0, 0, 0, 100, 100}));
    const Tensor masked = float_row({0, -infinity});
    EXPECT_EQ(kl_divergence(masked, float_row({1, 0})).item(), 0);
    EXPECT_EQ(kl_divergence(masked, masked, {.log_target = true}).item(), 0);
  });
}

TEST(PointwiseLoss, ManyTasksConform) {
  expect_conforms("mean_squared_error/f32:300x170/f32:300x170,strides=1x300");
  expect_conforms("huber_loss,reduction=none/f32:70001,range=-3:3/f32:70001");
  expect_conforms("binary_cross_entropy_with_logits/f32:9000x7,range=-9:9/f32:9000x7,range=0:1/f32:9000x1/f32:7");
  expect_conforms(
      "binary_cross_entropy_with_logits_backward,reduction=none/f32:300x170,strides=1x300/f32:300x170/"
      "f32:300x170,range=0:1/f32:300x1/f32:170");
}

TEST(PointwiseLoss, ErrorsNameTheCause) {
  const Tensor input = Tensor::zeros({2, 3});
  expect_error(ErrorCode::invalid_argument, "l1_loss: target has shape [3], but must have [2,3]",
               [&] { l1_loss(input, Tensor::zeros({3})); });
  expect_error(ErrorCode::invalid_type, "target [2,3] is i32, but must be f32 like input",
               [&] { kl_divergence(input, Tensor::zeros({2, 3}, DType::i32)); });
  expect_error(ErrorCode::invalid_argument, "positive_weight [2] must broadcast to input [2,3]",
               [&] { binary_cross_entropy_with_logits(input, input, {}, Tensor::zeros({2})); });
  expect_error(ErrorCode::invalid_argument, "delta must be finite and above 0, but is 0",
               [&] { huber_loss(input, input, {.delta = 0}); });
  on_every_isa([] {
    const Tensor zeros = float_row({0, 0});
    expect_error(ErrorCode::invalid_data, "binary_cross_entropy: input[1] is 1.5, but must be from 0 to 1",
                 [&] { binary_cross_entropy(float_row({0, 1.5}), zeros, zeros); });
    expect_error(ErrorCode::invalid_data, "input[0] is -0.25",
                 [&] { binary_cross_entropy(float_row({-0.25, 0}), zeros, {}, {Reduction::none}); });
    expect_error(ErrorCode::invalid_data, "target[0] is 2", [&] { binary_cross_entropy(zeros, float_row({2, 0})); });
    expect_error(ErrorCode::invalid_data, "target[1] is -1", [&] { binary_cross_entropy(zeros, float_row({0, -1})); });
  });
}

TEST(CtcLoss, AnEmptyTargetCostsItsBlanksAndPaddingIsNeverRead) {
  on_every_isa([] {
    const Tensor input =
        Tensor::from_values<float>({-1, -9, -2.5, not_a_number, not_a_number, not_a_number}, {3, 1, 2});
    const Tensor targets = Tensor::full({1, 2}, -7, DType::i32);
    EXPECT_EQ(ctc_loss(input, targets, length_row({2}), length_row({0})).item(), 3.5);
    EXPECT_EQ(ctc_loss(input, targets, length_row({0}), length_row({0})).item(), 0);
    EXPECT_EQ(ctc_loss_backward({}, input, targets, length_row({2}), length_row({0})).to_vector(),
              (std::vector<float>{-1, 0, -1, 0, 0, 0}));
  });
}

TEST(CtcLoss, ARepeatedLabelNeedsABlankBetween) {
  on_every_isa([] {
    const Tensor input = Tensor::full({3, 2, 2}, -1);
    const Tensor targets = Tensor::full({2, 2}, 1, DType::i64);
    const Tensor frames = length_row({3, 2});
    const Tensor lengths = length_row({2, 2});
    CtcLoss options{Reduction::none};
    EXPECT_EQ(ctc_loss(input, targets, frames, lengths, options).to_vector(), (std::vector<float>{3, infinity}));
    EXPECT_TRUE(
        std::isnan(ctc_loss_backward({}, input, targets, frames, lengths, options).select(1, 1).to_vector()[0]));
    options.zero_infinity = true;
    EXPECT_EQ(ctc_loss(input, targets, frames, lengths, options).to_vector(), (std::vector<float>{3, 0}));
    EXPECT_EQ(ctc_loss_backward({}, input, targets, frames, lengths, options).to_vector(),
              (std::vector<float>{0, -1, 0, 0, -1, 0, 0, 0, 0, -1, 0, 0}));
  });
}

TEST(CtcLoss, MaskedClassesAreAvoidedAndANanIsNeverLost) {
  on_every_isa([] {
    const Tensor one = length_row({1});
    const auto input_with = [](float value) { return Tensor::from_values<float>({-1, value, value, -2}, {2, 1, 2}); };
    const auto loss_with = [&](float value) {
      return ctc_loss(input_with(value), one.view({1, 1}), length_row({2}), one).item();
    };
    for (const float mask : {-infinity, -3e38F, -1e30F, -1e4F}) {
      EXPECT_EQ(loss_with(mask), 3);
      EXPECT_EQ(ctc_loss_backward({}, input_with(mask), one.view({1, 1}), length_row({2}), one).to_vector(),
                (std::vector<float>{-1, 0, 0, -1}));
    }
    EXPECT_TRUE(std::isnan(loss_with(not_a_number)));
    EXPECT_TRUE(std::isnan(loss_with(infinity)));
    EXPECT_EQ(ctc_loss(Tensor::full({1, 1, 2}, -1e30), one.view({1, 1}), one, one).item(), 1e30F);
  });
}

TEST(CtcLoss, ALongSequenceHasTheLossThatCountingGives) {
  // If all classes are equally likely, so are all the C(T + S, 2S) alignments of labels that do not repeat.
  constexpr int frames = 5000;
  constexpr int length = 400;
  std::vector<std::int32_t> labels(length);
  for (int i = 0; i < length; ++i) labels[i] = 1 + i % 3;
  const double log_alignments =
      std::lgamma(frames + length + 1) - std::lgamma(2 * length + 1) - std::lgamma(frames - length + 1);
  // This leaves a loss near 0, which is the difference of numbers in the thousands.
  const auto log_probability = static_cast<float>(-log_alignments / frames);
  on_every_isa([&] {
    const Tensor loss =
        ctc_loss(Tensor::full({frames, 1, 4}, log_probability), Tensor::from_values(labels, {1, length}),
                 length_row({frames}), length_row({length}), {Reduction::sum});
    EXPECT_NEAR(loss.item(), -static_cast<double>(log_probability) * frames - log_alignments, 1e-8);
  });
}

TEST(CtcLoss, TheGradientOfALongSequenceConforms) {
  expect_conforms(
      "ctc_loss_backward/none/f32:2000x1x20,range=-30:0/i64:1x200,range=1:19/i64:1,range=1900:2000/"
      "i64:1,range=150:200");
}

TEST(CtcLoss, ErrorsNameTheCauseAndNothingIsWritten) {
  const Tensor input = Tensor::zeros({4, 2, 3});
  const Tensor targets = Tensor::from_values<std::int32_t>({1, 0, 2, 3}, {2, 2});
  const Tensor gradient = Tensor::full(input.shape(), 7);
  const auto expect_bad_data = [&](const std::string& words, const Tensor& frames, const Tensor& lengths) {
    expect_error(ErrorCode::invalid_data, words,
                 [&] { call(CtcLossBackward{}, {Tensor(), input, targets, frames, lengths}, {gradient}); });
  };
  const Tensor ones = length_row({1, 1});
  expect_bad_data("ctc_loss_backward: input_lengths[1] is 5, but must be from 0 to 4", length_row({4, 5}), ones);
  expect_bad_data("target_lengths[0] is -1, but must be from 0 to 2", ones, length_row({-1, 1}));
  expect_bad_data("targets[1,1] is 3, but must be a class from 0 to 2 other than the blank 0", ones,
                  length_row({1, 2}));
  expect_bad_data("targets[0,1] is 0", ones, length_row({2, 1}));
  EXPECT_EQ(gradient.to_vector(), std::vector<float>(24, 7));
  expect_error(ErrorCode::invalid_argument, "blank is 3, but must be one of the classes of input [4,2,3]",
               [&] { ctc_loss(input, targets, ones, ones, {.blank = 3}); });
  expect_error(ErrorCode::invalid_argument, "targets [4] must be [N,S], a padded row for each sample of input [4,2,3]",
               [&] { ctc_loss(input, targets.view({4}), ones, ones); });
}

}  // namespace
}  // namespace ranvier::expectations
