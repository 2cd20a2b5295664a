#include <cmath>
#include <cstdint>
#include <vector>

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

TEST(Optimizers, ManyTasksConform) {
  expect_conforms(
      "adam,amsgrad=true,weight_decay=0.1/f32:,range=0.1:0.2/i64:,range=1:9/f32:300x170/f32:300x170,strides=1x300/"
      "f32:300x170/f32:300x170,range=0.1:1,strides=1x301/f32:300x170,range=0.1:1,strides=-170x1");
  expect_conforms("clip_by_global_norm/f32:300x170/f32:7,strides=2/f32:200x170,strides=1x201");
  expect_conforms("sparse_sgd/f32:/f32:70000x3/i32:5000,range=0:69999/f32:5000x3");
  expect_conforms(
      "sparse_adagrad/f32:/none/f32:40x70/i64:3000,range=0:39/f32:3000x70,strides=1x3000/f32:40x70,range=1:2");
}

TEST(Optimizers, FindAnOverlapAmongManyTensors) {
  constexpr int count = 12;
  const Tensor rate = Tensor::full({}, 1);
  const Tensor memory = Tensor::zeros({count, 2, 4});
  const std::vector<Tensor> ones(count, Tensor::full({4}, 1));
  std::vector<Tensor> apart;
  std::vector<Tensor> interleaved;
  for (int i = count - 1; i >= 0; --i) {
    apart.push_back(memory.select(0, i).select(0, 0));
    interleaved.push_back(memory.view({4, 2 * count}).select(1, i));
  }
  EXPECT_NO_THROW(sgd(rate, apart, ones));
  EXPECT_NO_THROW(sgd(rate, interleaved, ones));
  for (const int offset : {5 * 8 - 3, 5 * 8, 5 * 8 + 3}) {
    std::vector<Tensor> gradients = ones;
    std::vector<Tensor> parameters = apart;
    gradients[0] = parameters[0] = memory.as_strided({4}, {1}, offset);
    expect_error(ErrorCode::invalid_argument, "parameters overlaps parameters", [&] { sgd(rate, parameters, ones); });
    expect_error(ErrorCode::invalid_argument, "parameters overlaps gradients", [&] { sgd(rate, apart, gradients); });
  }
}

TEST(Optimizers, ErrorsNameTheCause) {
  const Tensor rate = Tensor::full({}, 1);
  const Tensor step = Tensor::full({}, 1, DType::i64);
  const auto zeros = [] { return Tensor::zeros({2}); };
  const auto expect_wrong = [](const std::string& words, const std::function<void()>& action) {
    expect_error(ErrorCode::invalid_argument, words, action);
  };
  expect_wrong("sgd: nesterov needs a momentum above 0 and no dampening, but they are 0 and 0",
               [&] { sgd(rate, {zeros()}, {zeros()}, {}, {.nesterov = true}); });
  expect_wrong("adam: beta2 must be at least 0 and below 1, but is 1",
               [&] { adam(rate, step, {zeros()}, {zeros()}, {zeros()}, {zeros()}, {}, {.beta2 = 1}); });
  expect_wrong("adamw: amsgrad is true, but parameter 0 has no largest square",
               [&] { adamw(rate, step, {zeros()}, {zeros()}, {zeros()}, {zeros()}, {}, {.amsgrad = true}); });
  expect_wrong("adam: 1 parameters expect as many squares, but there are 0",
               [&] { adam(rate, step, {zeros()}, {zeros()}, {zeros()}, {}); });
  expect_wrong("rmsprop: centered is false, but parameter 0 has its average",
               [&] { rmsprop(rate, {zeros()}, {zeros()}, {zeros()}, {}, {zeros()}); });
  expect_wrong("adagrad: learning_rate_decay 0.5 needs step, but it is absent",
               [&] { adagrad(rate, {}, {zeros()}, {zeros()}, {zeros()}, {.learning_rate_decay = 0.5}); });
  expect_wrong("sparse_sgd: rows has shape [3,2], but must have [1,2]",
               [&] { sparse_sgd(rate, Tensor::zeros({3, 2}), step.unsqueeze(0), Tensor::zeros({3, 2})); });
  expect_wrong("clip_by_global_norm: order must be 1, 2 or infinity, but is 3",
               [&] { clip_by_global_norm({zeros()}, {.order = 3}); });
}

TEST(Adam, ReadsTheStepAtEachRunAndRefusesStepZero) {
  on_every_isa([] {
    const Tensor rate = Tensor::full({}, 0.5);
    const Tensor step = Tensor::zeros({}, DType::i32);
    const std::vector<Tensor> inputs{
        rate, step, Tensor::zeros({19}), Tensor::full({19}, -3), Tensor::zeros({19}), Tensor::zeros({19}), {}};
    const Primitive update(Stream::current().engine(), Adam{});
    expect_error(ErrorCode::invalid_data, "adam: step is 0, but must be at least 1", [&] { update(inputs); });
    // With its bias corrected, each step along a steady gradient is as long as the learning rate.
    for (int number = 1; number <= 4; ++number) {
      *step.data<std::int32_t>() = number;
      update(inputs);
    }
    for (const float value : inputs[2].to_vector()) EXPECT_NEAR(value, 2, 1e-6);
  });
}

