#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "ops/expectations.hpp"

namespace ranvier::expectations {
namespace {

using enum RecurrentDirection;

Tensor small_values(const Dims& shape, std::uint64_t seed) {
  detail::Random random(seed);
  std::vector<float> values(static_cast<std::size_t>(detail::element_count(shape)));
  for (float& value : values) value = static_cast<float>(random.real(-0.3, 0.3));
  return Tensor::from_values(values, shape);
}

/// Those of one layer without biases.
std::vector<Tensor> weights_for(std::int64_t gates, std::int64_t input, std::int64_t hidden, std::uint64_t directions) {
  std::vector<Tensor> weights;
  for (std::uint64_t side = 0; side < directions; ++side) {
    weights.push_back(small_values({gates * hidden, input}, 10 + side));
    weights.push_back(small_values({gates * hidden, hidden}, 20 + side));
  }
  return weights;
}

void expect_same_values(const Tensor& found, const Tensor& expected) {
  ASSERT_EQ(found.shape(), expected.shape());
  const std::vector<float> a = found.to_vector();
  const std::vector<float> b = expected.to_vector();
  for (std::size_t i = 0; i < a.size(); ++i) ASSERT_NEAR(a[i], b[i], 1e-6) << i;
}

void expect_only_zeros(const Tensor& tensor) {
  for (const float value : tensor.to_vector()) ASSERT_EQ(value, 0);
}

TEST(Recurrent, AShortSampleHasAZeroTailAndItsReversePassStartsAtItsOwnEnd) {
  on_every_isa([] {
    const std::vector<std::int64_t> lengths{3, 5, 0, 1};
    const std::vector<Tensor> weights = weights_for(3, 4, 19, 2);
    const Tensor x = small_values({5, 4, 4}, 1);
    const Tensor initial = small_values({2, 4, 19}, 2);
    const Gru options{.direction = bidirectional, .bias = false, .training = true};
    const RecurrentResult all = gru(x, weights, initial, Tensor::from_values(lengths, {4}), {}, options);
    for (std::int64_t n = 0; n < 4; ++n) {
      const std::int64_t length = lengths[static_cast<std::size_t>(n)];
      const auto sample = [&](const Tensor& tensor) { return tensor.slice(-2, n, n + 1); };
      const RecurrentResult alone = gru(sample(x).slice(0, 0, length), weights, sample(initial), {}, {}, options);
      expect_same_values(sample(all.output).slice(0, 0, length), alone.output);
      expect_same_values(sample(all.final_hidden), alone.final_hidden);
      expect_only_zeros(sample(all.output).slice(0, length));
      expect_only_zeros(sample(all.saved).slice(1, length));
    }
  });
}

TEST(Recurrent, StepsBeyondALengthAreNeverRead) {
  on_every_isa([] {
    const std::vector<Tensor> weights = weights_for(3, 2, 5, 2);
    const Tensor lengths = Tensor::from_values<std::int32_t>({2, 3}, {2});
    const Gru options{.direction = bidirectional, .bias = false, .training = true, .linear_before_reset = false};
    const auto gradients_with = [&](float padding) {
      const auto padded = [&](const Dims& shape) {
        Tensor tensor = small_values(shape, 3);
        const Tensor tail = tensor.select(0, 2).select(0, 0);
        call(Copy{}, {Tensor::full(tail.shape(), padding)}, {tail});
        return tensor;
      };
      const Tensor x = padded({3, 2, 2});
      const Tensor attention = padded({3, 2});
      const Tensor saved = gru(x, weights, {}, lengths, attention, options).saved;
      return gru_backward(padded({3, 2, 10}), {}, saved, x, weights, {}, lengths, attention, options);
    };
    const RecurrentGradients clean = gradients_with(0);
    const RecurrentGradients spoiled = gradients_with(not_a_number);
    EXPECT_EQ(spoiled.input.to_vector(), clean.input.to_vector());
    EXPECT_EQ(spoiled.attention.to_vector(), clean.attention.to_vector());
    for (std::size_t i = 0; i < weights.size(); ++i) {
      EXPECT_EQ(spoiled.parameters[i].to_vector(), clean.parameters[i].to_vector());
    }
    expect_only_zeros(spoiled.input.select(0, 2).select(0, 0));
  });
}

TEST(Recurrent, ASequenceCanBeFedInPiecesThroughItsState) {
  on_every_isa([] {
    const std::vector<Tensor> weights = weights_for(4, 3, 20, 1);
    const Tensor x = small_values({7, 2, 3}, 1);
    const RecurrentResult whole = lstm(x, weights, {}, {}, {}, {.bias = false});
    RecurrentResult piece;
    for (int t = 0; t < 7; ++t) {
      piece = lstm(x.slice(0, t, t + 1), weights, piece.final_hidden, piece.final_cell, {}, {.bias = false});
      expect_same_values(piece.output, whole.output.slice(0, t, t + 1));
    }
    expect_same_values(piece.final_cell, whole.final_cell);
    EXPECT_FALSE(whole.saved.defined());
  });
}

TEST(Recurrent, ABatchFirstInputGivesABatchFirstOutput) {
  const Tensor x = small_values({2, 7, 3}, 1).transpose(0, 1);
  const Tensor y = rnn(x, weights_for(1, 3, 5, 1), {}, {}, {.bias = false}).output;
  EXPECT_TRUE(y.transpose(0, 1).has_layout(Layout::contiguous));
}

TEST(Recurrent, LargeSumsSaturateTheGatesAndANanSpoilsOnlyItsSample) {
  on_every_isa([] {
    const std::vector<Tensor> weights{Tensor::full({4, 1}, 1), Tensor::zeros({4, 1})};
    const Tensor x = Tensor::from_values({1e30F, -1e30F, not_a_number}, {1, 3, 1});
    const std::vector<float> y = lstm(x, weights, {}, {}, {}, {.bias = false}).output.to_vector();
    EXPECT_NEAR(y[0], std::tanh(1.0), 1e-6);
    EXPECT_EQ(y[1], 0);
    EXPECT_TRUE(std::isnan(y[2]));
    const Rnn rectifying{.bias = false, .nonlinearity = RnnNonlinearity::relu};
    const std::vector<Tensor> one_gate{weights[0].slice(0, 0, 1), weights[1].slice(0, 0, 1)};
    EXPECT_TRUE(std::isnan(rnn(x, one_gate, {}, {}, rectifying).output.to_vector()[2]));
  });
}

TEST(Recurrent, APrimitivePacksItsListOfConstantsOnceForAllSizes) {
  const Engine engine = Engine::cpu({.strict = true});
  const std::vector<Tensor> weights = weights_for(4, 64, 64, 1);
  const Lstm options{.bias = false};
  const Primitive layer(engine, options, {.constants = {{}, {}, {}, weights[0], weights[1]}});
  layer.prepare({{DType::f32, {3, 2, 64}}});
  const auto packed = engine.memory_usage().in_use;
  for (const std::int64_t batch : {1, 5}) {
    const Tensor x = small_values({4, batch, 64}, 1);
    expect_same_values(layer({x})[0], lstm(x, weights, {}, {}, {}, options).output);
  }
  EXPECT_EQ(engine.memory_usage().in_use, packed);
}

TEST(Recurrent, WeightsLargerThanTheCacheAndLargeBatchesConform) {
  const std::string weights = "/f32:1200x9,range=-0.3:0.3/f32:1200x300,range=-0.05:0.05";
  expect_conforms("lstm,bias=false,training=true/f32:3x50x9/none/none/i32:50,range=0:3" + weights);
  expect_conforms("lstm,bias=false/f32:3x2x9/none/none/none" + weights);
  expect_conforms(
      "lstm_backward,bias=false/f32:3x50x300/none/none/f32:1x3x50x1800,range=0:1/f32:3x50x9/none/none/"
      "i32:50,range=0:3" +
      weights);
}

TEST(Recurrent, SavedValuesTooLargeForTheCacheAreTheSameAtAnyAlignment) {
  const std::vector<Tensor> weights = weights_for(4, 2, 32, 1);
  const Tensor x = small_values({120, 100, 2}, 1);
  const StreamScope scope(Stream::default_for(Engine::cpu({.threads = 2, .strict = true})));
  const Lstm options{.bias = false, .training = true};
  const Tensor shifted = Tensor::empty({1, 120, 100, 193}).slice(3, 1);
  call(options, {x, {}, {}, {}, weights[0], weights[1]}, {{}, {}, {}, shifted});
  EXPECT_TRUE(lstm(x, weights, {}, {}, {}, options).saved.to_vector() == shifted.to_vector());
}

TEST(Recurrent, ALengthOutOfRangeIsAnErrorBeforeAnythingIsWritten) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const StreamScope scope(
        Stream::default_for(Engine::cpu({.strict = false, .log = [](LogLevel, std::string_view) {}})));
    const Tensor weight = Tensor::zeros({2, 2}, dtype);
    const Tensor y = Tensor::full({4, 3, 2}, 7, dtype);
    for (const std::int64_t length : {5, -1}) {
      const std::string words = "rnn: lengths[2] is " + std::to_string(length) + ", but must be from 0 to 4";
      expect_error(ErrorCode::invalid_data, words, [&] {
        const Tensor lengths = Tensor::from_values<std::int64_t>({4, 0, length}, {3});
        call(Rnn{.bias = false}, {Tensor::zeros({4, 3, 2}, dtype), {}, lengths, weight, weight}, {y});
      });
    }
    EXPECT_EQ(y.to_vector(), std::vector<float>(24, 7));
  }
}

