#include "cpu/kernels/prelu.hpp"

#include <algorithm>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/prelu.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/mixed_rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// A row of the backward pass. `Row` is a pointer to f32, or AnyFloats.
template <class Row>
class PreluRow {
 public:
  HWY_INLINE PreluRow(const AnyRows& rows, Index r)
      : weights_(rows.operands[3].data.as() + r * rows.operands[3].row_stride) {
    RANVIER_UNROLL
    for (int i = 0; i < 3; ++i) at_[i] = as_row<Row>(rows.operands[i].data) + r * rows.operands[i].row_stride;
    const bool streams = rows.mode == StoreMode::streamed;
    mode_ = streams && elements_to_line(at_[0]) == 0 ? StoreMode::streamed : StoreMode::prefetched;
    ahead_ = streams ? mixed_inputs_ahead : 0;
  }
  HWY_INLINE const float* weights() const { return weights_; }

  /// Writes a strip of dx, and adds its terms of the weight's gradient to `sums`.
  template <class AnyStrip, int Vectors>
  HWY_INLINE void step(AnyStrip strip, const Vector (&weights)[Vectors], Vector* sums) const {
    Vector dy[Vectors];
    Vector x[Vectors];
    load_strip(strip, at_[1], dy, ahead_);
    load_strip(strip, at_[2], x, ahead_);
    Vector dx[Vectors];
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const auto positive = hn::Gt(x[v], zero());
      dx[v] = hn::IfThenElse(positive, dy[v], hn::Mul(dy[v], weights[v]));
      sums[v] = hn::IfThenElse(positive, sums[v], hn::MulAdd(dy[v], x[v], sums[v]));
    }
    // A line that is both streamed and stored plainly is very slow, so only wide strips, which are whole lines, are.
    store_strip(strip, dx, at_[0], Vectors > 1 ? mode_ : StoreMode::prefetched);
  }

 private:
  const float* weights_;
  Row at_[3];
  StoreMode mode_;
  Index ahead_;
};

/// Each row has one slope.
template <class Row>
HWY_INLINE void sum_each_row(const AnyRows& rows, Strided<double> sums) {
  for (Index r = 0; r < rows.rows; ++r) {
    const PreluRow<Row> row(rows, r);
    const Vector weight = splat(*row.weights());
    Vector totals[any_strip_vectors];
    RANVIER_UNROLL
    for (Vector& total : totals) total = zero();
    for_each_strip<any_strip_vectors>({0, rows.columns}, [&](const auto strip) RANVIER_INLINED {
      Vector weights[decltype(strip)::vectors];
      RANVIER_UNROLL
      for (Vector& each : weights) each = weight;
      row.step(strip, weights, totals);
    });
    RANVIER_UNROLL
    for (int v = 1; v < any_strip_vectors; ++v) totals[0] = hn::Add(totals[0], totals[v]);
    sums.data[r * sums.row_stride] += sum_of_lanes(totals[0]);
  }
}

template <class Row>
HWY_NOINLINE HWY_FLATTEN void backward_rows(const AnyRows& given, Strided<double> sums) {
  const AnyRows rows = given;
  if (sums.column_stride == 0) return sum_each_row<Row>(rows, sums);
  // As many terms as a lane adds up along the longest row of the widest vectors.
  const Index band = sums.row_stride == 0 ? most_prelu_columns / line_floats : 1;
  HWY_ALIGN float totals[most_prelu_columns];
  for (Index first = 0; first < rows.rows; first += band) {
    for (Index c = 0; c < rows.columns; c += lanes) store(zero(), totals + c);
    for (Index r = first; r < std::min(first + band, rows.rows); ++r) {
      const PreluRow<Row> row(rows, r);
      for_each_strip<any_strip_vectors>({0, rows.columns}, [&](const auto strip) RANVIER_INLINED {
        const Strip<decltype(strip)::vectors> whole{strip.offset};
        Vector weights[whole.vectors];
        Vector own[whole.vectors];
        load_strip(strip, row.weights(), weights);
        load_strip(whole, totals, own);
        row.step(strip, weights, own);
        store_vectors(own, totals + strip.offset);
      });
    }
    for (Index c = 0; c < rows.columns; ++c) sums.data[first * sums.row_stride + c * sums.column_stride] += totals[c];
  }
}

void prelu_backward_rows(const AnyRows& rows, Strided<double> sums) {
  (rows.operands[0].data.narrow() ? backward_rows<AnyFloats> : backward_rows<float*>)(rows, sums);
}

}  // namespace

constexpr PreluKernels prelu_table{.backward = prelu_backward_rows};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const PreluKernels& prelu_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, prelu_table); }
}  // namespace ranvier::detail::cpu
#endif
