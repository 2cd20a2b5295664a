// The pooling kernels in which each input gathers its gradient, and what they share with the others in pool.cpp.
// Compiled once per target, hence the toggling guard.
#if defined(RANVIER_POOL_GATHER_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_POOL_GATHER_INL
#undef RANVIER_POOL_GATHER_INL
#else
#define RANVIER_POOL_GATHER_INL
#endif

#include "cpu/kernels/pieces-inl.hpp"
#include "cpu/kernels/pool.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE::pooling {

using Numbers = hn::RebindToSigned<Floats>;

HWY_INLINE hn::Vec<Numbers> splat_number(Index number) { return hn::Set(Numbers(), static_cast<std::int32_t>(number)); }

HWY_INLINE Vector if_won(hn::Vec<Numbers> winners, hn::Vec<Numbers> number, Vector gradient) {
  return hn::IfThenElseZero(hn::RebindMask(floats, hn::Eq(winners, number)), gradient);
}

/// The pixels by which memory is fetched ahead: about 2 KB, so that a page's end does not stall the arithmetic.
HWY_INLINE Index pixels_ahead(Index channels) { return channels >= 256 ? 2 : channels >= 64 ? 8 : 16; }

/// A vector of a strip. Unlike `store_strip` it fetches nothing, since these kernels know better where they store next.
template <class AnyStrip, class T>
HWY_INLINE void store_result(AnyStrip strip, Vector value, T* pixel, int v, StoreMode mode) {
  if (can_stream && !std::is_same_v<AnyStrip, TailStrip> && mode == StoreMode::streamed) {
    const Vector values[] = {value};
    return stream_vectors(values, pixel + strip.offset + Index{v} * lanes);
  }
  strip.store(value, pixel, v);
}

/// The same for a value that needs no rounding.
template <class AnyStrip, class T>
HWY_INLINE void store_exact(AnyStrip strip, Vector value, T* pixel, int v, StoreMode mode) {
  if constexpr (std::is_same_v<T, Bf16> && !std::is_same_v<AnyStrip, TailStrip>) {
    const narrow::Bits bits = narrow::low_halves(hn::ShiftRight<16>(hn::BitCast(narrow::words, value)));
    auto* to = reinterpret_cast<std::uint16_t*>(pixel + strip.offset + Index{v} * lanes);
    if (mode == StoreMode::streamed) return hn::Stream(bits, narrow::shorts, to);
    hn::StoreU(bits, narrow::shorts, to);
  } else {
    store_result(strip, value, pixel, v, mode);
  }
}

/// A vector of a strip of compact indices.
template <class AnyStrip>
HWY_INLINE hn::Vec<Numbers> load_numbers(AnyStrip strip, const std::uint8_t* pixel, int v) {
  const hn::Rebind<std::uint8_t, Numbers> narrow;
  if constexpr (std::is_same_v<AnyStrip, TailStrip>) {
#if HWY_TARGET == HWY_AVX3
    return hn::PromoteTo(Numbers(), hn::MaskedLoad(hn::FirstN(narrow, static_cast<std::size_t>(strip.count)), narrow,
                                                   pixel + strip.offset));
#else
    std::uint8_t bytes[lanes] = {};
    std::memcpy(bytes, pixel + strip.offset, static_cast<std::size_t>(strip.count));
    return hn::PromoteTo(Numbers(), hn::LoadU(narrow, bytes));
#endif
  }
  return hn::PromoteTo(Numbers(), hn::LoadU(narrow, pixel + strip.offset + v * lanes));
}
template <class AnyStrip>
HWY_INLINE hn::Vec<Numbers> load_numbers(AnyStrip strip, const float* pixel, int v) {
  return hn::BitCast(Numbers(), strip.load(pixel, v));
}

