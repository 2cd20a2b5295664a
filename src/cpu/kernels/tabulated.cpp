// Entries are loaded one by one, which takes under a cycle each. A gather instruction takes nearly twice as long on
// AMD's cores, and far longer on those of Intel's whose microcode guards it.
#include "cpu/kernels/tabulated.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <type_traits>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/tabulated.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/mixed_rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// Patterns are loaded four at a time and taken apart, since loads are what a core runs out of.
template <int Count>
HWY_INLINE std::array<std::size_t, Count> places_at(const std::uint16_t* x) {
  std::array<std::size_t, Count> places;
  if constexpr (Count % 4 != 0 || std::endian::native != std::endian::little) {
    std::copy_n(x, Count, places.begin());
  } else {
    RANVIER_UNROLL
    for (int i = 0; i < Count; i += 4) {
      std::uint64_t four = 0;
      std::memcpy(&four, x + i, sizeof(four));
      const std::uint64_t last_two = opaque(four >> 32);
      places[i] = four & 0xffff;
      places[i + 1] = static_cast<std::uint32_t>(four) >> 16;
      places[i + 2] = last_two & 0xffff;
      places[i + 3] = last_two >> 16;
    }
  }
  return places;
}

/// `y` is aligned to the eight.
HWY_INLINE void look_up_eight(const std::uint16_t* values, const std::uint16_t* x, std::uint16_t* y,
                              [[maybe_unused]] bool streams) {
  const auto places = places_at<8>(x);
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  const hn::Full128<std::uint16_t> eight;
  auto found = hn::Zero(eight);
  RANVIER_UNROLL
  for (int i = 0; i < 8; ++i) found = hn::InsertLane(found, i, values[places[i]]);
  streams ? hn::Stream(found, eight, y) : hn::Store(found, eight, y);
#else
  RANVIER_UNROLL
  for (int i = 0; i < 8; ++i) y[i] = values[places[i]];
#endif
}

void look_up(const std::uint16_t* values, const std::uint16_t* x, std::uint16_t* y, Index count, StoreMode mode) {
  constexpr Index line = line_elements<std::uint16_t>;
  Index at = 0;
  for (const Index head = HWY_MIN(floats_to_line(y), count); at < head; ++at) y[at] = values[x[at]];
  const auto look_up_lines = [&](bool streams) RANVIER_INLINED {
    for (; at + line <= count; at += line) {
      __builtin_prefetch(x + at + mixed_inputs_ahead);
      if (!streams) __builtin_prefetch(y + at + mixed_inputs_ahead / 2, 1);
      RANVIER_UNROLL
      for (Index i = 0; i < line; i += 8) look_up_eight(values, x + at + i, y + at + i, streams);
    }
  };
  can_stream&& mode == StoreMode::streamed ? look_up_lines(true) : look_up_lines(false);
  for (; at < count; ++at) y[at] = values[x[at]];
}

HWY_INLINE Vector slopes_at(const float* slopes, const std::uint16_t* x) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  const auto eight_from = [&](int first) RANVIER_INLINED {
    const auto places = places_at<8>(x + first);
    const auto entry = [&](int i) { return slopes[places[i]]; };
    return hn::Vec256<float>{
        _mm256_setr_ps(entry(0), entry(1), entry(2), entry(3), entry(4), entry(5), entry(6), entry(7))};
  };
#if HWY_TARGET == HWY_AVX3
  return hn::Combine(floats, eight_from(8), eight_from(0));
#else
  return eight_from(0);
#endif
#else
  const auto places = places_at<lanes>(x);
  Vector found = splat(slopes[places[0]]);
  RANVIER_UNROLL
  for (int i = 1; i < lanes; ++i) found = hn::InsertLane(found, i, slopes[places[i]]);
  return found;
#endif
}

template <class T>
HWY_FLATTEN void apply_typed_slopes(const float* slopes, const std::uint16_t* x, const T* dy, T* dx, Index count,
                                    StoreMode mode) {
  store_row(dx, count, mode, [&](const auto strip, Vector(&values)[decltype(strip)::vectors]) RANVIER_INLINED {
    const std::uint16_t* patterns = x + strip.offset;
    [[maybe_unused]] std::uint16_t last[lanes] = {};
    if constexpr (std::is_same_v<decltype(strip), const TailStrip>) {
      std::copy_n(patterns, strip.count, last);
      patterns = last;
    }
    prefetch_strip(strip, x + mixed_inputs_ahead);
    prefetch_strip(strip, dy + mixed_inputs_ahead);
    load_strip(strip, dy, values);
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) {
      values[v] = hn::Mul(values[v], slopes_at(slopes, patterns + Index{v} * lanes));
    }
  });
}

void apply_slopes(const float* slopes, const std::uint16_t* x, AnyFloats dy, AnyFloats dx, Index count,
                  StoreMode mode) {
  if (dx.dtype() == DType::bf16) return apply_typed_slopes(slopes, x, dy.as<Bf16>(), dx.as<Bf16>(), count, mode);
  apply_typed_slopes(slopes, x, dy.as<F16>(), dx.as<F16>(), count, mode);
}

}  // namespace

constexpr TabulatedKernels tabulated_table{.look_up = look_up, .apply_slopes = apply_slopes};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const TabulatedKernels& tabulated_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, tabulated_table); }
}  // namespace ranvier::detail::cpu
#endif
