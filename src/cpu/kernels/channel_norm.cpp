// Moments take one pass, about a centre that is guessed from four elements. Where the guess turns out to be too far
// from the mean for the variance to be accurate, that vector of channels is measured again about the mean.
#include "cpu/kernels/channel_norm.hpp"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <type_traits>
#include <utility>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/channel_norm.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/activation-inl.hpp"
#include "cpu/kernels/channel_walk-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// A centre within two deviations of the mean magnifies the variance's rounding error five times at most.
constexpr float most_squared_deviations = 4;

/// Across channels, the sweeps have several pages in flight as it is.
template <class T>
HWY_INLINE InputFetcher fetcher_of(const PieceShape& shape, const PieceRows<const T>& rows, Index ahead) {
  if (shape.across) return InputFetcher(ahead);
  return {ahead, shape.pixels, shape.planes > 1 ? rows.plane_stride : rows.row_stride};
}

// These address a strip with one pointer, where the compiler would keep, and spill, one for each vector.

template <class AnyStrip, class T>
HWY_INLINE void load_at(AnyStrip strip, const T* row, Vector* values) {
  if constexpr (AnyStrip::vectors > 1) row = opaque(row + std::exchange(strip.offset, 0));
  RANVIER_UNROLL
  for (int v = 0; v < AnyStrip::vectors; ++v) values[v] = strip.load(row, v);
}
template <class AnyStrip, class T>
HWY_INLINE void store_at(AnyStrip strip, const Vector (&values)[AnyStrip::vectors], T* row, StoreMode mode) {
  if constexpr (AnyStrip::vectors > 1) row = opaque(row + std::exchange(strip.offset, 0));
  store_strip(strip, values, row, mode);
}

// The two sources of `sum_channels`.

template <class T>
struct Deviations {
  /// The centre.
  static constexpr int arrays = 1;
  static constexpr InputFetcher fetcher{};
  PieceRows<const T> x;

  HWY_INLINE Index fold(const PieceShape& shape) const { return pixels_per_row<T>(shape, x); }
  template <class AnyStrip, class AnyValues>
  HWY_INLINE void terms(Index plane, Index row, AnyStrip strip, const AnyValues& c, Terms* terms) const {
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v)
      terms[v].a = terms[v].b = hn::Sub(strip.load(x.row(plane, row), v), c.of[0][v]);
  }
  HWY_INLINE Deviations from_channel(Index channel) const { return {x.from_channel(channel, true)}; }
};

/// The gradient as it counts, and the input's deviation.
template <class T>
struct Correlations {
  /// The centre, the gain and the bias. Without `has_bias`, the centre stands in for those that are not needed.
  static constexpr int arrays = 3;
  PieceRows<const T> dy;
  PieceRows<const T> x;
  PieceRows<const T> y;
  bool has_bias;
  std::optional<ClipBounds> bounds;
  bool hard_swish;
  InputFetcher fetcher{};

  HWY_INLINE Index fold(const PieceShape& shape) const { return pixels_per_row<T>(shape, dy, x, y); }
  template <class AnyStrip, class AnyValues>
  HWY_INLINE void terms(Index plane, Index row, AnyStrip strip, const AnyValues& c, Terms* terms) const {
    Vector gradients[AnyStrip::vectors];
    Vector values[AnyStrip::vectors];
    load_at(strip, dy.row(plane, row), gradients);
    load_at(strip, x.row(plane, row), values);
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) terms[v] = {gradients[v], hn::Sub(values[v], c.of[0][v])};
    if (y.data) {
      load_at(strip, y.row(plane, row), values);
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) {
        terms[v].a = hn::IfThenZeroElse(hn::Le(values[v], zero()), terms[v].a);
      }
    } else if (bounds) {
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) {
        const Vector scaled = hn::Mul(terms[v].b, c.of[1][v]);
        const auto inside = hn::And(hn::Ge(scaled, hn::Sub(splat(bounds->low), c.of[2][v])),
                                    hn::Le(scaled, hn::Sub(splat(bounds->high), c.of[2][v])));
        terms[v].a = hn::IfThenElseZero(inside, terms[v].a);
      }
    } else if (hard_swish) {
      const activations::HardSwish slope{ranvier::HardSwish{}};
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) {
        terms[v].a = slope(terms[v].a, hn::Add(hn::Mul(terms[v].b, c.of[1][v]), c.of[2][v]));
      }
    } else if (has_bias) {
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) {
        terms[v].a = hn::IfThenZeroElse(hn::Le(hn::Mul(terms[v].b, c.of[1][v]), hn::Neg(c.of[2][v])), terms[v].a);
      }
    }
  }
  HWY_INLINE Correlations from_channel(Index channel) const {
    return {dy.from_channel(channel, true),
            x.from_channel(channel, true),
            y.from_channel(channel, true),
            has_bias,
            bounds,
            hard_swish,
            fetcher};
  }
};

