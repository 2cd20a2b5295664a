// Moments take one pass, about a centre that is guessed from four elements. Where the guess turns out to be too far
// from the mean for the variance to be accurate, that vector of channels is measured again about the mean.
//
// Across channels, rows without gaps are folded: several pixels make one row of whole vectors, and whatever has a value
// per channel is repeated to match. So 3 or 24 channels run as fast as 64.
#include "cpu/kernels/channel_norm.hpp"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <type_traits>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/channel_norm.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/pieces-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// Long enough to hide the start of a row, and short enough for four rows of coefficients to stay in L1.
constexpr Index least_folded_floats = 128;
constexpr Index most_folded_floats = 1024;
/// The rows that go by while a strip's coefficients and sums are in registers. They are far apart, since more pages in
/// flight give more bandwidth, up to as many streams as a hardware prefetcher follows.
constexpr Index rows_summed_at_once = 8;
constexpr Index rows_mapped_at_once = 4;
/// A centre within two deviations of the mean magnifies the variance's rounding error five times at most.
constexpr float most_squared_deviations = 4;

template <class... Rows>
HWY_INLINE Index pixels_per_row(const PieceShape& shape, const Rows&... operands) {
  if (!shape.across || !((!operands.data || operands.row_stride == shape.channels) && ...)) return 1;
  Index fold = line_floats / std::gcd(shape.channels, line_floats);
  fold *= ceil_div(least_folded_floats, fold * shape.channels);
  return fold * shape.channels <= most_folded_floats && 4 * fold <= shape.pixels ? fold : 1;
}

/// `values`, `fold` times over: in `buffer`, unless once is enough.
HWY_NOINLINE const float* repeated(const float* values, Index channels, Index fold, float* buffer) {
  if (fold == 1) return values;
  for (Index i = 0; i < fold; ++i) {
    for_each_strip<1>({0, channels},
                      [&](const auto strip) HWY_ATTR { strip.store(strip.load(values), buffer + i * channels); });
  }
  return buffer;
}

/// A few arrays with a value per channel, at the channels of a strip.
template <int Arrays, int Vectors>
struct Coefficients {
  Vector of[Arrays][Vectors];

  HWY_INLINE Coefficients(const float* const (&arrays)[Arrays], Index channel) {
    RANVIER_UNROLL
    for (int i = 0; i < Arrays * Vectors; ++i) of[i / Vectors][i % Vectors] = splat(arrays[i / Vectors][channel]);
  }
  template <class AnyStrip>
  HWY_INLINE Coefficients(AnyStrip strip, const float* const (&arrays)[Arrays]) {
    RANVIER_UNROLL
    for (int i = 0; i < Arrays * Vectors; ++i)
      of[i / Vectors][i % Vectors] = strip.load(arrays[i / Vectors], i % Vectors);
  }
};

/// How a plane is walked across channels. Sweep i takes whole rows at even steps from row i on, and a last one takes
/// the pixels that are left over.
template <int Arrays>
class Sweeps {
 public:
  HWY_INLINE Sweeps(const PieceShape& shape, Index fold, Index rows_at_once, const float* const (&arrays)[Arrays],
                    float (&buffers)[Arrays][most_folded_floats])
      : shape_(shape),
        fold_(fold),
        whole_pixels_(shape.pixels / fold * fold),
        whole_sweeps_(ceil_div(whole_pixels_, fold * rows_at_once)) {
    RANVIER_UNROLL
    for (int i = 0; i < Arrays; ++i) {
      folded[i] = i > 0 && arrays[i] == arrays[0] ? folded[0] : repeated(arrays[i], shape.channels, fold, buffers[i]);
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

  const float* folded[Arrays];

 private:
  PieceShape shape_;
  Index fold_;
  Index whole_pixels_;
  Index whole_sweeps_;
};

// The two things that are summed. `terms` gives those of a strip of a row.

struct Deviations {
  /// The centre.
  static constexpr int arrays = 1;
  PieceRows<const float> x;

  HWY_INLINE Index fold(const PieceShape& shape) const { return pixels_per_row(shape, x); }
  template <class AnyStrip, class AnyCoefficients>
  HWY_INLINE void terms(Index plane, Index row, AnyStrip strip, const AnyCoefficients& c, Vector* a, Vector* b) const {
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) a[v] = b[v] = hn::Sub(strip.load(x.row(plane, row), v), c.of[0][v]);
  }
  HWY_INLINE Deviations from_channel(Index channel) const { return {x.from_channel(channel, true)}; }
};

/// The gradient as it counts, and the input's deviation.
struct Correlations {
  /// The centre, the gain and the bias. Without `has_bias`, the centre stands in for those that are not needed.
  static constexpr int arrays = 3;
  PieceRows<const float> dy;
  PieceRows<const float> x;
  PieceRows<const float> y;
  bool has_bias;

