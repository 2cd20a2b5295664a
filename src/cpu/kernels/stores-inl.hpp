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
  asm volatile("");  // GCC takes a lambda that only prefetches to have no effect, and drops the calls of it.
  RANVIER_UNROLL
  for (int at = 0; at < strip.vectors * lanes; at += line_floats) __builtin_prefetch(row + strip.offset + at);
}

/// Fetches an input from memory during a pass over an earlier part of it. By default it does nothing.
class InputFetcher {
 public:
  InputFetcher() = default;
  /// For the input `ahead` floats on, unless that is 0.
  HWY_INLINE explicit InputFetcher(Index ahead) : ahead_(ahead) {}
  /// The same, faster, for a pass in order over rows of `length` that start `stride` apart.
  HWY_INLINE InputFetcher(Index ahead, Index length, Index stride)
      : ahead_(ahead), interleaves_(can_stream && ahead != 0 && (stride == length || length >= pages * block_floats)) {
    // A block has to be complete when its first line is needed.
    if (interleaves_ && ahead > 0 && ahead < block_floats) ahead_ = block_floats + ahead / 2;
  }

  HWY_INLINE bool idle() const { return HWY_LIKELY(ahead_ == 0); }
  template <class AnyStrip>
  HWY_INLINE void fetch(AnyStrip strip, const float* row) const {
    if (idle()) return;
    if (!interleaves_) return prefetch_strip(strip, row + ahead_);
    const float* at = row + strip.offset + ahead_;
    const auto place = static_cast<Index>(reinterpret_cast<std::uintptr_t>(at) / sizeof(float) % block_floats);
    RANVIER_UNROLL
    for (Index page = 0; page < pages; ++page) prefetch_strip(Strip<1>{page * page_floats}, at - place + place / pages);
  }

 private:
  /// Memory without gaps is fetched in blocks of a few pages side by side, which gives 13% more than one page after
  /// another.
  static constexpr Index pages = 4;
  static constexpr Index page_floats = 1024;
  static constexpr Index block_floats = pages * page_floats;

  Index ahead_ = 0;
  bool interleaves_ = false;
};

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

/// How many floats there are before the next line starts.
HWY_INLINE Index floats_to_line(const float* from) {
  return static_cast<Index>(-reinterpret_cast<std::uintptr_t>(from) % cache_line_bytes / sizeof(float));
}

/// Stores part of a row, at any alignment, from the vectors that `compute(strip, values)` gives.
template <class Compute>
HWY_INLINE void store_row(float* row, Range columns, StoreMode mode, const Compute& compute) {
  for (Range part{columns.begin, columns.begin}; part.end < columns.end;) {
    part = {part.end, columns.end};
    StoreMode part_mode = mode;
    if (mode == StoreMode::streamed) {
      const auto to_line = floats_to_line(row + part.begin);
      const Index lines = to_line > 0 ? 0 : part.size() / line_floats;
      if (lines == 0) part_mode = StoreMode::plain;
      if (lines > 0 || to_line > 0) part.end = HWY_MIN(part.begin + to_line + lines * line_floats, columns.end);
    }
    for_each_strip(part, [&](const auto strip) HWY_ATTR {
      Vector values[decltype(strip)::vectors];
      compute(strip, values);
      store_strip(strip, values, row, part_mode);
    });
  }
}

template <class Compute>
HWY_INLINE void store_row(float* row, Index columns, StoreMode mode, const Compute& compute) {
  store_row(row, Range{0, columns}, mode, compute);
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
