#include "cpu/kernels/tile.hpp"

#include <algorithm>
#include <utility>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/tile.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

template <int Vectors, int... Row>
constexpr TileKernels::Family plain_family(std::integer_sequence<int, Row...> /*rows*/) {
  return {sizeof...(Row), {contract_tiles<Row + 1, Vectors>...}};
}
template <int Vectors>
constexpr TileKernels::Family plain_tiles =
    plain_family<Vectors>(std::make_integer_sequence<int, Vectors <= most_vectors ? rows_for(Vectors) : 0>());

template <int Halves, int... Row>
constexpr TileKernels::Family paired_family(std::integer_sequence<int, Row...> /*rows*/) {
  if constexpr (lanes >= 16) {
    return {sizeof...(Row), {contract_paired_tiles<Row + 1, Halves>...}, pair_rows<(Halves + 1) / 2>};
  } else {
    return {};  // Narrower vectors fit the usual channel counts as they are.
  }
}
template <int Halves>
constexpr TileKernels::Family paired = paired_family<Halves>(std::make_integer_sequence<int, rows_for(Halves)>());

void sum_parts(const float* from, Index stride, Index parts, float* to, Index count) {
  for (Index i = 0; i < count; i += lanes) {
    Vector sum = load(from + i);
    for (Index part = 1; part < parts; ++part) sum = hn::Add(sum, load(from + part * stride + i));
    store(sum, to + i);
  }
}

}  // namespace

constexpr TileKernels tile_table{
    .lanes = lanes,
    .best_vectors = best_vectors,
    .most_vectors = most_vectors,
    .plain = {plain_tiles<1>, plain_tiles<2>, plain_tiles<3>, plain_tiles<4>},
    .paired = {paired<1>, paired<2>, paired<3>, {}, paired<5>},
    .row_by_panels = row_by_panels<FloatSteps>,
    .sum_parts = sum_parts,
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const TileKernels& tile_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, tile_table); }
}  // namespace ranvier::detail::cpu
#endif
