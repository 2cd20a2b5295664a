#pragma once

#include <ranvier/tensor.hpp>

#include "base/math.hpp"

namespace ranvier::detail {

/// Throws `invalid_data` for a position, at `index` of its tensor, that is not one of a table's `rows`.
[[noreturn]] void fail_rotary_position(const Dims& index, Index position, Index rows);

}  // namespace ranvier::detail