  HWY_INLINE Index fold(const PieceShape& shape) const { return pixels_per_row(shape, dy, x, y); }
  template <class AnyStrip, class AnyCoefficients>
  HWY_INLINE void terms(Index plane, Index row, AnyStrip strip, const AnyCoefficients& c, Vector* a, Vector* b) const {
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) {
      a[v] = strip.load(dy.row(plane, row), v);
      b[v] = hn::Sub(strip.load(x.row(plane, row), v), c.of[0][v]);
    }
    if (y.data) {
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) {
        a[v] = hn::IfThenZeroElse(hn::Le(strip.load(y.row(plane, row), v), zero()), a[v]);
      }
    } else if (has_bias) {
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) {
        a[v] = hn::IfThenZeroElse(hn::Le(hn::Mul(b[v], c.of[1][v]), hn::Neg(c.of[2][v])), a[v]);
      }
    }
  }
  HWY_INLINE Correlations from_channel(Index channel) const {
    return {dy.from_channel(channel, true), x.from_channel(channel, true), y.from_channel(channel, true), has_bias};
  }
};

/// Adds a strip's terms to its sums. Lanes past the end of the row are `padded` only where they would be counted.
template <class Source, class AnyStrip, class AnyCoefficients>
HWY_INLINE void add_terms(const Source& source, Index plane, Index row, AnyStrip strip, const AnyCoefficients& c,
                          bool padded, Sums<Vector>* sums) {
  Vector as[AnyStrip::vectors];
  Vector bs[AnyStrip::vectors];
  source.terms(plane, row, strip, c, as, bs);
  RANVIER_UNROLL
  for (int v = 0; v < strip.vectors; ++v) {
    const Vector a = padded ? strip.padded(as[v], zero()) : as[v];
    const Vector b = padded ? strip.padded(bs[v], zero()) : bs[v];
    sums[v] = {hn::Add(sums[v].of_a, a), hn::MulAdd(a, b, sums[v].of_products)};
  }
}

template <class Source>
HWY_FLATTEN void sum_channels_along(const PieceShape shape, const Source source,
                                    const float* const (&arrays)[Source::arrays], const Sums<float*> results) {
  constexpr Index strip_floats = Index{strip_vectors} * lanes;
  constexpr Index run = plain_terms * strip_floats;
  const Index terms_per_plane = shape.pixels / strip_floats + ceil_div(shape.pixels % strip_floats, lanes);
  const Index planes_at_once = HWY_MAX(2 * plain_terms / terms_per_plane, 1);
  for (Index channel = 0; channel < shape.channels; ++channel) {
    const Coefficients<Source::arrays, strip_vectors> coefficients(arrays, channel);
    Sums<double> total{};
    for (Index first = 0; first < shape.planes; first += planes_at_once) {
      for (Index begin = 0; begin < shape.pixels; begin += run) {
        Sums<Vector> sums[strip_vectors];
        RANVIER_UNROLL
        for (Sums<Vector>& sum : sums) sum = {zero(), zero()};
        for (Index plane = first; plane < HWY_MIN(first + planes_at_once, shape.planes); ++plane) {
          for_each_strip({begin, HWY_MIN(begin + run, shape.pixels)}, [&](const auto strip) HWY_ATTR {
            add_terms(source, plane, channel, strip, coefficients, true, sums);
          });
        }
        RANVIER_UNROLL
        for (int v = 1; v < strip_vectors; ++v) {
          sums[0] = {hn::Add(sums[0].of_a, sums[v].of_a), hn::Add(sums[0].of_products, sums[v].of_products)};
        }
        total.of_a += sum_of_lanes(sums[0].of_a);
        total.of_products += sum_of_lanes(sums[0].of_products);
      }
    }
    results.of_a[channel] = static_cast<float>(total.of_a);
    results.of_products[channel] = static_cast<float>(total.of_products);
  }
}

