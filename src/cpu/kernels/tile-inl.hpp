// The body of the contraction kernel, for any tile. It is a header so that tests can try one target's tiles on
// another's vectors. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_TILE_INL
#undef RANVIER_TILE_INL
#else
#define RANVIER_TILE_INL
#endif

#include <algorithm>
#include <type_traits>

#include "cpu/kernels/ramp-inl.hpp"
#include "cpu/kernels/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

/// The registers hold the sums, a row of B, and what A needs: one broadcast, a product too where there is no fused
/// multiply-add, and on Arm a scalar for each row. That gives 6×64 on AVX-512, 6×16 on AVX2 and 5×16 on NEON.
constexpr int rows_for(int vectors) {
  constexpr int spare = HWY_NATIVE_FMA ? 1 : 2;
  return std::min(most_tile_rows, HWY_ARCH_ARM_A64 ? (vector_registers - vectors) / (vectors + 1)
                                                   : (vector_registers - vectors - spare) / vectors);
}
constexpr int best_vectors = vector_registers / 8;
constexpr int most_vectors = std::min(best_vectors + 1, most_tile_vectors);

/// Adds the addend, applies ReLU or a ramp and stores, one row after another. `last` says how much of the last vector
/// is real.
template <int Rows, int Vectors, class Last>
HWY_INLINE void finish_tile(Vector (&sums)[Rows][Vectors], const TileRun& run, const Index* c_rows, const Last& last) {
  const float* const addend = run.finish.addend;
  float* const c = run.c;
  const bool rectify = run.finish.relu;
  const Ramp* const ramp = run.finish.ramp;
  RANVIER_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const Index row = c_rows[r];
    Vector(&sum)[Vectors] = sums[r];
    if (addend) {
      RANVIER_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sum[v] =
            hn::Add(sum[v], v + 1 < Vectors ? load(addend + row + v * lanes) : last.load(addend + row + v * lanes));
      }
    }
    if (rectify) {
      RANVIER_UNROLL
      for (int v = 0; v < Vectors; ++v) sum[v] = rectified(sum[v]);
    }
    if (ramp) apply_ramp(*ramp, sum);
    RANVIER_UNROLL
    for (int v = 0; v + 1 < Vectors; ++v) store(sum[v], c + row + v * lanes);
    last.store(sum[Vectors - 1], c + row + (Vectors - 1) * lanes);
  }
}

/// The bias of each column, or zeros.
template <int Rows, int Vectors>
HWY_INLINE void start_tile(Vector (&sums)[Rows][Vectors], const TileRun& run, const Partial& last) {
  RANVIER_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const float* bias = run.finish.bias;
    const Vector start = !bias ? zero() : v + 1 < Vectors ? load(bias + v * lanes) : last.load(bias + v * lanes);
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r) sums[r][v] = start;
  }
}

/// `Count` neighbouring floats, one or two, all along a vector.
template <int Count>
HWY_INLINE Vector repeated(const float* from) {
  if constexpr (Count == 1) {
    return splat(*from);
  } else {
    double pair = 0;
    hwy::CopyBytes<sizeof(pair)>(from, &pair);
    return hn::BitCast(floats, hn::Set(hn::Repartition<double, Floats>(), pair));
  }
}

