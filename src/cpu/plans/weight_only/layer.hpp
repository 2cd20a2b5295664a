// What both plans of weight_only_linear start and end with: rows of the input as f32, and results into the output.
#pragma once

#include <ranvier/ops/weight_only.hpp>

#include "cpu/plans/fusion.hpp"
#include "cpu/plans/weight_only/weight_source.hpp"

namespace ranvier::detail::cpu {

class WeightOnlyLayer {
 public:
  WeightOnlyLayer(const Problem& problem, const Machine& machine);

  static WeightFormat format_of(const Problem& problem) {
    return WeightFormat::of(problem.options<WeightOnlyLinear>(), problem.inputs[0].shape.back());
  }
  /// The leading axes of the input and the output, counted as one.
  static Index rows_in(const Problem& problem) {
    return element_count(problem.outputs[0].shape) / problem.outputs[0].shape.back();
  }

  void read(const Arguments& arguments, Range rows, Range ks, float* to, Index pitch) const;
  /// Adds the bias to sums, applies the epilogue, and stores them. It changes the sums.
  void write(const Arguments& arguments, float* sums, Index pitch, Range rows, Range columns) const;

 private:
  /// Calls `visit(origin, run)` for the runs of rows along `run_axis_`.
  void for_each_run(Range rows, Index column, FunctionRef<void(const Dims& origin, Range run)> visit) const;
  AnyMatrix matrix_at(const void* data, const TensorSpec& spec, const Dims& origin) const;

  const TransposeKernels& copies_;
  TensorSpec input_;
  TensorSpec output_;
  Dims row_shape_;
  /// The innermost leading axis that has more than one row, or else 0.
  int run_axis_ = 0;
  FusedEpilogue epilogue_;
};

}  // namespace ranvier::detail::cpu
