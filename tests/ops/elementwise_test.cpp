#include <cmath>

#include "ops/expectations.hpp"

namespace ranvier {
namespace {

using namespace expectations;
using Floats = std::vector<float>;

TEST(Relu, KeepsNanInWholeVectorsAndInTheTail) {
  on_every_isa([] {
    Floats values(19, -infinity);
    values[1] = values[18] = not_a_number;
    values[2] = infinity;
    const Floats y = relu(Tensor::from_values(values, {19})).to_vector();
    EXPECT_TRUE(std::isnan(y[1]) && std::isnan(y[18]));
    EXPECT_EQ(y[0], 0);
    EXPECT_EQ(y[2], infinity);
  });
}

TEST(ReluBackward, BlocksEvenNanWhereTheOutputIsZero) {
  on_every_isa([] {
    const Tensor dy = Tensor::from_values({not_a_number, infinity, 3.0F, 4.0F}, {4});
    const Tensor y = Tensor::from_values({0.0F, -1.0F, not_a_number, 2.0F}, {4});
    EXPECT_EQ(relu_backward(dy, y).to_vector(), (Floats{0, 0, 3, 4}));
  });
}

TEST(Scale, AddsTheBiasBeforeOrAfterAndReadsTheFactorWhenItRuns) {
  on_every_isa([] {
    const Tensor x = Tensor::from_values({1.0F, -2.0F}, {2});
    EXPECT_EQ(scale(x, Scale{.scale = 2, .bias = 3}).to_vector(), (Floats{5, -1}));
    EXPECT_EQ(scale(x, Scale{.scale = 2, .bias = 3, .bias_after_scale = false}).to_vector(), (Floats{8, 2}));

    const Primitive primitive(Engine(), Scale{.scale = 100});
    const Tensor factor = Tensor::full({1}, 2);
    primitive({x, factor}, {x});
    *factor.data<float>() = -3;
    primitive({x, factor}, {x});
    EXPECT_EQ(x.to_vector(), (Floats{-6, 12}));
  });
}

TEST(Elementwise, OutputFollowsTheFirstInputThatHasItsShape) {
  const Tensor first = Tensor::zeros({2, 3, 4, 5});
  const Tensor last = Tensor::zeros({2, 3, 4, 5}, DType::f32, Layout::channels_last);
  EXPECT_EQ((last + first).strides(), last.strides());
  EXPECT_EQ((first * last).strides(), first.strides());
  EXPECT_EQ((Tensor::zeros({3, 1, 1}) + last).strides(), last.strides());
  EXPECT_EQ(scale(last, Scale{.scale = 2}).strides(), last.strides());
}

TEST(Elementwise, IsRightAcrossManyBlocksAndTiles) {
  expect_conforms("add/f32:1x3x150x151,strides=1x1x453x3,output/f32:3x1x1");
  expect_conforms("multiply/f32:3000x20/f32:3000x1");
  expect_conforms("add/f32:300x301/f32:300x301,strides=1x300");
  expect_conforms("add/f32:3x20001/f32:3x20001,strides=1x3");
  expect_conforms("multiply/f32:3000x3x2x2/f32:3x1x2");
  expect_conforms("relu_backward/f32:50001,strides=-1/f32:50001,strides=2/out:0,strides=3");
  expect_conforms("relu/f32:1x16x1x1,strides=16x1x16x16");
}

TEST(Elementwise, RejectsAnOutputThatOverlapsAnInputAtAnOffset) {
  const Tensor x = Tensor::full({9}, -1);
  EXPECT_THROW(call(Relu{}, {x.slice(0, 0, 8)}, {x.slice(0, 1, 9)}), Error);
  EXPECT_THROW(call(Scale{}, {x, x.slice(0, 0, 1)}, {x}), Error);
  EXPECT_EQ(x.to_vector(), Floats(9, -1));
}

TEST(Elementwise, ErrorsNameTheOperands) {
  const Tensor x = Tensor::zeros({2, 3});
  expect_error(ErrorCode::invalid_argument,
               "add: a [2,3] and b [4] do not broadcast: sizes must be equal or 1, counting from the last axis",
               [&] { add(x, Tensor::zeros({4})); });
  expect_error(ErrorCode::invalid_type, "multiply: b [3] is f64, but must be f32 like a",
               [&] { multiply(x, Tensor::zeros({3}, DType::f64)); });
  expect_error(ErrorCode::invalid_type, "relu: input [3] is i32, but must be of a floating-point type",
               [&] { relu(Tensor::zeros({3}, DType::i32)); });
  expect_error(ErrorCode::invalid_argument, "scale: factor has shape [2,3], but must have one element",
               [&] { scale(x, x); });
}

}  // namespace
}  // namespace ranvier
