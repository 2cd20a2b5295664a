#include <cmath>
#include <limits>
#include <numbers>

#include "graph/model.hpp"

namespace ranvier::test {
namespace {

TEST(Passes, AResidualBlockIsItsConvolutions) {
  const Tensors weights{random({8, 3, 3, 3}), random({8, 8, 3, 3}), random({8, 3, 1, 1})};
  const Tensors norm{random(8), random(8) + 2.0, random(8), random(8)};
  const auto normed = [&](const Tensor& x) { return batch_norm_inference(x, norm[0], norm[1], norm[2], norm[3]); };
  const auto block = [&](const Tensor& x) {
    const Tensor inner = relu(normed(conv(pad(x, {.padding = {1, 1}}), weights[0], norm[0], {.stride = 2})));
    const Tensor sum =
        normed(conv(inner, weights[1], {}, {.padding = 1})) + normed(conv(x, weights[2], {}, {.stride = 2}));
    return mean(relu(sum), {{2, 3}});
  };
  EXPECT_EQ(check({open, 3, open, open}, block, {{2, 3, 9, 12}, {1, 3, 1, 1}}), "conv+relu conv conv+add+relu mean");
}

TEST(Passes, ANormThatMayChangeScalesTheWeightsOrTheResultsWhicheverAreFewer) {
  const auto layer = [](TensorList in) {
    const Tensor y = conv(in[0], in[1], in[2], {.padding = 1});
    return Tensors{relu(batch_norm_inference(y, in[3], in[4], in[5], in[6]))};
  };
  for (const std::int64_t side : {2, 9}) {
    const Tensors inputs{
        random({2, 3, side, side}), random({5, 3, 3, 3}), random(5), random(5), random(5) + 2.0, random(5), random(5)};
    std::vector<Port> ports;
    for (const Tensor& input : inputs) ports.push_back({.shape = input.shape()});
    const std::string steps = check(ports, layer, {inputs});
    EXPECT_TRUE(steps.ends_with(side == 2 ? " conv+multiply+add+relu" : " conv+relu")) << steps;
  }
}

TEST(Passes, ANormGoesIntoANarrowWeightWithoutRoundingIt) {
  const Tensor weight = cast(random({5, 3, 1, 1}), DType::bf16);
  const Tensors norm{random(5), random(5) + 2.0};
  const auto layer = [&](const Tensor& x) { return batch_norm_inference(conv(x, weight), norm[0], norm[1]); };
  EXPECT_EQ(check({open, 3, 4, 4}, layer, {{2, 3, 4, 4}}), "conv");
}

TEST(Passes, FactorsAndTermsPerChannelGoIntoTheLayer) {
  const Tensors parts{random({6, 4}), random(4), random({1, 4}), random({3, 1})};
  EXPECT_EQ(
      check({3, 6}, [&](const Tensor& x) { return (parts[2] * (matmul(x, parts[0]) + parts[1]) - 1.0) * parts[3]; },
            {{3, 6}}),
      "matmul+multiply");
}

TEST(Passes, AScaleAndAResidualPassThePermuteAfterADenseLayer) {
  const Tensors parts{random({4, 4}), random(4), random({4, 1, 1})};
  const auto layer = [&](const Tensor& x) {
    return linear(x.permute({0, 2, 3, 1}), parts[0], parts[1]).permute({0, 3, 1, 2});
  };
  const auto steps = [](const std::function<Tensor(const Tensor&)>& function) {
    return check({open, 4, open, open}, function, {{2, 4, 3, 5}, {1, 4, 4, 4}});
  };
  // The copy makes the output contiguous.
  EXPECT_EQ(steps([&](const Tensor& x) { return x + parts[2] * layer(x); }), "linear+add copy");
  const auto used_twice = [&](const Tensor& x) {
    const Tensor y = layer(x);
    return (y + x) * y;
  };
  EXPECT_EQ(steps(used_twice), "linear add+multiply");
}

TEST(Passes, ShortRunsOfRowsAreJoinedForADenseLayer) {
  const Tensor weight = random({64, 64});
  const auto layer = [&](const Tensor& x) { return linear(x.transpose(0, 1), weight); };
  EXPECT_EQ(check({open, open, 64}, layer, {{3, 70, 64}}), "copy linear");
  EXPECT_EQ(check({open, open, 64}, layer, {{70, 3, 64}, {1, 3, 64}}), "linear");
  const auto changing = [](TensorList in) { return Tensors{linear(in[0].transpose(0, 1), in[1])}; };
  EXPECT_EQ(check({{.shape = {70, 2, 80}}, {.shape = {80, 80}}}, changing, {{random({70, 2, 80}), random({80, 80})}}),
            "copy linear");
}

TEST(Passes, AnEpilogueThatTurnsOutToBroadcastRunsOnItsOwn) {
  const Tensor weight = random({4, 4});
  const auto function = [&](TensorList in) { return Tensors{tanh(relu(matmul(in[0], weight)) + in[1]) * in[0]}; };
  const std::vector<Port> ports{{.shape = {open, 4}}, {.shape = {open, 4}}};
  EXPECT_EQ(check(ports, function, {{random({3, 4}), random({1, 4})}}), "matmul+relu+add+tanh+multiply");
  EXPECT_EQ(check(ports, function, {{random({1, 4}), random({3, 4})}}), "matmul+relu add+tanh+multiply");
}

TEST(Passes, ElementWiseChainsMakeOnePass) {
  EXPECT_EQ(check({open, 5}, [](const Tensor& x) { return x * sigmoid(exp(x) - x) + 3.0; }, {{7, 5}}),
            "exp+subtract+sigmoid+multiply+scale");
  EXPECT_EQ(check({open, 5}, [](const Tensor& x) { return x - exp(x); }, {{7, 5}}), "exp subtract");
}

TEST(Passes, ConstantsAndDuplicatesAreComputedOnce) {
  const Tensor table = random({5, 3});
  EXPECT_EQ(
      check({open, 15}, [&](const Tensor& x) { return softmax(x) * softmax(x) + exp(table).transpose().reshape(15); },
            {{2, 15}}),
      "softmax multiply+add");
}

TEST(Passes, SpeltOutActivationsAreRecognised) {
  const auto steps = [](const std::function<Tensor(const Tensor&)>& function) { return check({open}, function, {50}); };
  const auto erf_gate = [](const Tensor& x) { return erf(x / number(std::numbers::sqrt2)) + number(1); };
  EXPECT_EQ(steps([&](const Tensor& x) { return x * erf_gate(x) * number(0.5); }), "gelu");
  EXPECT_EQ(steps([&](const Tensor& x) { return (0.5 * x) * erf_gate(x); }), "gelu");
  EXPECT_EQ(steps([&](const Tensor& x) { return x * (erf_gate(x) * 0.5) * x; }), "gelu+multiply");
  EXPECT_EQ(steps([](const Tensor& x) { return 0.5 * x * (1.0 + tanh(0.7978845608 * (x + 0.044715 * pow(x, 3)))); }),
            "gelu");
  EXPECT_EQ(steps([](const Tensor& x) { return 0.5 * x * (1.0 + tanh(x * 0.7978845608 * (1.0 + 0.044715 * x * x))); }),
            "gelu");
  EXPECT_EQ(steps([](const Tensor& x) { return x * sigmoid(1.702 * x); }), "swish");
  EXPECT_EQ(steps([](const Tensor& x) { return hard_sigmoid(x, {0.9, 0.4}) * x; }), "hard_swish");
  EXPECT_EQ(steps([](const Tensor& x) { return x * clip(x * 5.0 + number(3), {0, 6}) / number(6); }), "hard_swish");
  EXPECT_EQ(steps([](const Tensor& x) { return x * tanh(softplus(x)); }), "mish");
  EXPECT_EQ(steps([](const Tensor& x) { return x * (erf(x * 0.707) + 1.0) * 0.5; }), "scale+erf+scale+multiply+scale");
}

TEST(Passes, SpeltOutNormsAreRecognised) {
  const Tensors parameters{random(6), random({1, 6}), random({4, 1})};
  const auto centred = [](const Tensor& x, int axis) { return x - mean(x, {axis, true}); };
  const auto layer = [&](const Tensor& x, int axis) {
    return centred(x, axis) / sqrt(mean(pow(centred(x, axis), 2), {axis, true}) + number(1e-3));
  };
  const auto steps = [](const std::function<Tensor(const Tensor&)>& function) {
    return check({open, 4, 6}, function, {{2, 4, 6}});
  };
  EXPECT_EQ(steps([&](const Tensor& x) { return layer(x, -1) * parameters[0] + parameters[1]; }), "layer_norm");
  EXPECT_EQ(steps([&](const Tensor& x) { return parameters[2] * layer(x, 1); }), "layer_norm");
  EXPECT_EQ(steps([&](const Tensor& x) { return parameters[2] * layer(x, 2); }), "layer_norm multiply");
  EXPECT_EQ(
      steps([&](const Tensor& x) { return parameters[0] * (x * (number(1) / sqrt(mean(x * x, {-1, true}) + 1e-2))); }),
      "rms_norm");
  EXPECT_EQ(steps([&](const Tensor& x) { return centred(x, 1) * rsqrt(mean(square(centred(x, 1)), {2, true})); }),
            "mean subtract rms_norm");
}

TEST(Passes, SpeltOutAttentionIsRecognised) {
  const Tensor lower = greater_equal(counting({9, 1}), counting({1, 9}));
  const auto heads = [](const Tensor& x) { return x.reshape({x.size(0), x.size(1), 2, 4}).transpose(1, 2); };
  const auto function = [&](TensorList in) {
    const Tensor& x = in[0];
    const Tensor scores = matmul(heads(x) * 0.5, heads(x).transpose()) / number(2);
    const Tensor seen = lower.slice(0, 0, x.size(1)).slice(1, 0, x.size(1));
    const Tensor masked =
        where(seen, scores, number(std::numeric_limits<float>::lowest())) + in[1].unsqueeze(1).unsqueeze(1);
    return Tensors{matmul(softmax(masked), heads(x)).transpose(1, 2).reshape(x.shape())};
  };
  const Tensor padded = random({2, 5});
  fill(padded.slice(1, 0, 2), std::numeric_limits<float>::lowest());
  EXPECT_EQ(
      check({{.shape = {open, open, 8}}, {.shape = {open, open}}}, function,
            {{random({2, 5, 8}), random({2, 5})}, {random({2, 5, 8}), padded}, {random({3, 9, 8}), random({1, 1})}}),
      "where add attention");
  EXPECT_EQ(
      check({3, open, 4}, [](const Tensor& x) { return matmul(softmax(matmul(x, x.transpose())), x.select(0, 1)); },
            {{3, 6, 4}}),
      "attention");
  EXPECT_EQ(check({3, open, 4}, [](const Tensor& x) { return matmul(softmax(matmul(x, x.transpose()), {1}), x); },
                  {{3, 6, 4}}),
            "matmul softmax matmul");
}

TEST(Passes, ReshapesAroundADenseLayerDoNotPartItFromItsEpilogue) {
  const Tensor weight = random({6, 6});
  EXPECT_EQ(
      check({open, open, 6}, [&](const Tensor& x) { return x + linear(x.reshape({-1, 6}), weight).reshape(x.shape()); },
            {{2, 3, 6}}),
      "linear+add");
}

TEST(Passes, ConcatAndSliceMakeNoCopies) {
  const Tensors weights{random({4, 3, 1, 1}), random({5, 4, 3, 3}), random({6, 9, 1, 1})};
  const auto dense_block = [&](const Tensor& x) {
    const Tensor a = conv(x, weights[0]);
    const Tensor both = concat({a, conv(a, weights[1], {}, {.padding = 1})}, {1});
    const Tensors parts = split(conv(both, weights[2]), {.axis = 1, .parts = 3});
    return slice(parts[0] - parts[2], {.axes = 2, .starts = 1});
  };
  EXPECT_EQ(check({open, 3, open, 4}, dense_block, {{2, 3, 5, 4}, {1, 3, 1, 4}}), "conv conv conv subtract copy");
  EXPECT_EQ(check({open, 3}, [](const Tensor& x) { return concat({exp(x), x, exp(x)}, {1}); }, {{4, 3}, {0, 3}}),
            "exp copy copy");
}

/// On a grid that is coarse enough for no result to fall near a tie.
Tensor through_8_bits(const Tensor& x, const Tensor& scale, std::int64_t zero_point, DType dtype,
                      std::int64_t axis = 1) {
  const Quantization steps{scale, Tensor::full(scale.shape(), static_cast<double>(zero_point), dtype)};
  return dequantize(quantize(x, steps, {.axis = axis}), steps, {.axis = axis});
}

TEST(Passes, QuantizePairsBecomeIntegerOps) {
  const Tensors weights{random({4, 4, 3, 3}), random(4), random({5, 4})};
  const Tensor per_channel = random(4) * 0.001 + 0.01;
  const auto activations = [](const Tensor& x, double scale) {
    return through_8_bits(x, number(scale), 100, DType::u8);
  };
  const auto network = [&](const Tensor& input) {
    const Tensor x = activations(input, 0.01);
    const Tensor y = activations(
        relu(conv(x, through_8_bits(weights[0], per_channel, 0, DType::i8, 0), weights[1], {.padding = 1})), 0.043);
    const Tensor pooled = activations(max_pool(activations(x + y, 0.0571), {.kernel = 2}), 0.0571);
    const Tensor features = activations(activations(adaptive_avg_pool(pooled), 0.0313).reshape({1, 4}), 0.0313);
    return linear(features, through_8_bits(weights[2], number(0.01), 0, DType::i8));
  };
  EXPECT_EQ(check({1, 4, open, open}, network, {{1, 4, 6, 6}}),
            "quantize quantized_conv quantized_add max_pool quantized_adaptive_avg_pool quantized_matmul");
  EXPECT_EQ(check({open, 5},
                  [&](const Tensor& x) { return matmul(x, through_8_bits(weights[2], per_channel, 3, DType::i8)); },
                  {{2, 5}}),
            "weight_only_linear");
}

TEST(Passes, DynamicQuantisationScalesInsideTheProduct) {
  const Tensor weight = quantize(random({6, 4}), {number(0.01)}, {DType::i8});
  const Tensors floats{random(4) + 2.0, random(4)};
  const auto layer = [&](const Tensor& x) {
    const auto [values, steps] = quantize_dynamic(x);
    const Tensor sums = quantized_matmul(values, {.zero_point = steps.zero_point}, weight, {}, {}, {}, {DType::i32});
    return cast(sums, DType::f32) * (steps.scale * floats[0]) + floats[1];
  };
  EXPECT_EQ(check({open, 6}, layer, {{3, 6}}), "quantize_dynamic quantized_matmul+add");
}

TEST(Passes, AnUnknownPassIsNamed) {
  const Graph graph = Graph::trace({}, [](TensorList) { return Tensors{}; });
  EXPECT_TRUE(rejects("no pass 'fuse'; there are avoid_copies, ", [&] { graph.compile({}, {{"fuse"}}); }));
}

}  // namespace
}  // namespace ranvier::test