/// sum += a · b for an element that meets no other vector. AVX-512 can broadcast it on the way, in one instruction.
HWY_INLINE void add_scaled(Vector& sum, const float& a, Vector b) {
#if HWY_TARGET == HWY_AVX3
  auto raw = sum.raw;
  asm("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(raw) : "v"(b.raw), "m"(a));
  sum.raw = raw;
#else
  add_product(sum, splat(a), b);
#endif
}

/// One step of the sum, or two: the outer product of a column of A and a row of B.
template <int Steps = 1, int Rows, int Vectors>
HWY_INLINE void add_scaled_row(Vector (&sums)[Rows][Vectors], const float* const (&a)[Rows], Index offset,
                               const Vector (&row)[Vectors]) {
  RANVIER_UNROLL
  for (int r = 0; r < Rows; ++r) {
    if constexpr (Vectors == 1 && Steps == 1) {
      add_scaled(sums[r][0], a[r][offset], row[0]);
    } else {
      const Vector element = repeated<Steps>(a[r] + offset);
      RANVIER_UNROLL
      for (int v = 0; v < Vectors; ++v) add_product(sums[r][v], element, row[v]);
    }
  }
}

template <int Steps = 1, int Rows, int Vectors>
HWY_INLINE void add_outer_product(Vector (&sums)[Rows][Vectors], const float* const (&a)[Rows], Index offset,
                                  const float* b) {
  Vector row[Vectors];
  RANVIER_UNROLL
  for (int v = 0; v < Vectors; ++v) row[v] = load(b + v * lanes);
  add_scaled_row<Steps>(sums, a, offset, row);
}

/// How a tile takes a step of its sum. Narrow floats have other ways.
struct FloatSteps {
  /// Narrow vectors leave the front end less time for the loop's own instructions.
  static constexpr int unroll = lanes >= 16 ? 2 : 4;
  /// For each step.
  template <int Rows, int Vectors>
  static constexpr Index prefetched_floats = ceil_div(Index{Vectors} * lanes, prefetch_divisor(Rows));

  /// What a vector of B takes in a panel.
  static constexpr int vector_floats = lanes;

  HWY_INLINE explicit FloatSteps(const TileRun& /*run*/) {}

  HWY_INLINE static Vector vector_of(const float* b, int v) { return load(b + v * lanes); }

  template <int Rows, int Vectors>
  HWY_INLINE static void add(Vector (&sums)[Rows][Vectors], const float* const (&a)[Rows], Index offset,
                             const float* b) {
    add_outer_product(sums, a, offset, b);
  }
};

/// `depth` steps of a tile one vector wide, over elements of A that follow each other. A multiply-add that broadcasts
/// takes two slots of Intel's front end if its address has an index, so here the rows' pointers move instead.
template <int Rows>
HWY_INLINE void add_narrow_products(Vector (&sums)[Rows][1], const float* (&a)[Rows], Index depth, const float*& b,
                                    Index b_step, const char*& prefetch, Index prefetch_step) {
  constexpr int unroll = 16;
  for (Index left = depth; left > 0; left -= unroll) {
    RANVIER_UNROLL
    for (int k = 0; k < unroll; ++k) {
      add_outer_product(sums, a, k, b);
      b = opaque(b + b_step);
      if (k % 4 == 3) {
        __builtin_prefetch(prefetch, 0, 2);
        prefetch += prefetch_step;
      }
      if (k + 1 == left) return;
    }
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r) a[r] = opaque(a[r] + unroll);
  }
}

/// Gives the sums of each tile to `finish`, with how much of their last vector is real.
template <int Rows, int Vectors, class Steps, class Finisher>
HWY_INLINE void sum_tiles(TileRun& run, Index tiles, const Finisher& finish) {
  constexpr int width = Vectors * lanes;
  constexpr bool can_be_narrow = Vectors == 1 && lanes >= 16 && std::is_same_v<Steps, FloatSteps>;
  constexpr int unroll = Vectors == 1 ? 4 : Steps::unroll;
  constexpr int prefetch_lines =
      static_cast<int>(ceil_div(unroll * Steps::template prefetched_floats<Rows, Vectors>, line_floats));
  Steps steps(run);
  const Partial last(run.columns - (width - lanes));
  const Index a_step = run.a_step;
  const Index b_step = run.b_step;
  const Index prefetch_step = run.prefetch_step * unroll;
  const char* prefetch = run.prefetch;

  for (; tiles > 0; --tiles, run.a_rows += Rows, run.c_rows += Rows) {
    const float* a[Rows];
    Vector sums[Rows][Vectors];
    start_tile(sums, run, last);
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r) a[r] = opaque(run.a + run.a_rows[r]);

    const float* b = run.b;
    const bool narrow = can_be_narrow && a_step == 1;
    if constexpr (can_be_narrow) {
      for (Index s = 0, moved = 0; narrow && run.depth > 0 && s < run.segment_count; ++s) {
        RANVIER_UNROLL
        for (int r = 0; r < Rows; ++r) a[r] = opaque(a[r] + (run.segments[s] - moved));
        add_narrow_products(sums, a, run.depth, b, b_step, prefetch, prefetch_step);
        moved = run.segments[s] + ((run.depth - 1) & -16);
      }
    }
    for (Index s = 0; !narrow && s < run.segment_count; ++s) {
      Index offset = run.segments[s];
      for (const float* const end = b + (run.depth & -unroll) * b_step; b != end; prefetch += prefetch_step) {
        RANVIER_UNROLL
        for (int line = 0; line < prefetch_lines; ++line) {
          __builtin_prefetch(prefetch + line * cache_line_bytes, 0, 2);
        }
        RANVIER_UNROLL
        for (int k = 0; k < unroll; ++k, b = opaque(b + b_step), offset = opaque(offset + a_step))
          steps.add(sums, a, offset, b);
      }
      RANVIER_KEEP_ROLLED
      for (Index k = run.depth & (unroll - 1); k > 0; --k, b += b_step, offset += a_step) steps.add(sums, a, offset, b);
    }
    finish(sums, last);
  }
  run.prefetch = prefetch;
}

/// Static, so that the linker can never put a test's unoptimised copy in the place of the library's.
template <int Rows, int Vectors, class Steps = FloatSteps>
static void contract_tiles(TileRun& run, Index tiles) {
  const auto finish = [&](Vector(&sums)[Rows][Vectors], const Partial& last) __attribute__((always_inline)) {
    if (!Partial::cheap && run.columns == Index{Vectors} * lanes) return finish_tile(sums, run, run.c_rows, Whole());
    finish_tile(sums, run, run.c_rows, last);
  };
  sum_tiles<Rows, Vectors, Steps>(run, tiles, finish);
}

