#include <algorithm>
#include <cmath>
#include <limits>

#include "core/support.hpp"

namespace ranvier::test {
namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

std::string listing(const nn::Module& module) {
  std::string text;
  for (const auto& [name, tensor] : module.state())
    text += (text.empty() ? "" : " ") + name + to_string(tensor.shape());
  return text;
}

Tensor drawn(const Dims& shape) { return normal(advance_random_state(nn::generator()), {.shape = shape}); }

float distance(const Tensor& found, const Tensor& expected) {
  const NoGradScope scope;
  EXPECT_EQ(found.shape(), expected.shape());
  return (vector_norm(cast(found, DType::f32) - expected) / vector_norm(expected)).item();
}

Tensor flags(std::initializer_list<int> values, const Dims& shape) {
  return cast(Tensor::from_values(values, shape), DType::boolean);
}

TEST(Layers, HavePyTorchsNamesAndShapes) {
  const nn::Sequential net(nn::Conv(4, 6, {3, 5}, {.groups = 2}), nn::BatchNorm(6), Relu{},
                           nn::Sequential(nn::ConvTranspose(6, 4, 3, {.groups = 2}), nn::Prelu()),
                           nn::Linear(2, 3, {.bias = false}), nn::Embedding(7, 2), nn::InstanceNorm(2));
  EXPECT_EQ(listing(net),
            "0.weight[6,2,3,5] 0.bias[6] 1.weight[6] 1.bias[6] 1.running_mean[6] 1.running_var[6] "
            "1.num_batches_tracked[] 3.0.weight[6,2,3] 3.0.bias[4] 3.1.weight[1] 4.weight[3,2] 5.weight[7,2]");
  EXPECT_EQ(listing(nn::Sequential(nn::LayerNorm({2, 3}), nn::RmsNorm(4), nn::GroupNorm(2, 6))),
            "0.weight[2,3] 0.bias[2,3] 1.weight[4] 2.weight[6] 2.bias[6]");
  EXPECT_EQ(listing(nn::Gru(2, 3)), "weight_ih_l0[9,2] weight_hh_l0[9,3] bias_ih_l0[9] bias_hh_l0[9]");
  EXPECT_EQ(listing(nn::Lstm(5, 3, {.layers = 2, .bias = false, .bidirectional = true, .projection = 2})),
            "weight_ih_l0[12,5] weight_hh_l0[12,2] weight_hr_l0[2,3] weight_ih_l0_reverse[12,5] "
            "weight_hh_l0_reverse[12,2] weight_hr_l0_reverse[2,3] weight_ih_l1[12,4] weight_hh_l1[12,2] "
            "weight_hr_l1[2,3] weight_ih_l1_reverse[12,4] weight_hh_l1_reverse[12,2] weight_hr_l1_reverse[2,3]");
  EXPECT_EQ(listing(nn::MultiheadAttention(4, 2)),
            "in_proj_weight[12,4] in_proj_bias[12] out_proj.weight[4,4] out_proj.bias[4]");
  EXPECT_EQ(listing(nn::MultiheadAttention(4, 2, {.bias = false, .key_features = 3})),
            "q_proj_weight[4,4] k_proj_weight[4,3] v_proj_weight[4,4] out_proj.weight[4,4]");
}

TEST(Layers, NameTheArgumentThatIsWrong) {
  EXPECT_TRUE(rejects("Linear: outputs is 0", [] { nn::Linear(3, 0); }));
  EXPECT_TRUE(rejects("Conv: groups is 3, but must divide", [] { nn::Conv(6, 4, 3, {.groups = 3}); }));
  EXPECT_TRUE(rejects("Conv: groups is 0", [] { nn::Conv(6, 4, 3, {.groups = 0}); }));
  EXPECT_TRUE(rejects("Conv: kernel [] must", [] { nn::Conv(6, 4, {}); }));
  EXPECT_TRUE(rejects("Conv: stride [2,2] must have one value", [] { nn::Conv(6, 4, 3, {.stride = {2, 2}}); }));
  EXPECT_TRUE(rejects("Conv: same_padding", [] { nn::Conv(6, 4, 3, {.padding = 1, .same_padding = true}); }));
  EXPECT_TRUE(rejects("Conv: output_padding", [] { nn::Conv(6, 4, 3, {.output_padding = 1}); }));
  EXPECT_TRUE(rejects("ConvTranspose: kernel [3,0]", [] { nn::ConvTranspose(6, 4, {3, 0}); }));
  EXPECT_TRUE(rejects("BatchNorm: momentum is 2", [] { nn::BatchNorm(3, {.momentum = 2}); }));
  EXPECT_TRUE(rejects("LayerNorm: shape [2,0]", [] { nn::LayerNorm({2, 0}); }));
  EXPECT_TRUE(rejects("RmsNorm: epsilon is -1", [] { nn::RmsNorm(2, {.epsilon = -1}); }));
  EXPECT_TRUE(rejects("GroupNorm: groups is 4", [] { nn::GroupNorm(4, 6); }));
  EXPECT_TRUE(rejects("InstanceNorm: channels is -1", [] { nn::InstanceNorm(-1); }));
  EXPECT_TRUE(rejects("Prelu: slope is nan", [] { nn::Prelu(1, not_a_number); }));
  EXPECT_TRUE(rejects("Dropout: probability is nan", [] { nn::Dropout{not_a_number}; }));
  EXPECT_TRUE(rejects("Embedding: padding_index is 5", [] { nn::Embedding(5, 2, {.padding_index = 5}); }));
  EXPECT_TRUE(rejects("Lstm: projection is 3", [] { nn::Lstm(2, 3, {.projection = 3}); }));
  EXPECT_TRUE(rejects("Gru: projection", [] { nn::Gru(2, 3, {.projection = 1}); }));
  EXPECT_TRUE(rejects("Rnn: layers is 0", [] { nn::Rnn(2, 3, {.layers = 0}); }));
  EXPECT_TRUE(rejects("MultiheadAttention: heads is 3", [] { nn::MultiheadAttention(4, 3); }));
  EXPECT_TRUE(rejects("part 1 is the op dropout, which also needs 'state'", [] { nn::Sequential(Relu{}, Dropout{}); }));
  EXPECT_TRUE(rejects("no part 1", [] { nn::Sequential(Relu{})[1]; }));
  EXPECT_TRUE(rejects("precision must be f32 or bf16", [] { nn::Flatten().set_precision(DType::f16); }));
  EXPECT_TRUE(rejects("xavier_normal: weight [3]", [] { nn::init::xavier_normal(Tensor::zeros(3)); }));
}

TEST(Layers, CheckInputsThatNoWeightWouldCatch) {
  const Tensor x = Tensor::zeros({2, 4, 6});
  EXPECT_TRUE(rejects("must end in [5]", [&] { nn::LayerNorm(5, {.affine = false})(x); }));
  EXPECT_TRUE(rejects("must be [N,3,...]", [&] { nn::InstanceNorm(3)(x); }));
  EXPECT_TRUE(rejects("no axes from 2 to 1", [&] { nn::Flatten(2, 1)(x); }));
  EXPECT_TRUE(rejects("must be [1,N,size]", [&] { nn::Gru(6, 3)(x, {Tensor::zeros({2, 4, 3})}); }));
  EXPECT_TRUE(rejects("key_padding_mask [2,4] must be [4,2]",
                      [&] { nn::MultiheadAttention(6, 2)(x, x, x, {.key_padding_mask = Tensor::zeros({2, 4})}); }));
}

TEST(Layers, CanShareAWeight) {
  nn::Sequential net;
  const nn::Embedding& table = net.append(nn::Embedding(3, 2));
  nn::Linear& head = net.append(nn::Linear(2, 3, {.bias = false}));
  EXPECT_TRUE(rejects("must have the type and shape", [&] { head.set_weight(table.weight().transpose()); }));
  head.set_weight(table.weight());
  EXPECT_EQ(listing(net), "0.weight[3,2] 1.weight[3,2]");
  EXPECT_EQ(net.parameters().size(), 1U);
  fill(table.weight().detach(), 1);
  sum(net(Tensor::from_values({0}, 1))).backward();
  EXPECT_EQ(table.weight().grad().to_vector(), (Floats{4, 4, 1, 1, 1, 1}));
}

TEST(Initializers, HaveTheirDeviationsAndBounds) {
  nn::seed(1);
  const Tensor weight = Tensor::empty({200, 25, 2, 2}).set_requires_grad();  // Its fans are 100 and 800.
  const auto expect = [](const Tensor& values, double deviation, bool is_uniform) {
    EXPECT_NEAR(mean(values).item() / deviation, 0, 0.03);
    EXPECT_NEAR(std::sqrt(variance(values).item()) / deviation, 1, 0.02);
    const double largest = abs_max(values).item() / deviation;
    EXPECT_TRUE(is_uniform ? std::abs(largest - std::sqrt(3)) < 0.002 : largest > 3) << largest;
  };
  nn::init::xavier_uniform(weight, 2);
  expect(weight, 2 * std::sqrt(2.0 / 900), true);
  nn::init::xavier_normal(weight);
  expect(weight, std::sqrt(2.0 / 900), false);
  nn::init::kaiming_uniform(weight, {.slope = 0.5});
  expect(weight, std::sqrt(2 / 1.25 / 100), true);
  nn::init::kaiming_normal(weight, {.fan = nn::init::Fan::out});
  expect(weight, std::sqrt(2.0 / 800), false);
  expect(nn::Linear(100, 200).weight(), 1 / std::sqrt(300), true);
  expect(nn::Conv(50, 200, {2, 2}, {.groups = 2}).weight(), 1 / std::sqrt(300), true);
  expect(nn::ConvTranspose(200, 25, {2, 2}).weight(), 1 / std::sqrt(300), true);
  expect(nn::Gru(70, 100).parameters()[0], 1 / std::sqrt(300), true);
  expect(nn::MultiheadAttention(100, 2).parameters()[0], std::sqrt(2.0 / 400), true);
  expect(nn::Embedding(200, 100).weight(), 1, false);
  EXPECT_EQ(nn::Embedding(3, 2, {.padding_index = -1}).weight().select(0, 2).to_vector(), Floats(2, 0));
}

TEST(Initializers, DependOnTheSeedAndNotOnTheLayout) {
  const auto values = [](std::int64_t seed, Layout layout) {
    const Tensor weight = Tensor::empty({3, 4, 2, 2}, DType::f32, layout);
    nn::seed(seed);
    nn::init::kaiming_normal(weight);
    return weight.to_vector();
  };
  EXPECT_EQ(values(1, Layout::contiguous), values(1, Layout::channels_last));
  EXPECT_NE(values(1, Layout::contiguous), values(2, Layout::contiguous));
}

TEST(Initializers, MakeTheShorterSideOrthogonal) {
  nn::seed(0);
  for (const Dims& shape : {Dims{96, 96}, Dims{40, 2, 3}, Dims{5, 4, 3, 3}, Dims{1, 1}}) {
    const Tensor weight = Tensor::empty(shape, DType::f32, Layout::channels_last);
    nn::init::orthogonal(weight, 2);
    Tensor matrix = weight.reshape({shape[0], -1});
    if (matrix.size(0) > matrix.size(1)) matrix = matrix.transpose();
    const Tensor index = counting(matrix.size(0));
    EXPECT_LT(distance(matmul(matrix, matrix.transpose()), cast(index == index.unsqueeze(1), DType::f32) * 4), 1e-6)
        << shape;
  }
}

TEST(BatchNormLayer, RemembersStatisticsInTrainingAlone) {
  nn::BatchNorm norm(1, {.epsilon = 0, .momentum = 0.5});
  const Tensor x = Tensor::from_values({1.F, 7.F}, {2, 1});
  EXPECT_LT(distance(norm(x), Tensor::from_values({-1.F, 1.F}, {2, 1})), 1e-6);
  norm.set_training(false);
  EXPECT_LT(distance(norm(x), (x - 2) * (1 / std::sqrt(9.5))), 1e-6);
  EXPECT_EQ(norm.running_mean().item(), 2);
  EXPECT_EQ(norm.state().back().second.item(), 1);
}

TEST(DropoutLayer, DrawsAfreshInEachRunOfAProgramAndNotInEvaluation) {
  nn::Dropout layer(0.25);
  const Tensor ones = Tensor::full(4000, 1);
  const Program program =
      Graph::trace({{"x", DType::f32, 4000}}, [&](TensorList x) { return std::vector{layer(x[0])}; }).compile();
  nn::seed(3);
  const Floats first = layer(ones).to_vector();
  EXPECT_NEAR(std::ranges::count(first, 0), 1000, 100);
  nn::seed(3);
  EXPECT_EQ(program({ones})[0].to_vector(), first);
  EXPECT_NE(program({ones})[0].to_vector(), first);
  layer.set_training(false);
  EXPECT_EQ(layer(ones).to_vector(), ones.to_vector());
}

/// A dropout so rare that it never happens still takes a module down its other path.
constexpr double never = 1e-12;

/// Checks that `function` and its gradients are the same in training as in evaluation.
void expect_same_in_both_modes(nn::Module& module, const std::function<Tensor()>& function) {
  std::vector<Tensor> results[2];
  for (const bool training : {false, true}) {
    module.set_training(training);
    const Tensor y = function();
    results[training] = gradients({y}, module.parameters(), {noise(y.shape())});
    results[training].push_back(y);
  }
  for (std::size_t i = 0; i < results[0].size(); ++i) EXPECT_LT(distance(results[1][i], results[0][i]), 1e-5) << i;
}

TEST(RecurrentLayer, IsTheSameLayerByLayer) {
  nn::seed(0);
  nn::Lstm lstm(3, 5, {.layers = 3, .batch_first = true, .dropout = never, .bidirectional = true, .projection = 4});
  const Tensor x = drawn({2, 7, 3});
  const nn::RecurrentState state{drawn({6, 2, 4}), drawn({6, 2, 5})};
  expect_same_in_both_modes(lstm, [&] {
    const auto [y, last] = lstm(x, state, Tensor::from_values({7, 4}, 2));
    return concat({y.reshape(-1), last.hidden.reshape(-1), last.cell.reshape(-1)});
  });
}

TEST(RecurrentLayer, DropsBetweenLayersAndNotAfterTheLast) {
  nn::seed(0);
  nn::Gru gru(3, 5, {.layers = 2, .dropout = 1});
  const nn::RecurrentOutput a = gru(drawn({4, 2, 3}), {});
  const nn::RecurrentOutput b = gru(drawn({4, 2, 3}), {});
  EXPECT_EQ(a.output.to_vector(), b.output.to_vector());
  EXPECT_GT(min(abs(a.output)).item(), 0);
  EXPECT_NE(a.state.hidden.select(0, 0).to_vector(), b.state.hidden.select(0, 0).to_vector());
}

TEST(AttentionLayer, IsTheSameTakenApart) {
  nn::seed(0);
  nn::MultiheadAttention layer(6, 2, {.dropout = never, .key_features = 5, .value_features = 7});
  const Tensor query = drawn({3, 2, 6});
  const Tensor key = drawn({4, 2, 5});
  const Tensor value = drawn({4, 2, 7});
  // With `causal`, the second sample's first query sees no key.
  const Tensor padding = flags({0, 0, 0, 1, 1, 0, 0, 0}, {2, 4});
  for (const nn::MultiheadMasks& masks : {nn::MultiheadMasks{}, {.causal = true}, {drawn({4, 3, 4}), padding, true}}) {
    expect_same_in_both_modes(layer, [&] { return layer(query, key, value, masks); });
  }
  nn::MultiheadAttention forgetful(6, 2, {.dropout = 1});
  EXPECT_EQ(abs_max(forgetful(query)).item(), 0);
}

TEST(AttentionLayer, HidesTheKeysThatAreTrue) {
  nn::seed(0);
  nn::MultiheadAttention layer(6, 3, {.batch_first = true});
  const Tensor x = drawn({1, 3, 6});
  const Tensor seen = x.slice(1, 0, 2);
  EXPECT_LT(distance(layer(x, x, x, {.key_padding_mask = flags({0, 0, 1}, {1, 3})}), layer(x, seen, seen)), 1e-6);
  EXPECT_LT(
      distance(layer(x, x, x, {.mask = flags({0, 1, 1, 0, 0, 1, 0, 0, 0}, {3, 3})}), layer(x, x, x, {.causal = true})),
      1e-6);
}

TEST(Layers, TraceSequencesOfAnyLength) {
  nn::Gru gru(4, 6, {.layers = 2, .dropout = never, .bidirectional = true});
  nn::MultiheadAttention attend(12, 2, {.dropout = never});
  const auto function = [&](TensorList in) {
    const Tensor x = gru(in[0]);
    const Tensor y = nn::Flatten(0, 1)(attend(x, x, x, {.mask = in[1], .key_padding_mask = in[2], .causal = true}));
    return gradients({y}, {gru.parameters()[0], attend.parameters()[0]}, {y.detach()});
  };
  const Dims open = Dims::filled(3, open_dim);
  const std::vector<Port> ports{{"x", DType::f32, {open_dim, open_dim, 4}},
                                {"mask", DType::f32, open},
                                {"padding", DType::boolean, {open_dim, open_dim}}};
  for (const bool training : {false, true}) {
    attend.set_training(training);
    const Program program = Graph::trace(ports, function).compile();
    for (const std::int64_t length : {3, 5}) {
      const std::vector inputs{noise({length, 2, 4}), noise({4, length, length}),
                               noise({2, length}) > Tensor::zeros({})};
      for (const int i : {0, 1}) EXPECT_LT(distance(program(inputs)[i], function(inputs)[i]), 1e-5) << length;
    }
  }
}

/// From tokens [N,8] to 4 classes.
nn::Sequential every_layer() {
  nn::seed(0);
  const nn::RecurrentOptions stacked{.layers = 2, .batch_first = true, .dropout = 0.1};
  return nn::Sequential(nn::Embedding(4, 8), nn::Conv(8, 8, 3, {.padding = 1, .bias = false}), nn::BatchNorm(8),
                        nn::Prelu(8), nn::ConvTranspose(8, 8, 2, {.stride = 2}), nn::GroupNorm(2, 8), Relu{},
                        MaxPool{.kernel = 2}, nn::InstanceNorm(8, {.affine = true}), nn::Lstm(8, 16, stacked),
                        nn::LayerNorm(16), nn::Gru(16, 16, stacked), nn::Rnn(16, 16, {.batch_first = true}),
                        nn::RmsNorm(16), nn::MultiheadAttention(16, 2, {.dropout = 0.1, .batch_first = true}),
                        nn::LayerNorm(16), nn::MultiheadAttention(16, 2, {.batch_first = true}), nn::Dropout(0.1),
                        nn::Flatten(), nn::Linear(128, 4));
}

TEST(MixedPrecision, NarrowsEveryActivationAndNothingElse) {
  nn::Sequential net = every_layer();
  net.set_precision(DType::bf16);
  Tensor x = cast((noise({3, 8}) + 1) * 1.9, DType::i64);
  for (std::size_t i = 0; i < net.size(); ++i) {
    x = net[i](x);
    EXPECT_EQ(x.dtype(), DType::bf16) << i;
  }
  sum(x).backward();
  for (const auto& [name, tensor] : net.named_parameters()) EXPECT_EQ(tensor.grad().dtype(), DType::f32) << name;
  for (const auto& [name, tensor] : net.state()) EXPECT_NE(tensor.dtype(), DType::bf16) << name;
}

/// The loss of each step of learning to name the token with which a sequence begins, five times over.
Floats losses_of_training(DType precision, bool compiled, int steps) {
  nn::Sequential net = every_layer();
  net.set_precision(precision);
  nn::Optimizer optimizer(net.parameters(), Adam{}, 0.005, {.schedule = nn::cosine_schedule(80)});
  const auto step = [&](TensorList tokens) {
    const Tensor loss = cross_entropy(cast(net(tokens[0]), DType::f32), tokens[0].select(1, 0));
    loss.backward();
    optimizer.step();
    optimizer.clear_gradients();
    return std::vector{loss};
  };
  const Program program = Graph::trace({{"tokens", DType::i64, {open_dim, 8}}}, step).compile();
  Floats losses;
  for (int i = 0; i < steps; ++i) {
    const Tensor tokens = cast(uniform(random_state(i), {.shape = {32, 8}, .high = 4}), DType::i64);
    copy_into(tokens.slice(1, 1, 5), tokens.slice(1, 0, 1));
    losses.push_back((compiled ? program({tokens}) : step({tokens}))[0].item());
  }
  return losses;
}

TEST(Layers, TrainAlikeEagerlyAndCompiled) {
  const Floats eager = losses_of_training(DType::f32, false, 5);
  const Floats compiled = losses_of_training(DType::f32, true, 5);
  for (std::size_t i = 0; i < eager.size(); ++i) EXPECT_NEAR(compiled[i], eager[i], 1e-4) << i;
}

TEST(MixedPrecision, LearnsAsF32Does) {
  const Floats wide = losses_of_training(DType::f32, true, 80);
  for (const bool compiled : {false, true}) {
    const Floats narrow = losses_of_training(DType::bf16, compiled, 80);
    EXPECT_NE(narrow[0], wide[0]);
    for (std::size_t i = 0; i < 5; ++i) EXPECT_NEAR(narrow[i], wide[i], 0.02) << i;
    // Guessing gives 1.39.
    for (const Floats& losses : {wide, narrow})
      EXPECT_LT(mean(Tensor::from_values(losses, 80).slice(0, 70)).item(), 0.1);
  }
}

}  // namespace
}  // namespace ranvier::test
