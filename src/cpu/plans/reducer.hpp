// Which fold computes a reduction, and how its totals become results.
#pragma once

#include "cpu/kernels/reduce.hpp"
#include "ops/reduce.hpp"

namespace ranvier::detail::cpu {

class Reducer {
 public:
  /// `dtype` is the input's, or f32 for any floats. Kernels read floats, and integers widened to i64, or booleans as
  /// they are if `as_bytes`.
  Reducer(const AxisReduction& reduction, DType dtype, bool as_bytes, Index terms, Isa isa);

  /// Whether there is a fold for booleans as they are.
  static bool counts_bytes(ReduceKind kind) {
    return kind == ReduceKind::sum || kind == ReduceKind::any || kind == ReduceKind::all;
  }

  const ReduceKernels& kernels() const { return kernels_; }
  const FoldKernels& fold() const { return *fold_; }
  double parameter() const;
  bool needs_origins() const { return reduction_.kind == ReduceKind::variance; }
  bool needs_places() const { return reduction_.kind == ReduceKind::argmin || reduction_.kind == ReduceKind::argmax; }

  /// Writes `count` results of output `number`, from `offset` on. Floats are written as f32.
  void finish(FoldTotals totals, Index count, int number, void* output, Index offset, Index stride) const;

 private:
  const FoldKernels& real_fold() const;
  const FoldKernels& integer_fold(bool as_bytes) const;

  const ReduceKernels& kernels_;
  AxisReduction reduction_;
  DType dtype_;
  Index terms_;
  const FoldKernels* fold_;
};

}  // namespace ranvier::detail::cpu
