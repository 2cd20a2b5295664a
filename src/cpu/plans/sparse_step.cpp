// Optimiser steps with a row-sparse gradient. Its entries are sorted by row, with those of one row kept in order. Each
// row is then summed and applied by one task, with the dense steps' kernels.
#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <numeric>
#include <utility>

#include "cpu/plans/blocking.hpp"
#include "cpu/plans/optimizer.hpp"
#include "cpu/plans/run_rows.hpp"

namespace ranvier::detail::cpu {
namespace {

/// The columns whose sum waits on the stack.
constexpr Index sparse_block_columns = 1024;
/// Finding a row takes about as long as streaming this many floats.
constexpr Index sparse_row_cost = 128;
/// The start of a row is fetched this many entries early, which is as many misses as a core can have in flight. The
/// hardware takes over within a longer row.
constexpr Index sparse_lookahead = 4;
constexpr Index sparse_prefetch_floats = 8 * line_floats;
/// The counts of a sort's digit fit in L1.
constexpr int most_digit_bits = 11;

/// For each entry of the gradient: the parameter's row, and where its own row starts.
struct SparseEntries {
  Index* rows;
  Index* offsets;
};

/// A stable radix sort by row, of which there are `row_count`. Returns whichever of the two lists holds the result.
SparseEntries sorted_by_row(SparseEntries entries, SparseEntries spare, Index count, Index row_count) {
  const auto bits_for = [](Index value) { return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value))); };
  const int bits = bits_for(row_count - 1);
  if (bits == 0 || count == 1) return entries;
  // Few entries are not worth many counts.
  const Index passes = ceil_div(bits, std::min(bits_for(count) + 1, most_digit_bits));
  const Index digit_bits = ceil_div(bits, passes);
  const Index digits = Index{1} << digit_bits;
  std::array<Index, 1U << most_digit_bits> places;
  for (Index shift = 0; shift < bits; shift += digit_bits) {
    const auto place_of = [&](Index i) -> Index& { return places[entries.rows[i] >> shift & (digits - 1)]; };
    std::fill_n(places.begin(), digits, 0);
    for (Index i = 0; i < count; ++i) ++place_of(i);
    std::exclusive_scan(places.begin(), places.begin() + digits, places.begin(), Index{0});
    for (Index i = 0; i < count; ++i) {
      const Index place = place_of(i)++;
      spare.rows[place] = entries.rows[i];
      spare.offsets[place] = entries.offsets[i];
    }
    std::swap(entries, spare);
  }
  return entries;
}

class SparseStepPlan final : public Plan {
 public:
  SparseStepPlan(const Problem& problem, const Machine& machine)
      : machine_(machine),
        schedule_(problem),
        first_(schedule_.optimizer().first_parameter()),
        parameter_(problem.inputs[first_]),
        indices_(problem.inputs[first_ + 1]),
        gradient_strides_(problem.inputs[first_ + 2].strides),
        has_square_(problem.inputs.size() > first_ + 3),
        square_strides_(problem.inputs.back().strides),
        count_(indices_.shape[0]),
        columns_(parameter_.shape[1]),
        staged_(gradient_strides_[1] != 1 && columns_ > 1),
        column_blocks_(ceil_div(columns_, sparse_block_columns)),
        lists_(scratch_.add<Index>(checked_multiply(4, count_))),
        gradient_(scratch_.add(staged_ ? count_ * columns_ : 0)) {
    parts_ = std::min(count_, streaming_tasks(count_ * (std::min(columns_, sparse_block_columns) + sparse_row_cost)));
  }

  void run(const Arguments& arguments) const override {
    const StepFactors factors = schedule_.factors(arguments, machine_);
    const IntegerView indices{arguments.inputs[first_ + 1], indices_};
    check_row_indices(indices, parameter_.shape[0]);
    if (count_ == 0 || columns_ == 0) return;

    Index* lists = lists_.in(arguments);
    SparseEntries entries{lists, lists + count_};
    for (Index i = 0; i < count_; ++i) {
      entries.rows[i] = indices.at(i);
      entries.offsets[i] = i * (staged_ ? columns_ : gradient_strides_[0]);
    }
    entries = sorted_by_row(entries, {lists + 2 * count_, lists + 3 * count_}, count_, parameter_.shape[0]);
    const float* gradient = staged_ ? staged_gradient(arguments) : arguments.input(first_ + 2);
    const auto run_task = [&](Index task, int /*worker*/) {
      apply(arguments, factors, entries, gradient, even_part(count_, parts_, task / column_blocks_),
            block_of(columns_, sparse_block_columns, task % column_blocks_));
    };
    machine_.pool.parallel_for(parts_ * column_blocks_, run_task, step_denormals);
  }

