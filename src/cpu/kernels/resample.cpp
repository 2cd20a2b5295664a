#include "cpu/kernels/resample.hpp"

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/resample.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/pieces-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// With more pieces than this, a gather costs less than a permutation of each.
constexpr Index most_pieces = 4;

/// sums[v] = Σ weight · value over `count` taps, where `tap(k, values)` gives the values and returns the weight. One
/// tap of weight 1 is copied exactly.
template <int Vectors, class TapOf>
HWY_INLINE void blend_taps(Index count, Vector (&sums)[Vectors], const TapOf& tap) {
  Vector values[Vectors];
  const auto add_taps = [&](Index begin, Index end) HWY_ATTR {
    for (Index k = begin; k < end; ++k) {
      const Vector weight = tap(k, values);
      RANVIER_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[v] = hn::MulAdd(weight, values[v], sums[v]);
    }
  };
  const auto restart = [&](Vector value) HWY_ATTR {
    RANVIER_UNROLL
    for (Vector& sum : sums) sum = value;
  };
  restart(splat(count > 0 ? -0.0F : 0.0F));  // Adding to -0 changes nothing, not even a sign.
  if (HWY_LIKELY(count <= 2 * plain_terms)) return add_taps(0, count);
  CompensatedSum totals[Vectors];
  for (Index k = 0; k < count; k += plain_terms) {
    add_taps(k, HWY_MIN(k + plain_terms, count));
    for (int v = 0; v < Vectors; ++v) totals[v].add(sums[v]);
    restart(zero());
  }
  RANVIER_UNROLL
  for (int v = 0; v < Vectors; ++v) sums[v] = totals[v].value();
}

/// Loads a strip of a source, which is a stack of `Count` runs.
template <int Count>
class SourceRuns {
 public:
  HWY_INLINE explicit SourceRuns(const RunBlend& blend) : step_(blend.stack.step) {
    RANVIER_UNROLL
    for (int k = 0; k < Count; ++k) weights_[k] = splat(Count > 1 ? blend.stack.weights[k] : 1);
  }

  template <class T, class AnyStrip>
  HWY_INLINE void load(AnyStrip strip, const T* from, Vector* values) const {
    for_each_run(strip, from, [&](int k, AnyStrip here, const T* run) HWY_ATTR {
      RANVIER_UNROLL
      for (int v = 0; v < AnyStrip::vectors; ++v) {
        const Vector value = here.load(run, v);
        values[v] = Count == 1 ? value
                    : k == 0   ? hn::Mul(weights_[0], value)
                               : hn::MulAdd(weights_[k], value, values[v]);
      }
    });
  }

  /// Where sources are halved, the two after a band are what the next one adds.
  template <class T, class AnyStrip>
  HWY_INLINE void fetch_next(AnyStrip strip, const T* band_end, Index from_step) const {
    for_each_run(strip, band_end, [&](int /*k*/, AnyStrip here, const T* run) HWY_ATTR {
      prefetch_strip(here, run);
      prefetch_strip(here, opaque(run + from_step));
    });
  }

 private:
  /// With one pointer, where the compiler would keep and move on an index for each vector of each run.
  template <class T, class AnyStrip, class Visit>
  HWY_INLINE void for_each_run(AnyStrip strip, const T* from, const Visit& visit) const {
    if constexpr (Count == 1) return visit(0, strip, from);
    from += strip.offset;
    strip.offset = 0;
    RANVIER_UNROLL
    for (int k = 0; k < Count; ++k, from += step_) visit(k, strip, from = opaque(from));
  }

  Vector weights_[Count];
  Index step_;
};

/// Takes a step for each strip of each result.
HWY_INLINE ReadAhead read_ahead_of(const RunBlend& blend, const ResampleLines& lines) {
  return {lines.upcoming, lines.count * blend.results * ceil_div(blend.run, Index{strip_vectors} * lanes)};
}

