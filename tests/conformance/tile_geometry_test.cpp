// The tiles of every target, AVX-512's and NEON's included, on whichever vectors this machine has.
#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "cpu/kernels/dispatch.hpp"
#include "cpu/kernels/tile.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "conformance/tile_geometry_test.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/tile-inl.hpp"

#ifndef RANVIER_TILE_GEOMETRY
#define RANVIER_TILE_GEOMETRY
struct TileGeometry {
  int rows;
  int vectors;
  int lanes;
  ranvier::detail::cpu::TileKernels::Kernel kernel;
  void (*pair_rows)(float* b) = nullptr;
};
#endif

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

template <int Rows, int Vectors>
constexpr TileGeometry geometry{Rows, Vectors, lanes, contract_tiles<Rows, Vectors>};
template <int Rows, int Halves>
constexpr TileGeometry paired_geometry() {
  if constexpr (lanes == 1) {
    return geometry<Rows, 1>;
  } else {
    return {Rows, (Halves + 1) / 2, lanes, contract_paired_tiles<Rows, Halves>, pair_rows<(Halves + 1) / 2>};
  }
}
constexpr std::array geometries{
    geometry<6, 4>,          geometry<5, 4>,          geometry<8, 3>,         geometry<7, 3>, geometry<4, 3>,
    geometry<8, 2>,          geometry<6, 2>,          geometry<8, 1>,         geometry<1, 4>, paired_geometry<8, 1>(),
    paired_geometry<8, 2>(), paired_geometry<8, 3>(), paired_geometry<5, 5>()};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
namespace {

/// Small integers, whose sums are exact.
std::vector<float> pattern(Index count, Index period) {
  std::vector<float> values(count);
  for (Index i = 0; i < count; ++i) values[i] = static_cast<float>(i * i % period - 3);
  return values;
}

void check(const TileGeometry& tile) {
  const Index rows = 2 * tile.rows;
  const Index width = tile.vectors * tile.lanes;
  const Index columns = width - tile.lanes / 2;
  constexpr Index depth = 7;
  constexpr std::array<Index, 2> segments{20, 1};
  const std::vector<float> a = pattern(rows * 40, 11);
  const std::vector<float> b = pattern(2 * depth * width, 13);
  const std::vector<float> bias = pattern(columns, 7);
  const Index a_step = tile.pair_rows ? 1 : 2;
  std::vector<float> packed = b;
  for (Index k = 0; tile.pair_rows && k < 2 * depth; ++k) {
    if (k % depth % 2 == 1) tile.pair_rows(packed.data() + (k - 1) * width);
  }
  std::vector<float> c(rows * width, NAN);
  std::vector<Index> a_rows(rows);
  std::vector<Index> c_rows(rows);
  for (Index r = 0; r < rows; ++r) {
    a_rows[r] = (rows - 1 - r) * 40;
    c_rows[r] = r * width;
  }
  TileRun run{.a = a.data(),
              .a_rows = a_rows.data(),
              .a_step = a_step,
              .segments = segments.data(),
              .segment_count = 2,
              .depth = depth,
              .b = packed.data(),
              .b_step = width,
              .c = c.data(),
              .c_rows = c_rows.data(),
              .columns = columns,
              .finish = {.bias = bias.data()},
              .prefetch = reinterpret_cast<const char*>(packed.data())};
  tile.kernel(run, 2);

  for (Index r = 0; r < rows; ++r) {
    for (Index j = 0; j < columns; ++j) {
      float sum = bias[j];
      for (Index k = 0; k < 2 * depth; ++k)
        sum += a[a_rows[r] + segments[k / depth] + k % depth * a_step] * b[k * width + j];
      ASSERT_EQ(c[r * width + j], sum) << "row " << r << ", column " << j;
    }
    for (Index j = columns; j < width; ++j) ASSERT_TRUE(std::isnan(c[r * width + j])) << "row " << r << " ran over";
  }
}

TEST(TileGeometry, EveryTargetsTileIsRightOnEveryVectorAtHand) {
  for (const Isa isa : available_isas()) {
    for (const TileGeometry& tile : RANVIER_FOR_ISA(isa, geometries)) {
      SCOPED_TRACE(testing::Message() << tile.rows << " rows of " << tile.vectors << " vectors on " << to_string(isa));
      check(tile);
    }
  }
}

}  // namespace
}  // namespace ranvier::detail::cpu
#endif
