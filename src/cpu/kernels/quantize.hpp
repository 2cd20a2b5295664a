// Element-wise kernels to, from and between 8-bit values, and the range of floats that decides their scale.
#pragma once

#include <array>
#include <cstddef>

#include "cpu/kernels/any_floats.hpp"
#include "cpu/kernels/byte_blocks.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// The parameters of `quantize` and `dequantize`. Zero points count from their type's least value, here and below.
struct AffineParameter {
  enum { scale, zero_point, count };
};
/// Those of `add`. The bounds are in steps from the result's zero point.
struct SumParameter {
  enum { a_multiplier, a_zero_point, b_multiplier, b_zero_point, low, high, zero_point, count };
};

/// Contiguous elements, of which there are a multiple of `widest_block`.
struct QuantizedRun {
  static constexpr std::size_t most_tensors = 3;
  /// The result, which may be an input of its own width, and then the inputs.
  std::array<std::byte*, most_tensors> data;
  std::array<DType, most_tensors> dtypes;
  Index count;
  /// Parameter p is at `parameters + p * pitch`: one for each element if they vary, else one for all.
  const float* parameters;
  Index pitch;
  bool varies;
};

/// The least and the greatest of some floats and 0. One of them is NaN if any float is.
struct FloatRange {
  float low = -0.0F;
  float high = 0;
};

struct QuantizeKernels {
  using Map = void (*)(const QuantizedRun& run);
  Map quantize;
  Map dequantize;
  Map add;
  /// Extends `ranges[r * range_stride]` over row r, which is contiguous.
  void (*extend_ranges)(AnyMatrix values, Index rows, Index columns, FloatRange* ranges, Index range_stride);
};

const QuantizeKernels& quantize_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
