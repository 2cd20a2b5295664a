// What the depthwise kernels on planes share. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_PLANE_BLOCK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_PLANE_BLOCK_INL
#undef RANVIER_PLANE_BLOCK_INL
#else
#define RANVIER_PLANE_BLOCK_INL
#endif

#include <limits>

#include "cpu/kernels/plane_slide.hpp"
#include "cpu/kernels/spans-inl.hpp"

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

/// Adds the addend, applies ReLU and stores.
class Finisher {
 public:
  HWY_INLINE explicit Finisher(const PlaneBlock& block)
      : target_(block.target),
        addend_(block.finish.addend),
        floor_(splat(block.finish.relu ? 0 : -std::numeric_limits<float>::infinity())) {}
  template <class Part>
  HWY_INLINE void store(Vector sum, const Part& span, Index offset, bool may_add = true) const {
    if (may_add && HWY_UNLIKELY(addend_ != nullptr)) sum = hn::Add(sum, span.load(addend_ + offset));
    span.store(hn::Max(floor_, sum), target_ + offset);  // A NaN in the second operand is kept.
  }

 private:
  float* target_;
  const float* addend_;
  Vector floor_;
};

template <int Size>
HWY_INLINE void broadcast_taps(const PlaneBlock& block, Index plane, Vector (&taps)[Size][Size]) {
  const float* weight = block.weights + plane * block.weight_stride;
  if (HWY_LIKELY(block.tap_step == 1)) {
    RANVIER_UNROLL
    for (int tap = 0; tap < Size * Size; ++tap) taps[tap / Size][tap % Size] = splat(weight[tap]);
    return;
  }
  RANVIER_UNROLL
  for (int tap = 0; tap < Size * Size; ++tap, weight = opaque(weight + block.tap_step))
    taps[tap / Size][tap % Size] = splat(*weight);
}

HWY_INLINE Vector bias_of(const PlaneBlock& block, Index plane) {
  return block.finish.bias ? splat(block.finish.bias[plane * block.bias_stride]) : zero();
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
