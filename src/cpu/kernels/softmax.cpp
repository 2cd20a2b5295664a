// A piece's exponentials are taken from its own largest element, and scaled to the whole channel's when it is finished.
// That element counts as no less than the lowest float, so that a piece of nothing but −∞ sums to 0. It does not matter
// whether the search for it sees a NaN, since the sum always does.
#include "cpu/kernels/softmax.hpp"

#include <cstdint>
#include <limits>
#include <type_traits>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/softmax.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/interleave-inl.hpp"
#include "cpu/kernels/math-inl.hpp"
#include "cpu/kernels/pieces-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr float lowest_float = std::numeric_limits<float>::lowest();
/// The channels that go through each step together, so that their chains of latency overlap while they stay in L1.
constexpr Index most_softmax_channels = 64;
constexpr Index most_softmax_floats = 2048;

/// Sums `make_term(row, strip, v, largest)` over each channel.
/// `before(row, strip)` is called once for each strip.
template <class Before, class MakeTerms>
HWY_INLINE void sum_softmax_channels(const PieceShape shape, const SoftmaxSums results, bool with_largest,
                                     const Before& before, const MakeTerms& make_term) {
  if (!shape.across) {
    for (Index first = 0; first < shape.channels; first += lanes) {
      const TailStrip channels(first, HWY_MIN(first + lanes, shape.channels));
      const auto start_row = [&](Index row) HWY_ATTR {
        return [&, channel = first + row, largest = with_largest ? splat(results.largest[first + row]) : zero()](
                   Index /*plane*/, const auto strip, Terms* terms) HWY_ATTR {
          before(channel, strip);
          RANVIER_UNROLL
          for (int v = 0; v < strip.vectors; ++v) terms[v] = {make_term(channel, strip, v, largest), zero()};
        };
      };
      channels.store(sum_along_rows<false>(channels.count, 1, shape.pixels, start_row).of_a, results.sums);
    }
    return;
  }
  for_each_strip({0, shape.channels}, [&](const auto strip) HWY_ATTR {
    Sums<Vector> sums[decltype(strip)::vectors];
    sum_down(shape.pixels, sums, [&](Index pixel, Terms* terms) HWY_ATTR {
      before(pixel, strip);
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) {
        terms[v] = {make_term(pixel, strip, v, with_largest ? strip.load(results.largest, v) : zero()), zero()};
      }
    });
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) strip.store(sums[v].of_a, results.sums, v);
  });
}

HWY_FLATTEN void find_largest(const PieceShape shape, const PieceRows<const float> x, float* results) {
  Vector largest[strip_vectors];
  const auto start = [&]() HWY_ATTR {
    RANVIER_UNROLL
    for (Vector& so_far : largest) so_far = splat(lowest_float);
  };
  const auto take = [&](Index row, const auto strip) HWY_ATTR {
    RANVIER_UNROLL
    for (int v = 0; v < strip.vectors; ++v) {
      largest[v] = hn::Max(strip.padded(strip.load(x.row(0, row), v), largest[v]), largest[v]);
    }
  };
  if (shape.across) {
    for_each_strip({0, shape.channels}, [&](const auto strip) HWY_ATTR {
      start();
      for (Index pixel = 0; pixel < shape.pixels; ++pixel) take(pixel, strip);
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) strip.store(largest[v], results, v);
    });
    return;
  }
  for (Index first = 0; first < shape.channels; first += lanes) {
    const TailStrip channels(first, HWY_MIN(first + lanes, shape.channels));
    Vector of_rows[lanes];
    RANVIER_UNROLL
    for (Vector& of_row : of_rows) of_row = zero();
    for (Index row = 0; row < channels.count; ++row) {
      start();
      for_each_strip({0, shape.pixels}, [&](const auto strip) HWY_ATTR { take(first + row, strip); });
      RANVIER_UNROLL
      for (int v = 1; v < strip_vectors; ++v) largest[0] = hn::Max(largest[0], largest[v]);
      of_rows[row] = largest[0];
    }
    channels.store(combine_lanes_of_rows(of_rows, [](Vector a, Vector b) HWY_ATTR { return hn::Max(a, b); }), results);
  }
}

/// The rows that come next, which are fetched under the arithmetic. Either may be absent.
struct UpcomingRows {
  PieceRows<const float> input;
  PieceRows<float> output;
};

HWY_INLINE UpcomingRows upcoming_after(const SoftmaxPiece& piece, Index channels) {
  const bool across = piece.shape.across;
  // Along rows, hardware keeps up with L3.
  if (piece.mode < (across ? StoreMode::prefetched : StoreMode::streamed) || channels == 0) return {};
  const bool streams = piece.logarithmic && piece.mode == StoreMode::streamed;
  return {piece.input.as<const float>().from_channel(channels, across),
          streams ? PieceRows<float>{} : piece.output.as<float>().from_channel(channels, across)};
}

