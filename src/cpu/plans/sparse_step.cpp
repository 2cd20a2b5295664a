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

namespace ranvier::detail::cpu {
namespace {

/// The columns whose sum waits on the stack.
constexpr Index sparse_block_columns = StepKernel::most_row_columns;
/// Finding a row takes about as long as streaming this many floats.
constexpr Index sparse_row_cost = 128;
/// The start of a row is fetched this many entries early, which is as many misses as a core can have in flight. The
/// hardware takes over within a longer row.
constexpr Index sparse_lookahead = 4;
constexpr Index sparse_prefetch_bytes = 8 * cache_line_bytes;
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

[[gnu::always_inline]] inline void prefetch_row(AnyFloats row, Index columns) {
  const Index bytes = std::min(columns * row.element_bytes(), sparse_prefetch_bytes);
  for (Index at = 0; at < bytes; at += cache_line_bytes) __builtin_prefetch(row.as<std::byte>() + at);
}

class SparseStepPlan final : public Plan {
 public:
  SparseStepPlan(const Problem& problem, const Machine& machine)
      : machine_(machine),
        schedule_(problem),
        at_(schedule_.optimizer()),
        parameter_(problem.inputs[at_.parameter]),
        indices_(problem.inputs[at_.indices]),
        gradient_dtype_(problem.inputs[at_.rows].dtype),
        gradient_strides_(problem.inputs[at_.rows].strides),
        copies_(problem.inputs[at_.rounded].defined()),
        stochastic_(problem.inputs[at_.random_state].defined() && is_narrow_float(parameter_.dtype)),
        state_stride_(stochastic_ ? problem.inputs[at_.random_state].strides[0] : 0),
        count_(indices_.shape[0]),
        columns_(parameter_.shape[1]),
        staged_(gradient_strides_[1] != 1 && columns_ > 1),
        column_blocks_(ceil_div(columns_, sparse_block_columns)),
        lists_(scratch_.add<Index>(checked_multiply(4, count_))),
        gradient_(scratch_.add<std::byte>(staged_ ? count_ * columns_ * bytes_of(gradient_dtype_) : 0)) {
    const auto add_table = [&](std::size_t input) {
      const TensorSpec& spec = problem.inputs[input];
      types_[tables_.size()] = spec.dtype;
      tables_.push_back({input, spec.strides[0], spec.strides[1]});
      adjacent_ = adjacent_ && spec.strides[1] == 1;
    };
    add_table(at_.parameter);
    if (at_.has_square) add_table(at_.square);
    if (copies_) add_table(at_.rounded);
    parts_ = std::min(count_, streaming_tasks(count_ * (std::min(columns_, sparse_block_columns) + sparse_row_cost)));
  }

  void run(const Arguments& arguments) const override {
    StepFactors factors{};
    schedule_.fill({&factors, 1}, arguments, machine_);
    const IntegerView indices{arguments.inputs[at_.indices], indices_};
    check_row_indices(indices, parameter_.shape[0]);
    if (count_ == 0 || columns_ == 0) return;

    Index* lists = lists_.in(arguments);
    SparseEntries entries{lists, lists + count_};
    for (Index i = 0; i < count_; ++i) {
      entries.rows[i] = indices.at(i);
      entries.offsets[i] = i * (staged_ ? columns_ : gradient_strides_[0]);
    }
    entries = sorted_by_row(entries, {lists + 2 * count_, lists + 3 * count_}, count_, parameter_.shape[0]);
    const AnyFloats given(arguments.inputs[at_.rows], gradient_dtype_);
    const AnyFloats gradient = staged_ ? staged_gradient(arguments, given) : given;
    const auto run_task = [&](Index task, int /*worker*/) {
      apply(arguments, factors, entries, gradient, even_part(count_, parts_, task / column_blocks_),
            block_of(columns_, sparse_block_columns, task % column_blocks_));
    };
    machine_.pool.parallel_for(parts_ * column_blocks_, run_task, step_denormals);
  }

