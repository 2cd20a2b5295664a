#include <cmath>
#include <vector>

#include "ops/accuracy.hpp"

namespace ranvier {
namespace {

using namespace expectations;

constexpr Gelu tanh_gelu{GeluApproximation::tanh};

std::vector<float> activated(const Op& op, std::initializer_list<float> values) {
  return call(op, {Tensor::from_values(values, {std::ssize(values)})})[0].to_vector();
}

TEST(Activation, IsWithinFourUlpOrATenMillionthAndKeepsNanButInventsNone) {
  const std::vector<float> x = swept_floats();
  for (const Op& op :
       std::vector<Op>{Relu{},     LeakyRelu{},   LeakyRelu{0},     Elu{},   Elu{1.67},    Gelu{},         tanh_gelu,
                       Sigmoid{},  HardSigmoid{}, HardSigmoid{0.2}, Swish{}, Swish{1.702}, HardSwish{},    Mish{},
                       Softplus{}, Softplus{-1},  Softplus{3},      Tanh{},  Clip{0, 6},   Clip{.max = -1}}) {
    expect_accurate(op, {x}, 4, 1e-7);
  }
}

TEST(Activation, IsRightToFourUlpHoweverSmallWhereALogarithmMayFollow) {
  const std::vector<float> x = swept_floats();
  for (const Op& op : std::vector<Op>{Sigmoid{}, Softplus{}, Tanh{}, Elu{}}) expect_accurate(op, {x}, 4);
}

TEST(Activation, HasASlopeWithinFourUlpOrThatOfOne) {
  std::vector<float> x = swept_floats();
  std::erase_if(x, [](float value) { return std::isnan(value); });
  const std::vector<float> dy{1};
  for (const Op& op : std::vector<Op>{LeakyReluBackward{}, EluBackward{}, GeluBackward{}, GeluBackward{tanh_gelu},
                                      SwishBackward{}, HardSigmoidBackward{}, HardSwishBackward{}, MishBackward{},
                                      SoftplusBackward{}, ClipBackward{{0, 6}}}) {
    expect_accurate(op, {dy, x}, 4, 0x1p-23);
  }
  std::erase_if(x, [](float value) { return std::abs(value) > 1; });
  for (const Op& op : std::vector<Op>{SigmoidBackward{}, TanhBackward{}}) expect_accurate(op, {dy, x}, 4);
}

TEST(Activation, ReachesItsLimitsExactly) {
  using Values = std::vector<float>;
  on_every_isa([] {
    EXPECT_EQ(activated(Softplus{}, {100, infinity, -infinity}), (Values{100, infinity, 0}));
    for (const Op& op : std::vector<Op>{Gelu{}, tanh_gelu, HardSwish{}}) {
      EXPECT_EQ(activated(op, {15, -14, 0, infinity, -infinity}), (Values{15, 0, 0, infinity, 0})) << to_string(op);
    }
    for (const Op& op : std::vector<Op>{Swish{}, Mish{}}) {
      EXPECT_EQ(activated(op, {200, -200, 0, infinity, -infinity}), (Values{200, 0, 0, infinity, 0})) << to_string(op);
    }
    EXPECT_EQ(activated(Sigmoid{}, {-infinity, 0, 20}), (Values{0, 0.5, 1}));
    EXPECT_EQ(activated(Tanh{}, {-infinity, 0, 10}), (Values{-1, 0, 1}));
    EXPECT_EQ(activated(HardSigmoid{}, {-3, 3}), (Values{0, 1}));
    EXPECT_EQ(activated(Clip{2, 1}, {0, 3}), (Values{1, 1}));
  });
}

TEST(Relu, KeepsNanInWholeVectorsAndInTheTailAsClipDoes) {
  on_every_isa([] {
    std::vector<float> values(19, -infinity);
    values[1] = values[18] = not_a_number;
    values[2] = infinity;
    for (const Op& op : std::vector<Op>{Relu{}, Clip{.min = 0}}) {
      const std::vector<float> y = call(op, {Tensor::from_values(values, {19})})[0].to_vector();
      EXPECT_TRUE(std::isnan(y[1]) && std::isnan(y[18]));
      EXPECT_EQ(y[0], 0);
      EXPECT_EQ(y[2], infinity);
    }
  });
}

TEST(ReluBackward, BlocksEvenNanWhereTheOutputIsZero) {
  on_every_isa([] {
    const Tensor dy = Tensor::from_values({not_a_number, infinity, 3.0F, 4.0F}, {4});
    const Tensor y = Tensor::from_values({0.0F, -1.0F, not_a_number, 2.0F}, {4});
    EXPECT_EQ(relu_backward(dy, y).to_vector(), (std::vector<float>{0, 0, 3, 4}));
  });
}

TEST(Activation, HasNoSlopeAtNanIfItIsAProductWithAGate) {
  on_every_isa([] {
    const Tensor dy = Tensor::full({19}, 1);
    const Tensor x = Tensor::full({19}, not_a_number);
    for (const Op& op : std::vector<Op>{GeluBackward{}, GeluBackward{tanh_gelu}, SwishBackward{}, HardSwishBackward{},
                                        MishBackward{}}) {
      for (const float dx : call(op, {dy, x})[0].to_vector()) EXPECT_TRUE(std::isnan(dx)) << to_string(op);
    }
  });
}

TEST(Activation, CanEndAConvolutionAProductOrAnotherElementwiseOp) {
  // Sums of products of these are exact, whichever kernel is chosen.
  std::vector<float> values;
  for (int i = 0; i < 1200; ++i) values.push_back(static_cast<float>(i * 7 % 13 - 6) / 8);
  const Tensor x = Tensor::from_values(values, {2, 24, 5, 5});
  const Tensor kernel = x.view({50, 24, 1, 1}).slice(0, 0, 24);
  const Tensor matrix = x.view({-1, 5}).slice(0, 0, 5);
  const Tensor slopes = x.view({-1}).slice(0, 0, 24);
  const std::vector<std::pair<Op, Tensor>> firsts{{Conv{}, kernel}, {Matmul{}, matrix}, {Multiply{}, x}};
  for (const std::string_view name : op_names()) {
    const Op step(name);
    if (detail::record_of(step).traits.fusion != detail::Fusion::elementwise || name.starts_with("logical")) continue;
    const bool binary = step.schema().inputs.size() > 1 && !step.schema().inputs[1].optional;
    for (const auto& [first, second] : firsts) {
      std::vector<Tensor> fused{x, second};
      std::vector<Tensor> apart = call(first, fused);
      for (std::vector<Tensor>* inputs : {&fused, &apart}) {
        if (binary) inputs->push_back(name == "prelu" ? slopes : x);
      }
      const Primitive primitive(Engine::cpu({.threads = 1, .strict = true}), first, {.epilogue = {step}});
      std::vector<TensorSpec> specs;
      for (const Tensor& input : fused) specs.push_back(input.spec());
      EXPECT_EQ(primitive.explain(specs).kernel.find("then"), std::string::npos) << name;
      const std::vector<float> found = primitive(fused)[0].to_vector();
      const std::vector<float> expected = call(step, apart)[0].to_vector();
      const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
      EXPECT_TRUE(std::ranges::equal(found, expected, same)) << first.name() << " and then " << name;
    }
  }
}

TEST(Prelu, TakesAWeightWithOneAxisAsOneSlopeForEachChannel) {
  in_both_layouts([](Layout layout) {
    const Tensor x = Tensor::full({1, 2, 1, 2}, -1, DType::f32, layout);
    const Tensor weight = Tensor::from_values({2.0F, 3.0F}, {2});
    EXPECT_EQ(prelu(x, weight).to_vector(), (std::vector<float>{-2, -2, -3, -3}));
    EXPECT_EQ(prelu(x, weight.view({1, 2})).to_vector(), (std::vector<float>{-2, -3, -2, -3}));
    EXPECT_EQ(prelu_backward(x, x, weight).weight.to_vector(), (std::vector<float>{2, 2}));
  });
}

TEST(PreluBackward, IsRightAcrossSlicesAndTiles) {
  expect_conforms("prelu_backward/f32:400x300/f32:400x300/f32:300");
  expect_conforms("prelu_backward/f32:2x3x9000/f32:2x3x9000/f32:3");
  expect_conforms("prelu_backward/f32:3x20000/f32:3x20000/f32:1x20000");
  expect_conforms("prelu_backward/f32:3x20000/f32:3x20000/f32:3x20000");
}

TEST(PreluBackward, KeepsALongSumAccurate) {
  const Tensor x = Tensor::full({}, -0.48).broadcast_to({1'000'000, 3});
  const Tensor dy = Tensor::full({}, 1).broadcast_to(x.shape());
  for (const float sum : prelu_backward(dy, x, Tensor::zeros({3})).weight.to_vector()) EXPECT_NEAR(sum, -480'000, 4);
}

TEST(Activation, ErrorsNameTheOptionOrTheOperand) {
  const Tensor x = Tensor::zeros({2, 3, 4});
  const auto invalid = ErrorCode::invalid_argument;
  expect_error(invalid, "softplus: beta is 0, but must be finite and not 0", [&] { softplus(x, {.beta = 0}); });
  expect_error(invalid, "clip_backward: max is NaN", [&] { clip_backward(x, x, {.max = not_a_number}); });
  expect_error(invalid, "prelu: weight [4] must have one slope, or one for each of the 3 channels of input [2,3,4]",
               [&] { prelu(x, Tensor::zeros({4})); });
  expect_error(invalid, "prelu: weight [2,4] does not broadcast to input [2,3,4]",
               [&] { prelu(x, Tensor::zeros({2, 4})); });
  expect_error(ErrorCode::invalid_type, "relu: input [3] is i32, but must be of a floating-point type",
               [&] { relu(Tensor::zeros({3}, DType::i32)); });
}

}  // namespace
}  // namespace ranvier