HWY_FLATTEN void exponentiate_channels(const PieceShape shape, const PieceRows<const float> x,
                                       const PieceRows<float> kept, const UpcomingRows upcoming,
                                       const SoftmaxSums results) {
  sum_softmax_channels(
      shape, results, true,
      [&](Index row, const auto strip) HWY_ATTR {
        if (!upcoming.input.data) return;
        prefetch_strip(strip, upcoming.input.row(0, row));
        if (upcoming.output.data) prefetch_strip(strip, upcoming.output.row(0, row));
      },
      [&](Index row, const auto strip, int v, Vector largest) HWY_ATTR {
        const Vector value = probability_from_log(strip.padded(hn::Sub(strip.load(x.row(0, row), v), largest), zero()));
        if (kept.data) strip.store(value, kept.row(0, row), v);
        return value;
      });
}

/// A gradient's two passes along rows fetch an input each, `channels` on, so that memory is never idle.
template <class T>
HWY_INLINE InputFetcher fetcher_along(const SoftmaxPiece& piece, const PieceRows<T>& rows, Index channels) {
  if (piece.mode != StoreMode::streamed || piece.shape.across) return {};
  return {channels * rows.row_stride, piece.shape.pixels, rows.row_stride};
}

// The steps of a piece fetch the channels that are `ahead` further on, unless that is 0.

/// Σ dy · y or, for a logarithm, Σ dy.
template <class T>
HWY_NOINLINE HWY_FLATTEN void sum_gradients(const SoftmaxPiece& piece, const SoftmaxSums sums, Index ahead) {
  const bool logarithmic = piece.logarithmic;
  const auto dy = piece.grad_output.as<const T>();
  const auto y = piece.input.as<const T>();
  const InputFetcher fetcher = fetcher_along(piece, y, ahead);
  sum_softmax_channels(
      piece.shape, sums, false, [&](Index row, const auto strip) HWY_ATTR { fetcher.fetch(strip, y.row(0, row)); },
      [&](Index row, const auto strip, int v, Vector /*largest*/) HWY_ATTR {
        const Vector gradient = strip.load(dy.row(0, row), v);
        return logarithmic ? gradient : hn::Mul(gradient, strip.load(y.row(0, row), v));
      });
}

HWY_NOINLINE void sum_exponentials(const SoftmaxPiece& piece, SoftmaxSums sums, Index ahead) {
  const auto x = piece.input.as<const float>();
  find_largest(piece.shape, x, sums.largest);
  exponentiate_channels(piece.shape, x, piece.logarithmic ? PieceRows<float>{} : piece.output.as<float>(),
                        upcoming_after(piece, ahead), sums);
}

HWY_NOINLINE HWY_FLATTEN void settle_softmax(bool logarithmic, bool gradient, SoftmaxSums first, Index pieces,
                                             Index stride, Index channels) {
  if (gradient && pieces == 1) return;
  for_each_strip<1>({0, channels}, [&](const auto strip) HWY_ATTR {
    Vector largest = splat(lowest_float);
    for (Index i = 0; !gradient && i < pieces; ++i) largest = hn::Max(strip.load(first.largest + i * stride), largest);
    CompensatedSum sum;
    for (Index i = 0; i < pieces; ++i) {
      float* own = first.sums + i * stride;
      Vector weight = splat(1);
      if (!gradient && pieces > 1)
        weight = bounded_exponential(hn::Sub(strip.load(first.largest + i * stride), largest));
      sum.add(hn::Mul(strip.padded(strip.load(own), splat(1)), weight));
      strip.store(weight, own);
    }
    const Vector total = logarithmic && !gradient ? logarithm(sum.value()) : sum.value();
    for (Index i = 0; i < pieces; ++i) {
      float* own = first.sums + i * stride;
      strip.store(largest, first.largest + i * stride);
      strip.store(gradient || logarithmic ? total : quotient_of(strip.load(own), total), own);
    }
  });
}

/// Stores `result(row, strip, v, largest, sum)` throughout the piece, while `fetcher` runs ahead of the gradient.
template <class T, class Result>
HWY_INLINE void map_softmax_rows(const SoftmaxPiece& piece, StoreMode mode, const SoftmaxSums sums,
                                 const InputFetcher fetcher, const Result& result) {
  const PieceShape shape = piece.shape;  // Vector stores may alias anything whose address is known outside.
  const auto dy = piece.grad_output.as<const T>();
  const auto output = piece.output.as<T>();
  const Index columns = shape.across ? shape.channels : shape.pixels;
  for (Index row = 0; row < (shape.across ? shape.pixels : shape.channels); ++row) {
    const Vector largest = shape.across ? zero() : splat(sums.largest[row]);
    const Vector sum = shape.across ? zero() : splat(sums.sums[row]);
    store_row(output.row(0, row), columns, mode, [&](const auto strip, Vector* values) RANVIER_INLINED {
      fetcher.fetch(strip, dy.row(0, row));
      RANVIER_UNROLL
      for (int v = 0; v < strip.vectors; ++v) {
        values[v] = result(row, strip, v, shape.across ? strip.load(sums.largest, v) : largest,
                           shape.across ? strip.load(sums.sums, v) : sum);
      }
    });
  }
}

