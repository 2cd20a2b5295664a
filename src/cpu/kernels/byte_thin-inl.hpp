// One row times columns whose terms are contiguous, for byte_tile.cpp. Compiled once per target, hence the toggling
// guard.
#if defined(RANVIER_BYTE_THIN_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_BYTE_THIN_INL
#undef RANVIER_BYTE_THIN_INL
#else
#define RANVIER_BYTE_THIN_INL
#endif

#include "cpu/kernels/byte_strip-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

constexpr hn::ScalableTag<std::int16_t> words;
using Words = hn::Vec<decltype(words)>;
constexpr int word_lanes = static_cast<int>(hn::MaxLanes(words));

/// The sums of `Count` columns from `first`, each spread over its share of the lanes. Eight are read side by side.
template <int Count, class Byte>
HWY_INLINE Integers column_dots(const ThinBytes& run, Index first) {
  const auto joined = [](Integers low, Integers high) HWY_ATTR {
#if HWY_TARGET == HWY_SCALAR
    return hn::Add(low, high);
#else
    return hn::Add(hn::ConcatEven(integers, high, low), hn::ConcatOdd(integers, high, low));
#endif
  };
  if constexpr (Count > 8) {
    return joined(column_dots<Count / 2, Byte>(run, first), column_dots<Count / 2, Byte>(run, first + Count / 2));
  } else {
    const Byte* columns[Count];
    Integers sums[2 * Count - 1];  // The leaves of a tree, and then its nodes.
    Integers more[Count];
    RANVIER_UNROLL
    for (int j = 0; j < Count; ++j) {
      columns[j] = static_cast<const Byte*>(run.b) + std::min(first + j, run.columns - 1) * run.b_stride;
      sums[j] = more[j] = hn::Zero(integers);
    }
    for (Index term = 0; term < run.terms; term += word_lanes) {
      const Words a = hn::LoadU(words, run.a + term);
      const Index at = std::min(term, run.terms - word_lanes);
      RANVIER_UNROLL
      for (int j = 0; j < Count; ++j) {
        const Words b = hn::PromoteTo(words, hn::LoadU(hn::Rebind<Byte, decltype(words)>(), columns[j] + at));
        sums[j] = hn::ReorderWidenMulAccumulate(integers, a, b, sums[j], more[j]);
      }
    }
    RANVIER_UNROLL
    for (int j = 0; j < Count; ++j) sums[j] = hn::Add(sums[j], more[j]);
    RANVIER_UNROLL
    for (int j = Count; j < 2 * Count - 1; ++j) sums[j] = joined(sums[2 * (j - Count)], sums[2 * (j - Count) + 1]);
    return sums[2 * Count - 2];
  }
}

template <class Byte>
void add_column_dots(const ThinBytes& run, std::int32_t* sums) {
  for (Index j = 0; j < run.columns; j += lanes) {
    store_sums(hn::Add(load_sums(sums + j), column_dots<lanes, Byte>(run, j)), sums + j);
  }
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
