// Summing and mapping a piece with coefficients for each channel, along or across. Compiled once per target, hence the
// toggling guard.
//
// Across channels, rows without gaps are folded: several pixels make one row of whole vectors, and whatever has a value
// per channel is repeated to match. So 3 or 24 channels run as fast as 64.
#if defined(RANVIER_CHANNEL_WALK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_CHANNEL_WALK_INL
#undef RANVIER_CHANNEL_WALK_INL
#else
#define RANVIER_CHANNEL_WALK_INL
#endif

#include <algorithm>
#include <numeric>

#include "cpu/kernels/pieces-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

/// Long enough to hide the start of a row, and short enough for four rows of coefficients to stay in L1.
constexpr Index least_folded_floats = 128;
constexpr Index most_folded_floats = 1024;
/// The rows that go by while a strip's coefficients and sums are in registers. They are far apart, since more pages in
/// flight give more bandwidth, up to as many streams as a hardware prefetcher follows.
constexpr Index most_rows_at_once = 8;
constexpr Index far_results_at_once = 4;

template <class T, class... Rows>
HWY_INLINE Index pixels_per_row(const PieceShape& shape, const Rows&... operands) {
  if (!shape.across || !((!operands.data || operands.row_stride == shape.channels) && ...)) return 1;
  Index fold = line_elements<T> / std::gcd(shape.channels, line_elements<T>);
  fold *= ceil_div(least_folded_floats, fold * shape.channels);
  return fold * shape.channels <= most_folded_floats && 4 * fold <= shape.pixels ? fold : 1;
}

/// `values`, `fold` times over: in `buffer`, unless once is enough.
HWY_NOINLINE inline const float* repeated_per_pixel(const float* values, Index channels, Index fold, float* buffer) {
  if (fold == 1) return values;
  for (Index i = 0; i < fold; ++i) {
    for_each_strip<1>({0, channels},
                      [&](const auto strip) HWY_ATTR { strip.store(strip.load(values), buffer + i * channels); });
  }
  return buffer;
}

/// A few arrays with a value per channel, at the channels of a strip.
template <int Arrays, int Vectors>
struct ChannelValues {
  Vector of[Arrays][Vectors];

  HWY_INLINE ChannelValues(const float* const (&arrays)[Arrays], Index channel) {
    RANVIER_UNROLL
    for (int i = 0; i < Arrays * Vectors; ++i) of[i / Vectors][i % Vectors] = splat(arrays[i / Vectors][channel]);
  }
  template <class AnyStrip>
  HWY_INLINE ChannelValues(AnyStrip strip, const float* const (&arrays)[Arrays]) {
    RANVIER_UNROLL
    for (int i = 0; i < Arrays * Vectors; ++i)
      of[i / Vectors][i % Vectors] = strip.load(arrays[i / Vectors], i % Vectors);
  }
};

/// How a plane is walked across channels. Sweep i takes whole rows at even steps from row i on, and a last one takes
/// the pixels that are left over. A step is an odd number of rows, so that they seldom share their place in a page.
template <int Arrays>
class PixelSweeps {
 public:
  HWY_INLINE PixelSweeps(const PieceShape& shape, Index fold, Index rows_at_once, const float* const (&arrays)[Arrays],
                         float (&buffers)[Arrays][most_folded_floats])
      : shape_(shape),
        fold_(fold),
        whole_pixels_(shape.pixels / fold * fold),
        whole_sweeps_(ceil_div(whole_pixels_, fold * rows_at_once) | 1) {
    RANVIER_UNROLL
    for (int i = 0; i < Arrays; ++i) {
      folded[i] =
          i > 0 && arrays[i] == arrays[0] ? folded[0] : repeated_per_pixel(arrays[i], shape.channels, fold, buffers[i]);
    }
  }
  HWY_INLINE Index count() const { return whole_sweeps_ + (whole_pixels_ < shape_.pixels ? 1 : 0); }
  HWY_INLINE Index step() const { return whole_sweeps_ * fold_; }
  HWY_INLINE Range pixels(Index sweep) const {
    return sweep < whole_sweeps_ ? Range{sweep * fold_, whole_pixels_} : Range{whole_pixels_, whole_pixels_ + 1};
  }
  HWY_INLINE Range columns(Index sweep) const {
    return {0, (sweep < whole_sweeps_ ? fold_ : shape_.pixels - whole_pixels_) * shape_.channels};
  }
  /// For all rows of a sweep at once, which keeps it out of the inner loop.
  template <class T, class AnyStrip>
  HWY_INLINE void fetch(InputFetcher fetcher, const PieceRows<T>& input, Index plane, Range pixels,
                        AnyStrip strip) const {
    if (fetcher.idle()) return;
    for (Index pixel = pixels.begin; pixel < pixels.end; pixel += step()) fetcher.fetch(strip, input.row(plane, pixel));
  }

