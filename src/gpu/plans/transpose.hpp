// Copies that change which axis is innermost, through tiles in a work-group's memory.
#pragma once

#include "gpu/plans/recipe.hpp"

namespace ranvier::detail::gpu {

/// Whether tiles are the way to read `from` in the order of `to`, which has its shape.
bool is_transposition(const Operand& from, const Operand& to);
/// For such operands, of one type.
void add_transposition(Recipe& recipe, const Operand& from, const Operand& to);

}  // namespace ranvier::detail::gpu
