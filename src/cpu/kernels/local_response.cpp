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

template <bool Squares>
void sum_response_axis(const float* from, float* to, Index count, const ResponseAxis axis) {
  for (Index i = 0; i < count; i += Index{response_vectors} * lanes) {
    Vector sums[response_vectors];
    RANVIER_UNROLL
    for (Vector& sum : sums) sum = zero();
    const float* tap = from + i;
    for (Index left = axis.before + axis.after; left >= 0; --left, tap += axis.step) {
      RANVIER_UNROLL
      for (int v = 0; v < response_vectors; ++v) {
        const Vector value = load(tap + Index{v} * lanes);
        sums[v] = Squares ? hn::MulAdd(value, value, sums[v]) : hn::Add(value, sums[v]);
      }
    }
    RANVIER_UNROLL
    for (int v = 0; v < response_vectors; ++v) store(sums[v], to + i + Index{v} * lanes);
  }
}

/// Sums windows of `from`, or of its squares, into `to`, and returns how many of the `count` floats that leaves.
Index sum_response_windows(const float* from, bool squares, float* to, Index count,
                           std::span<const ResponseAxis> axes) {
  for (const ResponseAxis& axis : axes) {
    count -= (axis.before + axis.after) * axis.step;
    (squares ? sum_response_axis<true> : sum_response_axis<false>)(from, to, count, axis);
    from = to;
    squares = false;
  }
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

/// Turns sums of squares into results or, for a gradient, into what each passes to its window. `lead` is the distance
/// from a window's first element to its own.
template <class Power>
HWY_INLINE void scale_responses(const ResponseTile tile, Index count, Index lead, const Power& power) {
  for (Index i = 0; i < count; i += lanes) {
    const Vector base = hn::MulAdd(load(tile.result + i), splat(tile.scale), splat(tile.k));
    const Vector x = load(tile.input + lead + i);
    const Vector factor = power(base);
    if (tile.grad_output) {
      const Vector direct = hn::Mul(load(tile.grad_output + lead + i), factor);
      store(direct, tile.grad_output + i);
      store(hn::Mul(direct, hn::Div(x, base)), tile.result + i);
    } else {
      store(hn::Mul(x, factor), tile.result + i);
    }
  }
}

HWY_FLATTEN void run_local_response(const ResponseTile& given) {
  const ResponseTile tile = given;  // Vector stores may alias anything whose address is known outside.
  Index lead = 0;
  Index lag = 0;
  for (const ResponseAxis& axis : tile.axes) {
    lead += axis.before * axis.step;
    lag += axis.after * axis.step;
  }
  Index count = sum_response_windows(tile.input, true, tile.result, tile.floats, tile.axes);
  if (tile.beta == 0.75F) {
    scale_responses(tile, count, lead, [](Vector base) HWY_ATTR { return inverse_three_quarter_power(base); });
  } else {
    scale_responses(tile, count, lead,
                    [&](Vector base) HWY_ATTR { return exponential(hn::Mul(logarithm(base), splat(-tile.beta))); });
  }
  if (!tile.grad_output) return;

  count = sum_response_windows(tile.result, false, tile.result, count, tile.axes);
  const Vector slope = splat(-2 * tile.scale * tile.beta);
  for (Index i = 0; i < count; i += lanes) {
    const Vector through_windows = hn::Mul(load(tile.result + i), load(tile.input + lead + lag + i));
    store(hn::MulAdd(through_windows, slope, load(tile.grad_output + lag + i)), tile.result + i);
  }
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
