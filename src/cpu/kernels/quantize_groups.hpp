// Rounding a row of floats to integers, with a scale for each group of it, as `quantize_group` defines.
#pragma once

#include <cstdint>
#include <ranvier/dtype.hpp>

#include "base/math.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

struct GroupRounding {
  Index depth;
  Index span;
  Index groups;
  Index bits = 8;
  bool symmetric = true;
  DType scale_dtype = DType::f32;
  /// For symmetric groups: whether to leave what the whole numbers stand for in their place.
  bool scales_back = false;
};

/// The most values that `pack` takes at once.
constexpr Index packing_step = 128;

struct QuantizeGroupsKernels {
  /// Replaces the values by whole numbers. `zero_points` may be null.
  void (*round)(const GroupRounding& rounding, float* values, float* scales, float* zero_points);
  /// Whole numbers into bytes or nibbles. `count` is a multiple of `packing_step`.
  void (*pack)(const float* values, Index count, Index bits, std::int32_t* words);
};

const QuantizeGroupsKernels& quantize_groups_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