/// The mean of four elements of each channel, which is exact if they are equal.
template <class T>
HWY_INLINE void guess_centres(const PieceShape& shape, const PieceRows<const T>& x, float* centres) {
  const T* at[4];
  for (int i = 0; i < 4; ++i) {
    at[i] = x.row(shape.planes * i / 4, 0) + (shape.pixels * (2 * i + 1) / 8) * (shape.across ? x.row_stride : 1);
  }
  if (!shape.across) {
    for (Index channel = 0, i = 0; channel < shape.channels; ++channel, i += x.row_stride) {
      const auto quarter = [&](int k) HWY_ATTR { return load_one(at[k] + i) / 4; };
      centres[channel] = (quarter(0) + quarter(1)) + (quarter(2) + quarter(3));
    }
    return;
  }
  for_each_strip<1>({0, shape.channels}, [&](const auto strip) HWY_ATTR {
    const auto quarter = [&](int i) HWY_ATTR { return hn::Mul(strip.load(at[i]), splat(0.25F)); };
    strip.store(hn::Add(hn::Add(quarter(0), quarter(1)), hn::Add(quarter(2), quarter(3))), centres);
  });
}

template <class T>
void measure_channels(const PieceShape& shape, const PieceRows<AnyFloat>& rows, const ChannelMoments& moments) {
  const auto input = rows.as<const T>();
  guess_centres(shape, input, moments.centre);
  sum_channels(shape, Deviations<T>{input}, {moments.centre}, {moments.remainder, moments.variance});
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
                   Deviations<T>{input.from_channel(first, shape.across)}, {moments.centre + first},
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
    strip.store(quotient_of(splat(1), hn::Sqrt(hn::Add(strip.load(variance), splat(epsilon)))), inverse_deviation);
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

template <class T>
HWY_FLATTEN void normalise_channels(const ChannelNormPiece& given, const ChannelMap& map) {
  const ChannelNormPiece piece = given;  // Vector stores may alias anything whose address is known outside.
  const auto input = piece.input.as<const T>();
  const auto residual = piece.residual.as<const T>();
  const auto output = piece.output.as<T>();
  const Index fold = pixels_per_row<T>(piece.shape, input, residual, output);
  const StoreMode mode = mode_of_piece(piece.shape, fold, output, piece.mode);
  const InputFetcher fetcher = fetcher_of(piece.shape, input, piece.ahead);
  const auto body = [&](Index plane, Index row, const auto strip, const auto& c) HWY_ATTR {
    Vector y[decltype(strip)::vectors];
    load_at(strip, input.row(plane, row), y);
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) {
      y[v] = hn::MulAdd(hn::Sub(y[v], c.of[0][v]), c.of[1][v], c.of[2][v]);
    }
    if (residual.data) {
      Vector added[decltype(strip)::vectors];
      load_at(strip, residual.row(plane, row), added);
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) y[v] = hn::Add(y[v], added[v]);
    }
    if (piece.relu) {
      RANVIER_UNROLL
      for (Vector& value : y) value = rectified(value);
    } else if (piece.bounds) {
      RANVIER_UNROLL
      for (Vector& value : y) value = clamp(value, splat(piece.bounds->low), splat(piece.bounds->high));
    } else if (piece.hard_swish) {
      const activations::HardSwish activation{ranvier::HardSwish{}};
      RANVIER_UNROLL
      for (Vector& value : y) value = activation(value);
    }
    store_at(strip, y, output.row(plane, row), mode);
  };
  map_channels(piece.shape, fold, mode, input, fetcher, {map.centre, map.slope, map.offset}, body);
  complete_stores(mode);
}