  std::string kernel() const override { return "sorted_rows"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  /// An input whose rows are written.
  struct Table {
    std::size_t input;
    Index row_stride;
    Index column_stride;
  };

  AnyFloats staged_gradient(const Arguments& arguments, AnyFloats given) const {
    const AnyFloats staged(gradient_.in(arguments), gradient_dtype_);
    machine_.pool.parallel_for(parts_, [&](Index part, int /*worker*/) {
      const Range rows = even_part(count_, parts_, part);
      const AnyFloats from = given + rows.begin * gradient_strides_[0];
      transpose_kernels(machine_.isa)
          .copy_matrix({from, gradient_strides_[0], gradient_strides_[1]},
                       {staged + rows.begin * columns_, columns_, 1}, rows.size(), columns_);
    });
    return staged;
  }

  /// Updates the rows whose first entry is in `part`.
  void apply(const Arguments& arguments, const StepFactors& factors, SparseEntries entries, AnyFloats gradient,
             Range part, Range columns) const {
    const OptimizerKernels& kernels = optimizer_kernels(machine_.isa);
    const StepKernel kernel(kernels.steps[static_cast<std::size_t>(schedule_.optimizer().rule)][at_.has_square ? 1 : 0],
                            factors, types_, copies_, stochastic_);
    RandomBits bits{.dtype = DType::bf16};
    if (stochastic_) bits.state = random_state_at(arguments.inputs[at_.random_state], state_stride_);
    AnyRows rows{.rows = 1, .columns = columns.size()};
    std::array<AnyFloats, 3> firsts;
    const std::size_t table_count = tables_.size();
    for (std::size_t i = 0; i < table_count; ++i) {
      firsts[i] = AnyFloats(arguments.inputs[tables_[i].input], types_[i]) + columns.begin * tables_[i].column_stride;
      rows.operands[i].column_stride = tables_[i].column_stride;
    }
    const auto row_of = [&](std::size_t i, Index entry) {
      return firsts[i] + entries.rows[entry] * tables_[i].row_stride;
    };
    gradient += columns.begin;
    alignas(cache_line_bytes) float total[sparse_block_columns];

    Index begin = part.begin;
    while (begin > 0 && begin < part.end && entries.rows[begin] == entries.rows[begin - 1]) ++begin;
    for (Index end = begin; begin < part.end; begin = end) {
      while (end < count_ && entries.rows[end] == entries.rows[begin]) ++end;
      const Index ahead = std::min(end + sparse_lookahead, count_) - 1;
      prefetch_row(gradient + entries.offsets[ahead], columns.size());
      for (std::size_t i = 0; i < table_count; ++i) {
        prefetch_row(row_of(i, ahead), columns.size());
        rows.operands[i].data = row_of(i, begin);
      }
      const bool repeated = end - begin > 1;
      if (repeated) kernels.sum_rows(gradient, entries.offsets + begin, end - begin, columns.size(), total);
      rows.operands[table_count] = {repeated ? total : gradient + entries.offsets[begin], 0, 1};
      bits.place = entries.rows[begin] * columns_ + columns.begin;
      if (adjacent_) {
        kernel.run_row(rows, bits, machine_.isa);
      } else {
        kernel.run(rows, bits, machine_.isa);
      }
    }
  }

  const Machine& machine_;
  StepSchedule schedule_;
  SparseStepInputs at_;
  TensorSpec parameter_;
  TensorSpec indices_;
  DType gradient_dtype_;
  Dims gradient_strides_;
  bool copies_;
  bool stochastic_;
  Index state_stride_;
  /// The parameter, its square and its rounded copy, where it has them, and their types.
  SmallVector<Table, 3> tables_;
  std::array<DType, 3> types_{};
  /// Whether all of them have adjacent columns.
  bool adjacent_ = true;
  Index count_;
  Index columns_;
  /// Whether the gradient is copied first, so that its columns are adjacent.
  bool staged_;
  Index column_blocks_;
  Index parts_ = 0;
  ScratchLayout scratch_;
  ScratchLayout::Piece<Index> lists_;
  ScratchLayout::Piece<std::byte> gradient_;
};

}  // namespace

Planned plan_sparse_step(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<SparseStepPlan>(problem, machine);
}

}  // namespace ranvier::detail::cpu
