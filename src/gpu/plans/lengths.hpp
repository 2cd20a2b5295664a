// The lengths of sequences, for attention and recurrent layers.
#pragma once

#include "gpu/plans/stand_in.hpp"

namespace ranvier::detail::gpu {

/// An i64 length from 0 to `most` for each sample, or a stand-in if `lengths` is absent. `pattern` reports another,
/// from the sample, the length and `most`.
Operand checked_lengths(Recipe& recipe, const Operand& lengths, Index samples, Index most, const char* pattern);

}  // namespace ranvier::detail::gpu
