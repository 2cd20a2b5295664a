#include "cpu/kernels/pool.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "cpu/kernels/dispatch.hpp"
#include "cpu/kernels/pieces.hpp"
#include "cpu/kernels/read_ahead.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/pool.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/pool_gather-inl.hpp"
#include "cpu/kernels/pool_windows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace pooling {
namespace {

/// Keeps a value in a register, where GCC would load it again for each use.
HWY_INLINE Vector held(Vector value) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  asm("" : "+v"(value.raw));
#endif
  return value;
}

HWY_INLINE hn::Mask<Floats> displaces(Vector value, Vector best) {
  return hn::Or(hn::Gt(value, best), hn::IsNaN(value));
}

HWY_INLINE Vector larger(Vector value, Vector best) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::IfThenElse(hn::IsNaN(value), value, hn::Max(value, best));  // Max returns `best` when unordered.
#else
  return hn::IfThenElse(displaces(value, best), value, best);
#endif
}

/// The largest tap of each vector of a strip and, if it is `Numbered`, its `number_of(tap)`, which is 0 for the first.
template <bool Numbered, class Window, class AnyStrip, class T, class NumberOf>
HWY_INLINE void search(Window window, AnyStrip strip, const T* x, const TapStrides& strides, const NumberOf& number_of,
                       Vector* best, hn::Vec<Numbers>* winners) {
  RANVIER_UNROLL
  for (int v = 0; v < AnyStrip::vectors; ++v) {
    best[v] = strip.load(x, v);
    winners[v] = hn::Zero(Numbers());
  }
  window.for_each_tap([&](Tap tap) HWY_ATTR {
    if (tap.number == 0) return;
    RANVIER_UNROLL
    for (int v = 0; v < AnyStrip::vectors; ++v) {
      const Vector value = strip.load(x + tap.offset(strides), v);
      if constexpr (Numbered) {
        const hn::Mask<Floats> wins = displaces(value, best[v]);
        best[v] = hn::IfThenElse(wins, value, best[v]);
        winners[v] = hn::IfThenElse(hn::RebindMask(Numbers(), wins), number_of(tap), winners[v]);
      } else {
        best[v] = larger(value, best[v]);
      }
    }
  });
}

/// The same by plain comparisons, which will do unless a tap is NaN. Then so is a sum of products of pairs of taps,
/// which costs less to find than a test of each.
template <bool Numbered, int Size, bool Large, class AnyStrip, class T, class NumberOf>
HWY_INLINE void search(SquareWindow<Size, Large> /*window*/, AnyStrip strip, const T* x, const TapStrides& strides,
                       const NumberOf& number_of, Vector* best, hn::Vec<Numbers>* winners) {
  constexpr int taps = Size * Size;
  // One pointer and the taps' offsets, in place of a pointer for each that must all be moved on.
  const T* first = opaque(x + strip.offset);
  AnyStrip here = strip;
  here.offset = 0;
  Vector values[taps];
  Vector rows[Size];
  Vector probe = zero();
  RANVIER_UNROLL
  for (int tap = 0; tap < taps; ++tap) {
    values[tap] = held(here.load(first + Tap{0, tap / Size, tap % Size, tap}.offset(strides)));
    rows[tap / Size] = tap % Size == 0 ? values[tap] : hn::Max(values[tap], rows[tap / Size]);
    if (tap == 0 && taps % 2 == 1) probe = values[0];
    if (tap > 0 && (taps - tap) % 2 == 1) probe = hn::MulAdd(values[tap - 1], values[tap], probe);
  }
  if (HWY_UNLIKELY(!hn::AllFalse(floats, hn::IsNaN(probe)))) {
    return search<Numbered>(AnyWindow<>{{1, Size, Size}}, here, opaque(first), strides, number_of, best, winners);
  }
  best[0] = rows[0];
  RANVIER_UNROLL
  for (int row = 1; row < Size; ++row) best[0] = hn::Max(rows[row], best[0]);
  if constexpr (Numbered) {
    winners[0] = number_of(Tap{0, Size - 1, Size - 1, taps - 1});
    RANVIER_UNROLL
    for (int tap = taps - 2; tap >= 0; --tap) {
      winners[0] = hn::IfThenElse(hn::RebindMask(Numbers(), hn::Eq(values[tap], best[0])),
                                  number_of(Tap{0, tap / Size, tap % Size, tap}), winners[0]);
    }
  }
}