TEST(RmsProp, ASteadyGradientInventsNoNanWhenCentered) {
  on_every_isa([] {
    Floats values;
    for (int i = 1; i <= 40; ++i) values.push_back(0.37F * static_cast<float>(i));
    const Tensor parameter = Tensor::zeros({40});
    rmsprop(Tensor::full({}, 1), {parameter}, {Tensor::from_values(values, {40})}, {Tensor::zeros({40})}, {},
            {Tensor::zeros({40})}, {.alpha = 0, .centered = true});
    for (const float value : parameter.to_vector()) EXPECT_LT(value, 0);
  });
}

TEST(SparseSteps, SumARowThatIsNamedManyTimesAndTouchNoOther) {
  on_every_isa([] {
    constexpr int count = 200000;
    const Tensor indices = Tensor::full({1}, 1, DType::i64).broadcast_to({count});
    const Tensor rows = Tensor::full({3}, 0.48).broadcast_to({count, 3});
    const Tensor parameter = Tensor::zeros({3, 3});
    const Tensor square = Tensor::zeros({3, 3});
    // Without epsilon, a row that was touched with a gradient of 0 would be NaN.
    sparse_adagrad(Tensor::full({}, 2), {}, parameter, indices, rows, square, {.epsilon = 0});
    EXPECT_EQ(parameter.to_vector(), (Floats{0, 0, 0, -2, -2, -2, 0, 0, 0}));
    EXPECT_NEAR(std::sqrt(square.to_vector()[4]) / count, 0.48, 1e-6);
  });
}

TEST(SparseSteps, RoundStochasticallyWithTheBitsOfADenseStep) {
  on_every_isa([] {
    const Tensor rate = Tensor::full({}, 0x1p-9);
    const Tensor indices = Tensor::from_values<std::int32_t>({4, 1, 3, 1}, {4});
    const Tensor times_named = Tensor::from_values<float>({0, 2, 0, 1, 1}, {5, 1});
    for (const DType dtype : {DType::bf16, DType::f16}) {
      // Rows that start inside a block of random bits, and rows of several blocks of columns.
      for (const std::int64_t columns : {3, 21, 128, 2051}) {
        const Tensor dense = Tensor::full({5, columns}, 8, dtype);
        sgd(rate, {dense}, {times_named.broadcast_to(dense.shape())}, {}, {}, {}, random_state(3));
        for (const Tensor& sparse :
             {Tensor::full({5, columns}, 8, dtype), Tensor::full({columns, 5}, 8, dtype).transpose()}) {
          sparse_sgd(rate, sparse, indices, Tensor::full({4, columns}, 1), {}, {}, random_state(3));
          EXPECT_EQ(sparse.to_vector(), dense.to_vector()) << to_string(sparse.spec());
        }
      }
    }
  });
}

TEST(SparseSteps, AnIndexOutOfRangeIsNamedAndNothingChanges) {
  const StreamScope scope(
      Stream::default_for(Engine::cpu({.strict = false, .log = [](LogLevel, std::string_view) {}})));
  for (const DType dtype : {DType::f32, DType::f64}) {  // The kernel and the reference.
    for (const std::int64_t index : {std::int64_t{3}, std::int64_t{-1}, std::int64_t{1} << 32}) {
      const Tensor parameter = Tensor::zeros({3, 2}, dtype);
      const Tensor indices = Tensor::from_values<std::int64_t>({0, index}, {2});
      expect_error(ErrorCode::invalid_data,
                   "sparse_sgd: indices[1] is " + std::to_string(index) + ", but must be a row from 0 to 2",
                   [&] { sparse_sgd(Tensor::full({}, 1), parameter, indices, Tensor::full({2, 2}, 1, dtype)); });
      EXPECT_EQ(parameter.to_vector(), Floats(6, 0));
    }
  }
}

TEST(ClipByGlobalNorm, SurvivesSquaresBeyondTheRangeOfFloats) {
  on_every_isa([] {
    const Tensor huge = Tensor::full({100}, 3e38);
    EXPECT_EQ(clip_by_global_norm({huge}, {.max_norm = 1e-3}).item(), infinity);
    for (const float value : huge.to_vector()) EXPECT_FLOAT_EQ(value, 1e-4F);
    const Tensor tiny = Tensor::full({100}, 1e-30);
    EXPECT_FLOAT_EQ(clip_by_global_norm({tiny}).item(), 1e-29F);
    EXPECT_EQ(tiny.to_vector(), Floats(100, 1e-30F));
    EXPECT_EQ(clip_by_global_norm({}).item(), 0);
  });
}

TEST(ClipByGlobalNorm, ANanIsNeverLost) {
  on_every_isa([] {
    for (const double order : {1.0, 2.0, double{infinity}}) {
      for (const int place : {0, 40, 99}) {
        const Tensor gradient = Tensor::full({100}, 1);
        const Tensor other = Tensor::full({1}, 2);
        gradient.data<float>()[place] = not_a_number;
        EXPECT_TRUE(std::isnan(clip_by_global_norm({gradient, other}, {.order = order}).item()));
        EXPECT_TRUE(std::isnan(other.item()));
      }
    }
  });
}

}  // namespace
}  // namespace ranvier