template <class AnyStrip>
HWY_INLINE void store_numbers(hn::Vec<Numbers> numbers, AnyStrip strip, std::uint8_t* pixel, int v) {
  const hn::Rebind<std::uint8_t, Numbers> narrow;
  const auto truncated = hn::TruncateTo(narrow, hn::BitCast(hn::RebindToUnsigned<Numbers>(), numbers));
  if constexpr (std::is_same_v<AnyStrip, TailStrip>) {
#if HWY_TARGET == HWY_AVX3
    hn::BlendedStore(truncated, hn::FirstN(narrow, static_cast<std::size_t>(strip.count)), narrow,
                     pixel + strip.offset);
#else
    std::uint8_t bytes[lanes];
    hn::StoreU(truncated, narrow, bytes);
    std::memcpy(pixel + strip.offset, bytes, static_cast<std::size_t>(strip.count));
#endif
  } else {
    hn::StoreU(truncated, narrow, pixel + strip.offset + v * lanes);
  }
}

/// A vector of a strip of i32 indices, or of `wide` ones, which become negative if they do not fit.
template <class AnyStrip>
HWY_INLINE hn::Vec<Numbers> load_places(AnyStrip strip, const float* words, bool wide, int v) {
  if (!wide) return load_numbers(strip, words, v);
  Index count = 2 * Index{lanes};
  if constexpr (std::is_same_v<AnyStrip, TailStrip>) count = 2 * strip.count;
  words += 2 * (strip.offset + Index{v} * lanes);
  const auto first = hn::BitCast(Numbers(), Partial(HWY_MIN(count, lanes)).load(words));
  const auto second = hn::BitCast(Numbers(), Partial(HWY_MAX(count - lanes, 0)).load(words + lanes));
#if HWY_TARGET == HWY_SCALAR
  const auto low = first;
  const auto high = second;
#else
  const auto low = hn::ConcatEven(Numbers(), second, first);
  const auto high = hn::ConcatOdd(Numbers(), second, first);
#endif
  return hn::IfThenElse(hn::Eq(high, splat_number(0)), low, splat_number(-1));
}

template <bool HasWinners>
HWY_INLINE void gather_row(const CoveredRow row, PerWindow<const float> gradients, PerWindow<const float> winners,
                           PerWindow<float> grad_input) {
  const Index ahead = pixels_ahead(row.channels) * grad_input.stride;
  for (const Cover cover : row.covers) {
    for_each_strip({0, row.channels}, [&](const auto strip) HWY_ATTR {
      constexpr int vectors = decltype(strip)::vectors;
      if (row.mode != StoreMode::streamed) prefetch_strip(strip, grad_input.data + ahead);
      Vector sums[vectors];
      RANVIER_UNROLL
      for (Vector& sum : sums) sum = zero();
      for (const CoveredRow::Source& source : row.sources) {
        Index window = cover.first_window;
        std::uint32_t number = source.number + cover.first_number;
        for (std::uint32_t i = 0; i < cover.count; ++i, window += row.window_step, number += row.number_step) {
          RANVIER_UNROLL
          for (int v = 0; v < vectors; ++v) {
            Vector gradient = strip.load(gradients.data + (source.gradients + window * gradients.stride), v);
            if constexpr (HasWinners) {
              const Vector won = strip.load(winners.data + (source.winners + window * winners.stride), v);
              gradient = if_won(hn::BitCast(Numbers(), won), splat_number(number), gradient);
            }
            sums[v] = hn::Add(sums[v], gradient);
          }
        }
      }
      RANVIER_UNROLL
      for (int v = 0; v < vectors; ++v) store_result(strip, sums[v], grad_input.data, v, row.mode);
    });
    grad_input.data += grad_input.stride;
  }
}

inline HWY_FLATTEN void gather(const CoveredRow& row, PerWindow<const float> gradients, PerWindow<const float> winners,
                               PerWindow<float> grad_input) {
  if (winners.data) return gather_row<true>(row, gradients, winners, grad_input);
  gather_row<false>(row, gradients, winners, grad_input);
}

