// Random words, and what the random ops make of them. The words travel in the place of floats.
#pragma once

#include <cstdint>

#include "cpu/kernels/rows.hpp"
#include "ops/random.hpp"

namespace ranvier::detail::cpu {

/// The words that `generate` may write past those that it is asked for.
constexpr Index generated_slack = 32;

/// The parameters of the kernels below, each of which reads its own.
struct RandomTransform {
  float offset = 0;
  float factor = 1;
  /// The greatest uniform value.
  float top = 0;
  /// The least upper bits of a word that dropout keeps.
  std::int32_t threshold = 0;
};

struct RandomKernels {
  /// `count` words, from the start of a block on. It takes long enough to fetch as many floats of two other arrays
  /// meanwhile, which need not be readable.
  void (*generate)(RandomState state, std::uint64_t block, Index count, float* words, const float* first_ahead,
                   const float* second_ahead);
  /// Their operands are the result, the words, and dropout's input.
  RowKernel uniform;
  RowKernel normal;
  RowKernel dropout;
};

const RandomKernels& random_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
