#include "ops/expectations.hpp"

namespace ranvier {
namespace {

using namespace expectations;
using Floats = std::vector<float>;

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
