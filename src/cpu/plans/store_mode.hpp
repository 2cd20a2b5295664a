// What the caches mean for an op that passes over its tensors once.
#pragma once

#include <ranvier/tensor.hpp>

#include "cpu/kernels/stores.hpp"
#include "cpu/runtime/machine.hpp"

namespace ranvier::detail::cpu {

/// For an op that reads and writes this many floats in all.
StoreMode store_mode_for(Index floats, const Machine& machine);

/// Whether, beside an input as large, the start of this output would leave the caches before its end is written. Then
/// its reader loses nothing if it is written around them, which saves reading the lines that are overwritten.
bool is_worth_streaming(const TensorSpec& output, const Machine& machine);

/// For an op that reads about as much as this output: streamed exactly if that is worth it.
StoreMode store_mode_for(const TensorSpec& output, const Machine& machine);

/// An op that fits in L2 has one task for each thread, since moving a stolen task's data costs more than waiting for
/// it.
Index least_per_task(Index items, StoreMode mode, const Machine& machine);

}  // namespace ranvier::detail::cpu
