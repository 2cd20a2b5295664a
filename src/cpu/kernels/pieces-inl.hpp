// Storing a strip of results in a StoreMode. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_PIECES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_PIECES_INL
#undef RANVIER_PIECES_INL
#else
#define RANVIER_PIECES_INL
#endif

#include <cstdint>
#include <type_traits>

#include "cpu/kernels/pieces.hpp"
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

/// Where one row of results goes.
class ResultRow {
 public:
  /// A line that is both streamed and stored plainly is very slow, so only a row of whole lines is streamed.
  HWY_INLINE ResultRow(float* row, Index columns, StoreMode mode) : row_(row), mode_(mode) {
    if (mode != StoreMode::streamed) return;
    const bool whole_lines =
        reinterpret_cast<std::uintptr_t>(row) % cache_line_bytes == 0 && columns % line_floats == 0;
    if (!can_stream || !whole_lines) mode_ = StoreMode::prefetched;
  }

  template <class AnyStrip>
  HWY_INLINE void store(AnyStrip strip, const Vector (&values)[AnyStrip::vectors]) const {
    // The latency of L3, at the rate of a loop that it feeds.
    constexpr Index floats_ahead = 16 * line_floats;
    if constexpr (!std::is_same_v<AnyStrip, TailStrip>) {
      if (mode_ == StoreMode::streamed) {
        RANVIER_UNROLL
        for (int v = 0; v < strip.vectors; ++v) hn::Stream(values[v], floats, row_ + strip.offset + Index{v} * lanes);
        return;
      }
      if (mode_ == StoreMode::prefetched) prefetch_strip(strip, row_ + floats_ahead);
    }
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) strip.store(values[v], row_, v);
  }

 private:
  float* row_;
  StoreMode mode_;
};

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