/// Fetches the taps of a later window that no earlier one has, if it is square and at a stride of up to 2.
template <class Window, class AnyStrip, class T>
HWY_INLINE void fetch_window(Window window, AnyStrip strip, const T* x, Index ahead, const TapStrides& strides) {
  if constexpr (requires { Window::size; }) {
    if (ahead == 0) return;
    const T* last = opaque(x + ahead + (window.size - 1) * (strides[1] + strides[2]));
    RANVIER_UNROLL
    for (int tap = 0; tap < 4; ++tap) prefetch_strip(strip, last - Tap{0, tap / 2, tap % 2, tap}.offset(strides));
  }
}

HWY_INLINE Index lookahead_of(const WindowRow& row, Index window_stride) {
  if (row.leap > 1) return ceil_div(pixels_ahead(row.channels), 8) * window_stride;
  return row.fetches ? pixels_ahead(row.channels) / 2 * window_stride : 0;
}

template <class T>
void max(const WindowRow& row, const Taps<AnyFloat>& any_input, const PerWindow<AnyFloat>& any_output) {
  const auto input = any_input.as<const T>();
  const auto output = any_output.as<T>();
  const Index ahead = lookahead_of(row, input.window_stride);
  for_each_window<T>(row, [=](const auto window, Index index, const auto strip, StoreMode mode) HWY_ATTR {
    constexpr int vectors = decltype(strip)::vectors;
    const T* x = input.data + index * input.window_stride;
    fetch_window(window, strip, x, ahead, input.strides);
    Vector best[vectors];
    hn::Vec<Numbers> unused[vectors];
    search<false>(window, strip, x, input.strides, nullptr, best, unused);
    RANVIER_UNROLL
    for (int v = 0; v < vectors; ++v) store_exact(strip, best[v], output.data + index * output.stride, v, mode);
  });
}

template <class T>
void max_with_winners(const WindowRow& row, const Taps<AnyFloat>& any_input, const PerWindow<AnyFloat>& any_output,
                      const TapNumbers& numbers, const Winners& winners) {
  const auto input = any_input.as<const T>();
  const auto output = any_output.as<T>();
  const TapStrides steps{numbers.strides[0], numbers.strides[1], numbers.strides[2]};
  const Index ahead = lookahead_of(row, input.window_stride);
  for_each_window<T>(row, [=](const auto window, Index index, const auto strip, StoreMode mode) HWY_ATTR {
    constexpr int vectors = decltype(strip)::vectors;
    const T* x = input.data + index * input.window_stride;
    fetch_window(window, strip, x, ahead, input.strides);
    Vector best[vectors];
    hn::Vec<Numbers> won[vectors];
    search<true>(
        window, strip, x, input.strides, [&](Tap tap) HWY_ATTR { return splat_number(tap.offset(steps)); }, best, won);
    const auto first = splat_number(numbers.first + index * numbers.window_stride);
    RANVIER_UNROLL
    for (int v = 0; v < vectors; ++v) {
      if (output.data) store_exact(strip, best[v], output.data + index * output.stride, v, mode);
      const hn::Vec<Numbers> number = hn::Add(won[v], first);
      if (winners.tile) {
        strip.store(hn::BitCast(floats, number), winners.tile + index * winners.stride, v);
      } else {
        store_numbers(number, strip, winners.bytes + index * winners.stride, v);
      }
    }
  });
}

template <class T>
void average(const WindowRow& row, const Taps<AnyFloat>& any_input, const PerWindow<AnyFloat>& any_output) {
  const auto input = any_input.as<const T>();
  const auto output = any_output.as<T>();
  const float divisor = row.divisor;
  const Index ahead = lookahead_of(row, input.window_stride);
  for_each_window<T>(row, [=](const auto window, Index index, const auto strip, StoreMode mode) HWY_ATTR {
    constexpr int vectors = decltype(strip)::vectors;
    const T* x = input.data + index * input.window_stride;
    fetch_window(window, strip, x, ahead, input.strides);
    const bool is_long = window.is_long();
    Vector sums[vectors];
    CompensatedSum totals[vectors];
    RANVIER_UNROLL
    for (Vector& sum : sums) sum = zero();
    window.for_each_tap([&](Tap tap) HWY_ATTR {
      RANVIER_UNROLL
      for (int v = 0; v < vectors; ++v) sums[v] = hn::Add(sums[v], strip.load(x + tap.offset(input.strides), v));
      if (!is_long || tap.number % plain_terms != 0) return;
      RANVIER_UNROLL
      for (int v = 0; v < vectors; ++v) {
        totals[v].add(sums[v]);
        sums[v] = zero();
      }
    });
    RANVIER_UNROLL
    for (int v = 0; v < vectors; ++v) {
      const Vector sum = is_long ? hn::Add(totals[v].value(), sums[v]) : sums[v];
      store_result(strip, quotient_of(sum, splat(divisor)), output.data + index * output.stride, v, mode);
    }
  });
}

