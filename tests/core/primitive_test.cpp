#include <thread>

#include "check/instance.hpp"
#include "core/support.hpp"

namespace ranvier::test {
namespace {

TEST(Primitive, TakesASnapshotOfItsConstants) {
  const Tensor weight = counting({2, 2});
  const Primitive layer(Engine(), Matmul{}, {.constants = {weight}});
  copy_into(weight, Tensor::zeros({}));
  EXPECT_EQ(layer({counting({1, 2})})[0].to_vector(), (Floats{2, 3}));
}

TEST(Primitive, AnAbsentConstantSkipsAnInput) {
  const Primitive layer(Engine(), Matmul{}, {.constants = {{}, Tensor::full({2}, 10)}});
  EXPECT_EQ(layer({counting({1, 2}), counting({2, 2})})[0].to_vector(), (Floats{12, 13}));
}

TEST(Primitive, AppliesItsEpilogueInTurnAndThenAccumulates) {
  const Primitive layer(Engine(), Matmul{}, {.epilogue = {Add{}, Relu{}, Scale{.scale = 2}}, .accumulate = true});
  const std::vector<Tensor> inputs{counting({1, 2}), counting({2, 2}), Tensor::from_values({-5.0F, 1.0F}, {2})};
  EXPECT_EQ(layer(inputs, {Tensor::full({1, 2}, 100)})[0].to_vector(), (Floats{100, 108}));
  EXPECT_TRUE(rejects("accumulate", [&] { layer(inputs); }));
}

TEST(Primitive, ServesEverySizeWithoutGrowing) {
  const Engine engine = Engine::cpu();
  const Primitive layer(engine, Conv{.padding = 1, .algorithm = ConvAlgorithm::direct},
                        {.constants = {Tensor::full({8, 8, 3, 3}, 1)}});
  std::size_t settled = 0;
  for (int size = 3; size < 80; ++size) {
    const Tensor input = Tensor::full({1, 8, size, 20}, 1, DType::f32, Layout::channels_last);
    EXPECT_EQ(sum(layer({input})[0]).item(), 64 * (3 * size - 2) * 58);
    if (size == 40) settled = engine.memory_usage().in_use;
  }
  EXPECT_EQ(engine.memory_usage().in_use, settled);
}

TEST(Primitive, ExplainsACallWithoutData) {
  const Primitive layer(Engine(), Conv{.stride = 2}, {.constants = {noise({8, 3, 3, 3})}});
  const Tensor input = noise({2, 3, 9, 9}).to(Layout::channels_last);
  const Explanation explanation = layer.explain({input.spec()});
  EXPECT_EQ(explanation.outputs, std::vector{layer({input})[0].spec()});
  EXPECT_NE(explanation.kernel, "reference");
  EXPECT_EQ(layer.output_specs({{DType::f32, {open_dim, 3, 9, open_dim}}})[0].shape, (Dims{open_dim, 8, 4, open_dim}));
  EXPECT_TRUE(rejects("open", [&] { layer.explain({{DType::f32, {open_dim, 3, 9, 9}}}); }));
}

TEST(Primitive, ExplainsWhyKernelsDeclined) {
  const TensorSpec matrix{DType::f64, {4, 4}};
  const Explanation explanation = Primitive(Engine::cpu({.strict = true}), Matmul{}).explain({matrix, matrix});
  EXPECT_EQ(explanation.kernel, "reference");
  ASSERT_FALSE(explanation.declined.empty());
  EXPECT_FALSE(explanation.declined[0].reason.empty());
  EXPECT_NE(to_string(explanation).find(explanation.declined[0].reason), std::string::npos);
}

TEST(Primitive, NeedsNoMemoryBeyondTheCallersOncePrepared) {
  const Engine engine = Engine::cpu();
  const Primitive layer(engine, Conv{.padding = 1}, {.constants = {noise({32, 32, 3, 3})}});
  const Tensor input = noise({1, 32, 20, 20});
  const Explanation explanation = layer.explain({input.spec()});
  ASSERT_GT(explanation.scratch_bytes, 0);
  const Tensor output = Tensor::from_spec(explanation.outputs[0]);
  const Tensor scratch = Tensor::empty(explanation.scratch_bytes, DType::u8);
  const Stream stream = Stream::default_for(engine);

  layer.prepare({input.spec()});
  engine.release_cached_memory();
  const std::size_t prepared = engine.memory_usage().in_use;
  layer.run(stream, {input}, {output}, scratch);
  EXPECT_EQ(engine.memory_usage().in_use + engine.memory_usage().cached, prepared);
  EXPECT_EQ(output.to_vector(), layer({input})[0].to_vector());
  EXPECT_TRUE(rejects("scratch", [&] { layer.run(stream, {input}, {output}, scratch.slice(0, 1)); }));
}

TEST(Primitive, OfAnyOpAllocatesNothingOnceWarm) {
  const Engine engine = Engine::cpu({.threads = 2, .strict = false, .log = [](LogLevel, std::string_view) {}});
  for (const detail::OpRecord& record : detail::op_records()) {
    for (const detail::Sample& sample : record.samples()) {
      check::Instance instance(check::case_of(sample), engine);
      if (instance.explanation.kernel == "reference") continue;
      instance.scratch = {};
      instance.run();
      const std::size_t before = allocations_so_far();
      instance.run();
      ASSERT_EQ(allocations_so_far(), before) << to_string(check::case_of(sample));
    }
  }
  const std::size_t before = allocations_so_far();
  relu(counting({3}));
  EXPECT_GT(allocations_so_far(), before) << "allocations are not being counted";
}

TEST(Primitive, IsSafeToShareBetweenThreadsFromItsFirstRun) {
  const PrimitiveOptions options{.constants = {noise({24, 16, 3, 3}), noise({24})}, .epilogue = {Relu{}}};
  const Primitive shared(Engine(), Conv{.padding = 1}, options);
  const Primitive separate(Engine(), Conv{.padding = 1}, options);
  std::vector<Tensor> inputs;
  std::vector<Floats> expected;
  for (int size = 1; size <= 20; ++size) {
    inputs.push_back(noise({1, 16, size, 11}).to(Layout::channels_last));
    expected.push_back(separate({inputs.back()})[0].to_vector());
  }
  std::vector<std::thread> threads;
  for (std::size_t first = 0; first < 4; ++first) {
    threads.emplace_back([&, first] {
      for (std::size_t i = 7 * first; i < 7 * first + 60; ++i) {
        EXPECT_TRUE(shared({inputs[i % 20]})[0].to_vector() == expected[i % 20]);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST(Primitive, RejectsAWrongCallBeforeTouchingTheOutput) {
  const Primitive layer(Engine(), Matmul{}, {.constants = {noise({3, 4})}, .epilogue = {Add{}}});
  const Stream stream = Stream::current();
  const Tensor input = noise({2, 3});
  const Tensor addend = noise({4});
  const Tensor output = Tensor::full({2, 4}, 7);
  EXPECT_TRUE(rejects("epilogue", [&] { layer.run(stream, {input}, {output}); }));
  EXPECT_TRUE(rejects("epilogue", [&] { layer.run(stream, {input, noise({5, 2, 4})}, {output}); }));
  EXPECT_TRUE(rejects("[3,4]", [&] { layer.run(stream, {noise({2, 5}), addend}, {output}); }));
  EXPECT_TRUE(rejects("[2,4]", [&] { layer.run(stream, {input, addend}, {output.transpose()}); }));
  EXPECT_TRUE(rejects("overlaps", [&] { layer.run(stream, {input, output.select(0, 0)}, {output}); }));
  EXPECT_TRUE(rejects("no tensor", [&] { layer.run(stream, {input, addend}, {}); }));
  EXPECT_TRUE(rejects("another engine", [&] { layer.run(Stream(Engine::cpu()), {input, addend}, {output}); }));
  EXPECT_EQ(output.to_vector(), Floats(8, 7));
}

TEST(Primitive, RejectsOptionsThatCannotWork) {
  EXPECT_TRUE(rejects("not element-wise", [] { Primitive(Engine(), Conv{}, {.epilogue = {Sum{}}}); }));
  EXPECT_TRUE(rejects("constants", [] { Primitive(Engine(), Relu{}, {.constants = {noise({1})}}); }));
}

}  // namespace
}  // namespace ranvier::test
