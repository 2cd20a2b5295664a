#include "cpu/plans/sparse/entries.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "cpu/kernels/lookup.hpp"
#include "cpu/kernels/transpose.hpp"

namespace ranvier::detail::cpu {
namespace {

/// A few microseconds of a pass over them.
constexpr Index entries_per_task = 16384;

void for_each_part(const ThreadPool& pool, Range all, Index parts, FunctionRef<void(Index part, Range some)> body) {
  pool.parallel_for(parts, [&](Index part, int /*worker*/) {
    const Range some = even_part(all.size(), parts, part);
    body(part, {all.begin + some.begin, all.begin + some.end});
  });
}

}  // namespace

const char* sparse_obstacle(const Problem& problem, const SparseProduct& product) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const bool fits = std::max(product.kept.size, product.summed.size) <= std::numeric_limits<std::int32_t>::max();
  return fits ? nullptr : "the sparse matrix has 2^31 rows or columns, or more";
}

EntryPlaces::EntryPlaces(const SparseAxis& axis, Specs inputs, bool expands, ScratchLayout& memory,
                         const Machine& machine)
    : machine_(machine),
      axis_(axis),
      wide_(inputs[axis.input].dtype == DType::i64),
      stride_(inputs[axis.input].strides[0]),
      entries_(inputs[sparse_values].shape[0]),
      in_place_(!axis.compressed && !wide_ && stride_ == 1),
      offsets_(memory.add<Index>(axis.compressed ? axis.size + 1 : 0)),
      indices_(memory.add<std::int32_t>(in_place_ || (axis.compressed && !expands) ? 0 : entries_)) {}

Range EntryPlaces::read_offsets(const Arguments& arguments, Range otherwise) const {
  if (!axis_.compressed) return otherwise;
  Index* offsets = offsets_.in(arguments);
  const auto read = [&](const auto* given) {
    Index previous = 0;
    for (Index i = 0; i <= axis_.size; ++i) {
      const Index offset = given[i * stride_];
      if (offset < previous || offset > entries_) axis_.check_offset(i, offset, previous, entries_);
      offsets[i] = previous = offset;
    }
  };
  wide_ ? read(arguments.input<std::int64_t>(axis_.input)) : read(arguments.input<std::int32_t>(axis_.input));
  return {offsets[0], offsets[axis_.size]};
}

template <class T>
void EntryPlaces::check_indices(const T* given, Range some, std::int32_t* copy) const {
  const auto size = static_cast<std::uint64_t>(axis_.size);
  for (Index e = some.begin, stride = stride_; e < some.end; ++e) {
    const Index index = given[e * stride];
    if (static_cast<std::uint64_t>(index) >= size) axis_.check_index(e, index);
    if (copy != nullptr) copy[e] = static_cast<std::int32_t>(index);
  }
}

void EntryPlaces::read_indices(const Arguments& arguments, Range used) const {
  std::int32_t* copy = in_place_ ? nullptr : indices_.in(arguments);
  const auto* narrow = arguments.input<std::int32_t>(axis_.input);
  for_each_part(machine_.pool, used, ceil_div(used.size(), entries_per_task), [&](Index /*part*/, Range some) {
    if (axis_.compressed) {
      const Index* starts = offsets(arguments);
      Index line = std::upper_bound(starts, starts + axis_.size, some.begin) - starts - 1;
      for (Index e = some.begin; e < some.end; e = starts[++line]) {
        std::fill(copy + e, copy + std::min(starts[line + 1], some.end), static_cast<std::int32_t>(line));
      }
    } else if (wide_) {
      check_indices(arguments.input<std::int64_t>(axis_.input), some, copy);
    } else if (!in_place_ ||
               !lookup_kernels(machine_.isa)
                    .within_32(narrow + some.begin, some.size(), static_cast<std::int32_t>(axis_.size - 1))) {
      check_indices(narrow, some, copy);
    }
  });
}

RowCompressor::RowCompressor(const SparseProduct& product, Specs inputs, const Machine& machine)
    : machine_(machine),
      rows_(product.kept.size),
      given_values_(inputs[sparse_values]),
      sorts_(!product.kept.compressed),
      copies_values_(given_values_.dtype != DType::f32 || given_values_.strides[0] != 1),
      // The counts take no more memory than the entries. A stable sort has one result, so threads may decide this.
      parts_(std::clamp<Index>(given_values_.shape[0] / std::max(rows_, entries_per_task), 1, machine.threads())),
      kept_(product.kept, inputs, false, memory_, machine),
      summed_(product.summed, inputs, true, memory_, machine) {
  const Index entries = given_values_.shape[0];
  if (copies_values_) values_ = memory_.add(entries);
  if (!sorts_) return;
  counts_ = memory_.add<Index>(rows_, static_cast<int>(parts_));
  starts_ = memory_.add<Index>(rows_ + 1);
  sorted_columns_ = memory_.add<std::int32_t>(entries);
  sorted_values_ = memory_.add(entries);
}

void RowCompressor::compress(const Arguments& arguments) const {
  const Range used = kept_.read_offsets(arguments, summed_.read_offsets(arguments, {0, given_values_.shape[0]}));
  if (sorts_) kept_.read_indices(arguments, used);
  summed_.read_indices(arguments, used);
  if (copies_values_) {
    const AnyMatrix from({arguments.inputs[sparse_values], given_values_.dtype}, 0, given_values_.strides[0]);
    for_each_part(machine_.pool, used, ceil_div(used.size(), entries_per_task), [&](Index /*part*/, Range some) {
      transpose_kernels(machine_.isa)
          .copy_matrix(from.from(0, some.begin), {values_.in(arguments) + some.begin, 0, 1}, 1, some.size());
    });
  }
  if (sorts_) sort(arguments, used);
}

void RowCompressor::sort(const Arguments& arguments, Range used) const {
  const std::int32_t* rows = kept_.indices(arguments);
  const auto counts_of = [&](Index part) { return counts_.in(arguments, static_cast<int>(part)); };
  for_each_part(machine_.pool, used, parts_, [&](Index part, Range some) {
    Index* counts = counts_of(part);
    std::fill_n(counts, rows_, 0);
    for (Index e = some.begin; e < some.end; ++e) ++counts[rows[e]];
  });
  Index* starts = starts_.in(arguments);
  Index total = 0;
  for (Index row = 0; row < rows_; ++row) {
    starts[row] = total;
    for (Index part = 0; part < parts_; ++part) total += std::exchange(counts_of(part)[row], total);
  }
  starts[rows_] = total;
  for_each_part(machine_.pool, used, parts_, [&](Index part, Range some) {
    Index* next = counts_of(part);
    const std::int32_t* columns = summed_.indices(arguments);
    const float* given = values(arguments);
    std::int32_t* sorted_columns = sorted_columns_.in(arguments);
    float* sorted_values = sorted_values_.in(arguments);
    for (Index e = some.begin; e < some.end; ++e) {
      const Index place = next[rows[e]]++;
      sorted_columns[place] = columns[e];
      sorted_values[place] = given[e];
    }
  });
}

CompressedRows RowCompressor::result(const Arguments& arguments) const {
  if (sorts_) return {starts_.in(arguments), sorted_columns_.in(arguments), sorted_values_.in(arguments)};
  return {kept_.offsets(arguments), summed_.indices(arguments), values(arguments)};
}

}  // namespace ranvier::detail::cpu
