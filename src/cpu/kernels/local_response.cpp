// A window's sum is taken one axis at a time, and lands on the window's first element. So every step can work in place,
// and what it computes between the rows of the tile is never used.
#include "cpu/kernels/local_response.hpp"

#include <limits>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/local_response.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/math-inl.hpp"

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
  return hn::Div(splat(1), hn::Mul(root, hn::Sqrt(root)));
#endif
}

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
    const Vector factor = tile.beta == 0.75F ? inverse_three_quarter_power(base)
                                             : exponential(hn::Mul(logarithm(base), splat(-tile.beta)));
    if (tile.grad_output) {
      const Vector direct = hn::Mul(load(tile.grad_output + lead + i), factor);
      store(direct, tile.grad_output + i);
      store(hn::Mul(direct, hn::Div(x, base)), tile.result + i);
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

}  // namespace

constexpr LocalResponseKernels local_response_table{.run = run_local_response};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const LocalResponseKernels& local_response_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, local_response_table); }
}  // namespace ranvier::detail::cpu
#endif
