#include "cpu/kernels/outer.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/outer.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/columns-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// Targets without a fused multiply-add get a few small tiles, which keeps the build short.
constexpr bool tuned = HWY_NATIVE_FMA && lanes > 1;
constexpr int best_outer_vectors = tuned ? vector_registers / 8 : 2;
constexpr int most_outer_vectors = tuned ? best_outer_vectors + 1 : 2;

/// The registers hold the sums, a row of B, and one broadcast or, on Arm, a scalar for each row.
constexpr int rows_for(int vectors) {
  if (!tuned) return 4;
  const int fit =
      HWY_ARCH_ARM_A64 ? (vector_registers - vectors) / (vectors + 1) : (vector_registers - vectors - 1) / vectors;
  return std::min({fit, most_outer_rows, vector_registers * 3 / 4 / vectors + (vectors == 5 ? 1 : 0)});
}

template <int Rows, int Vectors>
HWY_INLINE void add_outer_product(Vector (&sums)[Rows][Vectors], const float* a, const Vector (&row)[Vectors]) {
  RANVIER_UNROLL
  for (int r = 0; r < Rows; ++r) {
#if HWY_TARGET == HWY_AVX3
    if constexpr (Vectors == 1) {  // An element that is used once is broadcast by the instruction that uses it.
      auto sum = sums[r][0].raw;
      asm("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(row[0].raw), "m"(a[r]));
      sums[r][0].raw = sum;
      continue;
    }
#endif
    const Vector element = splat(a[r]);
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) add_product(sums[r][v], element, row[v]);
  }
}

/// Two requests, `step` bytes apart. A cursor that has run out stays where it is.
HWY_INLINE void advance(PrefetchCursor& cursor) {
  if (HWY_UNLIKELY(cursor.rest.begin > cursor.rest.end)) {
    if (cursor.next == cursor.last) {
      cursor.rest.begin = cursor.rest.end;
      cursor.step = 0;
    } else {
      cursor.rest.begin = cursor.next->begin;
      cursor.rest.end = cursor.next->end;
      ++cursor.next;
    }
  }
  __builtin_prefetch(cursor.rest.begin, 0, 2);
  __builtin_prefetch(cursor.rest.begin + cursor.step, 0, 2);
  cursor.rest.begin = opaque(cursor.rest.begin + 2 * cursor.step);
}

template <int Rows, int Vectors, class Last>
HWY_INLINE void add_addend(Vector (&sums)[Rows][Vectors], const OuterRun& run, const Last& last) {
  if (const float* addend = run.addend) {
    const Index pitch = run.addend_pitch;
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r, addend = opaque(addend + pitch)) {
      RANVIER_UNROLL
      for (int v = 0; v < Vectors; ++v)
        sums[r][v] = hn::Add(sums[r][v], v + 1 < Vectors ? load(addend + v * lanes) : last.load(addend + v * lanes));
    }
  }
}

template <int Rows, int Vectors, class Last>
HWY_INLINE void store_tile(Vector (&sums)[Rows][Vectors], const OuterRun& run, const Last& last) {
  add_addend(sums, run, last);
  const Index pitch = run.c_pitch;
  float* c = run.c.as();
  RANVIER_UNROLL
  for (int r = 0; r < Rows; ++r, c = opaque(c + pitch)) {
    RANVIER_UNROLL
    for (int v = 0; v + 1 < Vectors; ++v) store(sums[r][v], c + v * lanes);
    last.store(sums[r][Vectors - 1], c + (Vectors - 1) * lanes);
  }
}

template <int Rows, int Vectors, class T>
HWY_INLINE void round_tile(const Vector (&sums)[Rows][Vectors], const OuterRun& run, T* c) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (std::is_same_v<T, Bf16>) {
    const Index pitch = run.c_pitch;
    return store_rounded_rows(sums, [&](int r) { return c = opaque(r == 0 ? c : c + pitch); });
  }
#endif
  RANVIER_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    Vector column[Rows];
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r) column[r].raw = sums[r][v].raw;
    ColumnChannels(v + 1 < Vectors ? lanes : run.columns - Index{v} * lanes)
        .store(column, c + v * lanes, run.c_pitch * Index{sizeof(T)});
  }
}

enum class Packing { none, of_panel, done };

