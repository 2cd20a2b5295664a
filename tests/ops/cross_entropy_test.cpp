#include <bit>
#include <cmath>

#include "cpu/kernels/cross_entropy.hpp"
#include "ops/expectations.hpp"

namespace ranvier::expectations {
namespace {

TEST(Exp, IsWithinTwoUlpFromUnderflowToOverflow) {
  std::vector<float> x;
  for (std::uint32_t bits = 0; bits < std::bit_cast<std::uint32_t>(110.0F); bits += 2003) {
    x.push_back(std::bit_cast<float>(bits));
    x.push_back(-std::bit_cast<float>(bits));
  }
  std::vector<float> y(x.size());
  for (const detail::cpu::Isa isa : detail::cpu::available_isas()) {
    detail::cpu::cross_entropy_kernels(isa).exp(x.data(), y.data(), std::ssize(x));
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double exact = std::exp(static_cast<double>(x[i]));
      const double ulp = std::ldexp(1.0, std::max(std::ilogb(exact) - 23, -149));
      const bool right = exact >= 0x1p128 ? y[i] == infinity : std::abs(y[i] - exact) <= 2 * ulp;
      if (!right) FAIL() << to_string(isa) << ": exp(" << x[i] << ") is " << y[i] << ", not " << exact;
    }
  }
}

TEST(Exp, IsExactAtTheEnds) {
  for (const detail::cpu::Isa isa : detail::cpu::available_isas()) {
    std::vector<float> values{0, -infinity, -1e30F, -104, 1e30F, infinity, not_a_number};
    detail::cpu::cross_entropy_kernels(isa).exp(values.data(), values.data(), std::ssize(values));
    EXPECT_TRUE(std::isnan(values.back())) << to_string(isa);
    values.pop_back();
    EXPECT_EQ(values, (std::vector<float>{1, 0, 0, 0, infinity, infinity})) << to_string(isa);
  }
}

constexpr int classes = 20;
constexpr int pixels = 18;

/// [1,20,18] in which every sample's logits are `first`, then `rest`.
Tensor logits_of(float first, float rest, Layout layout) {
  std::vector<float> sample(classes, rest);
  sample[0] = first;
  return copy(Tensor::from_values(sample, {1, classes, 1}).broadcast_to({1, classes, pixels}), {layout});
}
Tensor labels_of(int label) { return Tensor::full({1, pixels}, label, DType::i64); }

TEST(CrossEntropy, HugeLogitsInventNoNan) {
  in_both_layouts([](Layout layout) {
    for (const float value : {-1e30F, 1e30F}) {
      const Tensor logits = logits_of(value, value, layout);
      EXPECT_FLOAT_EQ(cross_entropy(logits, labels_of(0)).item(), std::log(classes));
      const Tensor gradient = cross_entropy_backward({}, logits, labels_of(0), {Reduction::sum});
      for (const float share : gradient.slice(1, 1).to_vector()) ASSERT_FLOAT_EQ(share, 1.0F / classes);
    }
  });
}

TEST(CrossEntropy, MaskedClassesCountForNothing) {
  in_both_layouts([](Layout layout) {
    const Tensor logits = logits_of(3, -infinity, layout);
    EXPECT_EQ(cross_entropy(logits, labels_of(0)).item(), 0);
    EXPECT_EQ(cross_entropy(logits, labels_of(1)).item(), infinity);
    EXPECT_EQ(cross_entropy_backward({}, logits, labels_of(0)).to_vector(), std::vector<float>(classes * pixels, 0));
  });
}

TEST(CrossEntropy, ANanIsNeverLost) {
  in_both_layouts([](Layout layout) {
    EXPECT_TRUE(std::isnan(cross_entropy(logits_of(not_a_number, 1, layout), labels_of(1)).item()));
    EXPECT_TRUE(std::isnan(cross_entropy(logits_of(1, not_a_number, layout), labels_of(0)).item()));
  });
}

TEST(CrossEntropy, IgnoredSamplesAddNothingWhateverTheyHold) {
  on_every_isa([] {
    const Tensor logits = Tensor::from_values<float>({0, 0, not_a_number, infinity, 0, 0}, {3, 2});
    const Tensor labels = Tensor::from_values<std::int32_t>({0, -100, 1}, {3});
    EXPECT_FLOAT_EQ(cross_entropy(logits, labels).item(), std::log(2.0F));
    EXPECT_EQ(cross_entropy_backward({}, logits, labels).to_vector(),
              (std::vector<float>{-0.25, 0.25, 0, 0, 0.25, -0.25}));
  });
}

TEST(CrossEntropy, TheMeanOfNoSamplesIsNanAndItsGradientZero) {
  in_both_layouts([](Layout layout) {
    const Tensor logits = logits_of(1, 2, layout);
    EXPECT_TRUE(std::isnan(cross_entropy(logits, labels_of(-100)).item()));
    EXPECT_EQ(cross_entropy(logits, labels_of(-100), {Reduction::sum}).item(), 0);
    EXPECT_EQ(cross_entropy_backward({}, logits, labels_of(-100)).to_vector(), std::vector<float>(classes * pixels, 0));
  });
}

TEST(CrossEntropy, ALabelOutOfRangeIsNamedAndNothingIsWritten) {
  const StreamScope scope(
      Stream::default_for(Engine::cpu({.strict = false, .log = [](LogLevel, std::string_view) {}})));
  for (const DType dtype : {DType::f32, DType::f64}) {  // The kernel and the reference.
    for (const std::int64_t label : {std::int64_t{3}, std::int64_t{-1}, std::int64_t{1} << 32}) {
      const Tensor logits = Tensor::zeros({2, 3, 2}, dtype);
      const Tensor labels = Tensor::from_values<std::int64_t>({0, 1, label, 2}, {2, 2});
      const Tensor loss = Tensor::full({2, 2}, 7, dtype);
      const Tensor gradient = Tensor::full({2, 3, 2}, 7, dtype);
      const std::string words = "labels[1,0] is " + std::to_string(label) + ", but must be a class from 0 to 2";
      expect_error(ErrorCode::invalid_data, "cross_entropy: " + words,
                   [&] { call(CrossEntropy{Reduction::none}, {logits, labels}, {loss}); });
      expect_error(ErrorCode::invalid_data, "cross_entropy_backward: " + words,
                   [&] { call(CrossEntropyBackward{}, {Tensor(), logits, labels}, {gradient}); });
      EXPECT_EQ(loss.to_vector(), std::vector<float>(4, 7));
      EXPECT_EQ(gradient.to_vector(), std::vector<float>(12, 7));
    }
  }
}

TEST(CrossEntropy, ASoftLabelOfZeroIgnoresAMaskedClass) {
  in_both_layouts([](Layout layout) {
    const Tensor logits = logits_of(3, -infinity, layout);
    const Tensor labels = logits_of(1, 0, layout);
    EXPECT_EQ(cross_entropy(logits, labels).item(), 0);
    EXPECT_EQ(cross_entropy(logits, labels, {.label_smoothing = 0.1}).item(), infinity);
    EXPECT_TRUE(std::isnan(cross_entropy(logits_of(3, not_a_number, layout), labels).item()));
    EXPECT_EQ(cross_entropy_backward({}, logits, labels).to_vector(), std::vector<float>(classes * pixels, 0));
  });
}

TEST(CrossEntropy, SmoothingLeavesIgnoredSamplesOut) {
  on_every_isa([] {
    const Tensor logits = Tensor::from_values<float>({0, 0, not_a_number, infinity}, {2, 2});
    const Tensor labels = Tensor::from_values<std::int32_t>({0, -100}, {2});
    const CrossEntropy options{.label_smoothing = 0.5};
    EXPECT_FLOAT_EQ(cross_entropy(logits, labels, options).item(), std::log(2.0F));
    EXPECT_EQ(cross_entropy_backward({}, logits, labels, options).to_vector(), (std::vector<float>{-0.25, 0.25, 0, 0}));
  });
}

TEST(NegativeLogLikelihood, TheMeanDividesByTheWeightOfTheLabelsThatCount) {
  on_every_isa([] {
    const Tensor input =
        Tensor::from_values<float>({-1, not_a_number, not_a_number, not_a_number, -infinity, -5}, {3, 2});
    const Tensor labels = Tensor::from_values<std::int64_t>({0, -100, 1}, {3});
    const Tensor weight = Tensor::from_values<float>({1, 3}, {2});
    EXPECT_EQ(negative_log_likelihood(input, labels, weight).item(), 4);
    EXPECT_EQ(negative_log_likelihood_backward({}, input, labels, weight).to_vector(),
              (std::vector<float>{-0.25, 0, 0, 0, 0, -0.75}));
  });
}

TEST(NegativeLogLikelihood, ALabelOutOfRangeIsNamed) {
  const Tensor labels = Tensor::from_values<std::int32_t>({0, 3}, {2});
  expect_error(ErrorCode::invalid_data, "negative_log_likelihood: labels[1] is 3, but must be a class from 0 to 2",
               [&] { negative_log_likelihood(Tensor::zeros({2, 3}), labels, Tensor::zeros({3})); });
}

TEST(CrossEntropy, ManyTilesConform) {
  expect_conforms("cross_entropy,label_smoothing=0.1/f32:3x70x20x20/f32:3x70x20x20,range=0:1/f32:70,range=0:2");
  expect_conforms(
      "cross_entropy_backward,label_smoothing=0.1/none/f32:5x30000/i64:5,range=0:29999/f32:30000,range=0:2");
  expect_conforms("negative_log_likelihood,ignore_label=1/f32:3x4x100x100,range=-5:0/i32:3x100x100,range=0:3");
  expect_conforms("negative_log_likelihood_backward,reduction=none/f32:3x50x50/f32:3x9x50x50/i32:3x50x50,range=0:8");
  expect_conforms("cross_entropy/f32:3x21x40x40/i64:3x40x40,range=0:20");
  expect_conforms("cross_entropy_backward,ignore_label=1/f32:/f32:9000x7/i32:9000,range=0:6");
  expect_conforms("cross_entropy_backward/none/f32:5x30000,range=-10:10/i64:5,range=0:29999");
}

TEST(CrossEntropy, ErrorsNameTheCause) {
  const Tensor logits = Tensor::zeros({4, 3});
  const Tensor labels = Tensor::zeros({4}, DType::i32);
  expect_error(ErrorCode::invalid_type, "labels [4] is f32, but must be i32 or i64",
               [&] { cross_entropy(logits, Tensor::zeros({4})); });
  expect_error(ErrorCode::invalid_argument, "labels [3] must have shape [4], one for each sample of logits [4,3]",
               [&] { cross_entropy(logits, labels.slice(0, 1)); });
  expect_error(ErrorCode::invalid_argument, "logits [4] must be [N,C,...]",
               [&] { cross_entropy(Tensor::zeros({4}), labels); });
  expect_error(ErrorCode::invalid_argument, "logits [4,0] must have at least one class",
               [&] { cross_entropy(Tensor::zeros({4, 0}), labels); });
  expect_error(ErrorCode::invalid_argument, "soft labels [4,2] must have the shape of logits [4,3]",
               [&] { cross_entropy(logits, Tensor::zeros({4, 2})); });
  expect_error(ErrorCode::invalid_argument, "ignore_label is 1, but soft labels cannot be ignored",
               [&] { cross_entropy(logits, logits, {.ignore_label = 1}); });
  expect_error(ErrorCode::invalid_argument, "weight has shape [4], but must have [3]",
               [&] { cross_entropy(logits, labels, Tensor::zeros({4})); });
  expect_error(ErrorCode::invalid_argument, "label_smoothing must be from 0 to 1, but is 1.5",
               [&] { cross_entropy(logits, labels, {.label_smoothing = 1.5}); });
  expect_error(ErrorCode::invalid_argument, "grad_output has shape [4], but must have []",
               [&] { cross_entropy_backward(Tensor::zeros({4}), logits, labels); });
}

}  // namespace
}  // namespace ranvier::expectations
