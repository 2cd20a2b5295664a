// Sizes near and past what 64 bits hold.
#include <algorithm>
#include <cmath>
#include <set>

#include "check/case.hpp"
#include "hosts/host.hpp"

namespace ranvier::test {
namespace {

using detail::Index;

constexpr Index two_to(int power) { return Index{1} << power; }

Tensor repeated(const Dims& shape, DType dtype = DType::f32) { return Tensor::zeros({}, dtype).broadcast_to(shape); }

TEST(Overflow, OfAResultIsAnErrorAndTheLibraryGoesOn) {
  const Tensor column = repeated({two_to(40), 1});
  const Tensor bytes = repeated({two_to(62)}, DType::u8);
  const Tensor image = repeated({two_to(20), 1, 1, 1});
  const Index widest = two_to(31) - 1;
  const Program outer = Graph::trace({{.shape = {open_dim, 1}}}, [](TensorList inputs) -> std::vector<Tensor> {
                          return {sum(exp(matmul(inputs[0], inputs[0].transpose())))};
                        }).compile();
  const std::vector<std::function<void()>> calls{
      [&] { Tensor::empty({two_to(31), two_to(31)}); },
      [&] { Tensor::from_spec({DType::f32, 3, two_to(61)}); },
      [&] { column.broadcast_to({two_to(40), two_to(40)}); },
      [&] { column.reshape({two_to(40), two_to(24) + 1}); },
      [&] { column + column.transpose(); },
      [&] { matmul(column, column.transpose()); },
      [&] { concat({bytes, bytes, bytes, bytes}); },
      [&] { cast(bytes, DType::f32); },
      [&] { embedding(repeated({two_to(40)}, DType::i64), column.transpose()); },
      [&] { pad(image, {.padding = widest, .axes = {2, 3}}); },
      [&] { conv(image, repeated({1, 1, 1, 1}), {}, {.padding = widest}); },
      [&] { resample(image, {.size = widest}); },
      [&] { adaptive_avg_pool(image, {.output_size = widest}); },
      [&] { uniform(random_state(0), {.shape = {two_to(32), two_to(32)}}); },
      [&] { outer({column}); },
  };
  for (std::size_t i = 0; i < calls.size(); ++i) EXPECT_TRUE(rejects("", calls[i])) << "call " << i;
  EXPECT_EQ(outer({Tensor::zeros({3, 1})})[0].item(), 9);
}

TEST(Overflow, OfMemoryIsAnErrorAndLeavesNoTrace) {
  if (address_sanitizer || thread_sanitizer) GTEST_SKIP() << "the sanitizer ends a process that asks for so much";
  const Engine engine = Engine::cpu();
  for (const Index bytes : {two_to(58), two_to(62) + 1, two_to(62) - 1 + two_to(62)}) {
    EXPECT_THROW(Tensor::empty(bytes, DType::u8, Layout::contiguous, engine), Error);
  }
  EXPECT_EQ(engine.memory_usage().in_use + engine.memory_usage().peak, 0U);
  EXPECT_EQ(counting({2}, engine).to_vector(), (Floats{0, 1}));
}

TEST(Overflow, AttentionCountsItsWorkWithoutVisitingEachQuery) {
  const auto scores = [](const Attention& options, Index queries, Index keys) {
    const TensorSpec key{DType::f32, {1, 1, keys, 1}};
    const std::vector<TensorSpec> inputs{{DType::f32, {1, 1, queries, 1}}, key, key, {}, {}, {}};
    return detail::record_of(options).cost(options, inputs, {}).flops / 4;
  };
  EXPECT_EQ(scores({}, 7, 5), 35);
  EXPECT_EQ(scores({.causal = true}, 7, 5), 1 + 2 + 3 + 4 + 5 + 5 + 5);
  EXPECT_EQ(scores({.causal = true, .align_ends = true}, 7, 5), 1 + 2 + 3 + 4 + 5);
  EXPECT_EQ(scores({.window = 2}, 7, 5), 2 + 3 + 3 + 3 + 2 + 1);
  EXPECT_EQ(scores({.causal = true, .window = 3}, two_to(44), two_to(44)), 3 * 0x1p44 - 3);
}

/// Whether the op took the inputs. If so, none of its numbers may have wrapped round.
bool plans_soundly(const Primitive& primitive, const std::vector<TensorSpec>& inputs) {
  Explanation plan;
  try {
    plan = primitive.explain(inputs);
  } catch (const Error& error) {
    EXPECT_NE(error.code(), ErrorCode::internal) << error.what();
    return false;
  }
  for (const TensorSpec& output : plan.outputs) EXPECT_NO_THROW(detail::checked_spec(output));
  EXPECT_GE(static_cast<Index>(plan.scratch_bytes), 0);
  const detail::Cost cost = detail::record_of(primitive.op()).cost(primitive.op(), inputs, plan.outputs);
  EXPECT_TRUE(std::isfinite(cost.flops) && cost.flops >= 0) << cost.flops << " FLOPs";
  return true;
}

TEST(Overflow, NeverWrapsInAnyOpsShapesScratchOrCost) {
  int taken = 0;
  int refused = 0;
  for (const detail::OpRecord& record : detail::op_records()) {
    std::vector<detail::Sample> samples = record.samples();
    samples.erase(samples.begin() + std::min<Index>(std::ssize(samples), 4), samples.end());
    for (const detail::Sample& sample : samples) {
      const Primitive primitive(Engine(), sample.op);
      const std::vector<TensorSpec> small = check::input_specs(check::case_of(sample));
      std::set<Index> sizes;
      for (const TensorSpec& input : small) sizes.insert(input.shape.begin(), input.shape.end());
      for (const Index size : sizes) {
        for (const int power : {31, 40, 52, 58, 61}) {
          // That would make a filter of 2^31 taps valid, and a plan has a table of its taps.
          if (power <= 40 && to_string(sample.op).find("same_padding") != std::string::npos) continue;
          // In every input at once, so that those which agreed still do.
          std::vector<TensorSpec> inputs = small;
          for (TensorSpec& input : inputs) {
            std::ranges::replace(input.shape, size, std::max<Index>(size % 4, 1) << power);
            input.strides = {};
          }
          SCOPED_TRACE(to_string(sample.op) + " of " + detail::describe(inputs));
          ++(plans_soundly(primitive, inputs) ? taken : refused);
        }
      }
    }
  }
  EXPECT_GT(taken, 1000);
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace ranvier::test
