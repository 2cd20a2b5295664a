// The rules of the random ops that their references and their kernels share.
#pragma once

#include <array>
#include <cstdint>
#include <ranvier/ops/random.hpp>

namespace ranvier::detail {

// Philox4x32-10, of Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
constexpr int philox_rounds = 10;
constexpr std::array<std::uint32_t, 2> philox_multipliers{0xD2511F53, 0xCD9E8D57};
constexpr std::array<std::uint32_t, 2> philox_key_steps{0x9E3779B9, 0xBB67AE85};

struct RandomState {
  std::uint64_t seed;
  std::uint64_t counter;
};

struct Array;
void require_random_state(const TensorSpec& state);
/// For a reference.
RandomState random_state_in(const Array& state);

/// The four words of one block.
std::array<std::uint32_t, 4> philox_block(RandomState state, std::uint64_t block);

/// How many upper bits of a word make a fraction, which is then exact in f32.
constexpr int fraction_bits = 24;

/// The last value of the result's type below `high`, or `high` itself if the type has none from `low` on.
double greatest_uniform_value(const Uniform& options);

/// What multiplies the elements that are kept.
inline double dropout_factor(const Dropout& options) {
  return options.probability < 1 ? 1 / (1 - options.probability) : 0;
}

}  // namespace ranvier::detail