/// Adds each of the `fold` runs of `folded` to `totals`, or with `first` puts their sum there.
HWY_NOINLINE void unfold(const float* folded, Index channels, Index fold, bool first, float* totals) {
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
  const Sweeps sweeps(shape, fold, rows_summed_at_once, arrays, buffers);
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
        const Coefficients<Source::arrays, decltype(strip)::vectors> coefficients(strip, sweeps.folded);
        Sums<Vector> sums[decltype(strip)::vectors];
        RANVIER_UNROLL
        for (Sums<Vector>& sum : sums) sum = {zero(), zero()};
        for (Index pixel = pixels.begin; pixel < pixels.end; pixel += sweeps.step()) {
          add_terms(source, plane, pixel, strip, coefficients, false, sums);
        }
        RANVIER_UNROLL
        for (int v = 0; v < strip.vectors; ++v) {
          strip.store(hn::Add(strip.load(recent[0], v), sums[v].of_a), recent[0], v);
          strip.store(hn::Add(strip.load(recent[1], v), sums[v].of_products), recent[1], v);
        }
      });
      if (--left > 0 && ++pending < plain_terms) continue;
      unfold(recent[0], shape.channels, fold, first, results.of_a);
      unfold(recent[1], shape.channels, fold, first, results.of_products);
      pending = 0;
      first = false;
    }
  }
}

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

/// The mean of four elements of each channel, which is exact if they are equal.
HWY_INLINE void guess_centres(const PieceShape& shape, const PieceRows<const float>& x, float* centres) {
  const float* at[4];
  for (int i = 0; i < 4; ++i) {
    at[i] = x.row(shape.planes * i / 4, 0) + (shape.pixels * (2 * i + 1) / 8) * (shape.across ? x.row_stride : 1);
  }
  if (!shape.across) {
    for (Index channel = 0, i = 0; channel < shape.channels; ++channel, i += x.row_stride) {
      centres[channel] = (at[0][i] / 4 + at[1][i] / 4) + (at[2][i] / 4 + at[3][i] / 4);
    }
    return;
  }
  for_each_strip<1>({0, shape.channels}, [&](const auto strip) HWY_ATTR {
    const auto quarter = [&](int i) HWY_ATTR { return hn::Mul(strip.load(at[i]), splat(0.25F)); };
    strip.store(hn::Add(hn::Add(quarter(0), quarter(1)), hn::Add(quarter(2), quarter(3))), centres);
  });
}

void measure_channels(const PieceShape& shape, const PieceRows<const float>& input, const ChannelMoments& moments) {
  guess_centres(shape, input, moments.centre);
  sum_channels(shape, Deviations{input}, {moments.centre}, {moments.remainder, moments.variance});
  const float inverse_length = 1 / static_cast<float>(shape.planes * shape.pixels);
  for_each_strip<1>({0, shape.channels}, [&](const auto strip) HWY_ATTR {
    for (bool again = false;; again = true) {
      const Vector remainder = hn::Mul(strip.load(moments.remainder), splat(inverse_length));
      const Vector squared = hn::Mul(remainder, remainder);
      const Vector variance = rectified(hn::MulSub(strip.load(moments.variance), splat(inverse_length), squared));
      const auto inaccurate = hn::Gt(squared, hn::Mul(variance, splat(most_squared_deviations)));
      if (again || hn::AllFalse(floats, inaccurate)) {
        strip.store(remainder, moments.remainder);
        strip.store(variance, moments.variance);
        return;
      }
      strip.store(hn::Add(strip.load(moments.centre), hn::IfThenElseZero(inaccurate, remainder)), moments.centre);
      const Index first = strip.offset;
      sum_channels({shape.planes, HWY_MIN(shape.channels - first, lanes), shape.pixels, shape.across},
                   Deviations{input.from_channel(first, shape.across)}, {moments.centre + first},
                   {moments.remainder + first, moments.variance + first});
    }
  });
}

