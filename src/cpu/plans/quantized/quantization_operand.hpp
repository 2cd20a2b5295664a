#pragma once

#include <cstdint>

#include "core/plan.hpp"
#include "cpu/kernels/byte_blocks.hpp"
#include "ops/quantize.hpp"

namespace ranvier::detail::cpu {

/// A scale and the zero point after it among a problem's inputs. Each is absent, single, or one per line.
class QuantizationOperand {
 public:
  /// `dtype` is that of the values.
  QuantizationOperand(const Problem& problem, std::size_t scale, DType dtype)
      : scale_(scale),
        scale_stride_(stride_of(problem.inputs[scale])),
        zero_point_stride_(stride_of(problem.inputs[scale + 1])),
        flip_(sign_flip(dtype)) {}

  bool varies() const { return scale_stride_ != 0 || zero_point_stride_ != 0; }

  float scale(const Arguments& arguments, Index line) const {
    const float* scales = arguments.input(scale_);
    return scales ? scales[line * scale_stride_] : 1;
  }
  /// It counts from the type's least value, as kernels want it.
  int zero_point(const Arguments& arguments, Index line) const {
    const auto* zero_points = arguments.input<const std::uint8_t>(scale_ + 1);
    return (zero_points ? zero_points[line * zero_point_stride_] : 0) ^ flip_;
  }

 private:
  static Index stride_of(const TensorSpec& spec) { return runs_along_axis(spec) ? spec.strides[0] : 0; }

  std::size_t scale_;
  Index scale_stride_;
  Index zero_point_stride_;
  std::uint8_t flip_;
};

}  // namespace ranvier::detail::cpu
