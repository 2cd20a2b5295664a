#include "cpu/kernels/sparse.hpp"

#include <algorithm>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/sparse.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {
namespace sparse {

constexpr int most_vectors = 8;
/// A longer row is summed in parts of this length, whose roundings then do not pile up.
constexpr Index plain_entries = 128;
constexpr hn::RebindToSigned<Floats> indices;

/// Calls `sum_part(entries, sums)` for the parts of a row, and leaves the total in `sums`.
template <int Vectors, class SumPart>
HWY_INLINE void sum_in_parts(Range entries, Index part_length, Vector (&sums)[Vectors], const SumPart& sum_part) {
  if (HWY_LIKELY(entries.size() <= part_length)) return sum_part(entries);
  Vector totals[Vectors];
  RANVIER_UNROLL
  for (Vector& total : totals) total = zero();
  for (Index begin = entries.begin;; begin += part_length) {
    sum_part(Range{begin, HWY_MIN(begin + part_length, entries.end)});
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[v] = totals[v] = hn::Add(totals[v], sums[v]);
    if (begin + part_length >= entries.end) return;
  }
}

/// One row's sums, for some of its entries. With few vectors, entries take turns at several sums.
template <int Vectors, class T, class Part>
HWY_INLINE void sum_entries(const SparseRun& run, Range entries, const T* dense, const Part& part,
                            Vector (&total)[Vectors]) {
  constexpr int turns = Vectors == most_vectors ? 1 : Vectors == 1 ? 4 : 2;
  sum_in_parts(entries, plain_entries * turns, total, [&](Range some) RANVIER_INLINED {
    Vector sums[turns * Vectors];
    const auto add_entry = [&](Index e, int turn) RANVIER_INLINED {
      const T* from = opaque(dense + run.sparse.columns[e] * run.dense_pitch);
      const Vector value = splat(run.sparse.values[e]);
      RANVIER_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sums[turn * Vectors + v] = hn::MulAdd(value, part.load(from + Index{v} * lanes), sums[turn * Vectors + v]);
      }
    };
    RANVIER_UNROLL
    for (Vector& sum : sums) sum = zero();
    Index e = some.begin;
    for (; e + turns <= some.end; e += turns) {
      RANVIER_UNROLL
      for (int turn = 0; turn < turns; ++turn) add_entry(e + turn, turn);
    }
    RANVIER_KEEP_ROLLED
    for (; turns > 1 && e < some.end; ++e) add_entry(e, 0);
    RANVIER_UNROLL
    for (int i = 0; i < turns * Vectors; ++i) {
      total[i % Vectors] = i < Vectors ? sums[i] : hn::Add(total[i % Vectors], sums[i]);
    }
  });
}

/// So many vectors of columns, from `first`.
template <int Vectors, class T, class Part>
HWY_NOINLINE void multiply_strip(const SparseRun& given, const T* dense, Index first, const Part part) {
  const SparseRun run = given;
  for (Index row = run.rows.begin; row < run.rows.end; ++row) {
    const Index target = run.sparse.targets ? run.sparse.targets[row] : row - run.rows.begin;
    float* result = run.result + target * run.result_pitch + first;
    Vector sums[Vectors];
    sum_entries(run, {run.sparse.starts[row], run.sparse.starts[row + 1]}, dense + first, part, sums);
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      float* at = result + Index{v} * lanes;
      part.store(run.adds ? hn::Add(part.load(at), sums[v]) : sums[v], at);
    }
  }
}

/// A contiguous vector of f32 is gathered, for a vector of entries at a time.
void multiply_vector(const SparseRun& run) {
  const float* dense = run.dense.as();
  const CompressedRows sparse = run.sparse;
  for (Index row = run.rows.begin; row < run.rows.end; ++row) {
    Vector sum[1];
    sum_in_parts(
        {sparse.starts[row], sparse.starts[row + 1]}, plain_entries * lanes, sum, [&](Range part) RANVIER_INLINED {
          sum[0] = zero();
          for_each_strip<1>(part, [&](const auto strip) RANVIER_INLINED {
            const auto columns = hn::BitCast(indices, strip.load(reinterpret_cast<const float*>(sparse.columns)));
            sum[0] = hn::MulAdd(strip.load(sparse.values),
                                strip.padded(hn::GatherIndex(floats, dense, columns), zero()), sum[0]);
          });
        });
    run.result[(row - run.rows.begin) * run.result_pitch] = sum_of_lanes(sum[0]);
  }
}

template <int Vectors = most_vectors, class T>
HWY_INLINE void multiply_from(const SparseRun& run, const T* dense, Index first) {
  constexpr Index width = Index{Vectors} * lanes;
  for (; first + width <= run.width; first += width) multiply_strip<Vectors>(run, dense, first, Whole());
  if constexpr (Vectors > 1) {
    multiply_from<Vectors / 2>(run, dense, first);
  } else if (lanes > 1 && first < run.width) {
    multiply_strip<1>(run, dense, first, Partial(run.width - first));
  }
}

void multiply(const SparseRun& run) {
  if (lanes >= 8 && run.width == 1 && run.dense_pitch == 1 && !run.dense.narrow() && !run.sparse.targets)
    return multiply_vector(run);
  with_type(run.dense, [&](const auto* dense) HWY_ATTR { multiply_from(run, dense, 0); });
}

void sampled_dots(const AnyMatrix& a, const std::int32_t* a_rows, const AnyMatrix& b, const std::int32_t* b_rows,
                  Index width, float* result, Index count) {
  with_type(a.data, [&]<class T>(const T* a_data) HWY_ATTR {
    for (Index e = 0; e < count; ++e) {
      const T* left = a_data + a_rows[e] * a.row_stride;
      const T* right = b.data.as<T>() + b_rows[e] * b.row_stride;
      const auto terms = [&](const auto strip, int v)
                             RANVIER_INLINED { return Terms{strip.load(left, v), strip.load(right, v)}; };
      result[e] =
          width == 1 ? load_one(left) * load_one(right) : static_cast<float>(sum_along(width, terms).of_products);
    }
  });
}

}  // namespace sparse
}  // namespace

constexpr SparseKernels sparse_table{.lanes = lanes,
                                     .most_width = sparse::most_vectors * lanes,
                                     .multiply = sparse::multiply,
                                     .sampled_dots = sparse::sampled_dots};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const SparseKernels& sparse_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, sparse_table); }
}  // namespace ranvier::detail::cpu
#endif
