// Copying a matrix from one type of float to another. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_CONVERT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_CONVERT_INL
#undef RANVIER_CONVERT_INL
#else
#define RANVIER_CONVERT_INL
#endif

#include "cpu/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

/// Contiguous rows. The two may be the same elements if they are of one width.
template <class From, class To>
HWY_INLINE void convert_rows(const From* from, Index from_stride, To* to, Index to_stride, Index rows, Index columns) {
  const Index rest = columns % lanes;
  const Partial tail(rest);
  for (; rows > 0; --rows, from += from_stride, to += to_stride) {
    Index c = 0;
    for (; c + Index{2} * lanes <= columns; c += Index{2} * lanes) {
      store_pair(load(from + c), load(from + c + lanes), to + c);
    }
    if (c + lanes <= columns) {
      store(load(from + c), to + c);
      c += lanes;
    }
    if (rest > 0) tail.store(tail.load(from + c), to + c);
  }
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
