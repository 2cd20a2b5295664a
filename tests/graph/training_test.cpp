#include "graph/model.hpp"

namespace ranvier::test {
namespace {

using Forward = std::function<Tensor(const Tensor& images, TensorList parameters, TensorList buffers)>;

Tensors copies_of(const Tensors& tensors, bool trained) {
  Tensors copies;
  for (const Tensor& tensor : tensors) copies.push_back(copy(tensor).set_requires_grad(trained));
  return copies;
}

/// Checks that two compiled steps leave what two eager ones do, with all passes and without each that knows of
/// training. Returns the ops of a step that contain `word`.
std::string check_steps(const Forward& network, const Tensor& images, const Tensors& parameters, const Tensors& buffers,
                        std::string_view word) {
  const Tensor rate = Tensor::full(1, 0.05);
  const auto train = [&](const std::optional<CompileOptions>& options, std::string& steps) {
    Tensors state = copies_of(parameters, true);
    const Tensors statistics = copies_of(buffers, false);
    const Function step = [&](TensorList in) {
      const Tensor loss = mean(square(network(in[0], state, statistics) - 0.3));
      const Tensors found = gradients({loss}, state);
      const NoGradScope scope;
      sgd(rate, state, found);
      return found;
    };
    Tensors results;
    if (options) {
      Dims shape = images.shape();
      shape[0] = open_dim;
      const Program program = Graph::trace({{.shape = shape}}, step).compile(Engine::cpu({.strict = true}), *options);
      steps = steps_of(program, {images});
      results = program({images});
    } else {
      step({images});
      results = step({images});
    }
    results.insert(results.end(), state.begin(), state.end());
    results.insert(results.end(), statistics.begin(), statistics.end());
    return results;
  };

  std::string steps;
  const Tensors expected = train(std::nullopt, steps);
  for (const CompileOptions& options : {CompileOptions{{"fuse_batch_norms"}}, {{"fuse_epilogues"}}, {}}) {
    const Tensors found = train(options, steps);
    for (std::size_t i = 0; i < found.size(); ++i)
      EXPECT_TRUE(near(found[i], expected[i])) << "tensor " << i << " of " << steps;
  }
  std::string chosen;
  for (std::size_t begin = 0, end = 0; begin < steps.size(); begin = end + 1) {
    end = std::min(steps.find(' ', begin), steps.size());
    const std::string step = steps.substr(begin, end - begin);
    if (step.find(word) != std::string::npos) chosen += (chosen.empty() ? "" : " ") + step;
  }
  return chosen;
}

/// A convolution and a batch norm, by three parameters and two buffers.
Tensor layer(const Tensor& x, TensorList parameters, TensorList buffers, std::size_t number) {
  const TensorList p = parameters.subspan(3 * number);
  const TensorList b = buffers.subspan(2 * number);
  return batch_norm_training(conv(x, p[0], {}, {.padding = 1}), p[1], p[2], b[0], b[1]).output;
}

std::string check_layers(std::size_t count, const Forward& network, std::string_view word) {
  Tensors parameters;
  Tensors buffers;
  for (std::size_t i = 0; i < count; ++i) {
    parameters.insert(parameters.end(), {random({5, 5, 3, 3}), random(5) + 1.5, random(5)});
    buffers.insert(buffers.end(), {random(5), random(5) + 2.0});
  }
  return check_steps(network, random({3, 5, 6, 7}), parameters, buffers, word);
}

TEST(Training, ResidualBlocksLeaveOnlyTheGradientsOfTheirLastActivations) {
  const Forward blocks = [](const Tensor& images, TensorList p, TensorList b) {
    const Tensor x = relu(layer(images, p, b, 0));
    const Tensor y = relu(layer(relu(layer(x, p, b, 1)), p, b, 2) + x);
    const Tensor body = layer(y, p, b, 3);
    return body + layer(y, p, b, 4);
  };
  EXPECT_EQ(check_layers(5, blocks, "relu"), "conv_backward_data+add+relu_backward");
  EXPECT_EQ(check_layers(5, blocks, "add"), "conv_backward_data+add+relu_backward conv_backward_data+add");
}

TEST(Training, AClipGoesIntoItsNormInBothDirections) {
  for (const Clip& bounds : {Clip{0, 0.8}, Clip{.min = -0.5}, Clip{.max = 0.2}}) {
    const Forward network = [&](const Tensor& x, TensorList p, TensorList b) {
      return clip(layer(x, p, b, 0), bounds);
    };
    EXPECT_EQ(check_layers(1, network, "clip"), "");
  }
}

TEST(Training, HardSwishGoesIntoItsNormUnlessItHasOptions) {
  const auto left_of = [](const HardSwish& options) {
    const Forward network = [&](const Tensor& x, TensorList p, TensorList b) {
      return hard_swish(layer(x, p, b, 0), options);
    };
    return check_layers(1, network, "swish");
  };
  EXPECT_EQ(left_of({}), "");
  EXPECT_NE(left_of({.alpha = 0.2}), "");

  const Tensor x = random({4, 3, 5});
  const BatchNormTraining gated{.hard_swish = true};
  EXPECT_TRUE(rejects("another", [&] { batch_norm_training(x, {}, {}, {}, {}, {}, {.max = 6, .hard_swish = true}); }));
  EXPECT_TRUE(rejects("a residual", [&] { batch_norm_training(x, {}, {}, {}, {}, x, gated); }));
  EXPECT_TRUE(rejects("bias is absent", [&] { call(BatchNormTrainingBackward{gated}, {x, x, random(3), random(3)}); }));
}

TEST(Training, ANormsOwnBoundsAreAClipWithOrWithoutABias) {
  const Tensor x = random({4, 3, 5}).set_requires_grad();
  const Tensor dy = random(x.shape());
  for (const Tensor& bias : {random(3), Tensor()}) {
    const Tensor fused = batch_norm_training(x, {}, bias, {}, {}, {}, {.min = 0, .max = 0.7}).output;
    const Tensor apart = clip(batch_norm_training(x, {}, bias).output, {0, 0.7});
    EXPECT_TRUE(near(fused, apart));
    EXPECT_TRUE(near(gradients({fused}, {x}, {dy})[0], gradients({apart}, {x}, {dy})[0]));
  }
  EXPECT_TRUE(rejects("with relu", [&] { batch_norm_training(dy, {}, {}, {}, {}, {}, {.relu = true, .max = 6}); }));
  EXPECT_TRUE(rejects("with a residual", [&] { batch_norm_training(dy, {}, {}, {}, {}, dy, {.min = 0}); }));
  EXPECT_TRUE(
      rejects("bias is absent", [&] { call(BatchNormTrainingBackward{{.max = 6}}, {dy, dy, random(3), random(3)}); }));
}

TEST(Training, AChannelThatLiesOnABoundKeepsItsActivationsGradient) {
  const Tensors parameters{Tensor::zeros(3), Tensor::from_values(std::vector<float>{0, 6, 7}, 3)};
  for (const bool clips : {false, true}) {
    const Forward network = [&](const Tensor& x, TensorList p, TensorList /*buffers*/) {
      const Tensor y = batch_norm_training(x, p[0], p[1]).output;
      return (clips ? clip(y, {0, 6}) : relu(y)) * x;
    };
    EXPECT_EQ(check_steps(network, random({4, 3, 5}), parameters, {}, clips ? "clip" : "relu"), "");
  }
}

TEST(Training, ANormWhoseOutputHasAnotherReaderKeepsIt) {
  const Forward network = [](const Tensor& x, TensorList p, TensorList b) {
    const Tensor y = layer(x, p, b, 0);
    return relu(y) * y;
  };
  EXPECT_EQ(check_layers(1, network, "relu"), "relu multiply+relu_backward+add");
}

TEST(Training, AResidualThatComesLaterOrBroadcastsIsAddedApart) {
  const Forward later = [](const Tensor& x, TensorList p, TensorList b) {
    const Tensor y = layer(x, p, b, 0);
    return y + softmax(x);
  };
  EXPECT_NE(check_layers(1, later, "add"), "");
  const Forward broadcast = [](const Tensor& x, TensorList p, TensorList b) {
    const Tensor row = x.slice(2, 0, 1);
    return layer(x, p, b, 0) + row;
  };
  EXPECT_NE(check_layers(1, broadcast, "add"), "");
}

TEST(Training, AMaxPoolHandsItsGradientCompactIndices) {
  const MaxPool window{.kernel = 3, .stride = 2, .padding = 1};
  const Forward network = [&](const Tensor& x, TensorList p, TensorList b) {
    return max_pool(relu(layer(x, p, b, 0)), window);
  };
  EXPECT_EQ(check_layers(1, network, "pool"), "max_pool max_pool_backward");

  const auto compiled = [](const MaxPool& options) {
    const Function both = [&](TensorList in) {
      return Tensors{max_pool_backward(max_pool(in[0], options), in[0], options)};
    };
    check({{.shape = {1, 2, 17, 18}}}, both, {{relu(random({1, 2, 17, 18}))}});
    return to_string(Graph::trace({{.shape = {1, 2, 17, 18}}}, both).compile());
  };
  EXPECT_NE(compiled(window).find("compact_indices"), std::string::npos);
  EXPECT_EQ(compiled({.kernel = 17, .stride = 1}).find("compact_indices"), std::string::npos);
}

TEST(Training, ALayerIsNotPutOffPastAWriteToItsWeight) {
  for (const bool through_view : {false, true}) {
    const Tensor x = random({2, 4});
    const Tensor weight = random({4, 4});
    const Tensor written = through_view ? weight.slice(0, 1, 3) : weight;
    const Tensor expected = relu(matmul(x, weight));
    const Function function = [&](TensorList in) {
      const Tensor product = matmul(in[0], weight);
      call(FullLike{2}, {written}, {written});
      return Tensors{relu(product), relu(matmul(in[0], weight))};
    };
    const Program program = Graph::trace({{.shape = {2, 4}}}, function, {.variables = {weight}}).compile();
    EXPECT_TRUE(near(program({x})[0], expected));
    EXPECT_TRUE(steps_of(program, {x}).ends_with(" relu matmul+relu")) << steps_of(program, {x});
  }
}

}  // namespace
}  // namespace ranvier::test
