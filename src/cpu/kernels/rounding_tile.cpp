#include "cpu/kernels/rounding_tile.hpp"

#include <type_traits>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/rounding_tile.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/columns-inl.hpp"
#include "cpu/kernels/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

// With wider vectors, the tiles of a thin layer are paired or ragged.
#if HWY_TARGET == HWY_AVX2
namespace {

template <int Rows, int Vectors>
HWY_INLINE void store_rounded(const Vector (&sums)[Rows][Vectors], F16* c, const Index* rows) {
  RANVIER_UNROLL
  for (int r = 0; r < Rows; ++r) {
    F16* const row = c + rows[r];
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) store(sums[r][v], row + v * lanes);
  }
}

template <int Rows, int Vectors>
HWY_INLINE void store_rounded(const Vector (&sums)[Rows][Vectors], Bf16* c, const Index* rows) {
  store_rounded_rows(sums, [&](int r) { return c + rows[r]; });
}

template <int Rows, int Vectors, class T>
HWY_INLINE void finish_narrow(Vector (&sums)[Rows][Vectors], const TileRun& run, T* c, const T* addend) {
  const Index* const rows = run.c_rows;
  if (addend) {
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r) {
      RANVIER_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::Add(sums[r][v], load(addend + rows[r] + v * lanes));
    }
  }
  if (run.finish.relu) {
    RANVIER_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = rectified(sums[i / Vectors][i % Vectors]);
  }
  store_rounded(sums, c, rows);
}

template <int Rows, int Vectors>
void round_tiles(TileRun& run, Index tiles, AnyFloats c, AnyFloats addend) {
  const auto finish = [&](Vector(&sums)[Rows][Vectors], const Partial& /*last*/) __attribute__((always_inline)) {
    if (c.dtype() == DType::bf16) return finish_narrow(sums, run, c.as<Bf16>(), addend.as<const Bf16>());
    finish_narrow(sums, run, c.as<F16>(), addend.as<const F16>());
  };
  sum_tiles<Rows, Vectors, FloatSteps>(run, tiles, finish);
}

template <int Vectors>
constexpr RoundingTiles::value_type two_tallest() {
  constexpr int rows = rows_for(Vectors);
  RoundingTiles::value_type tiles{};
  tiles[rows - 1] = round_tiles<rows, Vectors>;
  tiles[rows - 2] = round_tiles<rows - 1, Vectors>;
  return tiles;
}

}  // namespace

constexpr RoundingTiles rounding_tile_table{two_tallest<1>(), two_tallest<2>(), two_tallest<3>()};
#else
constexpr RoundingTiles rounding_tile_table{};
#endif

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const RoundingTiles& rounding_tiles(Isa isa) { return RANVIER_FOR_ISA(isa, rounding_tile_table); }
}  // namespace ranvier::detail::cpu
#endif
