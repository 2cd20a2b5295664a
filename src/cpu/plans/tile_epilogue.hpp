// Element-wise ops applied to a block of results while it is still in cache.
#pragma once

#include <span>
#include <vector>

#include "core/plan.hpp"
#include "cpu/kernels/rows.hpp"
#include "cpu/runtime/machine.hpp"

namespace ranvier::detail::cpu {

/// Results in memory of the plan's own choosing, and where in the first output they belong: `values[r * row_stride +
/// c]` is the element at `origin`, moved r along `row_axis` and c along `column_axis`.
struct ResultBlock {
  float* values;
  Index rows;
  Index columns;
  Index row_stride;
  Dims origin;
  int row_axis;
  int column_axis;
};

class TileEpilogue {
 public:
  /// As a step's operand: the first output, as it was before the call. The results must then lie elsewhere.
  static constexpr int the_output = 1 << 30;

  TileEpilogue() = default;
  /// For some of the steps of a problem. An operand is of any type of float, and broadcast to
  /// `problem.outputs[0].shape`.
  TileEpilogue(const Problem& problem, std::span<const EpilogueStep> steps, const Machine& machine);

  bool empty() const { return steps_.empty(); }
  /// Applies each step to the block, in place. It allocates nothing.
  void run(const Arguments& arguments, const ResultBlock& block) const;

 private:
  struct Step {
    Op op;
    const RowKernel* kernel;
    int operand;
    DType dtype;
    /// The operand's, along each axis of the output.
    Dims strides;
  };

  std::vector<Step> steps_;
  const TransposeKernels* transposes_ = nullptr;
};

}  // namespace ranvier::detail::cpu