template <class T, int Stacked>
HWY_NOINLINE HWY_FLATTEN void blend_run_lines(const RunBlend& given, const ResampleLines& given_lines) {
  const RunBlend blend = given;  // Vector stores may alias anything whose address is known outside.
  const ResampleLines lines = given_lines;
  const SourceRuns<Stacked> sources(blend);
  const Index leap = Stacked > 1 ? blend.leap : 1;
  ReadAhead ahead = read_ahead_of(blend, lines);
  for (Index line = 0; line < lines.count; ++line) {
    for (Index visits = 0, i = 0; visits < blend.results; ++visits, i += leap) {
      if (Stacked > 1 && i >= blend.results) i = i % leap + 1;
      const Index count = blend.bands[i].count;
      const Index first = line * lines.from_stride + (blend.bands[i].first - blend.origin) * blend.from_step;
      const float* weights = blend.weights + i * blend.width;
      T* to = lines.to.as<T>() + line * lines.to_stride + i * blend.to_step;
      const StoreMode mode = mode_of_rows<T>({to}, 0, blend.run, lines.mode);
      for_each_strip({0, blend.run}, [&](const auto strip) HWY_ATTR {
        constexpr int vectors = decltype(strip)::vectors;
        if (leap > 1)
          sources.fetch_next(strip, lines.from.as<T>() + (first + count * blend.from_step), blend.from_step);
        Vector sums[vectors];
        blend_taps(count, sums, [&](Index k, Vector* values) HWY_ATTR {
          sources.load(strip, lines.from.as<T>() + (first + k * blend.from_step), values);
          return splat(weights[k]);
        });
        store_strip(strip, sums, to, mode);
        ahead.step();
      });
    }
  }
}

/// For bands of one or two sources, which stay in registers for all the adjacent results that have them.
template <class T, int Stacked>
HWY_NOINLINE HWY_FLATTEN void blend_shared_sources(const RunBlend& given, const ResampleLines& given_lines) {
  const RunBlend blend = given;
  const ResampleLines lines = given_lines;
  const SourceRuns<Stacked> sources(blend);
  ReadAhead ahead = read_ahead_of(blend, lines);
  const StoreMode mode =
      mode_of_rows<T>({lines.to.as<T>(), lines.count > 1 ? lines.to_stride : 0}, blend.to_step, blend.run, lines.mode);
  for (Index line = 0; line < lines.count; ++line) {
    for (Index begin = 0, end = 0; begin < blend.results; begin = end) {
      const Index first = blend.bands[begin].first;
      const Index count = blend.bands[begin].count;
      while (end < blend.results && blend.bands[end].first == first && blend.bands[end].count == count) ++end;
      const T* from = lines.from.as<T>() + line * lines.from_stride + (first - blend.origin) * blend.from_step;
      for_each_strip({0, blend.run}, [&](const auto strip) HWY_ATTR {
        constexpr int vectors = decltype(strip)::vectors;
        T* to = lines.to.as<T>() + line * lines.to_stride + begin * blend.to_step;
        if constexpr (Stacked == 1 && WholeNarrowStrip<decltype(strip), T>) {
          if (count == 1) {
            for (Index i = begin; i < end; ++i, to += blend.to_step, ahead.step()) {
              store_bits(strip, to, mode, [&](Index at) HWY_ATTR { return load_bits(strip, from, at); });
            }
            return;
          }
        }
        Vector own[vectors];
        Vector other[vectors];
        sources.load(strip, from, own);
        if (count == 1) {
          for (Index i = begin; i < end; ++i, to += blend.to_step, ahead.step()) store_strip(strip, own, to, mode);
          return;
        }
        sources.load(strip, from + blend.from_step, other);
        for (Index i = begin; i < end; ++i, to += blend.to_step, ahead.step()) {
          const Vector own_weight = splat(blend.weights[2 * i]);
          const Vector other_weight = splat(blend.weights[2 * i + 1]);
          Vector sums[vectors];
          RANVIER_UNROLL
          for (int v = 0; v < vectors; ++v) sums[v] = hn::MulAdd(other_weight, other[v], hn::Mul(own_weight, own[v]));
          store_strip(strip, sums, to, mode);
        }
      });
    }
  }
}

