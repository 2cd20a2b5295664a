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
/// The rows that are summed in registers. They are far apart, since more pages in flight give more bandwidth.
constexpr Index rows_at_once = 8;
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

// The two things that are summed. `terms` is given a row, and the centres of a vector of it.

struct Deviations {
  PieceRows<const float> x;

  HWY_INLINE Index fold(const PieceShape& shape) const { return pixels_per_row(shape, x); }
  template <class AnyStrip>
  HWY_INLINE Terms terms(Index plane, Index row, AnyStrip strip, int v, Vector centre) const {
    const Vector deviation = hn::Sub(strip.load(x.row(plane, row), v), centre);
    return {deviation, deviation};
  }
  HWY_INLINE Deviations from_channel(Index channel) const { return {x.from_channel(channel, true)}; }
};

HWY_INLINE Vector unless_rectified(Vector gradient, Vector output) {
  return hn::IfThenZeroElse(hn::Le(output, zero()), gradient);
}

struct Correlations {
  PieceRows<const float> dy;
  PieceRows<const float> x;
  PieceRows<const float> y;

  HWY_INLINE Index fold(const PieceShape& shape) const { return pixels_per_row(shape, dy, x, y); }
  template <class AnyStrip>
  HWY_INLINE Terms terms(Index plane, Index row, AnyStrip strip, int v, Vector centre) const {
    Vector gradient = strip.load(dy.row(plane, row), v);
    if (y.data) gradient = unless_rectified(gradient, strip.load(y.row(plane, row), v));
    return {gradient, hn::Sub(strip.load(x.row(plane, row), v), centre)};
  }
  HWY_INLINE Correlations from_channel(Index channel) const {
    return {dy.from_channel(channel, true), x.from_channel(channel, true), y.from_channel(channel, true)};
  }
};

HWY_INLINE void accumulate(Sums<Vector>& sums, Vector a, Vector b) {
  sums = {hn::Add(sums.of_a, a), hn::MulAdd(a, b, sums.of_products)};
}

