#pragma once

#include <array>

#include "core/plan.hpp"
#include "cpu/kernels/requantize.hpp"
#include "cpu/runtime/machine.hpp"
#include "ops/quantized_product.hpp"

namespace ranvier::detail::cpu {

/// Where a quantised product's scales, zero points and bias are. Their values are read on each call.
class QuantizedParameters {
 public:
  QuantizedParameters(const Problem& problem, const QuantizedResult& result);

  /// The bias is that along its last axis, at the start of any others. This divides, so call it within a task, whose
  /// rounding mode is known.
  Requantization read(const Arguments& arguments) const;
  /// The same with the bias so many elements on, along its other axes.
  Requantization with_bias_moved(Requantization how, Index offset) const {
    if (dtypes_[QuantizedInput::bias] == DType::f32) how.bias.data += offset;
    if (dtypes_[QuantizedInput::bias] == DType::i32) how.integer_bias.data += offset;
    return how;
  }

 private:
  QuantizedResult result_;
  std::array<DType, QuantizedInput::count> dtypes_{};
  std::array<Index, QuantizedInput::count> strides_{};
};

/// As `run_tasks`, but denormals are kept, since requantising is defined with them.
void run_quantized_tasks(const Machine& machine, Index tasks, bool shared, ThreadPool::Task task);

}  // namespace ranvier::detail::cpu