/// Writes `gradient(tap, v)` to each tap of a window.
template <class Window, class AnyStrip, class T, class Gradient>
HWY_INLINE void scatter(Window window, AnyStrip strip, T* first_tap, Index ahead, const TapStrides& strides,
                        StoreMode mode, const Gradient& gradient) {
  if (mode != StoreMode::streamed) fetch_window(window, strip, first_tap, ahead, strides);
  window.for_each_tap([&](Tap tap) RANVIER_INLINED {
    Vector values[AnyStrip::vectors];
    RANVIER_UNROLL
    for (int v = 0; v < AnyStrip::vectors; ++v) values[v] = gradient(tap, v);
    store_strip(strip, values, first_tap + tap.offset(strides), mode == StoreMode::streamed ? mode : StoreMode::plain);
  });
}

/// The same for narrow floats that are already rounded, whose bits are `bits(tap, at)`.
template <class Window, class AnyStrip, class T, class Bits>
HWY_INLINE void scatter_bits(Window window, AnyStrip strip, T* first_tap, Index ahead, const TapStrides& strides,
                             StoreMode mode, const Bits& bits) {
  if (mode != StoreMode::streamed) fetch_window(window, strip, first_tap, ahead, strides);
  window.for_each_tap([&](Tap tap) RANVIER_INLINED {
    store_bits(strip, first_tap + tap.offset(strides), mode, [&](Index at) RANVIER_INLINED { return bits(tap, at); });
  });
}

/// Loads a strip of a window's gradients. Streamed stores leave memory idle unless later ones are fetched.
template <class AnyStrip, class T>
HWY_INLINE void load_gradients(AnyStrip strip, const T* from, StoreMode mode, Vector* gradients) {
  constexpr Index floats_ahead = 32 * line_floats;
  if (mode == StoreMode::streamed) prefetch_strip(strip, from + floats_ahead);
  RANVIER_UNROLL
  for (int v = 0; v < AnyStrip::vectors; ++v) gradients[v] = strip.load(from, v);
}

template <class T>
void max_backward(const WindowRow& row, const PerWindow<AnyFloat>& any_grad_output, const Taps<AnyFloat>& any_input,
                  const Taps<AnyFloat>& any_grad_input) {
  const auto grad_output = any_grad_output.as<const T>();
  const auto input = any_input.as<const T>();
  const auto grad_input = any_grad_input.as<T>();
  const Index ahead = lookahead_of(row, grad_input.window_stride);
  for_each_scattered_window<T>(row, [=](const auto window, Index index, const auto strip, StoreMode mode) HWY_ATTR {
    constexpr int vectors = decltype(strip)::vectors;
    const auto number_of = [](Tap tap) HWY_ATTR { return splat_number(tap.number); };
    Vector best[vectors];
    Vector gradients[vectors];
    hn::Vec<Numbers> winners[vectors];
    search<true>(window, strip, input.data + index * input.window_stride, input.strides, number_of, best, winners);
    load_gradients(strip, grad_output.data + index * grad_output.stride, mode, gradients);
    scatter(window, strip, grad_input.data + index * grad_input.window_stride, ahead, grad_input.strides, mode,
            [&](Tap tap, int v) RANVIER_INLINED { return if_won(winners[v], number_of(tap), gradients[v]); });
  });
}

