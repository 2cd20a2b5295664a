#include <thread>

#include "graph/model.hpp"
#include "graph/tracer.hpp"

namespace ranvier::test {
namespace {

struct Network {
  Tensor weight = random({16, 16, 1, 1}) * 0.3;
  Tensor operator()(Tensor x) const {
    for (int layer = 0; layer < 6; ++layer) x = softmax(conv(x, weight), {1});
    return x;
  }
  Graph graph() const {
    return Graph::trace({{"x", DType::f32, {1, 16, open, open}}},
                        [&](TensorList in) { return Tensors{(*this)(in[0])}; });
  }
};

TEST(Program, SeveralThreadsRunItAtOnceOnSizesOfTheirOwn) {
  const Network network;
  const Program program = network.graph().compile();
  std::vector<std::thread> threads;
  for (int thread = 1; thread <= 4; ++thread) {
    threads.emplace_back([&, thread] {
      for (int size = 1; size < 20; ++size) {
        const Tensor x = noise({1, 16, size, 1 + thread % 2});
        EXPECT_TRUE(near(program({x})[0], network(x)));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST(Program, MemoryStaysAtWhatTheLargestSizeNeedsAndCanBeReleased) {
  const Engine engine = Engine::cpu();
  const Graph graph = Network().graph();
  const Program program = graph.compile(engine);
  program({noise({1, 16, 40, 40})});
  const ProgramMemory largest = program.memory_usage();
  const std::size_t held = engine.memory_usage().in_use;
  for (int size = 1; size < 40; ++size) program({noise({1, 16, size, 40 - size})});
  EXPECT_EQ(program.memory_usage().arenas, largest.arenas);
  EXPECT_LE(engine.memory_usage().in_use, held + 4096);
  EXPECT_GE(largest.constants, 16 * 16 * sizeof(float));

  const Program wasteful = graph.compile(Engine(), {{"reuse_memory"}});
  wasteful({noise({1, 16, 40, 40})});
  EXPECT_GT(wasteful.memory_usage().arenas, 2 * largest.arenas);

  program.release_memory();
  EXPECT_EQ(program.memory_usage().arenas, 0);
  EXPECT_LE(engine.memory_usage().in_use, held + 4096 - largest.arenas);
  EXPECT_NO_THROW(program({noise({1, 16, 3, 3})}));
}

TEST(Program, RowsAreAddedToATableWhereItLeaves) {
  const Tensor indices = Tensor::from_values<std::int64_t>({7, 300, 7}, 3);
  const auto function = [&](TensorList in) {
    return std::vector{index_add(index_add(exp(in[0]), indices, in[1]), indices, in[1])};
  };
  const std::vector inputs{noise({512, 64}), noise({3, 64})};
  const Program program = Graph::trace({{.shape = {512, 64}}, {.shape = {3, 64}}}, function).compile();
  EXPECT_TRUE(near(program(inputs)[0], function(inputs)[0]));
  EXPECT_LT(program.memory_usage().arenas, 512 * 64 * sizeof(float));
}

TEST(Program, ItKeepsToTheEnginesLimitAndGoesOn) {
  const Network network;
  const Program program = network.graph().compile(Engine::cpu({.memory_limit = 1 << 20}));
  EXPECT_TRUE(throws(ErrorCode::out_of_memory, "memory limit", [&] { program({noise({1, 16, 200, 200})}); }));
  EXPECT_TRUE(near(program({noise({1, 16, 5, 5})})[0], network(noise({1, 16, 5, 5}))));
}

TEST(Program, ItCanBeCancelledBetweenOpsAndUsedAgain) {
  const Network network;
  const Program program = network.graph().compile();
  const Tensor x = noise({1, 16, 4, 4});
  int steps = 0;
  const RunOptions options{[&] { return steps == 3; }, [&](const StepProfile&) { ++steps; }};
  EXPECT_TRUE(throws(ErrorCode::cancelled, "cancelled", [&] { program({x}, {}, options); }));
  EXPECT_EQ(steps, 3);
  EXPECT_TRUE(near(program({x})[0], network(x)));
}

TEST(Program, InputsAndGivenOutputsMayHaveAnyStrides) {
  const Network network;
  const Program program = network.graph().compile();
  const Tensor x = noise({1, 16, 6, 5}).slice(2, {}, {}, -2);
  const Tensor room = Tensor::zeros({5, 16, 1, 6});
  const Tensor y = room.permute({2, 1, 3, 0}).slice(2, 1, {}, 2);
  EXPECT_EQ(program({x}, {y})[0].data(), y.data());
  EXPECT_TRUE(near(y, network(x)));
  EXPECT_EQ(abs_max(room.slice(3, 0, {}, 2)).item(), 0);
}

TEST(Program, OutputsNeverShareMemoryWithAnything) {
  const Tensor constant = counting(2);
  const Program program = Graph::trace({{.shape = 2}}, [&](TensorList in) {
                            const Tensor y = exp(in[0]);
                            return Tensors{in[0], constant, y, y};
                          }).compile();
  const Tensor x = Tensor::zeros(2);
  const Tensors first = program({x});
  for (int i = 0; i < 3; ++i) fill(first[static_cast<std::size_t>(i)], 9);
  EXPECT_EQ(first[3].to_vector(), (Floats{1, 1}));
  EXPECT_EQ(x.to_vector(), (Floats{0, 0}));
  EXPECT_EQ(program({x})[1].to_vector(), (Floats{0, 1}));
}

TEST(Program, AWrongArgumentIsNamedBeforeAnythingRuns) {
  const std::vector<Port> ports{{"a", DType::f32, {open, 2}, {"n", ""}}, {"b", DType::f32, {open}, {"n"}}};
  const Program program =
      Graph::trace(ports, [](TensorList in) { return Tensors{in[0] * in[1].unsqueeze(1)}; }, {{"y"}}).compile();
  const Tensor a = counting({3, 2});
  const Tensor b = counting(3);
  EXPECT_TRUE(rejects("1 inputs were given, but the graph takes 2", [&] { program({a}); }));
  EXPECT_TRUE(rejects("input 'a' is f32[3], but the graph takes a: f32[n,2]", [&] { program({b, b}); }));
  EXPECT_TRUE(throws(ErrorCode::invalid_type, "input 'b' is i32[3]", [&] { program({a, cast(b, DType::i32)}); }));
  EXPECT_TRUE(rejects("input 'b' has 1 along axis 0, but 'n' is 3", [&] { program({a, counting(1)}); }));
  EXPECT_TRUE(rejects("output 'y' is f32[3], but must be f32[3,2]", [&] { program({a, b}, {counting(3)}); }));
  EXPECT_TRUE(rejects("'y' is written, but overlaps", [&] { program({a, b}, {a}); }));
}

TEST(Program, ItWaitsForTheCurrentStream) {
  const Program program = Graph::trace({{.shape = 2}}, [](TensorList in) { return Tensors{in[0] + 1.0}; }).compile();
  const Tensor x = Tensor::zeros(2);
  const Stream stream{Engine()};
  const StreamScope scope(stream);
  stream.submit([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    x.data<float>()[1] = 4;
  });
  EXPECT_EQ(program({x})[0].to_vector(), (Floats{1, 5}));
}

TEST(Program, AHostNodeDecidesASizeThatLaterOpsUse) {
  detail::Tracer tracer(detail::TraceMode::import);
  const Tensor x = tracer.input({.shape = {open, 2}});
  const Tensor doubled = x * 2.0;
  const auto take_rows = [](TensorList in, const detail::HostContext&) {
    return Tensors{in[0].slice(0, 0, in[0].select(0, -1).select(0, 0).item<std::int64_t>() / 4)};
  };
  const Port port{.shape = {open, 2}};
  tracer.set_label("rows");
  const Tensor rows = tracer.defer({"take_rows", take_rows}, {doubled}, {&port, 1})[0];
  const Tensor sizes = tracer.size_list({rows.size(0), Size(doubled.slice(0, 1).size(0)) * 10});
  const Program program = tracer.finish({exp(rows) - doubled.slice(0, 0, rows.size(0)), sizes}).compile();

  const detail::RecorderScope for_real(nullptr);
  for (const std::int64_t count : {4, 1, 3, 4}) {
    const Tensors results = program({counting({count, 2})});
    const Tensor expected = counting({count - 1, 2}) * 2.0;
    EXPECT_TRUE(near(results[0], exp(expected) - expected));
    EXPECT_EQ(results[1].to_vector<std::int64_t>(), (std::vector{count - 1, 10 * (count - 1)}));
  }
  EXPECT_TRUE(rejects("node 'rows': select", [&] { program({counting({0, 2})}); }));
}

}  // namespace
}  // namespace ranvier::test
