// Walking down a column with few registers. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_ADDRESSES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_ADDRESSES_INL
#undef RANVIER_ADDRESSES_INL
#else
#define RANVIER_ADDRESSES_INL
#endif

#include <type_traits>

#include "cpu/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

template <class Float>
HWY_INLINE Float* moved(Float* address, Index bytes) {
  using Byte = std::conditional_t<std::is_const_v<Float>, const char, char>;
  return reinterpret_cast<Float*>(reinterpret_cast<Byte*>(address) + bytes);
}

/// Calls `body(index, address)` for evenly spaced addresses. Every other one comes from an addressing mode, and none
/// from a multiple of the stride, for which there are no registers.
template <int Count, class Float, class Body>
HWY_INLINE void for_each_address(Float* address, Index bytes, const Body& body) {
  RANVIER_UNROLL
  for (int i = 0; i < Count; ++i) {
    if (i % 2 == 0) address = opaque(i == 0 ? address : moved(address, 2 * bytes));
    body(i, i % 2 == 0 ? address : moved(address, bytes));
  }
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
