#include "cpu/kernels/lookup.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/lookup.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/any_strips-inl.hpp"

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
  template <class T>
  HWY_INLINE Vector load(const T* from) const {
    if (stride_ == 1 && count_ == lanes) return Whole::load(from);
    HWY_ALIGN float values[lanes];
    gather(from, values);
    return Whole::load(values);
  }
  template <class T>
  HWY_INLINE void store(Vector value, T* to) const {
    HWY_ALIGN float values[lanes];
    Whole::store(value, values);
    scatter(values, to);
  }

 private:
  template <class T>
  HWY_NOINLINE void gather(const T* from, float* values) const {
    if (stride_ == 1) return Whole::store(Partial(count_).load(from), values);
    HWY_ALIGN T buffer[lanes] = {};
    for (Index i = 0; i < count_; ++i) buffer[i] = from[i * stride_];
    Whole::store(Whole::load(buffer), values);
  }
  template <class T>
  HWY_NOINLINE void scatter(const float* values, T* to) const {
    if (stride_ == 1) return Partial(count_).store(Whole::load(values), to);
    HWY_ALIGN T buffer[lanes];
    Whole::store(Whole::load(values), buffer);
    for (Index i = 0; i < count_; ++i) to[i * stride_] = buffer[i];
  }

  Index count_;
  Index stride_;
};

HWY_INLINE Index first_term(const RowRuns& job, Index run) { return job.starts ? job.starts[run] : run; }
HWY_INLINE Index target_offset(const RowRuns& job, Index run) {
  return (job.targets ? job.targets[run] : run) * job.target.row_stride;
}

constexpr hn::RebindToUnsigned<Floats> label_lanes;
HWY_INLINE auto label_of(const RowRuns& job, Index term) {
  return hn::Set(label_lanes, static_cast<std::uint32_t>(job.labels ? job.labels[term] : term));
}

/// The columns of one run that are in registers together. The parts load and store one vector. `Row` is a pointer to
/// f32, or AnyFloats.
template <class Row, int Vectors, class Part>
struct RunColumns {
  Index run;
  Index column;
  Index rows_ahead;
  Part source_part;
  Part target_part;

  HWY_INLINE Index offset_of_term(const RowRuns& job, Index term) const {
    return column * job.source.column_stride + job.rows[term] * job.source.row_stride;
  }
  /// Loads a term's columns unless it is skipped, after asking for those of a later one.
  HWY_INLINE bool load_term(const RowRuns& job, Index term, Index last_of_all, Vector (&values)[Vectors]) const {
    const bool skipped = job.rows[term] == job.skipped;
    in_own_type(as_row<Row>(job.source.data), [&](const auto* source) RANVIER_INLINED {
      prefetch_strip(Strip<Vectors>{0}, source + offset_of_term(job, std::min(term + rows_ahead, last_of_all)));
      if (!skipped) load_vectors(source_part, source + offset_of_term(job, term), values);
    });
    return !skipped;
  }
  /// Stores the results, or if `accumulate` adds them to what is there.
  HWY_INLINE void finish(const RowRuns& job, Vector (&results)[Vectors], bool accumulate) const {
    in_own_type(as_row<Row>(job.target.data), [&](auto* target) RANVIER_INLINED {
      if (job.targets) {
        prefetch_strip(Strip<Vectors>{column},
                       target + target_offset(job, std::min(run + rows_ahead, job.runs.end - 1)));
      }
      target += target_offset(job, run) + column * job.target.column_stride;
      if (accumulate) {
        Vector old[Vectors];
        load_vectors(target_part, target, old);
        RANVIER_UNROLL
        for (int i = 0; i < Vectors; ++i) results[i] = hn::Add(results[i], old[i]);
      }
      if constexpr (Vectors == 1) {
        target_part.store(results[0], target);
      } else {
        store_vectors(results, target);
      }
    });
  }

  template <class T>
  HWY_INLINE static void load_vectors(const Part& part, const T* from, Vector (&values)[Vectors]) {
    if constexpr (Vectors == 1) {
      values[0] = part.load(from);
    } else {
      load_strip(Strip<Vectors>{0}, from, values);
    }
  }
};

template <bool OnlyWinners>
struct SumOfRun {
  static constexpr int most_vectors = OnlyWinners ? 4 : 8;

  template <class Row, int Vectors, class Part>
  HWY_INLINE static void run(const RowRuns& job, const RunColumns<Row, Vectors, Part>& at) {
    const Index end = first_term(job, at.run + 1);
    const Index last_of_all = first_term(job, job.runs.end) - 1;
    Vector sums[Vectors];
    // Sums of 2^k blocks, of falling k, which wait for another as large.
    Vector waiting[40][Vectors];
    int depth = 0;
    Index count = 0;
    for (Index block = 0, term = first_term(job, at.run);; ++block) {
      RANVIER_UNROLL
      for (Vector& sum : sums) sum = zero();
      for (const Index stop = std::min(end, term + terms_in_a_row); term < stop; ++term) {
        Vector values[Vectors];
        if (!at.load_term(job, term, last_of_all, values)) continue;
        ++count;
        const Vector weight = splat(job.weights ? job.weights[term] : 1);
        RANVIER_UNROLL
        for (int i = 0; i < Vectors; ++i) {
          Vector value = values[i];
          if constexpr (OnlyWinners) {
            const auto winners =
                hn::BitCast(label_lanes, at.source_part.load(job.winners + at.offset_of_term(job, term) + i * lanes));
            value = hn::IfThenElseZero(hn::RebindMask(floats, hn::Eq(winners, label_of(job, term))), value);
          }
          sums[i] = hn::MulAdd(weight, value, sums[i]);
        }
      }
      for (Index carry = block; depth > 0 && (carry % 2 == 1 || term == end); carry /= 2) {
        --depth;
        RANVIER_UNROLL
        for (int i = 0; i < Vectors; ++i) sums[i] = hn::Add(sums[i], waiting[depth][i]);
      }
      if (term == end) break;
      RANVIER_UNROLL
      for (int i = 0; i < Vectors; ++i) waiting[depth][i] = sums[i];
      ++depth;
    }

    const Vector scale = splat(job.mean && count > 0 ? 1 / static_cast<float>(count) : job.scale);
    RANVIER_UNROLL
    for (Vector& sum : sums) sum = hn::Mul(sum, scale);
    at.finish(job, sums, job.accumulate);
  }
};