template <class T>
void correlate_channels(const ChannelGradientPiece& piece, const ChannelMap& map, float* sums, float* products) {
  const auto input = piece.input.as<const T>();
  sum_channels(
      piece.shape,
      Correlations<T>{piece.grad_output.as<const T>(), input, piece.rectified.as<const T>(), map.bias != nullptr,
                      piece.bounds, piece.hard_swish, fetcher_of(piece.shape, input, piece.ahead)},
      {map.centre, map.bias ? map.gain : map.centre, map.bias ? map.bias : map.centre}, {sums, products});
}

template <class T>
HWY_FLATTEN void differentiate_channels(const ChannelGradientPiece& given, const ChannelMap& map) {
  const ChannelGradientPiece piece = given;
  const auto grad_output = piece.grad_output.as<const T>();
  const auto input = piece.input.as<const T>();
  const auto y = piece.rectified.as<const T>();
  const auto grad_input = piece.grad_input.as<T>();
  const auto grad_residual = piece.grad_residual.as<T>();
  const Index fold = pixels_per_row<T>(piece.shape, grad_output, input, y, grad_input, grad_residual);
  const StoreMode mode =
      mode_of_piece(piece.shape, fold, grad_residual, mode_of_piece(piece.shape, fold, grad_input, piece.mode));
  const InputFetcher fetcher = fetcher_of(piece.shape, grad_output, piece.ahead);
  // An absent input's deviations are taken from dy, which is at hand, and ignored.
  const Correlations<T> source{grad_output,     input.data ? input : grad_output, y, map.bias != nullptr, piece.bounds,
                               piece.hard_swish};
  const auto body = [&](Index plane, Index row, const auto strip, const auto& c) HWY_ATTR {
    Vector gradients[decltype(strip)::vectors];
    Terms terms[decltype(strip)::vectors];
    source.terms(plane, row, strip, c, terms);
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) gradients[v] = terms[v].a;
    if (grad_residual.data) store_at(strip, gradients, grad_residual.row(plane, row), mode);
    if (input.data) {
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) {
        gradients[v] = hn::MulAdd(gradients[v], c.of[1][v], hn::MulAdd(terms[v].b, c.of[3][v], c.of[4][v]));
      }
    } else {
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) gradients[v] = hn::Mul(gradients[v], c.of[1][v]);
    }
    store_at(strip, gradients, grad_input.row(plane, row), mode);
  };
  map_channels(piece.shape, fold, mode, grad_output, fetcher,
               {map.centre, map.gain, map.bias ? map.bias : map.centre, map.slope, map.offset}, body);
  complete_stores(mode);
}

}  // namespace

constexpr ChannelNormKernels channel_norm_table{.pieces = by_type<can_stream>([]<class T>(T) {
                                                  return ChannelPieceKernels{measure_channels<T>, normalise_channels<T>,
                                                                             correlate_channels<T>,
                                                                             differentiate_channels<T>};
                                                }),
                                                .merge = merge_moments,
                                                .invert = invert_deviations,
                                                .forward_map = forward_map,
                                                .blend = blend_running,
                                                .backward_map = backward_map};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const ChannelNormKernels& channel_norm_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, channel_norm_table); }
}  // namespace ranvier::detail::cpu
#endif
