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

template <class T>
constexpr Index line_elements = cache_line_bytes / Index{sizeof(T)};

/// A hint for each line of a strip. It cannot fault, wherever `row` points.
template <class AnyStrip, class T>
HWY_INLINE void prefetch_strip(AnyStrip strip, const T* row) {
  asm volatile("");  // GCC takes a lambda that only prefetches to have no effect, and drops the calls of it.
  RANVIER_UNROLL
  for (Index at = 0; at < Index{strip.vectors} * lanes; at += line_elements<T>)
    __builtin_prefetch(row + strip.offset + at);
}

/// Fetches an input from memory during a pass over an earlier part of it. By default it does nothing.
class InputFetcher {
 public:
  InputFetcher() = default;
  /// For the input `ahead` elements on, unless that is 0.
  HWY_INLINE explicit InputFetcher(Index ahead) : ahead_(ahead) {}
  /// The same, faster, for a pass in order over rows of `length` that start `stride` apart.
  HWY_INLINE InputFetcher(Index ahead, Index length, Index stride)
      : ahead_(ahead), interleaves_(can_stream && ahead != 0 && (stride == length || length >= pages * block_floats)) {
    // A block has to be complete when its first line is needed.
    if (interleaves_ && ahead > 0 && ahead < block_floats) ahead_ = block_floats + ahead / 2;
  }

  HWY_INLINE bool idle() const { return HWY_LIKELY(ahead_ == 0); }
  template <class AnyStrip, class T>
  HWY_INLINE void fetch(AnyStrip strip, const T* row) const {
    if (idle()) return;
    if (!interleaves_) return prefetch_strip(strip, row + ahead_);
    // A block has as many elements of any type, and so fewer pages of a narrow one.
    constexpr Index page_elements = page_floats * Index{sizeof(float)} / Index{sizeof(T)};
    constexpr Index streams = block_floats / page_elements;
    const T* at = row + strip.offset + ahead_;
    const auto place = static_cast<Index>(reinterpret_cast<std::uintptr_t>(at) / sizeof(T) % block_floats);
    RANVIER_UNROLL
    for (Index page = 0; page < streams; ++page) {
      prefetch_strip(Strip<1>{page * page_elements}, at - place + place / streams);
    }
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

/// Vectors that follow each other. Narrow floats are rounded in pairs, which is cheaper.
template <int Vectors, class T>
HWY_INLINE void store_vectors(const Vector (&values)[Vectors], T* to) {
  RANVIER_UNROLL
  for (int v = 0; v + 1 < Vectors; v += 2) store_pair(values[v], values[v + 1], to + Index{v} * lanes);
  if constexpr (Vectors % 2 != 0) store(values[Vectors - 1], to + Index{Vectors - 1} * lanes);
}

/// The same around the caches, where `can_stream`. `to` is aligned to a vector, or if there is only one, to its size.
template <int Vectors, class T>
HWY_INLINE void stream_vectors(const Vector (&values)[Vectors], T* to) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  constexpr bool in_pairs = std::is_same_v<T, Bf16> && Vectors % 2 == 0;
  RANVIER_UNROLL
  for (int v = 0; v < Vectors; v += in_pairs ? 2 : 1) {
    T* at = to + Index{v} * lanes;
    if constexpr (in_pairs) {
      hn::Stream(narrow::bf16_pair(values[v], values[v + 1]), narrow::words, reinterpret_cast<std::uint32_t*>(at));
    } else if constexpr (NarrowFloat<T>) {
      hn::Stream(narrow::narrowed<T>(values[v]), narrow::shorts, reinterpret_cast<std::uint16_t*>(at));
    } else {
      hn::Stream(values[v], floats, at);
    }
  }
#else
  store_vectors(values, to);
#endif
}

/// The latency of L3, at the rate of a loop that it feeds.
constexpr Index stored_lines_ahead = 16;

/// `row` must be aligned to be streamed.
template <class AnyStrip, class T>
HWY_INLINE void store_strip(AnyStrip strip, const Vector (&values)[AnyStrip::vectors], T* row, StoreMode mode) {
  if constexpr (std::is_same_v<AnyStrip, TailStrip>) {
    strip.store(values[0], row);
  } else {
    if (can_stream && mode == StoreMode::streamed) return stream_vectors(values, row + strip.offset);
    if (mode != StoreMode::plain) prefetch_strip(strip, row + stored_lines_ahead * line_elements<T>);
    store_vectors(values, row + strip.offset);
  }
}

/// The bits of a strip of narrow floats, or of as much of it as a vector holds.
template <int Vectors>
using StripBits = hn::CappedTag<std::uint16_t, std::size_t{Vectors} * lanes>;

template <int Vectors, NarrowFloat T>
HWY_INLINE hn::Vec<StripBits<Vectors>> load_bits(Strip<Vectors> strip, const T* row, Index at) {
  return hn::LoadU(StripBits<Vectors>(), reinterpret_cast<const std::uint16_t*>(row) + strip.offset + at);
}

/// `store_strip` for narrow floats that are only moved, and so need no rounding. `bits_at(at)` gives those from the
/// strip's element `at` on.
template <int Vectors, NarrowFloat T, class BitsAt>
HWY_INLINE void store_bits(Strip<Vectors> strip, T* row, StoreMode mode, const BitsAt& bits_at) {
  const StripBits<Vectors> tag;
  constexpr auto step = static_cast<Index>(hn::MaxLanes(tag));
  auto* to = reinterpret_cast<std::uint16_t*>(row) + strip.offset;
  if (mode == StoreMode::prefetched) prefetch_strip(strip, row + stored_lines_ahead * line_elements<T>);
  RANVIER_UNROLL
  for (Index at = 0; at < Index{Vectors} * lanes; at += step) {
    mode == StoreMode::streamed ? hn::Stream(bits_at(at), tag, to + at) : hn::StoreU(bits_at(at), tag, to + at);
  }
}

template <class AnyStrip, class T>
concept WholeNarrowStrip = NarrowFloat<T> && !std::is_same_v<std::remove_const_t<AnyStrip>, TailStrip>;

/// How many elements there are before the next line starts.
template <class T>
HWY_INLINE Index floats_to_line(const T* from) {
  return static_cast<Index>(-reinterpret_cast<std::uintptr_t>(from) % cache_line_bytes / sizeof(T));
}

/// Stores part of a row, at any alignment, from the vectors that `compute(strip, values)` gives.
template <class T, class Compute>
HWY_INLINE void store_row(T* row, Range columns, StoreMode mode, const Compute& compute) {
  for (Range part{columns.begin, columns.begin}; part.end < columns.end;) {
    part = {part.end, columns.end};
    StoreMode part_mode = mode;
    if (mode == StoreMode::streamed) {
      const auto to_line = floats_to_line(row + part.begin);
      const Index lines = to_line > 0 ? 0 : part.size() / line_elements<T>;
      if (lines == 0) part_mode = StoreMode::plain;
      if (lines > 0 || to_line > 0) part.end = HWY_MIN(part.begin + to_line + lines * line_elements<T>, columns.end);
    }
    for_each_strip(part, [&](const auto strip) HWY_ATTR {
      Vector values[decltype(strip)::vectors];
      compute(strip, values);
      store_strip(strip, values, row, part_mode);
    });
  }
}

template <class T, class Compute>
HWY_INLINE void store_row(T* row, Index columns, StoreMode mode, const Compute& compute) {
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