  std::string kernel() const override { return "sorted_rows"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  const float* staged_gradient(const Arguments& arguments) const {
    float* staged = gradient_.in(arguments);
    machine_.pool.parallel_for(parts_, [&](Index part, int /*worker*/) {
      const Range rows = even_part(count_, parts_, part);
      const float* from = arguments.input(first_ + 2) + rows.begin * gradient_strides_[0];
      transpose_kernels(machine_.isa)
          .copy_matrix({from, gradient_strides_[0], gradient_strides_[1]},
                       {staged + rows.begin * columns_, columns_, 1}, rows.size(), columns_);
    });
    return staged;
  }

  /// Updates the rows whose first entry is in `part`.
  void apply(const Arguments& arguments, const StepFactors& factors, SparseEntries entries, const float* gradient,
             Range part, Range columns) const {
    const OptimizerKernels& kernels = optimizer_kernels(machine_.isa);
    const TransposeKernels& transposes = transpose_kernels(machine_.isa);
    const RowKernel& kernel = kernels.steps[static_cast<std::size_t>(schedule_.optimizer().rule)][has_square_ ? 1 : 0];
    const auto row_of = [&](std::size_t input, const Dims& strides, Index entry) {
      return Strided<float>{arguments.input(input) + entries.rows[entry] * strides[0] + columns.begin * strides[1], 0,
                            strides[1]};
    };
    gradient += columns.begin;
    alignas(cache_line_bytes) float total[sparse_block_columns];
    AnyRows rows{.rows = 1, .columns = columns.size()};

    Index begin = part.begin;
    while (begin > 0 && begin < part.end && entries.rows[begin] == entries.rows[begin - 1]) ++begin;
    for (Index end = begin; begin < part.end; begin = end) {
      while (end < count_ && entries.rows[end] == entries.rows[begin]) ++end;
      const Index ahead = std::min(end + sparse_lookahead, count_) - 1;
      for (Index c = 0; c < std::min(columns.size(), sparse_prefetch_floats); c += line_floats) {
        __builtin_prefetch(gradient + entries.offsets[ahead] + c);
        __builtin_prefetch(row_of(first_, parameter_.strides, ahead).data + c * parameter_.strides[1]);
        if (has_square_) __builtin_prefetch(row_of(first_ + 3, square_strides_, ahead).data + c * square_strides_[1]);
      }
      const bool repeated = end - begin > 1;
      if (repeated) kernels.sum_rows(gradient, entries.offsets + begin, end - begin, columns.size(), total);
      rows.operands[0] = row_of(first_, parameter_.strides, begin);
      if (has_square_) rows.operands[1] = row_of(first_ + 3, square_strides_, begin);
      rows.operands[has_square_ ? 2 : 1] = {repeated ? total : const_cast<float*>(gradient) + entries.offsets[begin], 0,
                                            1};
      run_rows(kernel, &factors, rows, transposes);
    }
  }

  const Machine& machine_;
  StepSchedule schedule_;
  /// Where the parameter is among the inputs. The indices, the gradient's rows and any square follow it.
  std::size_t first_;
  TensorSpec parameter_;
  TensorSpec indices_;
  Dims gradient_strides_;
  bool has_square_;
  Dims square_strides_;
  Index count_;
  Index columns_;
  /// Whether the gradient is copied first, so that its columns are adjacent.
  bool staged_;
  Index column_blocks_;
  Index parts_ = 0;
  ScratchLayout scratch_;
  ScratchLayout::Piece<Index> lists_;
  ScratchLayout::Piece<float> gradient_;
};

}  // namespace

Planned plan_sparse_step(const Problem& problem, const Machine& machine) {
  if (problem.inputs.back().dtype != DType::f32) return "only f32 is supported";
  return std::make_unique<SparseStepPlan>(problem, machine);
}

}  // namespace ranvier::detail::cpu