struct LargestOfRun {
  static constexpr int most_vectors = 4;

  template <class Row, int Vectors, class Part>
  HWY_INLINE static void run(const RowRuns& job, const RunColumns<Row, Vectors, Part>& at) {
    const Index end = first_term(job, at.run + 1);
    const Index last_of_all = first_term(job, job.runs.end) - 1;
    Index term = first_term(job, at.run);
    while (term < end && job.rows[term] == job.skipped) ++term;
    Vector largest[Vectors];
    Vector winners[Vectors];
    RANVIER_UNROLL
    for (int i = 0; i < Vectors; ++i) {
      largest[i] = term < end ? splat(-std::numeric_limits<float>::infinity()) : zero();
      winners[i] = term < end ? hn::BitCast(floats, label_of(job, term)) : zero();
    }
    for (; term < end; ++term) {
      Vector values[Vectors];
      if (!at.load_term(job, term, last_of_all, values)) continue;
      const Vector label = hn::BitCast(floats, label_of(job, term));
      RANVIER_UNROLL
      for (int i = 0; i < Vectors; ++i) {
        const Vector value = values[i];
        const auto stays = hn::Or(hn::Le(value, largest[i]), hn::IsNaN(largest[i]));
        largest[i] = hn::IfThenElse(stays, largest[i], value);
        winners[i] = hn::IfThenElse(stays, winners[i], label);
      }
    }
    RANVIER_UNROLL
    for (int i = 0; i < Vectors; ++i) largest[i] = job.give_winners ? winners[i] : largest[i];
    at.finish(job, largest, false);
  }
};

/// A wide row is read in strips, each of which goes down a whole run before the next begins.
HWY_INLINE Index rows_to_look_ahead(const RowRuns& job) {
  constexpr Index widest_strip = 8 * line_floats;
  const Index terms = first_term(job, job.runs.end) - first_term(job, job.runs.begin);
  const bool long_runs = terms >= floats_ahead / widest_strip * job.runs.size();
  const Index columns = long_runs ? std::min(job.columns, widest_strip) : job.columns;
  const Index ahead = job.source.data.narrow() ? 2 * floats_ahead : floats_ahead;
  return std::min(ceil_div(ahead, std::max<Index>(columns, 1)), most_rows_ahead);
}

template <class Combine, class Row = AnyFloats>
void combine_rows(const RowRuns& given) {
  const RowRuns job = given;  // Vector stores may alias anything whose address is known outside.
  if (job.runs.empty()) return;
  const Index ahead = rows_to_look_ahead(job);
  const Index whole = job.source.column_stride == 1 && job.target.column_stride == 1 ? job.columns : 0;
  for (Index run = job.runs.begin; run < job.runs.end; ++run) {
    Index column = 0;
    if constexpr (Combine::most_vectors == 8 && (lanes >= 8 || std::is_pointer_v<Row>)) {
      for (; column + 8 * lanes <= whole; column += 8 * lanes)
        Combine::run(job, RunColumns<Row, 8, Whole>{run, column, ahead});
    }
    for (; column + 4 * lanes <= whole; column += 4 * lanes)
      Combine::run(job, RunColumns<Row, 4, Whole>{run, column, ahead});
    for (; column + 2 * lanes <= whole; column += 2 * lanes)
      Combine::run(job, RunColumns<Row, 2, Whole>{run, column, ahead});
    // Without masked loads, a Partial is little faster than SpacedLanes.
    for (; (lanes >= 8 || std::is_pointer_v<Row>) && column < whole; column += lanes) {
      const Partial part(std::min<Index>(whole - column, lanes));
      Combine::run(job, RunColumns<Row, 1, Partial>{run, column, ahead, part, part});
    }
    for (; column < job.columns; column += lanes) {
      Combine::run(job, RunColumns<Row, 1, SpacedLanes>{run,
                                                        column,
                                                        ahead,
                                                        {job.columns - column, job.source.column_stride},
                                                        {job.columns - column, job.target.column_stride}});
    }
  }
}

void sum_rows(const RowRuns& job) {
  if (job.winners) return combine_rows<SumOfRun<true>>(job);
  if (job.source.data.narrow() || job.target.data.narrow()) return combine_rows<SumOfRun<false>>(job);
  combine_rows<SumOfRun<false>, float*>(job);
}

template <class T>
float typed_dot(const T* a, Index a_stride, const T* b, Index b_stride, Index count) {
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

float dot(AnyFloats a, Index a_stride, AnyFloats b, Index b_stride, Index count) {
  float total = 0;
  with_type(a, [&]<class T>(T* typed) HWY_ATTR { total = typed_dot<T>(typed, a_stride, b.as<T>(), b_stride, count); });
  return total;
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

constexpr LookupKernels lookup_table{.sum_rows = sum_rows,
                                     .max_rows = combine_rows<LargestOfRun>,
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
