// A window's sum is taken one axis at a time, and lands on the window's first element. So every step can work in place,
// and what it computes between the rows of the tile is never used.
#include "cpu/kernels/local_response.hpp"

#include <algorithm>
#include <limits>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/local_response.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/math-inl.hpp"
#include "cpu/kernels/pieces-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr int response_vectors = 4;
static_assert(response_vectors * lanes <= response_spare_floats);

/// Calls `finish(i, sums)` for each vector of sums along one axis, of `from` or of its squares.
template <class Finish>
HWY_INLINE void sum_response_axis(const float* from, bool squares, Index count, const ResponseAxis axis,
                                  const Finish& finish) {
  for (Index i = 0; i < count; i += Index{response_vectors} * lanes) {
    Vector sums[response_vectors];
    RANVIER_UNROLL
    for (Vector& sum : sums) sum = zero();
    const auto add_taps = [&](const auto& factor_of) HWY_ATTR {
      const float* tap = from + i;
      for (Index left = axis.before + axis.after; left >= 0; --left, tap += axis.step) {
        RANVIER_UNROLL
        for (int v = 0; v < response_vectors; ++v) {
          const Vector value = load(tap + Index{v} * lanes);
          add_product(sums[v], value, factor_of(value));
        }
      }
    };
    if (squares) {
      add_taps([](Vector value) HWY_ATTR { return value; });
    } else {
      add_taps([](Vector /*value*/) HWY_ATTR { return splat(1); });
    }
    RANVIER_UNROLL
    for (int v = 0; v < response_vectors; ++v) finish(i + Index{v} * lanes, sums[v]);
  }
}

/// The same for whole windows, by way of the tile's result. It returns how many of the `count` floats that leaves.
template <class Finish>
HWY_INLINE Index sum_response_windows(const ResponseTile& tile, const float* from, bool squares, Index count,
                                      const Finish& finish) {
  for (const ResponseAxis& axis : tile.axes) {
    count -= (axis.before + axis.after) * axis.step;
    if (&axis == &tile.axes.back()) break;
    sum_response_axis(from, squares, count, axis, [&](Index i, Vector sum) HWY_ATTR { store(sum, tile.result + i); });
    from = tile.result;
    squares = false;
  }
  sum_response_axis(from, squares, count, tile.axes.back(), finish);
  return count;
}

/// base^−¾, the usual power, for a positive base.
HWY_INLINE Vector inverse_three_quarter_power(Vector base) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  // Estimates of 12 bits give q near base^−¼, and with e = 1 − base · q⁴ the result is q³ · (1 − e)^−¾.
  const Vector q = hn::ApproximateReciprocalSqrt(hn::Mul(base, hn::ApproximateReciprocalSqrt(base)));
  const Vector squared = hn::Mul(q, q);
  const Vector cubed = hn::Mul(squared, q);
  const Vector e = hn::NegMulAdd(hn::Mul(base, squared), squared, splat(1));
  const Vector power = hn::MulAdd(hn::Mul(cubed, e), hn::MulAdd(e, splat(21.0F / 32), splat(0.75F)), cubed);
  return hn::IfThenZeroElse(hn::Eq(base, splat(std::numeric_limits<float>::infinity())), power);
#else
  const Vector root = hn::Sqrt(base);
  return quotient_of(splat(1), hn::Mul(root, hn::Sqrt(root)));
#endif
}

HWY_INLINE Vector inverse_power(Vector base, float beta) { return exponential(hn::Mul(logarithm(base), splat(-beta))); }

HWY_FLATTEN void run_local_response(const ResponseTile& given) {
  const ResponseTile tile = given;  // Vector stores may alias anything whose address is known outside.
  // The distances from a window's first element to its own, and from that to its last.
  Index lead = 0;
  Index lag = 0;
  for (const ResponseAxis& axis : tile.axes) {
    lead += axis.before * axis.step;
    lag += axis.after * axis.step;
  }
  // For a gradient, this leaves what each element passes to its window.
  const auto scale = [&](Index i, Vector squares) HWY_ATTR {
    if (i < tile.upcoming_floats) {
      RANVIER_UNROLL
      for (const float* run : tile.upcoming) __builtin_prefetch(run + i, 0, 2);
    }
    const Vector base = hn::MulAdd(squares, splat(tile.scale), splat(tile.k));
    const Vector x = load(tile.input + lead + i);
    const Vector factor = tile.beta == 0.75F ? inverse_three_quarter_power(base) : inverse_power(base, tile.beta);
    if (tile.grad_output) {
      const Vector direct = hn::Mul(load(tile.grad_output + lead + i), factor);
      store(direct, tile.grad_output + i);
      store(hn::Mul(direct, quotient_of(x, base)), tile.result + i);
    } else {
      store(hn::Mul(x, factor), tile.result + i);
    }
  };
  const Index count = sum_response_windows(tile, tile.input, true, tile.floats, scale);
  if (!tile.grad_output) return;

  const Vector slope = splat(-2 * tile.scale * tile.beta);
  sum_response_windows(tile, tile.result, false, count, [&](Index i, Vector passed) HWY_ATTR {
    const Vector through_windows = hn::Mul(passed, load(tile.input + lead + lag + i));
    store(hn::MulAdd(through_windows, slope, load(tile.grad_output + lag + i)), tile.result + i);
  });
}