template <class T>
Index compact_backward(const WindowRow& row, const PerWindow<AnyFloat>& any_grad_output, const TapNumbers& numbers,
                       PerWindow<const std::uint8_t> indices, const Taps<AnyFloat>& any_grad_input) {
  const auto grad_output = any_grad_output.as<const T>();
  const auto grad_input = any_grad_input.as<T>();
  const TapStrides steps{numbers.strides[0], numbers.strides[1], numbers.strides[2]};
  const Index first = numbers.first;
  const Index ahead = lookahead_of(row, grad_input.window_stride);
  auto largest = hn::Zero(Numbers());
  for_each_scattered_window<T>(row, [=, &largest](const auto window, Index index, const auto strip,
                                                  StoreMode mode) HWY_ATTR {
    constexpr int vectors = decltype(strip)::vectors;
    Vector gradients[vectors];
    hn::Vec<Numbers> winners[vectors];
    load_gradients(strip, grad_output.data + index * grad_output.stride, mode, gradients);
    RANVIER_UNROLL
    for (int v = 0; v < vectors; ++v) {
      winners[v] = load_numbers(strip, indices.data + index * indices.stride, v);
      largest = hn::Max(largest, winners[v]);
    }
    T* const first_tap = grad_input.data + index * grad_input.window_stride;
    if constexpr (WholeNarrowStrip<decltype(strip), T>) {
      const StripBits<vectors> tag;
      const std::uint8_t* own = indices.data + index * indices.stride + strip.offset;
      scatter_bits(window, strip, first_tap, ahead, grad_input.strides, mode, [&](Tap tap, Index at) RANVIER_INLINED {
        const auto won = hn::PromoteTo(tag, hn::LoadU(hn::Rebind<std::uint8_t, StripBits<vectors>>(), own + at));
        return hn::IfThenElseZero(hn::Eq(won, hn::Set(tag, static_cast<std::uint16_t>(first + tap.offset(steps)))),
                                  load_bits(strip, grad_output.data + index * grad_output.stride, at));
      });
    } else {
      scatter(window, strip, first_tap, ahead, grad_input.strides, mode, [&](Tap tap, int v) RANVIER_INLINED {
        return if_won(winners[v], splat_number(first + tap.offset(steps)), gradients[v]);
      });
    }
  });
  return hn::GetLane(hn::MaxOfLanes(Numbers(), largest));
}

template <class T>
void average_backward(const WindowRow& row, const PerWindow<AnyFloat>& any_grad_output,
                      const Taps<AnyFloat>& any_grad_input) {
  const auto grad_output = any_grad_output.as<const T>();
  const auto grad_input = any_grad_input.as<T>();
  const float divisor = row.divisor;
  const Index ahead = lookahead_of(row, grad_input.window_stride);
  for_each_scattered_window<T>(row, [=](const auto window, Index index, const auto strip, StoreMode mode) HWY_ATTR {
    constexpr int vectors = decltype(strip)::vectors;
    Vector shares[vectors];
    load_gradients(strip, grad_output.data + index * grad_output.stride, mode, shares);
    RANVIER_UNROLL
    for (Vector& share : shares) share = quotient_of(share, splat(divisor));
    T* const first_tap = grad_input.data + index * grad_input.window_stride;
    if constexpr (WholeNarrowStrip<decltype(strip), T>) {
      HWY_ALIGN T rounded[vectors * lanes];
      store_vectors(shares, rounded);
      scatter_bits(window, strip, first_tap, ahead, grad_input.strides, mode,
                   [&](Tap /*tap*/, Index at) RANVIER_INLINED { return load_bits(Strip<vectors>{0}, rounded, at); });
    } else {
      scatter(window, strip, first_tap, ahead, grad_input.strides, mode,
              [&](Tap /*tap*/, int v) RANVIER_INLINED { return shares[v]; });
    }
  });
}

void write_winners(const float* winners, void* to, DType dtype, Index stride, Index count) {
  Index i = 0;
  if (dtype == DType::u8) {
    auto* bytes = static_cast<std::uint8_t*>(to);
    for (; stride == 1 && i + lanes <= count; i += lanes) {
      store_numbers(load_numbers(Strip<1>{i}, winners, 0), Strip<1>{i}, bytes, 0);
    }
    for (; i < count; ++i) bytes[i * stride] = static_cast<std::uint8_t>(std::bit_cast<std::int32_t>(winners[i]));
    return;
  }
  const hn::ScalableTag<std::int64_t> wide;
  const hn::Rebind<float, decltype(wide)> half;
  constexpr auto step = static_cast<Index>(hn::MaxLanes(wide));
  auto* places = static_cast<std::int64_t*>(to);
  for (; stride == 1 && i + step <= count; i += step) {
    const auto numbers = hn::BitCast(hn::RebindToSigned<decltype(half)>(), hn::LoadU(half, winners + i));
    hn::StoreU(hn::PromoteTo(wide, numbers), wide, places + i);
  }
  for (; i < count; ++i) places[i * stride] = std::bit_cast<std::int32_t>(winners[i]);
}

