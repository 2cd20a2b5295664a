#include "cpu/kernels/sum.hpp"

#include <algorithm>
#include <numeric>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/sum.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// The most terms that one f32 accumulator takes, which keeps its relative error below 5e-7.
constexpr Index run_length = 16;
/// Independent accumulators, to cover the latency of an add.
constexpr int chains = 4;
constexpr Index strip = Index{chains} * lanes;

HWY_INLINE void add_to_totals(Vector sums, double* totals) {
  const hn::ScalableTag<double> doubles;
  const hn::Rebind<float, decltype(doubles)> narrow;
  HWY_ALIGN float values[lanes];
  hn::Store(sums, floats, values);
  RANVIER_UNROLL
  for (int i = 0; i < lanes; i += static_cast<int>(hn::MaxLanes(doubles))) {
    const auto widened = hn::PromoteTo(doubles, hn::Load(narrow, values + i));
    hn::StoreU(hn::Add(hn::LoadU(doubles, totals + i), widened), doubles, totals + i);
  }
}

template <int Vectors>
HWY_INLINE void add_strip(const float* x, Index row_stride, Index rows, double* totals) {
  Vector sums[Vectors];
  RANVIER_UNROLL
  for (int v = 0; v < Vectors; ++v) sums[v] = load(x + Index{v} * lanes);
  for (Index r = 1; r < rows; ++r) {
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[v] = hn::Add(sums[v], load(x + r * row_stride + Index{v} * lanes));
  }
  RANVIER_UNROLL
  for (int v = 0; v < Vectors; ++v) add_to_totals(sums[v], totals + Index{v} * lanes);
}

void add_wide_columns(const float* x, Index row_stride, Index rows, Index columns, double* totals) {
  const Index rest = columns % lanes;
  const Index whole = columns - rest;
  const Partial tail(rest);
  double tail_totals[lanes] = {};
  for (Index first = 0; first < rows; first += run_length) {
    const float* run = x + first * row_stride;
    const Index count = std::min(run_length, rows - first);
    Index c = 0;
    for (; c + strip <= whole; c += strip) add_strip<chains>(run + c, row_stride, count, totals + c);
    for (; c < whole; c += lanes) add_strip<1>(run + c, row_stride, count, totals + c);
    if (rest == 0) continue;
    Vector sums = zero();
    for (Index r = 0; r < count; ++r) sums = hn::Add(sums, tail.load(run + r * row_stride + whole));
    add_to_totals(sums, tail_totals);
  }
  for (Index c = 0; c < rest; ++c) totals[whole + c] += tail_totals[c];
}

void add_columns(const float* x, Index row_stride, Index rows, Index columns, double* totals) {
  // Short rows without gaps are read several at a time, as one row of whole vectors.
  if (row_stride == columns && columns < strip) {
    const Index period = std::lcm(columns, Index{lanes});
    const Index width = round_up(strip, period);
    const Index group = width / columns;
    const Index groups = rows / group;
    if (groups >= 2 * run_length) {
      double wide[std::max(Index{2}, Index{lanes}) * strip];
      std::fill_n(wide, width, 0.0);
      add_wide_columns(x, width, groups, width, wide);
      for (Index i = 0; i < width; i += columns) {
        for (Index c = 0; c < columns; ++c) totals[c] += wide[i + c];
      }
      x += groups * width;
      rows -= groups * group;
    }
  }
  add_wide_columns(x, row_stride, rows, columns, totals);
}

/// The sum of at most `run_length` strips.
HWY_INLINE float sum_of_run(const float* x, Index count) {
  static_assert(chains == 4);
  Vector sums[chains] = {zero(), zero(), zero(), zero()};
  Index i = 0;
  for (; i + strip <= count; i += strip) {
    RANVIER_UNROLL
    for (int v = 0; v < chains; ++v) sums[v] = hn::Add(sums[v], load(x + i + Index{v} * lanes));
  }
  for (; i + lanes <= count; i += lanes) sums[0] = hn::Add(sums[0], load(x + i));
  if (i < count) sums[1] = hn::Add(sums[1], Partial(count - i).load(x + i));
  return sum_of_lanes(hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

void add_rows(const float* x, Index row_stride, Index rows, Index columns, double* totals) {
  constexpr Index run = run_length * strip;
  for (Index r = 0; r < rows; ++r) {
    double total = totals[r];
    for (Index c = 0; c < columns; c += run) total += sum_of_run(x + r * row_stride + c, std::min(run, columns - c));
    totals[r] = total;
  }
}

}  // namespace

constexpr SumKernels sum_table{.add_columns = add_columns, .add_rows = add_rows};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {

const SumKernels& sum_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, sum_table); }

}  // namespace ranvier::detail::cpu
#endif