/// The sums of a strip over `taps` rows that are `step` floats apart, or those of its squares.
template <bool Squares, class AnyStrip>
HWY_INLINE void sum_response_taps(AnyStrip strip, const float* row, Index taps, Index step, Vector* sums) {
  RANVIER_UNROLL
  for (int v = 0; v < strip.vectors; ++v) {
    const Vector value = strip.load(row, v);
    sums[v] = Squares ? hn::Mul(value, value) : value;
  }
  RANVIER_KEEP_ROLLED
  for (Index tap = 1; tap < taps; ++tap) {
    row = opaque(row + step);
    RANVIER_UNROLL
    for (int v = 0; v < AnyStrip::vectors; ++v) {
      const Vector value = strip.load(row, v);
      add_product(sums[v], value, Squares ? value : splat(1));
    }
  }
}

/// Turns a strip's sums of squares into its results.
template <class AnyStrip>
HWY_INLINE void respond(const ResponseRows& sample, AnyStrip strip, const float* x, Vector* values) {
  RANVIER_UNROLL
  for (int v = 0; v < strip.vectors; ++v) values[v] = hn::MulAdd(values[v], splat(sample.scale), splat(sample.k));
  if (HWY_LIKELY(sample.beta == 0.75F)) {
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) values[v] = inverse_three_quarter_power(values[v]);
  } else {
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) values[v] = inverse_power(values[v], sample.beta);
  }
  RANVIER_UNROLL
  for (int v = 0; v < strip.vectors; ++v) values[v] = hn::Mul(strip.load(x, v), values[v]);
}

HWY_FLATTEN void run_response_rows(const ResponseRows& given, Range rows, Range columns) {
  const ResponseRows sample = given;
  const ResponseAxis down = sample.down;
  const ResponseAxis along = sample.along;
  const Index taps_along = along.before + along.after + 1;
  // The columns that the windows cover, and those of them that exist.
  const Range reach{columns.begin - along.before * along.step, columns.end + along.after * along.step};
  const Range inside{HWY_MAX(reach.begin, 0), HWY_MIN(reach.end, sample.length)};
  if (taps_along > 1) {
    std::fill_n(sample.sums, inside.begin - reach.begin, 0.0F);
    std::fill_n(sample.sums + (inside.end - reach.begin), reach.end - inside.end, 0.0F);
  }
  for (Index row = rows.begin; row < rows.end; ++row) {
    const Range window{HWY_MAX(row - down.before, 0), HWY_MIN(row + down.after + 1, sample.count)};
    const float* top = sample.input + window.begin * down.step;
    if (taps_along > 1) {
      for_each_strip({0, inside.size()}, [&](const auto strip) HWY_ATTR {
        Vector sums[decltype(strip)::vectors];
        sum_response_taps<true>(strip, top + inside.begin, window.size(), down.step, sums);
        RANVIER_UNROLL
        for (int v = 0; v < strip.vectors; ++v) strip.store(sums[v], sample.sums + (inside.begin - reach.begin), v);
      });
    }
    const float* x = sample.input + row * down.step + columns.begin;
    const float* upcoming = x + (down.after + 1) * down.step;
    float* y = sample.output + row * down.step + columns.begin;
    store_row(y, columns.size(), sample.mode, [&](const auto strip, Vector* values) HWY_ATTR {
      if (sample.mode != StoreMode::plain) prefetch_strip(strip, upcoming);
      if (taps_along > 1) {
        sum_response_taps<false>(strip, sample.sums, taps_along, along.step, values);
      } else {
        sum_response_taps<true>(strip, top + columns.begin, window.size(), down.step, values);
      }
      respond(sample, strip, x, values);
    });
  }
  complete_stores(sample.mode);
}

/// A batch of rows is copied to where each has zeros around it. By the time that they are read at odd places, the
/// stores are done.
HWY_FLATTEN void run_response_pixels(const ResponseRows& given, Range rows) {
  const ResponseRows sample = given;
  const Index length = sample.length;
  const Index taps = sample.along.before + sample.along.after + 1;
  const Index margin = round_up(taps - 1, line_floats);
  const Index pitch = round_up(length, line_floats) + margin;
  const Index batch = ceil_div(response_batch_floats, length);
  const StoreMode mode = mode_of_rows({sample.output, 0, length}, length, length, sample.mode);
  const InputFetcher fetcher(mode == StoreMode::plain ? 0 : batch * length, length, length);
  std::fill_n(sample.sums, margin + batch * pitch, 0.0F);
  float* copies = sample.sums + margin;
  for (Index first = rows.begin; first < rows.end; first += batch) {
    const Index count = HWY_MIN(batch, rows.end - first);
    const float* input = sample.input + first * length;
    float* output = sample.output + first * length;
    for_each_strip<1>({0, length}, [&](const auto strip) HWY_ATTR {
      for (Index row = 0; row < count; ++row) strip.store(strip.load(input + row * length), copies + row * pitch);
    });
    for_each_strip({0, length}, [&](const auto strip) HWY_ATTR {
      for (Index row = 0; row < count; ++row) {
        fetcher.fetch(strip, input + row * length);
        Vector values[decltype(strip)::vectors];
        sum_response_taps<true>(strip, copies + row * pitch - sample.along.before, taps, 1, values);
        respond(sample, strip, copies + row * pitch, values);
        store_strip(strip, values, output + row * length, mode);
      }
    });
  }
  complete_stores(mode);
}

}  // namespace

constexpr LocalResponseKernels local_response_table{
    .run = run_local_response, .run_rows = run_response_rows, .run_pixels = run_response_pixels};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const LocalResponseKernels& local_response_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, local_response_table); }
}  // namespace ranvier::detail::cpu
#endif