HWY_NOINLINE HWY_FLATTEN void write_softmax(const SoftmaxPiece& piece, const SoftmaxSums sums, Index /*ahead*/) {
  const auto from = (piece.logarithmic ? piece.input : piece.output).as<const float>();
  if (piece.logarithmic) {
    return map_softmax_rows<float>(piece, piece.mode, sums, {},
                                   [&](Index row, const auto strip, int v, Vector largest, Vector log_sum) HWY_ATTR {
                                     return hn::Sub(hn::Sub(strip.load(from.row(0, row), v), largest), log_sum);
                                   });
  }
  // The lines are at hand.
  map_softmax_rows<float>(piece, StoreMode::plain, sums, {},
                          [&](Index row, const auto strip, int v, Vector /*largest*/, Vector factor)
                              HWY_ATTR { return hn::Mul(strip.load(from.row(0, row), v), factor); });
}

template <class T>
HWY_NOINLINE RANVIER_INTERLEAVED void write_gradient(const SoftmaxPiece& piece, const SoftmaxSums sums, Index ahead) {
  const auto dy = piece.grad_output.as<const T>();
  const auto y = piece.input.as<const T>();
  const InputFetcher fetcher = fetcher_along(piece, dy, ahead);
  if (piece.logarithmic) {
    return map_softmax_rows<T>(piece, piece.mode, sums, fetcher,
                               [&](Index row, const auto strip, int v, Vector /*largest*/, Vector sum) HWY_ATTR {
                                 constexpr float overflows = 89;
                                 const Vector log = at_most(strip.load(y.row(0, row), v), splat(overflows));
                                 return hn::NegMulAdd(probability_from_log(log), sum, strip.load(dy.row(0, row), v));
                               });
  }
  map_softmax_rows<T>(piece, piece.mode, sums, fetcher,
                      [&](Index row, const auto strip, int v, Vector /*largest*/, Vector sum) HWY_ATTR {
                        return hn::Mul(strip.load(y.row(0, row), v), hn::Sub(strip.load(dy.row(0, row), v), sum));
                      });
}

using SoftmaxStep = void (*)(const SoftmaxPiece& piece, SoftmaxSums sums, Index ahead);

template <SoftmaxStep Measure>
void measure_softmax(const SoftmaxPiece& piece, SoftmaxSums sums) {
  Measure(piece, sums, piece.shape.across ? most_softmax_channels : 0);
}

template <SoftmaxStep Write>
void finish_softmax(const SoftmaxPiece& piece, SoftmaxSums sums) {
  Write(piece, sums, 0);
  complete_stores(piece.mode);
}

template <SoftmaxStep Measure, SoftmaxStep Write>
void whole_softmax(const SoftmaxPiece& piece) {
  const PieceShape& shape = piece.shape;
  const bool across = shape.across;
  const Index fitting = most_softmax_floats / shape.pixels;
  const Index batch = across ? most_softmax_channels : HWY_MAX(HWY_MIN(fitting, most_softmax_channels), 1);
  HWY_ALIGN float numbers[2][most_softmax_channels];
  const SoftmaxSums sums{numbers[0], numbers[1]};
  for (Index first = 0; first < shape.channels; first += batch) {
    const SoftmaxPiece part{{1, HWY_MIN(batch, shape.channels - first), shape.pixels, across},
                            piece.logarithmic,
                            piece.input.from_channel(first, across),
                            piece.grad_output.from_channel(first, across),
                            piece.output.from_channel(first, across),
                            piece.mode};
    Measure(part, sums, batch);
    settle_softmax(piece.logarithmic, static_cast<bool>(piece.grad_output.data), sums, 1, 0, part.shape.channels);
    Write(part, sums, batch);
  }
  complete_stores(piece.mode);
}

template <SoftmaxStep Measure, SoftmaxStep Write>
constexpr SoftmaxSteps softmax_steps{whole_softmax<Measure, Write>, measure_softmax<Measure>, finish_softmax<Write>};

}  // namespace

constexpr SoftmaxKernels softmax_table{
    .forward = softmax_steps<sum_exponentials, write_softmax>,
    .gradient = by_type<can_stream>([]<class T>(T) { return softmax_steps<sum_gradients<T>, write_gradient<T>>; }),
    .settle = settle_softmax};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const SoftmaxKernels& softmax_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, softmax_table); }
}  // namespace ranvier::detail::cpu
#endif
