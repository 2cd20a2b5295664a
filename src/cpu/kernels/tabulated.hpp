// Functions of a narrow float, read from a table that has an entry for each of its bit patterns.
#pragma once

#include <cstdint>

#include "cpu/kernels/any_floats.hpp"
#include "cpu/kernels/stores.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

constexpr Index narrow_patterns = Index{1} << 16;

/// Each takes a row at any alignment. The result may be an input, and the caller completes stores.
struct TabulatedKernels {
  /// y = values[x].
  void (*look_up)(const std::uint16_t* values, const std::uint16_t* x, std::uint16_t* y, Index count, StoreMode mode);
  /// dx = dy · slopes[x], where dy and dx have one narrow type.
  void (*apply_slopes)(const float* slopes, const std::uint16_t* x, AnyFloats dy, AnyFloats dx, Index count,
                       StoreMode mode);
};

const TabulatedKernels& tabulated_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
