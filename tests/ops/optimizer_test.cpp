#include "ops/expectations.hpp"

namespace ranvier {
namespace {

using namespace expectations;
using Floats = std::vector<float>;

TEST(Sgd, CarriesTheVelocityAndReadsTheRateAtEachStep) {
  on_every_isa([] {
    const Tensor rate = Tensor::full({}, 0.5);
    const Tensor parameter = Tensor::full({19}, 8);
    const Tensor gradient = Tensor::full({19}, 2);
    const Tensor velocity = Tensor::zeros({19});
    const Sgd options{.momentum = 0.5, .weight_decay = 0.25};
    sgd(rate, {parameter}, {gradient}, {velocity}, options);
    *rate.data<float>() = 2;
    sgd(rate, {parameter}, {gradient}, {velocity}, options);
    EXPECT_EQ(velocity.to_vector(), Floats(19, 5.5));
    EXPECT_EQ(parameter.to_vector(), Floats(19, -5));
  });
}

TEST(Sgd, NeedsNoVelocitiesWithoutMomentum) {
  const Tensor parameter = Tensor::full({3}, 1);
  sgd(Tensor::full({}, 0.25), {parameter}, {Tensor::full({}, 2).broadcast_to({3})});
  EXPECT_EQ(parameter.to_vector(), Floats(3, 0.5));
}

TEST(Sgd, UpdatesEachElementOnceInMixedLayouts) {
  expect_conforms(
      "sgd,momentum=0.9/f32:/f32:300x170/f32:7,strides=2/f32:300x170,strides=1x300/f32:7/"
      "f32:300x170,strides=1x301/f32:7,strides=-1");
}

TEST(Sgd, ChangesNothingIfAnyTensorIsWrong) {
  const Tensor rate = Tensor::full({}, 1);
  const Tensor a = Tensor::zeros({2});
  const Tensor b = Tensor::zeros({3});
  const Tensor ones = Tensor::full({2}, 1);
  expect_error(ErrorCode::invalid_argument, "sgd: gradient 1 has shape [2], but its parameter has [3]",
               [&] { sgd(rate, {a, b}, {ones, ones}); });
  expect_error(ErrorCode::invalid_argument, "sgd: 2 parameters expect as many gradients, but there are 1",
               [&] { sgd(rate, {a, b}, {ones}); });
  expect_error(ErrorCode::invalid_argument,
               "sgd: momentum 0.9 needs a velocity for each parameter, but parameter 0 has none",
               [&] { sgd(rate, {a}, {ones}, {}, {.momentum = 0.9}); });
  expect_error(ErrorCode::invalid_argument, "sgd: learning_rate has shape [2], but must have one element",
               [&] { sgd(ones, {a}, {ones}); });
  EXPECT_THROW(sgd(rate, {a, a}, {ones, ones}), Error);
  EXPECT_EQ(a.to_vector(), Floats(2, 0));
}

}  // namespace
}  // namespace ranvier
