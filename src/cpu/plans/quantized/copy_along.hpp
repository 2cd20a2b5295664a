#pragma once

#include "cpu/kernels/boxes.hpp"

namespace ranvier::detail::cpu {

/// Unused axes have a size of 1.
using CopyAxes = std::array<CopyAxis, 5>;

/// Copies elements of 1, 2 or 4 bytes along axes in any order, by the kernel that suits their strides.
void copy_along(Isa isa, const void* from, void* to, CopyAxes axes, Index element_bytes = 1);

}  // namespace ranvier::detail::cpu