TEST(Recurrent, ErrorsNameTheArgument) {
  const Tensor x = Tensor::zeros({4, 3, 2});
  const std::vector<Tensor> weights = weights_for(4, 2, 5, 2);
  const Lstm both{.direction = bidirectional, .bias = false};
  const auto with = [&](std::size_t place, const Tensor& tensor) {
    std::vector<Tensor> changed = weights;
    changed[place] = tensor;
    lstm(x, changed, {}, {}, {}, both);
  };
  constexpr ErrorCode argument = ErrorCode::invalid_argument;
  expect_error(argument, "lstm: input [3,2] must have three axes", [&] { lstm(x.select(0, 0), weights); });
  expect_error(argument, "layers is 0, but must be at least 1", [&] { lstm(x, weights, {}, {}, {}, {.layers = 0}); });
  expect_error(argument,
               "parameters has 4 tensors, but must have 8: (weight_input, weight_hidden, bias_input, bias_hidden)",
               [&] { lstm(x, weights, {}, {}, {}, {.layers = 2}); });
  expect_error(argument, "parameters[2], the reverse weight_input of layer 0, has shape [20,3], but must have [20,2]",
               [&] { with(2, Tensor::zeros({20, 3})); });
  expect_error(argument, "parameters[0], the weight_input of layer 0, is required", [&] { with(0, {}); });
  expect_error(argument, "has shape [21,5], but must be a matrix that is not empty, with 4 rows for each hidden unit",
               [&] { with(1, Tensor::zeros({21, 5})); });
  expect_error(ErrorCode::invalid_type, "is f64, but must be f32 like input",
               [&] { with(3, Tensor::zeros({20, 5}, DType::f64)); });
  expect_error(argument, "initial_cell has shape [1,3,5], but must have [2,3,5]",
               [&] { lstm(x, weights, {}, Tensor::zeros({1, 3, 5}), {}, both); });
  expect_error(ErrorCode::invalid_type, "lengths [3] is f32, but must be i32 or i64",
               [&] { lstm(x, weights, {}, {}, Tensor::zeros({3}), both); });
  expect_error(argument, "lstm_backward: saved has shape [4,3,2], but must have [2,4,3,30]",
               [&] { lstm_backward({}, {}, {}, x, x, weights, {}, {}, {}, both); });
}

}  // namespace
}  // namespace ranvier::expectations