  const float* folded[Arrays];

 private:
  PieceShape shape_;
  Index fold_;
  Index whole_pixels_;
  Index whole_sweeps_;
};

template <class Source>
HWY_FLATTEN void sum_channels_along(const PieceShape shape, const Source source,
                                    const float* const (&arrays)[Source::arrays], const Sums<float*> results) {
  for (Index first = 0; first < shape.channels; first += lanes) {
    const TailStrip channels(first, HWY_MIN(first + lanes, shape.channels));
    const Sums<Vector> sums = sum_along_rows(channels.count, shape.planes, shape.pixels, [&](Index row) HWY_ATTR {
      return [&source, channel = first + row,
              coefficients = ChannelValues<Source::arrays, strip_vectors>(arrays, first + row)](
                 Index plane, const auto strip, Terms* terms) RANVIER_INLINED {
        source.fetcher.fetch(strip, source.x.row(plane, channel));
        source.terms(plane, channel, strip, coefficients, terms);
      };
    });
    channels.store(sums.of_a, results.of_a);
    channels.store(sums.of_products, results.of_products);
  }
}

/// Adds each of the `fold` runs of `folded` to `totals`, or with `first` puts their sum there.
HWY_NOINLINE inline void sum_folds(const float* folded, Index channels, Index fold, bool first, float* totals) {
  for_each_strip<1>({0, channels}, [&](const auto strip) HWY_ATTR {
    Vector sum = strip.load(folded);
    for (Index i = 1; i < fold; ++i) sum = hn::Add(sum, strip.load(folded + i * channels));
    strip.store(first ? sum : hn::Add(strip.load(totals), sum), totals);
  });
}

/// For at most `most_folded_floats` channels.
template <class Source>
HWY_FLATTEN void sum_channels_across(const PieceShape shape, const Source source,
                                     const float* const (&arrays)[Source::arrays], const Sums<float*> results) {
  const Index fold = source.fold(shape);
  HWY_ALIGN float buffers[Source::arrays][most_folded_floats];
  HWY_ALIGN float recent[2][most_folded_floats];
  const PixelSweeps sweeps(shape, fold, most_rows_at_once, arrays, buffers);
  Index left = shape.planes * sweeps.count();
  Index pending = 0;
  bool first = true;
  for (Index plane = 0; plane < shape.planes; ++plane) {
    for (Index sweep = 0; sweep < sweeps.count(); ++sweep) {
      if (pending == 0) {
        for (float* row : recent) std::fill_n(row, fold * shape.channels, 0.0F);
      }
      const Range pixels = sweeps.pixels(sweep);
      for_each_strip(sweeps.columns(sweep), [&](const auto strip) HWY_ATTR {
        sweeps.fetch(source.fetcher, source.x, plane, pixels, strip);
        const ChannelValues<Source::arrays, decltype(strip)::vectors> coefficients(strip, sweeps.folded);
        Sums<Vector> sums[decltype(strip)::vectors];
        RANVIER_UNROLL
        for (Sums<Vector>& sum : sums) sum = {zero(), zero()};
        for (Index pixel = pixels.begin; pixel < pixels.end; pixel += sweeps.step()) {
          Terms terms[decltype(strip)::vectors];
          source.terms(plane, pixel, strip, coefficients, terms);
          RANVIER_UNROLL
          for (int v = 0; v < strip.vectors; ++v) {
            sums[v] = {hn::Add(sums[v].of_a, terms[v].a), hn::MulAdd(terms[v].a, terms[v].b, sums[v].of_products)};
          }
        }
        RANVIER_UNROLL
        for (int v = 0; v < strip.vectors; ++v) {
          strip.store(hn::Add(strip.load(recent[0], v), sums[v].of_a), recent[0], v);
          strip.store(hn::Add(strip.load(recent[1], v), sums[v].of_products), recent[1], v);
        }
      });
      if (--left > 0 && ++pending < plain_terms) continue;
      sum_folds(recent[0], shape.channels, fold, first, results.of_a);
      sum_folds(recent[1], shape.channels, fold, first, results.of_products);
      pending = 0;
      first = false;
    }
  }
}

