// Random words, and what the random ops make of them. The words travel in the place of floats.
#pragma once

#include <cstdint>

#include "cpu/kernels/rows.hpp"
#include "cpu/kernels/stores.hpp"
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

/// The length of a RandomRun is a multiple of this.
constexpr Index random_run_multiple = 128;

/// Elements that follow each other both in memory and in contiguous order, from the start of a block on. The numbers of
/// their blocks have the same high word.
struct RandomRun {
  RandomState state;
  std::uint64_t block;
  Index count;
  /// Only dropout reads it.
  AnyFloats input;
  /// It starts on a cache line if it is streamed. The caller completes the stores.
  AnyFloats output;
  StoreMode mode;
};

struct RandomKernel {
  /// The operands are the result, dropout's input, and the words.
  RowKernel from_words;
  /// The same results, from words that never leave the registers, so that memory is busy while they are generated.
  void (*run)(const RandomRun& run, const RandomTransform& transform);
};

struct RandomKernels {
  /// `count` words, from the start of a block on. It takes long enough to fetch as many floats of two other arrays
  /// meanwhile, which need not be readable.
  void (*generate)(RandomState state, std::uint64_t block, Index count, float* words, const float* first_ahead,
                   const float* second_ahead);
  RandomKernel uniform;
  RandomKernel normal;
  RandomKernel dropout;
};

const RandomKernels& random_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