HWY_FLATTEN void merge_moments(const PieceMoments& given, Index channels, const ChannelMoments& whole) {
  const PieceMoments pieces = given;
  for_each_strip<1>({0, channels}, [&](const auto strip) HWY_ATTR {
    // The first round finds the mean roughly, and the second takes the pieces' deviations from that.
    Vector centre = pieces.count > 0 ? strip.load(pieces.first.centre) : zero();
    Sums<Vector> sums[2];
    for (bool last = pieces.count <= 1;; last = true) {
      sum_down(pieces.count, sums, [&](Index piece, Terms* terms) HWY_ATTR {
        const Index at = piece * pieces.stride;
        const Vector share = splat(pieces.share[at]);
        const Vector deviation =
            hn::Add(hn::Sub(strip.load(pieces.first.centre + at), centre), strip.load(pieces.first.remainder + at));
        terms[0] = {hn::Mul(share, deviation), deviation};
        terms[1] = {share, strip.load(pieces.first.variance + at)};
      });
      if (last) break;
      centre = hn::Add(centre, sums[0].of_a);
    }
    const Vector remainder = sums[0].of_a;
    const Vector between = rectified(hn::Sub(sums[0].of_products, hn::Mul(remainder, remainder)));
    const Vector mean = hn::Add(centre, remainder);
    strip.store(mean, whole.centre);
    strip.store(hn::Add(hn::Sub(centre, mean), remainder), whole.remainder);
    strip.store(hn::Add(sums[1].of_products, between), whole.variance);
  });
}

HWY_FLATTEN void invert_deviations(const float* variance, float epsilon, Index channels, float* inverse_deviation) {
  for_each_strip<1>({0, channels}, [&](const auto strip) HWY_ATTR {
    strip.store(hn::Div(splat(1), hn::Sqrt(hn::Add(strip.load(variance), splat(epsilon)))), inverse_deviation);
  });
}

HWY_FLATTEN void forward_map(const float* remainder, const float* inverse_deviation, const float* weight,
                             const float* bias, Index channels, const ChannelMap& map) {
  for_each_strip<1>({0, channels}, [&](const auto strip) HWY_ATTR {
    const Vector slope = hn::Mul(strip.load(inverse_deviation), weight ? strip.load(weight) : splat(1));
    const Vector offset = bias ? strip.load(bias) : zero();
    strip.store(remainder ? hn::NegMulAdd(strip.load(remainder), slope, offset) : offset, map.offset);
    strip.store(slope, map.slope);
  });
}

HWY_FLATTEN void blend_running(float* running, float keep, const float* latest, float share, Index channels) {
  for_each_strip<1>({0, channels}, [&](const auto strip) HWY_ATTR {
    strip.store(hn::MulAdd(strip.load(running), splat(keep), hn::Mul(strip.load(latest), splat(share))), running);
  });
}

HWY_FLATTEN void backward_map(const float* sums, float* products, const float* inverse_deviation, const float* weight,
                              float inverse_length, Index channels, const ChannelMap& map) {
  for_each_strip<1>({0, channels}, [&](const auto strip) HWY_ATTR {
    const Vector inverse = strip.load(inverse_deviation);
    const Vector gain = weight ? hn::Mul(inverse, strip.load(weight)) : inverse;
    const Vector grad_weight = hn::Mul(strip.load(products), inverse);
    const Vector per_element = hn::Mul(gain, splat(-inverse_length));
    strip.store(grad_weight, products);
    strip.store(gain, map.gain);
    strip.store(hn::Mul(hn::Mul(grad_weight, per_element), inverse), map.slope);
    strip.store(hn::Mul(strip.load(sums), per_element), map.offset);
  });
}

/// Calls `body(plane, row, strip, coefficients)` for each strip of each row.
template <int Arrays, class Body>
HWY_INLINE void map_rows(const PieceShape shape, Index fold, const float* const (&arrays)[Arrays], const Body& body) {
  if (!shape.across) {
    for (Index plane = 0; plane < shape.planes; ++plane) {
      for (Index channel = 0; channel < shape.channels; ++channel) {
        const Coefficients<Arrays, strip_vectors> coefficients(arrays, channel);
        for_each_strip({0, shape.pixels},
                       [&](const auto strip) HWY_ATTR { body(plane, channel, strip, coefficients); });
      }
    }
    return;
  }
  HWY_ALIGN float buffers[Arrays][most_folded_floats];
  const Sweeps sweeps(shape, fold, rows_mapped_at_once, arrays, buffers);
  for (Index plane = 0; plane < shape.planes; ++plane) {
    for (Index sweep = 0; sweep < sweeps.count(); ++sweep) {
      const Range pixels = sweeps.pixels(sweep);
      for_each_strip(sweeps.columns(sweep), [&](const auto strip) HWY_ATTR {
        const Coefficients<Arrays, decltype(strip)::vectors> coefficients(strip, sweeps.folded);
        for (Index pixel = pixels.begin; pixel < pixels.end; pixel += sweeps.step())
          body(plane, pixel, strip, coefficients);
      });
    }
  }
}

