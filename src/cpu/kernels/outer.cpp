#include "cpu/kernels/outer.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/outer.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// Targets without a fused multiply-add get a few small tiles, which keeps the build short.
constexpr bool tuned = HWY_NATIVE_FMA && lanes > 1;
constexpr int best_vectors = tuned ? vector_registers / 8 : 2;
constexpr int most_vectors = tuned ? best_vectors + 1 : 2;

/// Narrow tiles leave the front end less time for the loop's own instructions.
constexpr int unroll_for(int vectors) { return tuned && vectors * lanes <= 32 ? 4 : 2; }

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

/// The requests of two steps. A cursor that has run out stays where it is.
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
HWY_INLINE void store_tile(Vector (&sums)[Rows][Vectors], const OuterRun& run, const Last& last) {
  if (const float* addend = run.addend) {
    const Index pitch = run.addend_pitch;
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r, addend = opaque(addend + pitch)) {
      RANVIER_UNROLL
      for (int v = 0; v < Vectors; ++v)
        sums[r][v] = hn::Add(sums[r][v], v + 1 < Vectors ? load(addend + v * lanes) : last.load(addend + v * lanes));
    }
  }
  const Index pitch = run.c_pitch;
  float* c = run.c;
  RANVIER_UNROLL
  for (int r = 0; r < Rows; ++r, c = opaque(c + pitch)) {
    RANVIER_UNROLL
    for (int v = 0; v + 1 < Vectors; ++v) store(sums[r][v], c + v * lanes);
    last.store(sums[r][Vectors - 1], c + (Vectors - 1) * lanes);
  }
}

template <int Rows, int Vectors, bool PacksA = false, bool PacksB = false>
void multiply(OuterRun& run, Index tiles) {
  constexpr int width = Vectors * lanes;
  constexpr int unroll = unroll_for(Vectors);
  const Index a_step = run.a.step;
  const Index b_step = run.b.step;
  PrefetchCursor prefetch = run.prefetch;

  for (; tiles > 0; --tiles) {
    // Results that go somewhere new find their lines while the sum runs.
    if (run.c != run.addend) {
      RANVIER_KEEP_ROLLED
      for (int r = 0; r < Rows; ++r) {
        RANVIER_UNROLL
        for (int column = 0; column < width; column += line_floats)
          __builtin_prefetch(run.c + r * run.c_pitch + column, 0, 2);
      }
    }
    Vector sums[Rows][Vectors];
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r) {
      RANVIER_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = zero();
    }

    float* packed_a = run.packed_a;
    float* packed_b = run.packed_b;
    for (Index s = 0; s < run.segment_count; ++s) {
      const float* a = run.a.data + run.a.segments[s];
      const float* b = run.b.data + run.b.segments[s];
      const auto step = [&]() __attribute__((always_inline)) {
        Vector row[Vectors];
        RANVIER_UNROLL
        for (int v = 0; v < Vectors; ++v) row[v] = load(b + v * lanes);
        if constexpr (PacksB) {
          RANVIER_UNROLL
          for (int v = 0; v < Vectors; ++v, packed_b += lanes) store(row[v], packed_b);
        }
        add_outer_product(sums, a, row);
        if constexpr (PacksA) {
          std::memcpy(packed_a, a, Rows * sizeof(float));
          packed_a += Rows;
        }
        a = opaque(a + a_step);
        b = opaque(b + b_step);
      };
      Index left = run.depth;
      for (; left >= unroll; left -= unroll) {
        RANVIER_UNROLL
        for (int k = 0; k < unroll; ++k) {
          if (k % 2 == 0) advance(prefetch);
          step();
        }
      }
      RANVIER_KEEP_ROLLED
      for (; left > 0; --left) step();
    }

    if (tuned && !Partial::cheap && run.columns == width) {
      store_tile(sums, run, Whole());
    } else {
      store_tile(sums, run, Partial(run.columns - (width - lanes)));
    }
    run.a.data += run.a_tile_step;
    run.c += Rows * run.c_pitch;
    if (run.addend) run.addend += Rows * run.addend_pitch;
    if constexpr (PacksA) run.packed_a = packed_a;
  }
  run.prefetch = prefetch;
}

template <int Vectors>
void pack(const OuterRun& run) {
  constexpr int before_last = (Vectors - 1) * lanes;
  const Partial last(run.columns - before_last);
  const Index step = run.b.step;
  float* to = run.packed_b;
  for (Index s = 0; s < run.segment_count; ++s) {
    const float* from = run.b.data + run.b.segments[s];
    for (Index k = run.depth; k > 0; --k, from += step, to += Vectors * lanes) {
      RANVIER_UNROLL
      for (int column = 0; column < before_last; column += lanes) store(load(from + column), to + column);
      store(last.load(from + before_last), to + before_last);
    }
  }
}

template <int Vectors>
constexpr OuterKernels::Width kernels_of_width() {
  if constexpr (Vectors > most_vectors) {
    return {};
  } else {
    return []<int... Row>(std::integer_sequence<int, Row...> /*rows*/) {
      constexpr int rows = sizeof...(Row);
      return OuterKernels::Width{rows,
                                 {multiply<Row + 1, Vectors>...},
                                 {{{multiply<rows, Vectors>, multiply<rows, Vectors, false, true>},
                                   {multiply<rows, Vectors, true, false>, multiply<rows, Vectors, true, true>}}},
                                 pack<Vectors>};
    }(std::make_integer_sequence<int, rows_for(Vectors)>());
  }
}

}  // namespace

constexpr OuterKernels outer_table{
    .lanes = lanes,
    .best_vectors = best_vectors,
    .most_vectors = most_vectors,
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
