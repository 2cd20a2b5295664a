// Folds of a matrix that has one axis of results and one of terms.
//
// What is known of a result is kept in one or two 64-bit words: f64 for floats, and i64 for integers. Short runs of
// terms are folded in registers and then joined to those, so that the error of a sum does not grow with its length and
// yet it runs at the speed of memory. The order depends only on the sizes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ranvier/dtype.hpp>

#include "base/math.hpp"
#include "cpu/kernels/by_type.hpp"
#include "cpu/kernels/read_ahead.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// The words of adjacent results. Kernels may read `padding` more after the last, and write those back unchanged.
struct FoldTotals {
  static constexpr Index word_bytes = 8;
  static constexpr Index padding = 8;
  std::byte* data;
  /// The words from a result's first to its second.
  Index pitch;

  template <class T>
  T* word(int number) const {
    return reinterpret_cast<T*>(data) + number * pitch;
  }
  FoldTotals from(Index result) const { return {data + result * word_bytes, pitch}; }
};

struct TermMatrix {
  const void* data;
  /// Along the axis that is not contiguous.
  Index stride;
  Index results;
  Index terms;
  /// For moments: a value near each result's terms, followed by padding.
  const float* origins;
  /// For places: term t is at `first_place + t * place_step`, where the step is positive.
  Index first_place;
  Index place_step;
  /// The exponent of powers. For places, 1 to find the largest term and -1 for the smallest.
  double parameter;
};

/// These join terms of one type to the totals.
struct FoldLoops {
  /// Where results are adjacent in memory.
  void (*columns)(const TermMatrix& matrix, FoldTotals totals);
  /// Where terms are.
  void (*rows)(const TermMatrix& matrix, FoldTotals totals);
  /// The same for up to `read_streams` results with whole lines of terms, which are read side by side. It may be null.
  void (*streams)(const TermMatrix& matrix, FoldTotals totals);
};

struct FoldKernels {
  int words;
  /// Sets the totals to those of no terms.
  void (*start)(FoldTotals totals, Index results);
  void (*merge)(FoldTotals totals, FoldTotals others, Index results);
  /// Those of an integer fold stand in the place of f32.
  ByType<FoldLoops> loops;
};

struct ReduceKernels {
  // Of floats, with one word: Σ x, Σ |x|, Σ x², Σ |x|^parameter, how many are not 0, and Π x.
  FoldKernels sum, absolute_sum, square_sum, power_sum, count, product;
  /// The smallest and the largest x or |x|, which are both NaN if any term is.
  FoldKernels extremes, absolute_extremes;
  /// Σ d and Σ d², where d = x − origin.
  FoldKernels moments;
  /// Something that orders terms, and the first place of the largest or of a NaN.
  FoldKernels place;
  // The same of i64, and the count of booleans.
  FoldKernels integer_sum, integer_count, integer_product, integer_extremes, integer_place, boolean_count;

  /// to[i] = from[i] · factor, rounded once.
  void (*round)(const double* from, double factor, float* to, Index count);
  /// to[i] = from[i * stride], of any integer type or boolean.
  void (*widen)(const void* from, DType dtype, Index stride, std::int64_t* to, Index count);
};

const ReduceKernels& reduce_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
