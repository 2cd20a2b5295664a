// Storing results in a StoreMode. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_STORES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_STORES_INL
#undef RANVIER_STORES_INL
#else
#define RANVIER_STORES_INL
#endif

#include <cstdint>
#include <type_traits>

#include "cpu/kernels/stores.hpp"
#include "cpu/kernels/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

constexpr bool can_stream = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2;

/// A hint for each line of a strip. It cannot fault, wherever `row` points.
template <class AnyStrip>
HWY_INLINE void prefetch_strip(AnyStrip strip, const float* row) {
  RANVIER_UNROLL
  for (int at = 0; at < strip.vectors * lanes; at += line_floats) __builtin_prefetch(row + strip.offset + at);
}

/// `row` must be aligned to be streamed.
template <class AnyStrip>
HWY_INLINE void store_strip(AnyStrip strip, const Vector (&values)[AnyStrip::vectors], float* row, StoreMode mode) {
  // The latency of L3, at the rate of a loop that it feeds.
  constexpr Index floats_ahead = 16 * line_floats;
  if constexpr (!std::is_same_v<AnyStrip, TailStrip>) {
    if (can_stream && mode == StoreMode::streamed) {
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) hn::Stream(values[v], floats, row + strip.offset + Index{v} * lanes);
      return;
    }
    if (mode != StoreMode::plain) prefetch_strip(strip, row + floats_ahead);
  }
  RANVIER_UNROLL
  for (int v = 0; v < strip.vectors; ++v) strip.store(values[v], row, v);
}

/// Stores one row, at any alignment, from the vectors that `compute(strip, values)` gives.
template <class Compute>
HWY_INLINE void store_row(float* row, Index columns, StoreMode mode, const Compute& compute) {
  for (Range part{}; part.end < columns;) {
    part = {part.end, columns};
    StoreMode part_mode = mode;
    if (mode == StoreMode::streamed) {
      const auto to_line =
          static_cast<Index>(-reinterpret_cast<std::uintptr_t>(row + part.begin) % cache_line_bytes / sizeof(float));
      const Index lines = to_line > 0 ? 0 : part.size() / line_floats;
      if (lines == 0) part_mode = StoreMode::plain;
      if (lines > 0 || to_line > 0) part.end = HWY_MIN(part.begin + to_line + lines * line_floats, columns);
    }
    for_each_strip(part, [&](const auto strip) HWY_ATTR {
      Vector values[decltype(strip)::vectors];
      compute(strip, values);
      store_strip(strip, values, row, part_mode);
    });
  }
}

/// Streamed stores are not ordered with the one that tells another thread that a task is done, unless this comes
/// between.
HWY_INLINE void complete_stores([[maybe_unused]] StoreMode mode) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if (mode == StoreMode::streamed) _mm_sfence();
#endif
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
