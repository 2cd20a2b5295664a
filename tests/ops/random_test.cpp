#include "cpu/kernels/random.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "ops/expectations.hpp"

namespace ranvier::expectations {
namespace {

namespace cpu = detail::cpu;
using Words = std::array<std::uint32_t, 4>;

TEST(Philox, GivesThePublishedKnownAnswers) {
  struct KnownAnswer {
    detail::RandomState state;
    std::uint64_t block;
    Words words;
  };
  // Those of the Random123 library, which lists each number's low word first.
  for (const auto& [state, block, expected] :
       {KnownAnswer{{0, 0}, 0, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
        KnownAnswer{{UINT64_MAX, UINT64_MAX}, UINT64_MAX, {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
        KnownAnswer{{0x299f31d0'a4093822, 0x03707344'13198a2e},
                    0x85a308d3'243f6a88,
                    {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}}}) {
    EXPECT_EQ(detail::philox_block(state, block), expected);
    for (const cpu::Isa isa : cpu::available_isas()) {
      std::array<float, 4 + cpu::generated_slack> generated{};
      cpu::random_kernels(isa).generate(state, block, 4, generated.data(), generated.data(), generated.data());
      Words found{};
      std::memcpy(found.data(), generated.data(), sizeof(found));
      EXPECT_EQ(found, expected) << to_string(isa);
    }
  }
}

TEST(Philox, ARunTakesTheHighWordOfItsBlocks) {
  const detail::RandomState state{3, 5};
  const std::uint64_t block = 0x1235'00000000 - cpu::random_run_multiple / 4;  // It ends just before the carry.
  for (const cpu::Isa isa : cpu::available_isas()) {
    std::array<float, cpu::random_run_multiple> found{};
    cpu::random_kernels(isa).uniform.run({state, block, std::ssize(found), nullptr, found.data()}, {.top = 1});
    for (std::size_t i = 0; i < found.size(); ++i) {
      EXPECT_EQ(found[i], std::ldexp(detail::philox_block(state, block + i / 4)[i % 4] >> 8, -24)) << to_string(isa);
    }
  }
}

TEST(Random, AStateGivesTheSameBitsOnEveryInstructionSetAndInEveryLayout) {
  const Tensor state = random_state(INT64_MIN + 12345);
  const Uniform options{.shape = {3, 21, 19, 31}, .low = -0.3, .high = 0.9};
  const Tensor x = uniform(state, options);
  const std::vector<float> dropped = dropout(x, state).to_vector();
  in_both_layouts([&](Layout layout) {
    const Tensor filled = call(options, {state}, {Tensor::empty(x.shape(), DType::f32, layout)})[0];
    EXPECT_TRUE(filled.to_vector() == x.to_vector());
    EXPECT_TRUE(dropout(filled, state).to_vector() == dropped);
    EXPECT_TRUE(dropout_backward(filled, state).to_vector() == dropped);
  });
}

TEST(Random, TasksStartAnywhereInABlockOfWords) {
  expect_conforms("dropout,probability=0.3/f32:3x21x19x31,strides=12369x1x651x21/i64:2,range=-1e15:1e15");
  expect_conforms("dropout/f32:3x17001,strides=17005x1/i64:2,range=-1e15:1e15");
  expect_conforms("normal,shape=40001/i64:2,range=-1e15:1e15");
}

TEST(Random, AStateAdvancesInItsTurnInTheStream) {
  const Uniform options{.shape = 8};
  const Tensor generator = random_state(5);
  std::vector<Tensor> draws;
  {
    const StreamScope scope{Stream(Engine())};
    for (int step = 0; step < 3; ++step) draws.push_back(uniform(advance_random_state(generator), options));
  }
  EXPECT_EQ(generator.to_vector<std::int64_t>(), (std::vector<std::int64_t>{5, 3}));
  EXPECT_EQ(draws[2].to_vector(), uniform(Tensor::from_values<std::int64_t>({5, 2}, 2), options).to_vector());
  EXPECT_NE(draws[1].to_vector(), draws[2].to_vector());
}

TEST(Uniform, NeverRoundsUpToItsUpperEnd) {
  const auto greatest = [](DType dtype, double low, double high) {
    return std::ranges::max(uniform(random_state(1), {4000, low, high, dtype}).to_vector());
  };
  on_every_isa([&] { EXPECT_EQ(greatest(DType::f32, 1 << 23, (1 << 23) + 2), (1 << 23) + 1); });
  const StreamScope scope(
      Stream::default_for(Engine::cpu({.strict = false, .log = [](LogLevel, std::string_view) {}})));
  EXPECT_EQ(greatest(DType::bf16, 0, 1), 1 - 0x1p-8);
}

TEST(Normal, HasTheMomentsOfItsDistribution) {
  constexpr int count = 200000;
  std::array<double, 4> moments{};
  for (const double value : normal(random_state(1), {.shape = count, .mean = 3, .deviation = 2}).to_vector()) {
    for (std::size_t i = 0; i < moments.size(); ++i) moments[i] += std::pow((value - 3) / 2, i + 1) / count;
  }
  // Each bound is four deviations of its estimate.
  EXPECT_NEAR(moments[0], 0, 4 * std::sqrt(1.0 / count));
  EXPECT_NEAR(moments[1], 1, 4 * std::sqrt(2.0 / count));
  EXPECT_NEAR(moments[2], 0, 4 * std::sqrt(15.0 / count));
  EXPECT_NEAR(moments[3], 3, 4 * std::sqrt(96.0 / count));
}

TEST(Normal, IsAccurateOutToTheLastWordOfEachTail) {
  std::vector<std::uint32_t> words;
  for (std::uint32_t bit = 0; bit < 32; ++bit) words.insert(words.end(), {(1U << bit) - 1, 0 - (1U << bit)});
  std::vector<float> values(words.size());
  const cpu::RandomTransform standard;
  for (const cpu::Isa isa : cpu::available_isas()) {
    std::memcpy(values.data(), words.data(), words.size() * sizeof(float));
    const cpu::Strided<float> row{values.data(), 0, 1};
    cpu::random_kernels(isa).normal.from_words.run({{row, row}, 1, std::ssize(values)}, &standard);
    for (std::size_t i = 0; i < words.size(); ++i) {
      const auto chance_below = [&](double error) { return std::erfc(-(values[i] + error) / std::sqrt(2.0)) / 2; };
      const double error = 1e-6 * std::abs(values[i]);
      EXPECT_LT(chance_below(-error), (words[i] + 0.5) * 0x1p-32) << words[i];
      EXPECT_GT(chance_below(error), (words[i] + 0.5) * 0x1p-32) << words[i];
    }
  }
}

TEST(Dropout, DropsItsShareAndScalesTheRest) {
  on_every_isa([] {
    const Tensor ones = Tensor::full({40000}, 1);
    const auto count = [&](double probability, float value) {
      return std::ranges::count(dropout(ones, random_state(3), {probability}).to_vector(), value);
    };
    EXPECT_NEAR(count(0.75, 0), 30000, 4 * std::sqrt(40000 * 0.75 * 0.25));
    EXPECT_EQ(count(0.75, 0) + count(0.75, 4), 40000);
    EXPECT_EQ(count(0, 1), 40000);
    EXPECT_EQ(count(1, 0), 40000);
  });
}

TEST(Dropout, KeepsANanThatItDrops) {
  on_every_isa([] { EXPECT_TRUE(std::isnan(dropout(Tensor::full({}, not_a_number), random_state(3), {1}).item())); });
}

TEST(Random, NamesWhatIsWrongWithItsArguments) {
  const Tensor x = Tensor::zeros({2});
  const Tensor state = random_state(0);
  expect_error(ErrorCode::invalid_type, "dropout: state [2] is f32, but must be i64", [&] { dropout(x, x); });
  expect_error(ErrorCode::invalid_argument, "state has shape [1], but must have [2]",
               [&] { dropout(x, state.slice(0, 1)); });
  expect_error(ErrorCode::invalid_argument, "probability must be from 0 to 1, but is 1.5",
               [&] { dropout(x, state, {1.5}); });
  expect_error(ErrorCode::invalid_argument, "low is 2 and high is 1", [&] { uniform(state, {.low = 2}); });
  expect_error(ErrorCode::invalid_argument, "shape [3,-1] has a negative size", [&] { uniform(state, {{3, -1}}); });
  expect_error(ErrorCode::invalid_argument, "deviation must be finite", [&] { normal(state, {.deviation = -1}); });
  expect_error(ErrorCode::invalid_type, "dtype is i32", [&] { normal(state, {.dtype = DType::i32}); });
}

}  // namespace
}  // namespace ranvier::expectations