template <int Rows, int Vectors, Packing Mode, class B = float, bool Narrows = false>
void multiply(OuterRun& run, Index tiles) {
  constexpr bool packed = Mode == Packing::done;
  constexpr int width = Vectors * lanes;
  constexpr Index c_bytes = Narrows ? sizeof(Bf16) : sizeof(float);
  // Every instruction in the loop counts: a step of a narrow tile fills the front end, and a core that runs two threads
  // gives each only half of it.
  constexpr int unroll = !tuned ? 2 : packed && lanes < 16 ? 8 : packed || width <= 32 ? 4 : 2;
  constexpr int steps_per_request = packed || lanes < 16 ? unroll / 2 : 1;
  const Index a_step = packed ? Rows : run.a.step;
  const Index b_step = packed ? width : run.b.step;
  PrefetchCursor prefetch = run.prefetch;
  prefetch.step = std::min(prefetch.step * steps_per_request, cache_line_bytes);

  for (; tiles > 0; --tiles) {
    // Results that go somewhere new find their lines while the sum runs.
    if (run.c.as() != run.addend) {
      RANVIER_KEEP_ROLLED
      for (int r = 0; r < Rows; ++r) {
        RANVIER_UNROLL
        for (int column = 0; column < width; column += cache_line_bytes / c_bytes)
          __builtin_prefetch(run.c.as<char>() + (r * run.c_pitch + column) * c_bytes, 0, 2);
      }
    }
    Vector sums[Rows][Vectors];
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r) {
      RANVIER_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = zero();
    }

    float* panel = run.panel;
    for (Index s = 0; s < (packed ? 1 : run.segment_count); ++s) {
      const float* a = run.a.data + run.a.segments[s];
      const B* b = reinterpret_cast<const B*>(run.b.data) + run.b.segments[s];
      const auto step = [&]() __attribute__((always_inline)) {
        Vector row[Vectors];
        RANVIER_UNROLL
        for (int v = 0; v < Vectors; ++v) row[v] = load(b + v * lanes);
        if constexpr (Mode == Packing::of_panel) {
          RANVIER_UNROLL
          for (int v = 0; v < Vectors; ++v, panel += lanes) store(row[v], panel);
        }
        add_outer_product(sums, a, row);
        a = packed ? a + a_step : opaque(a + a_step);
        b = packed ? b + b_step : opaque(b + b_step);
      };
      Index left = run.depth;
      for (; left >= unroll; left -= unroll) {
        RANVIER_UNROLL
        for (int k = 0; k < unroll; ++k) {
          if (k % (2 * steps_per_request) == 0) advance(prefetch);
          step();
        }
      }
      RANVIER_KEEP_ROLLED
      for (; left > 0; --left) step();
    }

    if constexpr (Narrows) {
      add_addend(sums, run, Partial(run.columns - (width - lanes)));
      if (run.c.dtype() == DType::bf16) {
        round_tile(sums, run, run.c.as<Bf16>());
      } else {
        round_tile(sums, run, run.c.as<F16>());
      }
    } else if (tuned && !Partial::cheap && run.columns == width) {
      store_tile(sums, run, Whole());
    } else {
      store_tile(sums, run, Partial(run.columns - (width - lanes)));
    }
    run.a.data += run.a_tile_step;
    run.c += Rows * run.c_pitch;
    if (run.addend) run.addend += Rows * run.addend_pitch;
  }
  if (prefetch.step != 0) prefetch.step = run.prefetch.step;
  run.prefetch = prefetch;
}

/// A vector that may be short, though only on targets that can widen f16.
template <class Tag, class T>
HWY_INLINE auto load_few(Tag tag, const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(tag, from);
  } else if constexpr (hn::MaxLanes(Tag()) == lanes) {
    return load(from);
  } else {
    const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, Tag>(), reinterpret_cast<const std::uint16_t*>(from));
    if constexpr (std::is_same_v<T, F16>) {
      return hn::PromoteTo(tag, hn::BitCast(hn::Rebind<hwy::float16_t, Tag>(), bits));
    } else {
      return hn::BitCast(tag, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<Tag>(), bits)));
    }
  }
}

