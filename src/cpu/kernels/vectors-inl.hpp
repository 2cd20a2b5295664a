// A loop over channels. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_VECTORS_INL
#undef RANVIER_VECTORS_INL
#else
#define RANVIER_VECTORS_INL
#endif

#include "cpu/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

/// Calls `body(channel, part)` for each vector of channels. Only the last is masked, since even on AVX-512 a masked
/// load takes a turn on a port that multiplies.
template <class Body>
HWY_INLINE void for_each_vector(Index channels, const Body& body) {
  Index channel = 0;
  for (; channel + lanes <= channels; channel += lanes) body(channel, Whole());
  if (lanes > 1 && channel < channels) body(channel, Partial(channels - channel));
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
