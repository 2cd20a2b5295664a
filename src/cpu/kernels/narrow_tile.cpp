#include "cpu/kernels/narrow_tile.hpp"

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/narrow_tile.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// Two vectors of bf16 share their words, so that a shift widens one and a mask the other.
template <class T>
class WideningSteps {
 public:
  static constexpr int unroll = lanes >= 16 ? 1 : 2;
  template <int Rows, int Vectors>
  static constexpr Index prefetched_floats = Vectors * lanes / 2;

  HWY_INLINE explicit WideningSteps(const TileRun& run) : copy_(run.b_copy) {}

  template <int Rows, int Vectors>
  HWY_INLINE void add(Vector (&sums)[Rows][Vectors], const float* const (&a)[Rows], Index offset, const float* b) {
    Vector row[Vectors];
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      if constexpr (std::is_same_v<T, Bf16>) {
        const narrow::Words both = hn::BitCast(narrow::words, load(b + v / 2 * lanes));
        row[v] = hn::BitCast(floats, v % 2 == 0 ? hn::ShiftLeft<16>(both) : hn::And(both, narrow::word(0xffff'0000)));
      } else {
        row[v] = load(reinterpret_cast<const T*>(b) + v * lanes);
      }
    }
    if (HWY_UNLIKELY(copy_ != nullptr)) {
      RANVIER_UNROLL
      for (int v = 0; v < Vectors; ++v) store(row[v], copy_ + v * lanes);
      copy_ += Index{Vectors} * lanes;
    }
    add_scaled_row(sums, a, offset, row);
  }

 private:
  float* copy_;
};

void pair_vectors(float* row) {
  for (int v = 0; v < best_vectors / 2; ++v) pair_bf16_rows<1>(row + Index{v} * lanes);
}

template <class T, int... Row>
constexpr TileKernels::Family widening_family(std::integer_sequence<int, Row...> /*rows*/) {
  return {sizeof...(Row),
          {contract_tiles<Row + 1, best_vectors, WideningSteps<T>>...},
          std::is_same_v<T, Bf16> ? pair_vectors : nullptr};
}

template <class T, bool Finishes>
HWY_INLINE void round_each_row(const Rounding& rounding, Index rows) {
  const Index whole = rounding.columns & -Index{2 * lanes};
  for (Index r = 0; r < rows; ++r) {
    const float* const sums = rounding.sums + rounding.sum_rows[r];
    const Index row = rounding.c_rows[r];
    T* const c = static_cast<T*>(rounding.c) + row;
    const auto finished = [&](Index j, const auto& part) HWY_ATTR {
      Vector sum = part.load(sums + j);
      if (Finishes && rounding.addend) sum = hn::Add(sum, part.load(static_cast<const T*>(rounding.addend) + row + j));
      return Finishes && rounding.relu ? rectified(sum) : sum;
    };
    Index j = 0;
    for (; j < whole; j += Index{2} * lanes) store_pair(finished(j, Whole()), finished(j + lanes, Whole()), c + j);
    for (; j < rounding.columns; j += lanes) {
      const Partial part(std::min<Index>(rounding.columns - j, lanes));
      part.store(finished(j, part), c + j);
    }
  }
}

template <class T>
HWY_FLATTEN void round_rows(Rounding& given, Index rows) {
  const Rounding rounding = given;
  given.sum_rows += rows;
  given.c_rows += rows;
  if (rounding.addend || rounding.relu) return round_each_row<T, true>(rounding, rows);
  round_each_row<T, false>(rounding, rows);
}

/// Where widening takes many instructions, a panel is better widened once, beforehand.
constexpr int widening_rows = HWY_NATIVE_FMA && lanes > 1 ? rows_for(best_vectors) : 0;

template <class T>
constexpr NarrowTileKernels kernels_for{widening_family<T>(std::make_integer_sequence<int, widening_rows>()),
                                        round_rows<T>};

}  // namespace

constexpr std::array narrow_tile_tables{kernels_for<Bf16>, kernels_for<F16>};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const NarrowTileKernels& narrow_tile_kernels(Isa isa, DType dtype) {
  return (RANVIER_FOR_ISA(isa, narrow_tile_tables))[dtype == DType::bf16 ? 0 : 1];
}
}  // namespace ranvier::detail::cpu
#endif
