#include "cpu/kernels/pool_planes.hpp"

#include <cstdint>
#include <limits>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/pool_planes.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/simd-inl.hpp"
#include "cpu/kernels/spans-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
namespace pool_planes {
namespace {

using Numbers = hn::RebindToSigned<Floats>;
using NumberVector = hn::Vec<Numbers>;

HWY_INLINE NumberVector number(Index value) { return hn::Set(Numbers(), static_cast<std::int32_t>(value)); }

HWY_INLINE void fetch_vectors(const float* from, int count) {
  for (int i = 0; i < count * lanes; i += line_floats) __builtin_prefetch(from + i, 0, 2);
}

enum class Result { average, max, max_and_winners };

/// One vector of windows of every row.
template <int Taps, int Stride, Result Wanted>
HWY_INLINE void pool_strip(const PooledPlanes& windows, Index first, const float* input, float* output,
                           float* winners) {
  constexpr float nothing = Wanted == Result::average ? 0 : -std::numeric_limits<float>::infinity();
  const PoolAxis& down = windows.down;
  const PoolAxis& across = windows.across;
  const Index column = first * Stride - across.padding;
  const TapStrip<3, Stride> strip(column, across.input, 1);
  const Span results(first, across.output);
  const NumberVector starts = hn::Add(number(column), hn::Mul(hn::Iota(Numbers(), 0), number(Stride)));
  hn::Mask<Floats> inside[Taps];
  RANVIER_UNROLL
  for (int x = 0; x < Taps; ++x) {
    inside[x] =
        hn::RebindMask(floats, hn::And(hn::Gt(starts, number(-1 - x)), hn::Lt(starts, number(across.input - x))));
  }
  const NumberVector skipped = hn::Max(hn::Neg(starts), number(0));
  const Index counted_end = across.input + (windows.counts_padding ? across.padding_end : 0);
  const NumberVector counted = hn::Min(hn::Sub(number(counted_end), starts), number(Taps));
  const Vector columns = hn::ConvertTo(floats, windows.counts_padding ? counted : hn::Sub(counted, skipped));
  const Index row_numbers = windows.numbers_taps ? Taps : across.input;

  for (Index plane = 0, at = first; plane < windows.planes; ++plane) {
    for (Index row = windows.rows.begin; row < windows.rows.end; ++row, at += across.output) {
      const Index top = row * down.stride - down.padding;
      const Range rows{HWY_MAX(top, 0), HWY_MIN(top + down.kernel, down.input)};
      const float* from = input + (plane * down.input + rows.begin) * across.input + column;
      Index row_number = (windows.numbers_taps ? rows.begin - top : rows.begin) * row_numbers;
      Vector result = splat(nothing);
      NumberVector won = hn::Add(skipped, number(row_number));
      for (Index y = rows.begin; y < rows.end; ++y, from += across.input, row_number += row_numbers) {
        if (windows.lookahead != 0) fetch_vectors(from + windows.lookahead, Stride);
        Vector values[3];
        strip.load(from, values);
        Vector best = Wanted == Result::average ? values[0] : hn::IfThenElse(inside[0], values[0], splat(nothing));
        NumberVector tap = skipped;
        const auto take_larger = [](Vector value, NumberVector its, Vector& most, NumberVector& place) HWY_ATTR {
          const hn::Mask<Floats> unordered = hn::IsNaN(value);
          if constexpr (Wanted == Result::max_and_winners) {
            const hn::Mask<Floats> wins = hn::Or(hn::Gt(value, most), unordered);
            place = hn::IfThenElse(hn::RebindMask(Numbers(), wins), its, place);
            most = hn::IfThenElse(wins, value, most);
          } else {
            most = hn::IfThenElse(unordered, value, hn::Max(value, most));  // Max returns `most` when unordered.
          }
        };
        RANVIER_UNROLL
        for (int x = 1; x < Taps; ++x) {
          if constexpr (Wanted == Result::average) {
            best = hn::Add(best, values[x]);
          } else {
            take_larger(hn::IfThenElse(inside[x], values[x], splat(nothing)), number(x), best, tap);
          }
        }
        if constexpr (Wanted == Result::average) {
          result = hn::Add(result, best);
        } else {
          take_larger(best, hn::Add(tap, number(row_number)), result, won);
        }
      }
      if constexpr (Wanted == Result::average) {
        const Index height =
            windows.counts_padding ? HWY_MIN(down.kernel, down.input + down.padding_end - top) : rows.size();
        result = quotient_of(result, hn::Mul(columns, splat(static_cast<float>(height))));
      }
      if (output) results.store(result, output + at);
      if constexpr (Wanted == Result::max_and_winners) {
        results.store(hn::BitCast(floats, windows.numbers_taps ? won : hn::Add(won, starts)), winners + at);
      }
    }
  }
}

template <int Taps, int Stride, Result Wanted>
HWY_NOINLINE void pool_strips(const PooledPlanes& given, const float* input, float* output, float* winners) {
  const PooledPlanes windows = given;  // Vector stores may alias anything whose address is known outside.
  for (Index first = 0; first < windows.across.output; first += lanes) {
    pool_strip<Taps, Stride, Wanted>(windows, first, input, output, winners);
  }
}

template <Result Wanted>
void pool_any_strips(const PooledPlanes& windows, const float* input, float* output, float* winners) {
  if (windows.across.stride == 1) return pool_strips<3, 1, Wanted>(windows, input, output, winners);
  if (windows.across.kernel == 2) return pool_strips<2, 2, Wanted>(windows, input, output, winners);
  pool_strips<3, 2, Wanted>(windows, input, output, winners);
}

void plane_max(const PooledPlanes& windows, const float* input, float* output, float* winners) {
  if (winners) return pool_any_strips<Result::max_and_winners>(windows, input, output, winners);
  pool_any_strips<Result::max>(windows, input, output, nullptr);
}

void plane_average(const PooledPlanes& windows, const float* input, float* output) {
  pool_any_strips<Result::average>(windows, input, output, nullptr);
}

/// The 2×2 inputs at which a window starts are reached by it and by the last taps of those to its left and above.
void plane_max_backward(const PooledPlanes& given, Index first_own, const float* gradients, const float* winners,
                        float* grad_input) {
  const PooledPlanes windows = given;
  const PoolAxis& down = windows.down;
  const PoolAxis& across = windows.across;
  const Index end = windows.rows.end + (windows.rows.end == down.output ? 1 : 0);
  for (Index first = 0; 2 * first - across.padding < across.input; first += lanes) {
    const Index column = 2 * first - across.padding;
    const Span own(first, across.output);
    const Span left(first - 1, across.kernel == 3 ? across.output : 0);
    const Span halves[2] = {Span(column, across.input), Span(column + lanes, across.input)};
    for (Index plane = 0, at = first; plane < windows.planes; ++plane) {
      // What the row of windows above sends to the even and the odd columns.
      Vector above[2] = {zero(), zero()};
      for (Index row = windows.rows.begin; row < end; ++row) {
        Vector sums[3][2] = {{zero(), zero()}, {zero(), zero()}, {zero(), zero()}};
        if (row < windows.rows.end) {
          const Vector sent[2] = {own.load(gradients + at), left.load(gradients + at - 1)};
          const NumberVector won[2] = {hn::BitCast(Numbers(), own.load(winners + at)),
                                       hn::BitCast(Numbers(), left.load(winners + at - 1))};
          const auto if_won = [&](int side, Index tap) HWY_ATTR {
            return hn::IfThenElseZero(hn::RebindMask(floats, hn::Eq(won[side], number(tap))), sent[side]);
          };
          RANVIER_UNROLL
          for (int y = 0; y < 3; ++y) {
            sums[y][0] = hn::Add(if_won(1, y * across.kernel + 2), if_won(0, y * across.kernel));
            sums[y][1] = if_won(0, y * across.kernel + 1);
          }
          at += across.output;
        }
        RANVIER_UNROLL
        for (int x = 0; x < 2; ++x) {
          sums[0][x] = hn::Add(above[x], sums[0][x]);
          above[x] = sums[2][x];
        }
        RANVIER_UNROLL
        for (int y = 0; y < 2; ++y) {
          const Index input_row = 2 * row - down.padding + y;
          if (row < first_own || input_row < 0 || input_row >= down.input) continue;
          float* to = grad_input + (plane * down.input + input_row) * across.input + column;
          if (windows.lookahead != 0) fetch_vectors(to + windows.lookahead, 2);
          halves[0].store(zip<0>(sums[y][0], sums[y][1]), to);
          halves[1].store(zip<1>(sums[y][0], sums[y][1]), to + lanes);
        }
      }
    }
  }
}

constexpr PoolPlaneKernels table{.max = plane_max, .average = plane_average, .max_backward = plane_max_backward};

}  // namespace
}  // namespace pool_planes

constexpr PoolPlaneKernels pool_planes_table = pool_planes::table;
#else
constexpr PoolPlaneKernels pool_planes_table{};
#endif
}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {

const PoolPlaneKernels& pool_planes_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, pool_planes_table); }

}  // namespace ranvier::detail::cpu
#endif