/// One quad. Unless it is `Interior`, some of its windows or inputs may be missing.
template <bool Interior, class T>
HWY_INLINE void gather_quad(const QuadRow& row, Index quad, const float* gradients, const T* winners, float* grad_input,
                            hn::Vec<Numbers>& largest) {
  const auto at = [](const QuadRow::Place& place, int r, Index c) {
    return place.offset + r * place.row_stride + c * place.stride;
  };
  const auto within = [](Range range, Index i) { return i >= range.begin && i < range.end; };
  const Index input = row.first_input + 2 * (quad - row.quads.begin);
  const Index ahead = pixels_ahead(row.channels) * row.grad_input.stride;
  for_each_strip<1>({0, row.channels}, [&](const auto strip) HWY_ATTR {
    Vector sums[2][2] = {{zero(), zero()}, {zero(), zero()}};
    RANVIER_UNROLL
    for (int window = 0; window < 4; ++window) {
      const int r = window / 2;
      const Index column = quad - 1 + window % 2;
      if (!Interior && !(row.has_windows[r] && within(row.windows, column))) continue;
      const Vector gradient = strip.load(gradients + at(row.gradients, r, column));
      const hn::Vec<Numbers> won = load_numbers(strip, winners + at(row.winners, r, column), 0);
      if (window == 3) largest = hn::Max(largest, won);
      RANVIER_UNROLL
      for (int pixel = 0; pixel < 4; ++pixel) {
        const int down = pixel / 2 + 2 * (1 - r);
        const int across = pixel % 2 + 2 * (1 - window % 2);
        if (down > 2 || across > 2) continue;
        Vector& sum = sums[pixel / 2][pixel % 2];
        sum = hn::IfThenElse(hn::RebindMask(floats, hn::Eq(won, splat_number(3 * down + across))),
                             hn::Add(sum, gradient), sum);
      }
    }
    RANVIER_UNROLL
    for (int pixel = 0; pixel < 4; ++pixel) {
      if (!Interior && !(row.has_inputs[pixel / 2] && within(row.inputs, input + pixel % 2))) continue;
      float* to = grad_input + at(row.grad_input, pixel / 2, input + pixel % 2);
      if (Interior && row.mode != StoreMode::streamed) prefetch_strip(strip, to + ahead);
      store_result(strip, sums[pixel / 2][pixel % 2], to, 0, row.mode);
    }
  });
}

template <bool Streamed, class T>
HWY_NOINLINE HWY_FLATTEN Index gather_quad_row(const QuadRow& given, const float* gradients, const T* winners,
                                               float* grad_input) {
  QuadRow row = given;
  row.mode = Streamed ? StoreMode::streamed : StoreMode::plain;  // A constant, so that the loops do not test it.
  const bool whole = row.has_windows[0] && row.has_windows[1] && row.has_inputs[0] && row.has_inputs[1];
  const Index interior_end = HWY_MIN(row.windows.end, row.quads.begin + (row.inputs.end - row.first_input) / 2);
  auto largest = hn::Zero(Numbers());
  for (Index quad = row.quads.begin; quad < row.quads.end; ++quad) {
    if (whole && quad > row.windows.begin) {
      for (; quad < interior_end; ++quad) gather_quad<true>(row, quad, gradients, winners, grad_input, largest);
      if (quad == row.quads.end) break;
    }
    gather_quad<false>(row, quad, gradients, winners, grad_input, largest);
  }
  return hn::GetLane(hn::MaxOfLanes(Numbers(), largest));
}

inline Index gather_quads(const QuadRow& row, const float* gradients, const Winners& winners, float* grad_input) {
  const auto gather_from = [&](const auto* numbers) HWY_ATTR {
    if (row.mode == StoreMode::streamed) return gather_quad_row<can_stream>(row, gradients, numbers, grad_input);
    return gather_quad_row<false>(row, gradients, numbers, grad_input);
  };
  return winners.tile ? gather_from(winners.tile) : gather_from(winners.bytes);
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE::pooling
HWY_AFTER_NAMESPACE();

#endif
