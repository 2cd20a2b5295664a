#include "cpu/kernels/dot_tile.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/dot_tile.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/dot-inl.hpp"
#include "cpu/kernels/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

struct DotSteps : FloatSteps {
  HWY_INLINE explicit DotSteps(const TileRun& run) : FloatSteps(run) {}
  [[maybe_unused]] static constexpr int unroll = 1;

  template <int Rows, int Vectors>
  HWY_INLINE static void add(Vector (&sums)[Rows][Vectors], const float* const (&a)[Rows], Index offset,
                             const float* b) {
    Integers row[Vectors];
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) row[v] = hn::BitCast(integers, load(b + v * lanes));
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r) {
      std::int32_t pair = 0;
      hwy::CopyBytes<sizeof(pair)>(a[r] + offset, &pair);
      RANVIER_UNROLL
      for (int v = 0; v < Vectors; ++v) add_bf16_products(sums[r][v], hn::Set(integers, pair), row[v]);
    }
  }
};

template <int Vectors, int... Row>
constexpr TileKernels::Family dot_family(std::integer_sequence<int, Row...> /*rows*/) {
  return {sizeof...(Row), {contract_tiles<Row + 1, Vectors, DotSteps>...}, pair_bf16_rows<Vectors>};
}
template <int Vectors>
constexpr TileKernels::Family dots =
    dot_family<Vectors>(std::make_integer_sequence<int, has_bf16_dot ? rows_for(Vectors) : 0>());

}  // namespace

constexpr TileKernels dot_tile_table{
    .lanes = lanes,
    .best_vectors = best_vectors,
    .most_vectors = most_vectors,
    .plain = {dots<1>, dots<2>, dots<3>, dots<4>},
    .paired = {},
    .sum_parts = nullptr,
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const TileKernels& dot_tile_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, dot_tile_table); }
}  // namespace ranvier::detail::cpu
#endif