/// One row by `row_panels` panels of the best width.
template <class Steps>
static void row_by_panels(const TileRun& run, Index panel_floats) {
  constexpr Index width = Index{best_vectors} * lanes;
  constexpr Index floats_ahead = 512;
  Vector sums[row_panels][best_vectors];
  Index c_rows[row_panels];
  RANVIER_UNROLL
  for (int i = 0; i < row_panels * best_vectors; ++i)
    sums[i / best_vectors][i % best_vectors] = run.finish.bias ? load(run.finish.bias + Index{i} * lanes) : zero();
  const float* const a = run.a + run.a_rows[0] + run.segments[0];
  for (Index k = 0; k < run.depth; ++k) {
    const Vector element = splat(a[k * run.a_step]);
    RANVIER_UNROLL
    for (int panel = 0; panel < row_panels; ++panel) {
      const float* const b = run.b + panel * panel_floats + k * best_vectors * Steps::vector_floats;
      RANVIER_UNROLL
      for (int v = 0; v < best_vectors; ++v) {
        const int at = v * Steps::vector_floats;
        if (at % line_floats == 0) __builtin_prefetch(b + at + floats_ahead);
        add_product(sums[panel][v], element, Steps::vector_of(b, v));
      }
    }
  }
  for (int panel = 0; panel < row_panels; ++panel) c_rows[panel] = run.c_rows[0] + panel * width;
  finish_tile(sums, run, c_rows, Whole());
}

/// The sums of `contract_tiles`, for `Halves` half vectors of columns. Each column has two lanes, for the even steps
/// and the odd ones.
template <int Rows, int Halves>
static void contract_paired_tiles(TileRun& run, Index tiles) {
  constexpr int vectors = (Halves + 1) / 2;
  constexpr int width = vectors * lanes;
  const Partial last(run.columns - (width - lanes));
  const Index prefetch_step = run.prefetch_step * 2;
  const char* prefetch = run.prefetch;

  for (; tiles > 0; --tiles, run.a_rows += Rows, run.c_rows += Rows) {
    const float* a[Rows];
    Vector pairs[Rows][Halves];
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r) {
      a[r] = opaque(run.a + run.a_rows[r]);
      RANVIER_UNROLL
      for (int h = 0; h < Halves; ++h) pairs[r][h] = zero();
    }
    for (Index s = 0; s < run.segment_count; ++s) {
      const float* b = run.b + s * run.depth * width;
      RANVIER_KEEP_ROLLED
      for (Index offset = run.segments[s], end = offset + (run.depth & -2); offset != end; b += 2 * width) {
        __builtin_prefetch(prefetch, 0, 2);
        prefetch += prefetch_step;
        add_outer_product<2>(pairs, a, offset, b);
        offset = opaque(offset + 2);
      }
    }

    Vector sums[Rows][vectors];
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r) {
      RANVIER_UNROLL
      for (int v = 0; v < vectors; ++v) {
        sums[r][v] = sums_of_pairs(pairs[r][2 * v], pairs[r][HWY_MIN(2 * v + 1, Halves - 1)]);
      }
    }
    for (Index s = 0; run.depth % 2 != 0 && s < run.segment_count; ++s)
      add_outer_product(sums, a, run.segments[s] + run.depth - 1, run.b + ((s + 1) * run.depth - 1) * width);
    if (const float* bias = run.finish.bias) {
      RANVIER_UNROLL
      for (int v = 0; v < vectors; ++v) {
        const Vector term = v + 1 < vectors ? load(bias + v * lanes) : last.load(bias + v * lanes);
        RANVIER_UNROLL
        for (int r = 0; r < Rows; ++r) sums[r][v] = hn::Add(sums[r][v], term);
      }
    }
    finish_tile(sums, run, run.c_rows, last);
  }
  run.prefetch = prefetch;
}

/// Interleaves two rows of B, which follow each other, in place.
template <int Vectors>
static void pair_rows(float* b) {
  Vector rows[2][Vectors];
  RANVIER_UNROLL
  for (int i = 0; i < 2 * Vectors; ++i) rows[i / Vectors][i % Vectors] = load(b + i * lanes);
  RANVIER_UNROLL
  for (int v = 0; v < Vectors; ++v) hn::StoreInterleaved2(rows[0][v], rows[1][v], floats, b + 2 * v * lanes);
}

/// The same for rows of bf16, which become one row of words.
template <int Vectors>
static void pair_bf16_rows(float* b) {
  Vector rows[2][Vectors];
  RANVIER_UNROLL
  for (int i = 0; i < 2 * Vectors; ++i) rows[i / Vectors][i % Vectors] = load(reinterpret_cast<Bf16*>(b) + i * lanes);
  RANVIER_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const narrow::Words low = hn::ShiftRight<16>(hn::BitCast(narrow::words, rows[0][v]));
    store(hn::Or(hn::BitCast(floats, low), rows[1][v]), b + v * lanes);
  }
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