HWY_INLINE StoreMode mode_of(const PieceShape& shape, Index fold, const PieceRows<float>& rows, StoreMode mode) {
  return mode_of_rows(rows, fold * rows.row_stride, shape.across ? fold * shape.channels : shape.pixels, mode);
}

HWY_FLATTEN void normalise_channels(const ChannelNormPiece& given, const ChannelMap& map) {
  const ChannelNormPiece piece = given;  // Vector stores may alias anything whose address is known outside.
  const Index fold = pixels_per_row(piece.shape, piece.input, piece.residual, piece.output);
  const StoreMode mode = mode_of(piece.shape, fold, piece.output, piece.mode);
  const auto body = [&](Index plane, Index row, const auto strip, const auto& c) HWY_ATTR {
    Vector y[decltype(strip)::vectors];
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) {
      y[v] = hn::MulAdd(hn::Sub(strip.load(piece.input.row(plane, row), v), c.of[0][v]), c.of[1][v], c.of[2][v]);
    }
    if (piece.residual.data) {
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) y[v] = hn::Add(y[v], strip.load(piece.residual.row(plane, row), v));
    }
    if (piece.relu) {
      RANVIER_UNROLL
      for (Vector& value : y) value = rectified(value);
    }
    store_strip(strip, y, piece.output.row(plane, row), mode);
  };
  map_rows(piece.shape, fold, {map.centre, map.slope, map.offset}, body);
  complete_stores(mode);
}

void correlate_channels(const ChannelGradientPiece& piece, const ChannelMap& map, float* sums, float* products) {
  sum_channels(piece.shape, Correlations{piece.grad_output, piece.input, piece.rectified, map.bias != nullptr},
               {map.centre, map.bias ? map.gain : map.centre, map.bias ? map.bias : map.centre}, {sums, products});
}

HWY_FLATTEN void differentiate_channels(const ChannelGradientPiece& given, const ChannelMap& map) {
  const ChannelGradientPiece piece = given;
  const Index fold = pixels_per_row(piece.shape, piece.grad_output, piece.input, piece.rectified, piece.grad_input,
                                    piece.grad_residual);
  const StoreMode mode =
      mode_of(piece.shape, fold, piece.grad_residual, mode_of(piece.shape, fold, piece.grad_input, piece.mode));
  // An absent input's deviations are taken from dy, which is at hand, and ignored.
  const Correlations source{piece.grad_output, piece.input.data ? piece.input : piece.grad_output, piece.rectified,
                            map.bias != nullptr};
  const auto body = [&](Index plane, Index row, const auto strip, const auto& c) HWY_ATTR {
    Vector gradients[decltype(strip)::vectors];
    Vector deviations[decltype(strip)::vectors];
    source.terms(plane, row, strip, c, gradients, deviations);
    if (piece.grad_residual.data) store_strip(strip, gradients, piece.grad_residual.row(plane, row), mode);
    if (piece.input.data) {
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) {
        gradients[v] = hn::MulAdd(gradients[v], c.of[1][v], hn::MulAdd(deviations[v], c.of[3][v], c.of[4][v]));
      }
    } else {
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) gradients[v] = hn::Mul(gradients[v], c.of[1][v]);
    }
    store_strip(strip, gradients, piece.grad_input.row(plane, row), mode);
  };
  map_rows(piece.shape, fold, {map.centre, map.gain, map.bias ? map.bias : map.centre, map.slope, map.offset}, body);
  complete_stores(mode);
}

}  // namespace

constexpr ChannelNormKernels channel_norm_table{.measure = measure_channels,
                                                .merge = merge_moments,
                                                .invert = invert_deviations,
                                                .forward_map = forward_map,
                                                .blend = blend_running,
                                                .normalise = normalise_channels,
                                                .correlate = correlate_channels,
                                                .backward_map = backward_map,
                                                .differentiate = differentiate_channels};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const ChannelNormKernels& channel_norm_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, channel_norm_table); }
}  // namespace ranvier::detail::cpu
#endif