/// Σ a and Σ a·b for each channel, where `source.terms` gives a and b for a strip of a row from the ChannelValues of
/// `arrays`. Meanwhile `source.fetcher` runs ahead of `source.x`.
template <class Source>
HWY_NOINLINE void sum_channels(PieceShape shape, const Source& source, const float* const (&arrays)[Source::arrays],
                               Sums<float*> results) {
  if (!shape.across) return sum_channels_along(shape, source, arrays, results);
  const Index channels = shape.channels;
  for (Index first = 0; first < channels; first += most_folded_floats) {
    const float* from_first[Source::arrays];
    for (int i = 0; i < Source::arrays; ++i) from_first[i] = arrays[i] + first;
    shape.channels = HWY_MIN(channels - first, most_folded_floats);
    sum_channels_across(shape, source.from_channel(first), from_first,
                        {results.of_a + first, results.of_products + first});
  }
}

/// Calls `body(plane, row, strip, coefficients)` for each strip of each row, while `fetcher` runs ahead of `input`.
template <class T, int Arrays, class Body>
HWY_INLINE void map_channels(const PieceShape shape, Index fold, StoreMode mode, const PieceRows<T> input,
                             const InputFetcher fetcher, const float* const (&arrays)[Arrays], const Body& body) {
  if (!shape.across) {
    for (Index plane = 0; plane < shape.planes; ++plane) {
      for (Index channel = 0; channel < shape.channels; ++channel) {
        const ChannelValues<Arrays, strip_vectors> coefficients(arrays, channel);
        for_each_strip({0, shape.pixels}, [&](const auto strip) HWY_ATTR {
          fetcher.fetch(strip, input.row(plane, channel));
          body(plane, channel, strip, coefficients);
        });
      }
    }
    return;
  }
  HWY_ALIGN float buffers[Arrays][most_folded_floats];
  const PixelSweeps sweeps(shape, fold, mode == StoreMode::plain ? most_rows_at_once : far_results_at_once, arrays,
                           buffers);
  for (Index plane = 0; plane < shape.planes; ++plane) {
    for (Index sweep = 0; sweep < sweeps.count(); ++sweep) {
      const Range pixels = sweeps.pixels(sweep);
      for_each_strip(sweeps.columns(sweep), [&](const auto strip) HWY_ATTR {
        sweeps.fetch(fetcher, input, plane, pixels, strip);
        const ChannelValues<Arrays, decltype(strip)::vectors> coefficients(strip, sweeps.folded);
        for (Index pixel = pixels.begin; pixel < pixels.end; pixel += sweeps.step())
          body(plane, pixel, strip, coefficients);
      });
    }
  }
}

template <class T>
HWY_INLINE StoreMode mode_of_piece(const PieceShape& shape, Index fold, const PieceRows<T>& rows, StoreMode mode) {
  return mode_of_rows(rows, fold * rows.row_stride, shape.across ? fold * shape.channels : shape.pixels, mode);
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
