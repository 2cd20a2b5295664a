#include "cpu/kernels/lookup.hpp"

#include <algorithm>
#include <limits>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/lookup.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// The terms that are added in a row. So many equal ones, whose roundings do not cancel, are still within 4e-6.
constexpr Index terms_in_a_row = 128;
/// How far ahead rows are asked for, since no hardware can guess them: about what memory delivers during its latency.
constexpr Index floats_ahead = 768;
constexpr Index most_rows_ahead = 32;

/// Up to a vector of elements that lie any distance apart, with the interface of Partial.
class SpacedLanes {
 public:
  HWY_INLINE SpacedLanes(Index count, Index stride) : count_(std::min<Index>(count, lanes)), stride_(stride) {}
  HWY_INLINE Vector load(const float* from) const {
    if (stride_ == 1) return count_ == lanes ? Whole::load(from) : Partial(count_).load(from);
    HWY_ALIGN float buffer[lanes] = {};
    for (Index i = 0; i < count_; ++i) buffer[i] = from[i * stride_];
    return hn::Load(floats, buffer);
  }
  HWY_INLINE void store(Vector value, float* to) const {
    if (stride_ == 1) return count_ == lanes ? Whole::store(value, to) : Partial(count_).store(value, to);
    HWY_ALIGN float buffer[lanes];
    hn::Store(value, floats, buffer);
    for (Index i = 0; i < count_; ++i) to[i * stride_] = buffer[i];
  }

 private:
  Index count_;
  Index stride_;
};

HWY_INLINE Index first_term(const RowRuns& job, Index run) { return job.starts ? job.starts[run] : run; }
HWY_INLINE float* target_row(const RowRuns& job, Index run) {
  return job.target.data + (job.targets ? job.targets[run] : run) * job.target.row_stride;
}

HWY_INLINE Vector larger_or_nan(Vector largest, Vector value) {
  return hn::IfThenElse(hn::Or(hn::Gt(value, largest), hn::IsNaN(value)), value, largest);
}

template <int Vectors>
HWY_INLINE void prefetch_vectors(const float* first) {
  RANVIER_UNROLL
  for (Index i = 0; i < Vectors * lanes; i += line_floats) __builtin_prefetch(first + i);
}

/// One run's columns from `column` on, `Vectors` of which are in registers. The parts load and store one vector.
template <bool Largest, int Vectors, class Part>
HWY_INLINE void combine_columns(const RowRuns& job, Index run, Index column, Index ahead, const Part& source_part,
                                const Part& target_part) {
  const float* source = job.source.data + column * job.source.column_stride;
  const Index end = first_term(job, run + 1);
  const Index last_of_all = first_term(job, job.runs.end) - 1;
  Vector results[Vectors];
  // Sums of 2^k blocks, of falling k, which wait for another as large.
  Vector waiting[40][Vectors];
  int depth = 0;
  Index count = 0;
  for (Index block = 0, term = first_term(job, run);; ++block) {
    RANVIER_UNROLL
    for (Vector& result : results) result = Largest ? splat(-std::numeric_limits<float>::infinity()) : zero();
    for (const Index stop = Largest ? end : std::min(end, term + terms_in_a_row); term < stop; ++term) {
      prefetch_vectors<Vectors>(source + job.rows[std::min(term + ahead, last_of_all)] * job.source.row_stride);
      if (job.rows[term] == job.skipped) continue;
      ++count;
      const float* row = source + job.rows[term] * job.source.row_stride;
      const Vector weight = splat(job.weights ? job.weights[term] : 1);
      RANVIER_UNROLL
      for (int i = 0; i < Vectors; ++i) {
        const Vector value = source_part.load(row + i * lanes);
        results[i] = Largest ? larger_or_nan(results[i], value) : hn::MulAdd(weight, value, results[i]);
      }
    }
    if (Largest) break;
    for (Index carry = block; depth > 0 && (carry % 2 == 1 || term == end); carry /= 2) {
      --depth;
      RANVIER_UNROLL
      for (int i = 0; i < Vectors; ++i) results[i] = hn::Add(results[i], waiting[depth][i]);
    }
    if (term == end) break;
    RANVIER_UNROLL
    for (int i = 0; i < Vectors; ++i) waiting[depth][i] = results[i];
    ++depth;
  }

  float* target = target_row(job, run) + column * job.target.column_stride;
  if (job.targets) prefetch_vectors<Vectors>(target_row(job, std::min(run + ahead, job.runs.end - 1)) + column);
  const Vector scale = splat(job.mean && count > 0 ? 1 / static_cast<float>(count) : job.scale);
  RANVIER_UNROLL
  for (int i = 0; i < Vectors; ++i) {
    Vector result = !Largest ? hn::Mul(results[i], scale) : count > 0 ? results[i] : zero();
    if (!Largest && job.accumulate) result = hn::Add(result, target_part.load(target + i * lanes));
    target_part.store(result, target + i * lanes);
  }
}

