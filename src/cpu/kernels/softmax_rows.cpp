// One loop takes the exponentials of a row, finds the largest element of the next and writes the results of the last,
// so that loads and stores hide under the arithmetic. It does not matter whether the search for the largest element
// sees a NaN, since the sum always does.
#include "cpu/kernels/softmax_rows.hpp"

#include <limits>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/softmax_rows.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/interleave-inl.hpp"
#include "cpu/kernels/math-inl.hpp"
#include "cpu/kernels/pieces-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

enum class RowResult { sum, scaled, logarithmic };

template <class AnyStrip, class T>
HWY_INLINE Vector largest_with_strip(Vector so_far, AnyStrip strip, const T* row) {
  Vector largest = strip.padded(strip.load(row), so_far);
  RANVIER_UNROLL
  for (int v = 1; v < strip.vectors; ++v) largest = hn::Max(largest, strip.load(row, v));
  return hn::Max(largest, so_far);
}

/// A row whose sum is known: y = source · term or, for a logarithm, (source − largest) − term.
template <RowResult Result, class T>
struct SettledRow {
  Vector largest;
  Vector term;
  const std::conditional_t<Result == RowResult::scaled, float, T>* source;
  T* y;

  template <class AnyStrip>
  HWY_INLINE void compute(AnyStrip strip, Vector* values) const {
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) {
      const Vector value = strip.load(source, v);
      values[v] = Result == RowResult::scaled ? hn::Mul(value, term) : hn::Sub(hn::Sub(value, largest), term);
    }
  }
  HWY_INLINE void write(Range columns, StoreMode mode) const {
    store_row(y, columns, mode, [&](const auto strip, Vector* values) HWY_ATTR { compute(strip, values); });
  }
};

template <RowResult Result, class T>
RANVIER_INTERLEAVED void pipeline_softmax_rows(const SoftmaxRows& given) {
  const SoftmaxRows rows = given;  // Vector stores may alias anything whose address is known outside.
  constexpr Index width = Index{strip_vectors} * lanes;
  constexpr Index floats_ahead = 1024;  // Of the search for the largest element. It covers the latency of memory.
  const Index length = rows.length;
  const InputFetcher fetcher(
      rows.mode == StoreMode::plain ? 0 : (1 + ceil_div(floats_ahead, length)) * rows.input.stride, length,
      rows.input.stride);
  const bool streams = rows.mode == StoreMode::streamed;

  const bool keeps_in_output = Result == RowResult::scaled && !streams && !NarrowFloat<T>;
  const T* const input = rows.input.data.as<T>();
  const StoreMode mode = keeps_in_output ? StoreMode::plain : rows.mode;

  const Vector least = splat(-std::numeric_limits<float>::infinity());
  Vector next = least;
  for_each_strip({0, length}, [&](const auto strip) HWY_ATTR { next = largest_with_strip(next, strip, input); });
  SettledRow<Result, T> last{zero(), zero(), nullptr, nullptr};
  for (Index row = 0;; ++row) {
    // The loop below writes whole strips from the start of a line, and leaves the two ends.
    Range unwritten{};
    if (Result != RowResult::sum && row > 0) {
      unwritten = {streams ? HWY_MIN(floats_to_line(last.y), length) : 0, length};
      last.write({0, row == rows.count ? length : unwritten.begin}, mode);
    }
    if (row == rows.count) break;

    const T* x = input + row * rows.input.stride;
    const T* next_x = row + 1 < rows.count ? x + rows.input.stride : x;
    T* y = rows.output.data.as<T>() + row * rows.output.stride;
    float* kept = Result == RowResult::scaled && !keeps_in_output ? rows.spare + row % 2 * round_up(length, line_floats)
                                                                  : reinterpret_cast<float*>(y);
    const Vector largest = hn::MaxOfLanes(floats, next);
    next = least;
    // A strip's loads all come before its stores, which would hold up those at the same place in another page.
    const auto make_terms = [&](Index /*plane*/, const auto strip, Terms* terms) HWY_ATTR {
      fetcher.fetch(strip, x);
      if (keeps_in_output && rows.mode != StoreMode::plain) prefetch_strip(strip, y + floats_ahead);
      next = largest_with_strip(next, strip, next_x);
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) terms[v].a = strip.padded(hn::Sub(strip.load(x, v), largest), zero());
      if constexpr (Result != RowResult::sum && decltype(strip)::vectors == strip_vectors) {
        if (HWY_LIKELY(unwritten.begin + width <= unwritten.end)) {
          const Strip<strip_vectors> written{unwritten.begin};
          Vector values[strip_vectors];
          last.compute(written, values);
          store_strip(written, values, last.y, mode);
          unwritten.begin += width;
        }
      }
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) {
        terms[v].a = probability_from_log(terms[v].a);
        if constexpr (Result == RowResult::scaled) strip.store(terms[v].a, kept, v);
      }
    };
    const float sum = sum_of_lanes(sum_along_row<strip_vectors, false>(1, 1, length, make_terms).of_a);

    if constexpr (Result == RowResult::sum) {
      rows.largest[row] = hn::GetLane(largest);
      rows.sums[row] = sum;
    } else if constexpr (Result == RowResult::scaled) {
      last.write(unwritten, mode);
      if (rows.labels && rows.labels[row] >= 0) kept[rows.labels[row]] -= sum;
      last = {largest, splat((rows.scales ? rows.scales[row] : 1) / sum), kept, y};
    } else {
      last.write(unwritten, mode);
      last = {largest, logarithm(splat(sum)), x, y};
    }
  }
  if (Result != RowResult::sum) complete_stores(mode);
}

}  // namespace

constexpr auto softmax_row_table = by_type<can_stream>([]<class T>(T) {
  return SoftmaxRowKernels{.sum = pipeline_softmax_rows<RowResult::sum, T>,
                           .scaled = pipeline_softmax_rows<RowResult::scaled, T>,
                           .logarithmic = pipeline_softmax_rows<RowResult::logarithmic, T>};
});

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const ByType<SoftmaxRowKernels>& softmax_row_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, softmax_row_table); }
}  // namespace ranvier::detail::cpu
#endif