template <class Source>
HWY_FLATTEN void sum_channels_along(const PieceShape shape, const Source source, const float* centres,
                                    const Sums<float*> results) {
  constexpr Index strip_floats = Index{strip_vectors} * lanes;
  constexpr Index run = plain_terms * strip_floats;
  const Index terms_per_plane = shape.pixels / strip_floats + ceil_div(shape.pixels % strip_floats, lanes);
  const Index planes_at_once = HWY_MAX(2 * plain_terms / terms_per_plane, 1);
  for (Index channel = 0; channel < shape.channels; ++channel) {
    const Vector centre = splat(centres[channel]);
    Sums<double> total{};
    for (Index first = 0; first < shape.planes; first += planes_at_once) {
      for (Index begin = 0; begin < shape.pixels; begin += run) {
        Sums<Vector> sums[strip_vectors];
        RANVIER_UNROLL
        for (Sums<Vector>& sum : sums) sum = {zero(), zero()};
        for (Index plane = first; plane < HWY_MIN(first + planes_at_once, shape.planes); ++plane) {
          for_each_strip({begin, HWY_MIN(begin + run, shape.pixels)}, [&](const auto strip) HWY_ATTR {
            RANVIER_UNROLL
            for (int v = 0; v < strip.vectors; ++v) {
              const Terms terms = source.terms(plane, channel, strip, v, centre);
              accumulate(sums[v], strip.padded(terms.a, zero()), strip.padded(terms.b, zero()));
            }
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

/// Adds each of the `fold` runs of `folded` to `totals`, and clears it.
HWY_NOINLINE void unfold(float* folded, Index channels, Index fold, float* totals) {
  for_each_strip<1>({0, channels}, [&](const auto strip) HWY_ATTR {
    Vector sum = zero();
    for (Index i = 0; i < fold; ++i) sum = hn::Add(sum, strip.load(folded + i * channels));
    strip.store(hn::Add(strip.load(totals), sum), totals);
  });
  std::fill_n(folded, fold * channels, 0.0F);
}

/// For at most `most_folded_floats` channels.
template <class Source>
HWY_FLATTEN void sum_channels_across(const PieceShape shape, const Source source, const float* channel_centres,
                                     const Sums<float*> results) {
  const Index fold = source.fold(shape);
  const Index width = fold * shape.channels;
  HWY_ALIGN float buffers[3][most_folded_floats];
  const float* centres = repeated(channel_centres, shape.channels, fold, buffers[2]);
  std::fill_n(results.of_a, shape.channels, 0.0F);
  std::fill_n(results.of_products, shape.channels, 0.0F);
  std::fill_n(buffers[0], width, 0.0F);
  std::fill_n(buffers[1], width, 0.0F);

  // Sweep i takes every `sweeps`th whole row from row i on. One more takes the pixels that are left over.
  const Index whole_pixels = shape.pixels / fold * fold;
  const Index sweeps = ceil_div(whole_pixels, fold * rows_at_once);
  const Index all_sweeps = sweeps + (whole_pixels < shape.pixels ? 1 : 0);
  Index pending = 0;
  for (Index plane = 0; plane < shape.planes; ++plane) {
    for (Index sweep = 0; sweep < all_sweeps; ++sweep) {
      const Range pixels = sweep < sweeps ? Range{sweep * fold, whole_pixels} : Range{whole_pixels, whole_pixels + 1};
      const Index columns = sweep < sweeps ? width : (shape.pixels - whole_pixels) * shape.channels;
      for_each_strip({0, columns}, [&](const auto strip) HWY_ATTR {
        Vector centre[decltype(strip)::vectors];
        Sums<Vector> sums[decltype(strip)::vectors];
        RANVIER_UNROLL
        for (int v = 0; v < strip.vectors; ++v) {
          centre[v] = strip.load(centres, v);
          sums[v] = {zero(), zero()};
        }
        for (Index pixel = pixels.begin; pixel < pixels.end; pixel += sweeps * fold) {
          RANVIER_UNROLL
          for (int v = 0; v < strip.vectors; ++v) {
            const Terms terms = source.terms(plane, pixel, strip, v, centre[v]);
            accumulate(sums[v], terms.a, terms.b);
          }
        }
        RANVIER_UNROLL
        for (int v = 0; v < strip.vectors; ++v) {
          strip.store(hn::Add(strip.load(buffers[0], v), sums[v].of_a), buffers[0], v);
          strip.store(hn::Add(strip.load(buffers[1], v), sums[v].of_products), buffers[1], v);
        }
      });
      if (++pending < plain_terms && (plane + 1 < shape.planes || sweep + 1 < all_sweeps)) continue;
      unfold(buffers[0], shape.channels, fold, results.of_a);
      unfold(buffers[1], shape.channels, fold, results.of_products);
      pending = 0;
    }
  }
}

template <class Source>
HWY_NOINLINE void sum_channels(PieceShape shape, const Source& source, const float* centres, Sums<float*> results) {
  if (!shape.across) return sum_channels_along(shape, source, centres, results);
  const Index channels = shape.channels;
  for (Index first = 0; first < channels; first += most_folded_floats) {
    shape.channels = HWY_MIN(channels - first, most_folded_floats);
    sum_channels_across(shape, source.from_channel(first), centres + first,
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
  sum_channels(shape, Deviations{input}, moments.centre, {moments.remainder, moments.variance});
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
                   Deviations{input.from_channel(first, shape.across)}, moments.centre + first,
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

/// Calls `body(strip, coefficient)` for each strip of each row, where `body = start_row(plane, row, columns)` and
/// `coefficient(i, v)` is `arrays[i]` for the channels of the strip's vector v.
template <int Arrays, class StartRow>
HWY_INLINE void map_rows(const PieceShape shape, Index fold, const float* const (&arrays)[Arrays],
                         const StartRow& start_row) {
  if (!shape.across) {
    for (Index plane = 0; plane < shape.planes; ++plane) {
      for (Index channel = 0; channel < shape.channels; ++channel) {
        Vector values[Arrays];
        RANVIER_UNROLL
        for (int i = 0; i < Arrays; ++i) values[i] = splat(arrays[i][channel]);
        const auto body = start_row(plane, channel, shape.pixels);
        for_each_strip({0, shape.pixels}, [&](const auto strip) HWY_ATTR {
          body(strip, [&](int i, int /*v*/) HWY_ATTR { return values[i]; });
        });
      }
    }
    return;
  }
  HWY_ALIGN float buffers[Arrays][most_folded_floats];
  const float* rows[Arrays];
  RANVIER_UNROLL
  for (int i = 0; i < Arrays; ++i) rows[i] = repeated(arrays[i], shape.channels, fold, buffers[i]);
  for (Index plane = 0; plane < shape.planes; ++plane) {
    for (Index pixel = 0; pixel < shape.pixels; pixel += fold) {
      const Index columns = HWY_MIN(fold, shape.pixels - pixel) * shape.channels;
      const auto body = start_row(plane, pixel, columns);
      for_each_strip({0, columns}, [&](const auto strip) HWY_ATTR {
        body(strip, [&](int i, int v) HWY_ATTR { return strip.load(rows[i], v); });
      });
    }
  }
}

HWY_FLATTEN void normalise_channels(const ChannelNormPiece& given, const ChannelMap& map) {
  const ChannelNormPiece piece = given;  // Vector stores may alias anything whose address is known outside.
  const Index fold = pixels_per_row(piece.shape, piece.input, piece.residual, piece.output);
  map_rows(piece.shape, fold, {map.centre, map.slope, map.offset}, [&](Index plane, Index row, Index columns) HWY_ATTR {
    return [x = piece.input.row(plane, row), residual = piece.residual.row(plane, row), relu = piece.relu,
            output = ResultRow(piece.output.row(plane, row), columns, piece.mode)](const auto strip,
                                                                                   const auto& coefficient) HWY_ATTR {
      Vector y[decltype(strip)::vectors];
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) {
        y[v] = hn::MulAdd(hn::Sub(strip.load(x, v), coefficient(0, v)), coefficient(1, v), coefficient(2, v));
      }
      if (residual) {
        RANVIER_UNROLL
        for (int v = 0; v < strip.vectors; ++v) y[v] = hn::Add(y[v], strip.load(residual, v));
      }
      if (relu) {
        RANVIER_UNROLL
        for (Vector& value : y) value = rectified(value);
      }
      output.store(strip, y);
    };
  });
  complete_stores(piece.mode);
}

void correlate_channels(const ChannelGradientPiece& piece, const float* mean, float* sums, float* products) {
  sum_channels(piece.shape, Correlations{piece.grad_output, piece.input, piece.rectified}, mean, {sums, products});
}

HWY_FLATTEN void differentiate_channels(const ChannelGradientPiece& given, const ChannelMap& map) {
  const ChannelGradientPiece piece = given;
  const Index fold = pixels_per_row(piece.shape, piece.grad_output, piece.input, piece.rectified, piece.grad_input,
                                    piece.grad_residual);
  const auto start_row = [&](Index plane, Index row, Index columns) HWY_ATTR {
    return [dy = piece.grad_output.row(plane, row), x = piece.input.row(plane, row),
            y = piece.rectified.row(plane, row), dx = ResultRow(piece.grad_input.row(plane, row), columns, piece.mode),
            has_residual = piece.grad_residual.data != nullptr,
            grad_residual = ResultRow(piece.grad_residual.row(plane, row), columns, piece.mode)](
               const auto strip, const auto& coefficient) HWY_ATTR {
      Vector gradients[decltype(strip)::vectors];
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) gradients[v] = strip.load(dy, v);
      if (y) {
        RANVIER_UNROLL
        for (int v = 0; v < strip.vectors; ++v) gradients[v] = unless_rectified(gradients[v], strip.load(y, v));
      }
      if (has_residual) grad_residual.store(strip, gradients);
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) gradients[v] = hn::Mul(gradients[v], coefficient(3, v));
      if (x) {
        RANVIER_UNROLL
        for (int v = 0; v < strip.vectors; ++v) {
          gradients[v] = hn::MulAdd(hn::Sub(strip.load(x, v), coefficient(0, v)), coefficient(1, v),
                                    hn::Add(gradients[v], coefficient(2, v)));
        }
      }
      dx.store(strip, gradients);
    };
  };
  map_rows(piece.shape, fold, {map.centre, map.slope, map.offset, map.gain}, start_row);
  complete_stores(piece.mode);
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