template <bool Largest>
void combine_rows(const RowRuns& given) {
  const RowRuns job = given;  // Vector stores may alias anything whose address is known outside.
  const Index ahead = std::min(ceil_div(floats_ahead, std::max<Index>(job.columns, 1)), most_rows_ahead);
  const Index whole = job.source.column_stride == 1 && job.target.column_stride == 1 ? job.columns : 0;
  for (Index run = job.runs.begin; run < job.runs.end; ++run) {
    Index column = 0;
    for (; column + 8 * lanes <= whole; column += 8 * lanes) {
      combine_columns<Largest, 8>(job, run, column, ahead, Whole(), Whole());
    }
    if (column + 4 * lanes <= whole) {
      combine_columns<Largest, 4>(job, run, column, ahead, Whole(), Whole());
      column += 4 * lanes;
    }
    if (column + 2 * lanes <= whole) {
      combine_columns<Largest, 2>(job, run, column, ahead, Whole(), Whole());
      column += 2 * lanes;
    }
    for (; column < whole; column += lanes) {
      const Partial part(std::min<Index>(whole - column, lanes));
      combine_columns<Largest, 1>(job, run, column, ahead, part, part);
    }
    for (; column < job.columns; column += lanes) {
      combine_columns<Largest, 1>(job, run, column, ahead, SpacedLanes(job.columns - column, job.source.column_stride),
                                  SpacedLanes(job.columns - column, job.target.column_stride));
    }
  }
}

void route_to_largest(const RowRuns& given, Strided<const float> gradients) {
  const RowRuns job = given;
  for (Index run = job.runs.begin; run < job.runs.end; ++run) {
    const Range terms{first_term(job, run), first_term(job, run + 1)};
    for (Index column = 0; column < job.columns; column += lanes) {
      const SpacedLanes source_part(job.columns - column, job.source.column_stride);
      const SpacedLanes target_part(job.columns - column, job.target.column_stride);
      const float* source = job.source.data + column * job.source.column_stride;
      Vector largest = splat(-std::numeric_limits<float>::infinity());
      for (Index term = terms.begin; term < terms.end; ++term) {
        if (job.rows[term] == job.skipped) continue;
        largest = larger_or_nan(largest, source_part.load(source + job.rows[term] * job.source.row_stride));
      }
      // A lane of the gradient becomes zero once it has been given away.
      Vector gradient = SpacedLanes(job.columns - column, gradients.column_stride)
                            .load(gradients.data + run * gradients.row_stride + column * gradients.column_stride);
      for (Index term = terms.begin; term < terms.end; ++term) {
        Vector share = zero();
        if (job.rows[term] != job.skipped) {
          const Vector value = source_part.load(source + job.rows[term] * job.source.row_stride);
          const auto wins = hn::Or(hn::Eq(value, largest), hn::IsNaN(value));
          share = hn::IfThenElseZero(wins, gradient);
          gradient = hn::IfThenZeroElse(wins, gradient);
        }
        target_part.store(share, job.target.data + term * job.target.row_stride + column * job.target.column_stride);
      }
    }
  }
}

float dot(const float* a, Index a_stride, const float* b, Index b_stride, Index count) {
  double total = 0;
  for (Index begin = 0; begin < count; begin += terms_in_a_row * lanes) {
    Vector sum = zero();
    for (Index i = begin; i < std::min(count, begin + terms_in_a_row * lanes); i += lanes) {
      sum = hn::MulAdd(SpacedLanes(count - i, a_stride).load(a + i * a_stride),
                       SpacedLanes(count - i, b_stride).load(b + i * b_stride), sum);
    }
    total += sum_of_lanes(sum);
  }
  return static_cast<float>(total);
}

/// An index is out of range exactly if it, or `last` minus it, has the sign bit.
template <class T>
bool all_within(const T* indices, Index count, T last) {
  const hn::ScalableTag<T> tag;
  constexpr auto step = static_cast<Index>(hn::MaxLanes(tag));
  auto signs = hn::Zero(tag);
  Index i = 0;
  for (; i + step <= count; i += step) {
    const auto some = hn::LoadU(tag, indices + i);
    signs = hn::Or(signs, hn::Or(some, hn::Sub(hn::Set(tag, last), some)));
  }
  for (; i < count; ++i) {
    if (indices[i] < 0 || indices[i] > last) return false;
  }
  return hn::AllFalse(tag, hn::Lt(signs, hn::Zero(tag)));
}

}  // namespace

constexpr LookupKernels lookup_table{.sum_rows = combine_rows<false>,
                                     .max_rows = combine_rows<true>,
                                     .route_to_largest = route_to_largest,
                                     .dot = dot,
                                     .within_32 = all_within<std::int32_t>,
                                     .within_64 = all_within<std::int64_t>};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {

const LookupKernels& lookup_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, lookup_table); }

}  // namespace ranvier::detail::cpu
#endif
