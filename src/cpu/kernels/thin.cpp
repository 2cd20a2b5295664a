#include "cpu/kernels/thin.hpp"

#include <algorithm>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/thin.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// Streams from memory at once. Several are faster than one, since each has only so many lines under way.
constexpr int streams = 8;
/// Terms that a lane adds up before its sum is set aside, which keeps long sums accurate.
constexpr Index block_terms = 64;
/// Up to this many terms a lane, a dot product counts as short.
constexpr Index short_terms = 8;

/// `Rows` dot products, whose rows of `many` are `spacing` apart.
template <class T, int Rows>
HWY_INLINE void dots(const ThinProduct& product, const float* few, Index first, Index spacing, float* out) {
  const T* rows[Rows];
  Vector totals[Rows];
  RANVIER_UNROLL
  for (int r = 0; r < Rows; ++r) {
    rows[r] = product.many.as<T>() + (first + r * spacing) * product.many_stride;
    totals[r] = zero();
  }
  for (Index begin = 0; begin < product.depth; begin += block_terms * lanes) {
    Vector sums[Rows];
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r) sums[r] = zero();
    for_each_vector(std::min(block_terms * lanes, product.depth - begin), [&](Index k, const auto& part) HWY_ATTR {
      const Vector factor = part.load(few + begin + k);
      RANVIER_UNROLL
      for (int r = 0; r < Rows; ++r) sums[r] = hn::MulAdd(factor, part.load(rows[r] + begin + k), sums[r]);
    });
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r) totals[r] = hn::Add(totals[r], sums[r]);
  }
  RANVIER_UNROLL
  for (int r = 0; r < Rows; ++r) out[first + r * spacing] = sum_of_lanes(totals[r]);
}

/// A vector of dot products from neighbouring rows. They share the work of adding up their lanes, which would otherwise
/// take longer than a short sum does.
template <class T>
HWY_INLINE Vector short_dots(const ThinProduct& product, const float* few, Index first) {
  const Index last = product.many_count - 1;
  Vector sums[lanes];
  RANVIER_UNROLL
  for (int r = 0; r < lanes; ++r) sums[r] = zero();
  for_each_vector(product.depth, [&](Index k, const auto& part) HWY_ATTR {
    const Vector factor = part.load(few + k);
    const T* row = product.many.as<T>() + first * product.many_stride + k;
    RANVIER_UNROLL
    for (int r = 0; r < lanes; ++r) {
      __builtin_prefetch(row + 2 * lanes * product.many_stride);
      sums[r] = hn::MulAdd(factor, part.load(row), sums[r]);
      row = opaque(first + r < last ? row + product.many_stride : row);
    }
  });
  RANVIER_UNROLL
  for (int count = lanes / 2; count > 0; count /= 2) {
    RANVIER_UNROLL
    for (int r = 0; r < count; ++r) sums[r] = sums_of_pairs(sums[2 * r], sums[2 * r + 1]);
  }
  return sums[0];
}

template <class T>
HWY_FLATTEN void along_sum_of(const ThinProduct& given) {
  const ThinProduct product = given;
  if (product.depth <= short_terms * lanes) {
    for (Index j = 0; j < product.many_count; j += lanes) {
      for (Index i = 0; i < product.few_count; ++i)
        store(short_dots<T>(product, product.few + i * product.few_stride, j),
              product.out + i * product.out_stride + j);
    }
    return;
  }
  // Each stream has a run of rows to itself, so that short rows still make long streams.
  const Index run = product.many_count / streams;
  for (Index j = 0; j < product.many_count; j = j + 1 == run ? run * streams : j + 1) {
    for (Index i = 0; i < product.few_count; ++i) {
      const float* few = product.few + i * product.few_stride;
      float* out = product.out + i * product.out_stride;
      if (j < run) {
        dots<T, streams>(product, few, j, run, out);
      } else {
        dots<T, 1>(product, few, j, 0, out);
      }
    }
  }
}

/// Adds `Rows` rows of `many`, scaled, to each row of results.
template <class T, int Rows>
HWY_INLINE void add_rows(const ThinProduct& product, Index k) {
  const T* const many = product.many.as<T>() + k * product.many_stride;
  for (Index i = 0; i < product.few_count; ++i) {
    Vector factors[Rows];
    RANVIER_UNROLL
    for (int r = 0; r < Rows; ++r) factors[r] = splat(product.few[i * product.few_stride + k + r]);
    float* const out = product.out + i * product.out_stride;
    for_each_vector(product.many_count, [&](Index j, const auto& part) HWY_ATTR {
      Vector sum = zero();
      RANVIER_UNROLL
      for (int r = 0; r < Rows; ++r) sum = hn::MulAdd(factors[r], part.load(many + r * product.many_stride + j), sum);
      store(hn::Add(load(out + j), sum), out + j);
    });
  }
}

template <class T>
HWY_FLATTEN void across_sum_of(const ThinProduct& given) {
  const ThinProduct product = given;
  for (Index i = 0; i < product.few_count; ++i) {
    for (Index j = 0; j < product.many_count; j += lanes) store(zero(), product.out + i * product.out_stride + j);
  }
  Index k = 0;
  for (; k + streams <= product.depth; k += streams) add_rows<T, streams>(product, k);
  for (; k < product.depth; ++k) add_rows<T, 1>(product, k);
}

void along_sum(const ThinProduct& product) {
  with_type(product.many, [&]<class T>(T* /*many*/) HWY_ATTR { along_sum_of<T>(product); });
}

void across_sum(const ThinProduct& product) {
  with_type(product.many, [&]<class T>(T* /*many*/) HWY_ATTR { across_sum_of<T>(product); });
}

}  // namespace

constexpr ThinKernels thin_table{.along_sum = along_sum, .across_sum = across_sum};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const ThinKernels& thin_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, thin_table); }
}  // namespace ranvier::detail::cpu
#endif
