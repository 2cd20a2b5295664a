// A Ramp on sums in registers, with the bits of the element-wise ops. Compiled once per target, hence the toggling
// guard.
#if defined(RANVIER_RAMP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_RAMP_INL
#undef RANVIER_RAMP_INL
#else
#define RANVIER_RAMP_INL
#endif

#include "cpu/kernels/simd-inl.hpp"
#include "cpu/kernels/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

template <int Count>
HWY_INLINE void apply_ramp(const Ramp& ramp, Vector (&sums)[Count]) {
  const Vector low = splat(ramp.low);
  const Vector high = splat(ramp.high);
  if (!ramp.gates) {
    RANVIER_UNROLL
    for (int i = 0; i < Count; ++i) sums[i] = clamp(sums[i], low, high);
    return;
  }
  RANVIER_UNROLL
  for (int i = 0; i < Count; ++i) {
    const Vector open = clamp(hn::MulAdd(splat(ramp.alpha), sums[i], splat(ramp.beta)), low, high);
    sums[i] = hn::IfThenZeroElse(hn::Eq(open, low), hn::Mul(sums[i], open));
  }
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