Index read_winners(const std::uint8_t* from, Index stride, float* winners, Index count) {
  auto most = hn::Zero(Numbers());
  Index i = 0;
  for (; stride == 1 && i + lanes <= count; i += lanes) {
    const auto numbers = load_numbers(Strip<1>{i}, from, 0);
    most = hn::Max(most, numbers);
    store(hn::BitCast(floats, numbers), winners + i);
  }
  std::int32_t largest = hn::GetLane(hn::MaxOfLanes(Numbers(), most));
  for (; i < count; ++i) {
    const std::int32_t number = from[i * stride];
    largest = std::max(largest, number);
    winners[i] = std::bit_cast<float>(number);
  }
  return largest;
}

bool number_places(const WindowRow& row, const WindowPlaces& places, const TapNumbers& numbers,
                   PerWindow<float> winners) {
  const TapStrides place_steps{places.of_taps.strides[0], places.of_taps.strides[1], places.of_taps.strides[2]};
  const TapStrides steps{numbers.strides[0], numbers.strides[1], numbers.strides[2]};
  const bool wide = places.dtype == DType::i64;
  const Index words_per_window = places.stride * (wide ? 2 : 1);
  Vector signs = zero();
  walk_windows(row, AnyWindow<>{row.taps},
               [=, &signs](const auto window, Index index, const auto strip, StoreMode /*mode*/) HWY_ATTR {
                 constexpr int vectors = decltype(strip)::vectors;
                 const float* words = static_cast<const float*>(places.indices) + index * words_per_window;
                 const Index first_place = places.of_taps.first + index * places.of_taps.window_stride;
                 const Index first = numbers.first + index * numbers.window_stride;
                 hn::Vec<Numbers> given[vectors];
                 hn::Vec<Numbers> won[vectors];
                 RANVIER_UNROLL
                 for (int v = 0; v < vectors; ++v) {
                   given[v] = load_places(strip, words, wide, v);
                   won[v] = splat_number(-1);
                 }
                 window.for_each_tap([&](Tap tap) HWY_ATTR {
                   const auto place = splat_number(first_place + tap.offset(place_steps));
                   const auto number = splat_number(first + tap.offset(steps));
                   RANVIER_UNROLL
                   for (int v = 0; v < vectors; ++v) won[v] = hn::IfThenElse(hn::Eq(given[v], place), number, won[v]);
                 });
                 RANVIER_UNROLL
                 for (int v = 0; v < vectors; ++v) {
                   signs = hn::Or(signs, strip.padded(hn::BitCast(floats, won[v]), zero()));
                   strip.store(hn::BitCast(floats, won[v]), winners.data + index * winners.stride, v);
                 }
               });
  return hn::AllFalse(Numbers(), hn::Lt(hn::BitCast(Numbers(), signs), splat_number(0)));
}

template <class T>
void add_typed_plane_rows(const T* input, Index plane_stride, Index planes, Index rows, Index width, float* sums) {
  std::fill_n(sums, planes * width, 0.0F);
  for (Index first = 0; first < planes; first += read_streams) {
    const Index end = HWY_MIN(first + read_streams, planes);
    for (Index row = 0; row < rows; ++row) {
      for_each_strip<1>({0, width}, [&](const auto strip) HWY_ATTR {
        for (Index plane = first; plane < end; ++plane) {
          const T* from = input + plane * plane_stride + row * width;
          if (strip.offset % line_elements<T> == 0)
            __builtin_prefetch(from + strip.offset + stream_lookahead / line_floats * line_elements<T>);
          strip.store(hn::Add(strip.load(sums + plane * width), strip.load(from)), sums + plane * width);
        }
      });
    }
  }
}

void add_plane_rows(AnyFloats input, Index plane_stride, Index planes, Index rows, Index width, float* sums) {
  with_type(input,
            [&](const auto* typed) HWY_ATTR { add_typed_plane_rows(typed, plane_stride, planes, rows, width, sums); });
}

template <class T>
constexpr WindowKernels window_kernels{.max = max<T>,
                                       .max_with_winners = max_with_winners<T>,
                                       .average = average<T>,
                                       .max_backward = max_backward<T>,
                                       .compact_backward = compact_backward<T>,
                                       .average_backward = average_backward<T>};

constexpr PoolKernels table{.windows = by_type<can_stream>([]<class T>(T) { return window_kernels<T>; }),
                            .gather = gather,
                            .gather_quads = gather_quads,
                            .write_winners = write_winners,
                            .read_winners = read_winners,
                            .number_places = number_places,
                            .add_plane_rows = add_plane_rows};

}  // namespace
}  // namespace pooling

constexpr PoolKernels pool_table = pooling::table;

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const PoolKernels& pool_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, pool_table); }
}  // namespace ranvier::detail::cpu
#endif
