// What the norms and softmax share: summing along rows. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_PIECES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_PIECES_INL
#undef RANVIER_PIECES_INL
#else
#define RANVIER_PIECES_INL
#endif

#include <cstdint>
#include <type_traits>

#include "cpu/kernels/pieces.hpp"
#include "cpu/kernels/stores-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {

/// Lane i of the result combines the lanes of `rows[i]`, in a third of the steps that each would take alone.
template <class Combine>
HWY_INLINE Vector combine_lanes_of_rows(Vector (&rows)[lanes], [[maybe_unused]] const Combine& combine) {
#if HWY_TARGET != HWY_SCALAR
  RANVIER_UNROLL
  for (int round = 1; (lanes >> round) > 0; ++round) {
    RANVIER_UNROLL
    for (int i = 0; i < lanes >> round; ++i) {
      rows[i] = combine(hn::ConcatEven(floats, rows[2 * i + 1], rows[2 * i]),
                        hn::ConcatOdd(floats, rows[2 * i + 1], rows[2 * i]));
    }
  }
#endif
  return rows[0];
}

/// The lane-wise sums of `count` floats in each of `planes`, in strips of `Vectors`. Without `Products`, only Σ a.
template <int Vectors, bool Products, class MakeTerms>
HWY_INLINE Sums<Vector> sum_along_row(Index planes, Index planes_at_once, Index count, const MakeTerms& make_terms) {
  constexpr Index run = plain_terms * Vectors * lanes;
  CompensatedSum of_a;
  CompensatedSum of_products;
  for (Index first = 0, begin = 0;;) {
    Sums<Vector> sums[Vectors];
    RANVIER_UNROLL
    for (Sums<Vector>& sum : sums) sum = {zero(), zero()};
    for (Index plane = first; plane < HWY_MIN(first + planes_at_once, planes); ++plane) {
      for_each_strip<Vectors>({begin, HWY_MIN(begin + run, count)}, [&](const auto strip) RANVIER_INLINED {
        Terms terms[decltype(strip)::vectors];
        make_terms(plane, strip, terms);
        RANVIER_UNROLL
        for (int v = 0; v < strip.vectors; ++v) {
          const Vector a = strip.padded(terms[v].a, zero());
          sums[v].of_a = hn::Add(sums[v].of_a, a);
          if constexpr (Products)
            sums[v].of_products = hn::MulAdd(a, strip.padded(terms[v].b, zero()), sums[v].of_products);
        }
      });
    }
    RANVIER_UNROLL
    for (int v = 1; v < Vectors; ++v) {
      sums[0].of_a = hn::Add(sums[0].of_a, sums[v].of_a);
      if constexpr (Products) sums[0].of_products = hn::Add(sums[0].of_products, sums[v].of_products);
    }
    if (planes <= planes_at_once && count <= run) return sums[0];
    of_a.add(sums[0].of_a);
    if constexpr (Products) of_products.add(sums[0].of_products);
    begin += run;
    if (begin < count) continue;
    begin = 0;
    first += planes_at_once;
    if (first >= planes) return {of_a.value(), of_products.value()};
  }
}

/// Lane i has the sums along row i of up to `lanes` rows, each of `count` floats in each of `planes`. With
/// `make_terms = start_row(i)`, `make_terms(plane, strip, terms)` gives the Terms of a strip's vectors.
template <bool Products = true, class StartRow>
HWY_INLINE Sums<Vector> sum_along_rows(Index rows, Index planes, Index count, const StartRow& start_row) {
  // Rows overlap each other in time, so a short one gains nothing from several sums.
  const bool is_short = count < Index{2} * strip_vectors * lanes;
  const Index vectors = ceil_div(count, lanes);
  const Index terms_per_plane = is_short ? vectors : vectors / strip_vectors + strip_vectors;
  const Index planes_at_once = planes == 1 ? 1 : HWY_MAX(2 * plain_terms / terms_per_plane, 1);
  Vector of_a[lanes];
  Vector of_products[lanes];
  const auto sum_all = [&](const auto strip_width) HWY_ATTR {
    for (Index row = 0; row < rows; ++row) {
      const Sums<Vector> sums =
          sum_along_row<decltype(strip_width)::value, Products>(planes, planes_at_once, count, start_row(row));
      of_a[row] = sums.of_a;
      if constexpr (Products) of_products[row] = sums.of_products;
    }
  };
  RANVIER_UNROLL
  for (int row = 0; row < lanes; ++row) of_a[row] = of_products[row] = zero();
  if (is_short) {
    sum_all(std::integral_constant<int, 1>());
  } else {
    sum_all(std::integral_constant<int, strip_vectors>());
  }
  const auto add = [](Vector a, Vector b) HWY_ATTR { return hn::Add(a, b); };
  return {combine_lanes_of_rows(of_a, add), Products ? combine_lanes_of_rows(of_products, add) : zero()};
}

/// The mode for rows of `columns` that start `step` elements apart. A line that is both streamed and stored plainly is
/// very slow, so only whole lines are streamed.
template <class T = float>
HWY_INLINE StoreMode mode_of_rows(const PieceRows<T>& rows, Index step, Index columns, StoreMode mode) {
  const bool whole_lines = reinterpret_cast<std::uintptr_t>(rows.data) % cache_line_bytes == 0 &&
                           (rows.plane_stride | step | columns) % line_elements<T> == 0;
  return mode == StoreMode::streamed && !whole_lines ? StoreMode::prefetched : mode;
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
