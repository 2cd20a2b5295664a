#include <cmath>
#include <random>
#include <set>

#include "graph/model.hpp"

namespace ranvier::test {
namespace {

/// Whether its target has the sliding kernels, without which nothing is fused.
bool slides(const Engine& engine) { return engine.isa() != "portable" && engine.isa() != "sse4"; }

Program compiled(const Graph& graph, const Engine& engine, bool fused) {
  return graph.compile(engine, {.disabled_passes = std::vector<std::string>(fused ? 0 : 1, "fuse_depthwise")});
}

TEST(FuseDepthwise, GivesTheBitsOfTheLayersAloneOnAnyNumberOfThreads) {
  std::mt19937 generator(7);
  const auto pick = [&](std::initializer_list<std::int64_t> list) { return list.begin()[generator() % list.size()]; };
  const std::vector<std::function<Tensor(const Tensor&)>> activations{
      [](const Tensor& x) { return x; }, [](const Tensor& x) { return relu(x); },
      [](const Tensor& x) { return clip(x, {0, 2}); }, [](const Tensor& x) { return hard_swish(x); }};
  std::set<std::string> kernels;
  for (int round = 0; round < 36; ++round) {
    const std::int64_t wide = pick({20, 48, 67});
    const std::int64_t thin = pick({5, 16, 24});
    const std::int64_t size = pick({3, 3, 5});
    const Conv window{.stride = pick({1, 1, 2}),
                      .padding = pick({0, size / 2, size / 2, size - 1}),
                      .dilation = pick({1, 1, 1, 2}),
                      .groups = wide};
    const bool expands = round % 3 != 0;
    const bool projects = round % 3 != 1;
    const Tensors weights{random({wide, thin, 1, 1}), random({wide, 1, size, size}), random({thin, wide, 1, 1})};
    const Tensors biases{random(wide), round % 2 == 0 ? random(wide) : Tensor(), random(thin)};
    const auto& activation = activations[generator() % activations.size()];
    const auto block = [&](TensorList in) {
      Tensor x = expands ? activation(conv(in[0], weights[0], biases[0])) : in[0];
      x = activation(conv(x, weights[1], biases[1], window));
      if (projects) x = conv(x, weights[2], biases[2]);
      return Tensors{x.shape() == in[0].shape() ? relu(x + in[0]) : x};
    };
    const Tensor input =
        random({pick({1, 1, 2}), expands ? thin : wide, pick({45, 70}), pick({37, 64})}).to(Layout::channels_last);
    SCOPED_TRACE(to_string(input.spec()) + ' ' + to_string(Op(window)) + ", round " + std::to_string(round));
    const Graph graph = Graph::trace({{.shape = input.shape()}}, block);
    const Tensor eager = block({input})[0];
    const Tensor expected = compiled(graph, Engine(), false)({input}, {Tensor::from_spec(eager.spec())})[0];
    EXPECT_TRUE(near(expected, eager));
    for (const int threads : {1, 2, 5}) {
      const Tensor output = Tensor::full(eager.shape(), NAN, DType::f32, Layout::channels_last);
      compiled(graph, Engine::cpu({.threads = threads, .strict = true}), true)(
          {input}, {output}, {.profile = [&](const StepProfile& step) { kernels.insert(step.kernel); }});
      EXPECT_TRUE(output.to_vector<float>() == expected.to_vector<float>()) << threads << " threads";
    }
  }
  for (const char* layers : {"pointwise, depthwise", "depthwise, pointwise", "pointwise, depthwise, pointwise"}) {
    EXPECT_EQ(kernels.contains(std::string("bands of ") + layers), slides(Engine())) << layers;
  }
}

TEST(FuseDepthwise, LeavesOutOfTheArenaOnlyWhatNothingElseReads) {
  const Tensors weights{random({96, 8, 1, 1}), random({96, 1, 3, 3}), random({8, 96, 1, 1})};
  const Tensor input = random({1, 8, 128, 48}).to(Layout::channels_last);
  const std::size_t wide_bytes = sizeof(float) * 96 * 128 * 48;
  const Engine engine = Engine::cpu({.threads = 1});
  for (const bool tapped : {false, true}) {
    const auto blocks = [&](TensorList in) {
      Tensor x = in[0];
      Tensor wide;
      for (int block = 0; block < 3; ++block) {
        wide = relu(conv(x, weights[0]));
        x = conv(conv(wide, weights[1], {}, {.padding = 1, .groups = 96}), weights[2]) + x;
      }
      return Tensors{mean(x, {{1}}), mean(tapped ? wide : x, {{1}})};
    };
    const Program program = compiled(Graph::trace({{.shape = input.shape()}}, blocks), engine, true);
    const Tensors found = program({input});
    const Tensors expected = blocks({input});
    EXPECT_TRUE(near(found[0], expected[0]));
    EXPECT_TRUE(near(found[1], expected[1]));
    EXPECT_EQ(program.memory_usage().arenas < wide_bytes, slides(engine) && !tapped);
  }
}

}  // namespace
}  // namespace ranvier::test