/// Each step's floats go to `to`, `Rows` after the last's. Whatever more is copied is overwritten by the next step.
template <int Rows, int Floats, int Steps, class T>
HWY_INLINE void copy_steps(const T* from, Index step, float* to) {
  RANVIER_UNROLL
  for (int k = 0; k < Steps; ++k, from += step) {
    constexpr int piece = std::min<int>(std::bit_floor(unsigned{Floats}), lanes);
    const hn::CappedTag<float, piece> tag;
    RANVIER_UNROLL
    for (int i = 0; i < Floats; i += piece) {
      const int at = std::min(i, Floats - piece);
      hn::StoreU(load_few(tag, from + at), tag, to + k * Rows + at);
    }
  }
}

/// A few pixels at a time are read from end to end, so that each line and each page is visited once.
template <int Rows, class T>
HWY_INLINE void copy_rows(const OuterRun& run, const T* data, Index tiles, float* packed) {
  const Index step = run.a.step;
  const Index tile_floats = run.a_tile_step;
  for (Index s = 0; s < run.segment_count; ++s) {
    const T* pixel = data + run.a.segments[s];
    Index left = run.depth;
    const auto copy = [&]<int Steps>() __attribute__((always_inline)) {
      for (; left >= Steps; left -= Steps, pixel += Steps * step, packed += Steps * Rows) {
        const T* from = pixel;
        float* to = packed;
        for (Index tile = 1; tile < tiles; ++tile, from += Rows, to += tile_floats)
          copy_steps<Rows, std::bit_ceil(unsigned{Rows}), Steps>(from, step, to);
        copy_steps<Rows, Rows, Steps>(from, step, to);
      }
    };
    copy.template operator()<7>();  // Lines a page apart share a set of L1, which has eight ways.
    copy.template operator()<1>();
  }
}

template <int Rows>
void pack_rows(const OuterRun& run, AnyFloats from, Index tiles, float* packed) {
  with_type(from, [&](const auto* data) HWY_ATTR { copy_rows<Rows>(run, data, tiles, packed); });
}

template <int Vectors, class T, class Last>
HWY_INLINE void copy_panel(const OuterRun& run, const T* data, const Last& last) {
  constexpr int before_last = (Vectors - 1) * lanes;
  const Index step = run.b.step;
  float* to = run.panel;
  for (Index s = 0; s < run.segment_count; ++s) {
    const T* from = data + run.b.segments[s];
    for (Index k = run.depth; k > 0; --k, from += step, to += Vectors * lanes) {
      RANVIER_UNROLL
      for (int column = 0; column < before_last; column += lanes) store(load(from + column), to + column);
      store(last.load(from + before_last), to + before_last);
    }
  }
}

template <int Vectors>
void pack_panel(const OuterRun& run, AnyFloats from) {
  with_type(from, [&](const auto* data) HWY_ATTR {
    if (run.columns == Index{Vectors} * lanes) return copy_panel<Vectors>(run, data, Whole());
    copy_panel<Vectors>(run, data, Partial(run.columns - Index{Vectors - 1} * lanes));
  });
}

template <int Rows, int Vectors>
constexpr OuterKernels::Width::Multiply narrowing_kernel() {
  if constexpr (tuned) return multiply<Rows, Vectors, Packing::none, float, true>;
  return nullptr;
}

template <int Vectors>
constexpr OuterKernels::Width kernels_of_width() {
  if constexpr (Vectors > most_outer_vectors) {
    return {};
  } else {
    return []<int... Row>(std::integer_sequence<int, Row...> /*rows*/) {
      constexpr int rows = sizeof...(Row);
      return OuterKernels::Width{rows,
                                 {multiply<Row + 1, Vectors, Packing::none>...},
                                 by_type<tuned>([]<class B>(B /*type*/) -> OuterKernels::Width::Multiply {
                                   return multiply<rows, Vectors, Packing::of_panel, B>;
                                 }),
                                 multiply<rows, Vectors, Packing::done>,
                                 narrowing_kernel<rows, Vectors>(),
                                 pack_panel<Vectors>,
                                 pack_rows<rows>};
    }(std::make_integer_sequence<int, rows_for(Vectors)>());
  }
}

}  // namespace

constexpr OuterKernels outer_table{
    .lanes = lanes,
    .narrows_any_columns = Partial::cheap,
    .best_vectors = best_outer_vectors,
    .most_vectors = most_outer_vectors,
    .widths = {kernels_of_width<1>(), kernels_of_width<2>(), kernels_of_width<3>(), kernels_of_width<4>(),
               kernels_of_width<5>()},
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const OuterKernels& outer_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, outer_table); }
}  // namespace ranvier::detail::cpu
#endif
