#include "cpu/plans/reducer.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace ranvier::detail::cpu {
namespace {

/// Where some results go.
struct ReducedRow {
  void* data;
  Index offset;
  Index stride;
  Index count;

  template <class T, class Value>
  void fill(const Value& value) const {
    T* first = static_cast<T*>(data) + offset;
    for (Index i = 0; i < count; ++i) first[i * stride] = static_cast<T>(value(i));
  }
};

/// Finishes the reductions whose results are of one type whatever the input's, and says whether this is one.
template <class Word>
bool finish_counts_and_places(ReduceKind kind, FoldTotals totals, Index terms, const ReducedRow& row) {
  const Word* counts = totals.word<Word>(0);
  const Word* places = totals.word<Word>(1);
  if (kind == ReduceKind::any || kind == ReduceKind::all) {
    const auto least = static_cast<Word>(kind == ReduceKind::any ? 1 : terms);
    row.fill<bool>([&](Index i) { return counts[i] >= least; });
  } else if (kind == ReduceKind::argmin || kind == ReduceKind::argmax) {
    row.fill<std::int64_t>([&](Index i) { return places[i]; });
  } else {
    return false;
  }
  return true;
}

void finish_integers(const std::int64_t* values, DType dtype, const ReducedRow& row) {
  const auto value = [&](Index i) { return values[i]; };
  switch (bits_of(dtype)) {
    case 8: return row.fill<std::uint8_t>(value);
    case 16: return row.fill<std::int16_t>(value);
    case 32: return row.fill<std::int32_t>(value);
    default: return row.fill<std::int64_t>(value);
  }
}

}  // namespace

Reducer::Reducer(const AxisReduction& reduction, DType dtype, bool as_bytes, Index terms, Isa isa)
    : kernels_(reduce_kernels(isa)),
      reduction_(reduction),
      dtype_(dtype),
      terms_(terms),
      fold_(dtype == DType::f32 ? &real_fold() : &integer_fold(as_bytes)) {}

const FoldKernels& Reducer::real_fold() const {
  const double order = reduction_.norm.order;
  switch (reduction_.kind) {
    case ReduceKind::sum:
    case ReduceKind::mean: return kernels_.sum;
    case ReduceKind::product: return kernels_.product;
    case ReduceKind::abs_max: return kernels_.absolute_extremes;
    case ReduceKind::norm:
      if (!reduction_.sums_powers()) return order == 0 ? kernels_.count : kernels_.absolute_extremes;
      return order == 1 ? kernels_.absolute_sum : order == 2 ? kernels_.square_sum : kernels_.power_sum;
    case ReduceKind::variance: return kernels_.moments;
    case ReduceKind::any:
    case ReduceKind::all: return kernels_.count;
    default: return needs_places() ? kernels_.place : kernels_.extremes;
  }
}

const FoldKernels& Reducer::integer_fold(bool as_bytes) const {
  if (as_bytes) return kernels_.boolean_count;
  switch (reduction_.kind) {
    case ReduceKind::sum: return kernels_.integer_sum;
    case ReduceKind::product: return kernels_.integer_product;
    case ReduceKind::any:
    case ReduceKind::all: return kernels_.integer_count;
    default: return needs_places() ? kernels_.integer_place : kernels_.integer_extremes;
  }
}

double Reducer::parameter() const {
  if (fold_ == &kernels_.power_sum) return reduction_.norm.order;
  return reduction_.kind == ReduceKind::argmin ? -1 : 1;
}

void Reducer::finish(FoldTotals totals, Index count, int number, void* output, Index offset, Index stride) const {
  const ReducedRow row{output, offset, stride, count};
  const ReduceKind kind = reduction_.kind;
  const bool largest_size = fold_ == &kernels_.absolute_extremes && reduction_.norm.order > 0;
  const int word = kind == ReduceKind::max || largest_size ? 1 : number;
  if (dtype_ != DType::f32) {
    if (finish_counts_and_places<std::int64_t>(kind, totals, terms_, row)) return;
    return finish_integers(totals.word<std::int64_t>(word), fold_->words == 2 ? dtype_ : DType::i64, row);
  }
  if (finish_counts_and_places<double>(kind, totals, terms_, row)) return;

  const double* values = totals.word<double>(word);
  const double share = 1 / static_cast<double>(terms_);
  if (kind == ReduceKind::variance) {
    const double* squares = totals.word<double>(1);
    const double weight = 1 / reduction_.degrees_of_freedom(terms_);
    row.fill<float>([&](Index i) { return std::max(squares[i] - values[i] * values[i] * share, 0.0) * weight; });
  } else if (kind == ReduceKind::norm) {
    row.fill<float>([&](Index i) { return reduction_.norm_of(std::max(values[i], 0.0)); });
  } else if (kind == ReduceKind::abs_max && terms_ == 0) {
    row.fill<float>([](Index) { return 0; });
  } else if (const double factor = kind == ReduceKind::mean ? share : 1; stride == 1) {
    kernels_.round(values, factor, static_cast<float*>(output) + offset, count);
  } else {
    row.fill<float>([&](Index i) { return values[i] * factor; });
  }
}

}  // namespace ranvier::detail::cpu