template <class T>
void blend_runs(const RunBlend& blend, const ResampleLines& lines) {
  const Index stacked = blend.stack.count;
  if (blend.interpolates) {
    (stacked == 1 ? blend_shared_sources<T, 1> : blend_shared_sources<T, 2>)(blend, lines);
  } else {
    (stacked == 1 ? blend_run_lines<T, 1> : stacked == 2 ? blend_run_lines<T, 2> : blend_run_lines<T, 4>)(blend, lines);
  }
  complete_stores(lines.mode);
}

/// Some lines at a time, which share the loads of offsets and weights.
template <int Lines>
HWY_INLINE void blend_line_group(const LaneBlend& blend, const ResampleLines& lines, Index first_line) {
  const hn::RebindToSigned<Floats> integers;
  constexpr int lines_ahead = 2 * strip_vectors;
  const LaneBand* bands = blend.bands;
  for (Index i = 0; i < blend.results; i += lanes) {
    const LaneBand band = *bands++;
    const float* weights = blend.weights + i * blend.width;
    const Index first = first_line * lines.from_stride + band.base - blend.origin;
    const auto offsets = hn::LoadU(integers, blend.offsets + i);
    const auto within_piece = hn::IndicesFromVec(floats, hn::And(offsets, hn::Set(integers, lanes - 1)));
    Vector sums[Lines];
    blend_taps(band.taps, sums, [&](Index k, Vector* values) HWY_ATTR {
      const float* from = lines.from.as() + (first + k * blend.step);
      RANVIER_UNROLL
      for (int v = 0; v < Lines; ++v)
        values[v] = hn::TableLookupLanes(load(from + v * lines.from_stride), within_piece);
      if (band.pieces > most_pieces) {
        RANVIER_UNROLL
        for (int v = 0; v < Lines; ++v) values[v] = hn::GatherIndex(floats, from + v * lines.from_stride, offsets);
      } else {
        for (int piece = lanes; piece < band.pieces * lanes; piece += lanes) {
          const auto reached = hn::RebindMask(floats, hn::Gt(offsets, hn::Set(integers, piece - 1)));
          RANVIER_UNROLL
          for (int v = 0; v < Lines; ++v) {
            const Vector picked = hn::TableLookupLanes(load(from + v * lines.from_stride + piece), within_piece);
            values[v] = hn::IfThenElse(reached, picked, values[v]);
          }
        }
      }
      const Vector weight = load(weights + k * lanes);
      const hn::Mask<Floats> counts = hn::Ne(weight, zero());
      RANVIER_UNROLL
      for (int v = 0; v < Lines; ++v) values[v] = hn::IfThenElseZero(counts, values[v]);
      return weight;
    });
    float* to = lines.to.as() + first_line * lines.to_stride + i;
    if (lines.mode != StoreMode::plain) {
      RANVIER_UNROLL
      for (int v = 0; v < Lines; ++v) __builtin_prefetch(to + (v + lines_ahead) * lines.to_stride);
    }
    const auto store_lines = [&](const auto part) HWY_ATTR {
      RANVIER_UNROLL
      for (int v = 0; v < Lines; ++v) part.store(sums[v], to + v * lines.to_stride);
    };
    if (i + lanes <= blend.results) {
      store_lines(Whole());
    } else {
      store_lines(Partial(blend.results - i));
    }
  }
}

HWY_FLATTEN void blend_lanes(const LaneBlend& given, const ResampleLines& given_lines) {
  const LaneBlend blend = given;
  const ResampleLines lines = given_lines;
  Index line = 0;
  for (; line + strip_vectors <= lines.count; line += strip_vectors)
    blend_line_group<strip_vectors>(blend, lines, line);
  for (; line < lines.count; ++line) blend_line_group<1>(blend, lines, line);
}

}  // namespace

constexpr ResampleKernels resample_table{.lanes = lanes,
                                         .blend_runs = by_type<can_stream>([]<class T>(T) { return &blend_runs<T>; }),
                                         .blend_lanes = blend_lanes};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {

const ResampleKernels& resample_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, resample_table); }

}  // namespace ranvier::detail::cpu
#endif
