// How memory and time grow with the size of a call, and with the number of calls.
#include <algorithm>
#include <ctime>
#include <iostream>
#include <limits>

#include "check/check.hpp"
#include "core/support.hpp"
#include "large/families.hpp"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace ranvier::test {
namespace {

struct Spending {
  detail::Cost least;
  /// The most that the engine held at once, less the results.
  double spare_bytes = 0;
  double seconds = std::numeric_limits<double>::infinity();
};

/// Of one call, among calls that take turns on `sets` sets of tensors.
Spending spending_of(const Family& family, Index size, std::size_t sets, const InputMaker& maker) {
  const check::Case problem = family.at(size);
  const Engine engine = Engine::cpu({.threads = 1, .strict = true});
  const Primitive primitive(engine, problem.op);
  std::vector<std::vector<Tensor>> inputs(sets, maker.inputs_for(problem, size));
  std::vector<std::vector<Tensor>> outputs;
  for (std::vector<Tensor>& set : inputs) {
    for (Tensor& input : set) input = input.defined() ? copy(input) : input;
    outputs.push_back(primitive(set));
  }
  Spending spending{
      detail::record_of(problem.op).cost(problem.op, check::input_specs(problem), check::specs_of(outputs[0]))};
  spending.spare_bytes = static_cast<double>(engine.memory_usage().peak - engine.memory_usage().in_use);
  for (int turn = 0; turn < 2; ++turn) {
    // The clock may move in steps of 4 ms.
    const std::clock_t start = std::clock();
    std::size_t runs = 0;
    for (; std::clock() - start < CLOCKS_PER_SEC / 50; ++runs)
      primitive.run(Stream::default_for(engine), inputs[runs % sets], outputs[runs % sets]);
    const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    spending.seconds = std::min(spending.seconds, seconds / static_cast<double>(runs));
  }
  return spending;
}

TEST(TenTimesTheSize, CostsWhatTheMathsRequires) {
  constexpr Index elements = 1 << 20;
  // A cost that grew with the square of the size would need 10.
  constexpr double time_margin = 4;
  // The engine rounds a block up by at most an eighth, and a larger problem may get another kernel's fixed buffers.
  constexpr double memory_margin = 1.125;
  constexpr double fixed_bytes = 1 << 20;
  const InputMaker maker(12 * elements);
  for (const std::vector<Family>& families : {local_families(), other_families()}) {
    for (const Family& family : families) {
      const Index size = family.size_for(elements);
      // With ten sets the small calls touch as much memory as the large one, so the caches favour neither.
      const Spending small = spending_of(family, size, 10, maker);
      const Spending large = spending_of(family, 10 * size, 1, maker);
      const double work =
          std::max(large.least.bytes / small.least.bytes, large.least.flops / std::max(small.least.flops, 1.0));
      EXPECT_LE(large.spare_bytes, 10 * memory_margin * small.spare_bytes + fixed_bytes) << family;
      EXPECT_LE(large.seconds, time_margin * work * small.seconds) << family;
      std::cout << "time " << large.seconds / small.seconds / work << " of the work's growth, scratch "
                << small.spare_bytes << " to " << large.spare_bytes << " bytes: " << family << '\n';
    }
  }
}

TEST(TenTimesTheSize, NeedsNoMoreScratchForTheBestFewOfALine) {
  const Primitive best(Engine::cpu({.threads = 1}), TopK{.k = 100});
  const auto scratch_for = [&](Index length) { return best.explain({{DType::f32, length}}).scratch_bytes; };
  EXPECT_LE(scratch_for(10 << 22), scratch_for(1 << 22) + (1 << 20));
  EXPECT_EQ(check::check_case(check::parse_case("top_k,k=9/bf16:2100001"), best.engine()).failure, "");
}

std::size_t heap_bytes() {
#ifdef __GLIBC__
  return mallinfo2().uordblks + mallinfo2().hblkhd;
#else
  return 0;
#endif
}

TEST(AMillionCalls, OnChangingShapesDoNotGrowMemory) {
  const Engine engine = Engine::cpu({.threads = 2});
  const StreamScope scope(Stream::default_for(engine));
  const Stream stream(engine);
  const Tensor values = noise({1 << 16});
  const Tensor weight = noise({8, 8}).set_requires_grad();
  const Tensor filters = noise({8, 8, 3, 3});
  const Primitive layer(engine, Conv{.padding = 1}, {.constants = {filters}, .epilogue = {Relu{}}});
  const Program program = Graph::trace({{.shape = {open_dim, 8, open_dim, open_dim}}}, [&](TensorList inputs) {
                            return std::vector{softmax(relu(conv(inputs[0], filters, {}, {.padding = 1})))};
                          }).compile(engine);
  detail::Random random(0);
  const auto make_calls = [&](int count) {
    for (int i = 0; i < count; ++i) {
      // The strides change too, so that few calls are ever repeated.
      const Dims shape{random.integer(1, 2), 8, random.integer(1, 9), random.integer(1, 9)};
      const Tensor input = values.as_strided(shape, {random.integer(1, 9999), 1, random.integer(1, 999), 8});
      switch (i % 8) {
        case 0: layer({input}); break;
        case 1: program({input}); break;
        case 2: conv(input, filters, {}, {.padding = 1}); break;
        case 3: sum(matmul(input.permute({0, 2, 3, 1}), weight)).backward(); break;
        case 4: layer_norm(input); break;
        case 5: max_pool(input, {.kernel = 2, .padding = 1}); break;
        case 6: concat({input, input}, {.axis = random.integer(0, 3)}); break;
        default: {
          const StreamScope queued(stream);
          exp(input);
          if (i % 64 == 63) stream.wait();
        }
      }
    }
    stream.wait();
  };
  make_calls(50'000);
  const MemoryUsage warm = engine.memory_usage();
  const std::size_t warm_heap = heap_bytes() - warm.cached;
  make_calls(1'000'000);
  const MemoryUsage last = engine.memory_usage();
  EXPECT_EQ(last.in_use, warm.in_use);
  // A byte for each call would be four times these.
  constexpr std::size_t slack = 256 << 10;
  EXPECT_LE(last.cached, warm.cached + slack);
  EXPECT_LE(heap_bytes(), warm_heap + last.cached + slack);
  std::cout << "heap " << warm_heap + warm.cached << " to " << heap_bytes() << " bytes, of which the engine's cache "
            << warm.cached << " to " << last.cached << '\n';
}

}  // namespace
}  // namespace ranvier::test
