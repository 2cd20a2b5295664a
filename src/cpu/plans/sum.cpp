// A sum over any axes, as sums of matrices that have one axis of results and one of terms.
//
// The results are cut into blocks. If those are too few to share out, the terms are also cut into slices, whose totals
// are added in order afterwards. Both cuts depend on the problem alone, so the bits do not depend on the threads.
#include "cpu/kernels/sum.hpp"

#include <algorithm>
#include <ranvier/ops/reduce.hpp>

#include "cpu/plans/blocking.hpp"
#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {
namespace {

// The operands, in the order of an Axis's strides.
constexpr std::size_t input = 0;
constexpr std::size_t output = 1;

/// The results in a block, whose totals take 8 KB of L1.
constexpr Index most_results = 1024;
/// Slicing stops at four tasks for each of 64 cores, since every slice's totals are written and read once more.
constexpr Index enough_tasks = 256;
/// For the same reason a slice has at least this many terms.
constexpr Index least_slice = 64;
/// A row shorter than the widest vector is not worth summing across lanes.
constexpr Index short_row = 16;
/// With fewer elements than this, finding a matrix costs more than summing it.
constexpr Index tiny_matrix = 128;
/// A matrix that is contiguous along neither axis is copied in tiles of this size.
constexpr Index tile_elements = 4096;

/// The output with an axis of size 1 in place of each that is summed.
TensorSpec with_summed_axes(const Problem& problem) {
  const Sum& options = problem.options<Sum>();
  const TensorSpec& given = problem.outputs[0];
  if (options.keep_dims) return given;
  const int rank = problem.inputs[0].rank();
  const unsigned summed = options.axes.empty() ? ~0U : checked_axes(options.axes, rank);
  TensorSpec spec{given.dtype, Dims::filled(rank, 1), Dims::filled(rank, 0)};
  for (int axis = 0, kept = 0; axis < rank; ++axis) {
    if (summed >> axis & 1) continue;
    spec.shape[axis] = given.shape[kept];
    spec.strides[axis] = given.strides[kept++];
  }
  return spec;
}

class SumPlan final : public Plan {
 public:
  SumPlan(const Problem& problem, const Machine& machine)
      : pool_(machine.pool), kernels_(sum_kernels(machine.isa)), transposes_(transpose_kernels(machine.isa)) {
    choose_axes(problem);
    term_count_ = terms_.size * position_count(outer_terms_);
    const Index outer_count = position_count(outer_results_);
    const Index wanted = streaming_tasks(outer_count * results_.size * term_count_);

    // Where the terms are the inner axis, a block's rows together make about one task.
    const Index limit = method_ == Method::rows && wanted > 1
                            ? std::min(ceil_div(streaming_task_elements, terms_.size), most_results)
                            : most_results;
    block_size_ = ceil_div(results_.size, ceil_div(results_.size, limit));
    if (method_ != Method::rows) block_size_ = std::min(round_up(block_size_, short_row), results_.size);
    inner_blocks_ = ceil_div(results_.size, block_size_);
    blocks_ = inner_blocks_ * outer_count;
    slices_ = std::max(Index{1}, std::min(std::min(wanted, enough_tasks) / blocks_, term_count_ / least_slice));
    tasks_ = slices_ > 1 ? blocks_ * slices_ : std::min(blocks_, wanted);
    if (slices_ > 1) partials_ = scratch_.add<double>(blocks_ * slices_ * block_size_);
  }

  void run(const Arguments& arguments) const override {
    pool_.parallel_for(tasks_, [&](Index task, int /*worker*/) {
      alignas(cache_line_bytes) double totals[most_results];
      const Range units = even_part(blocks_ * slices_, tasks_, task);
      for (Index unit = units.begin; unit < units.end; ++unit) {
        const Block results = block(unit % blocks_);
        sum_terms(arguments.input(0), results, even_part(term_count_, slices_, unit / blocks_), totals);
        if (slices_ == 1) {
          write(totals, results, arguments.output());
        } else {
          std::copy_n(totals, results.size, partials_.in(arguments) + unit * block_size_);
        }
      }
    });
    if (slices_ > 1) add_slices(arguments);
  }

  std::string kernel() const override {
    return method_ == Method::columns ? "sum_columns" : method_ == Method::rows ? "sum_rows" : "sum_tiles";
  }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  /// Whether the results or the terms are contiguous, or neither to any useful length.
  enum class Method { columns, rows, tiles };

  struct Block {
    Offsets offsets;
    Index size;
  };

  void choose_axes(const Problem& problem) {
    const TensorSpec kept = with_summed_axes(problem);
    for (const Axis& axis : coalesce_axes(std::array{problem.inputs.data(), &kept})) {
      (axis.strides[output] == 0 ? outer_terms_ : outer_results_).push_back(axis);
    }
    const auto size_at = [](const Axes& axes, std::size_t i) { return axes.empty() ? 1 : axes[i].size; };
    std::size_t result_axis = 0;
    std::size_t term_axis = 0;
    if (size_at(outer_results_, 0) * size_at(outer_terms_, 0) < tiny_matrix) term_axis = longest_axis(outer_terms_);
    if (size_at(outer_results_, 0) * size_at(outer_terms_, term_axis) < tiny_matrix) {
      result_axis = longest_axis(outer_results_);
    }
    results_ = take_axis(outer_results_, result_axis);
    terms_ = take_axis(outer_terms_, term_axis);
    if (results_.strides[input] == 1 && results_.size > 1) {
      method_ = Method::columns;
    } else if (terms_.strides[input] == 1 && (terms_.size >= short_row || results_.size < short_row)) {
      method_ = Method::rows;
    }
  }

  Block block(Index index) const {
    const Range range = block_of(results_.size, block_size_, index % inner_blocks_);
    Offsets offsets = offsets_at(outer_results_, index / inner_blocks_);
    advance(offsets, results_, range.begin);
    return {offsets, range.size()};
  }

  void sum_terms(const float* data, const Block& results, Range terms, double* totals) const {
    std::fill_n(totals, results.size, 0.0);
    for (Index term = terms.begin; term < terms.end;) {
      const Index first = term % terms_.size;
      const Index count = std::min(terms_.size - first, terms.end - term);
      const float* x = data + results.offsets[input] + offsets_at(outer_terms_, term / terms_.size)[input] +
                       first * terms_.strides[input];
      switch (method_) {
        case Method::columns: kernels_.add_columns(x, terms_.strides[input], count, results.size, totals); break;
        case Method::rows: kernels_.add_rows(x, results_.strides[input], results.size, count, totals); break;
        case Method::tiles: add_tiles(x, results.size, count, totals); break;
      }
      term += count;
    }
  }

  void add_tiles(const float* x, Index results, Index terms, double* totals) const {
    alignas(cache_line_bytes) float tile[tile_elements];
    const Index result_stride = results_.strides[input];
    const Index term_stride = terms_.strides[input];
    const Index tile_terms = std::min(terms, std::max(short_row, tile_elements / results));
    const Index tile_results = tile_elements / tile_terms;
    for (Index t = 0; t < terms; t += tile_terms) {
      for (Index r = 0; r < results; r += tile_results) {
        const Index height = std::min(tile_terms, terms - t);
        const Index width = std::min(tile_results, results - r);
        const Strided<const float> from{x + t * term_stride + r * result_stride, term_stride, result_stride};
        if (width >= short_row) {
          transposes_.copy_matrix(from, {tile, width, 1}, height, width);
          kernels_.add_columns(tile, width, height, width, totals + r);
        } else {
          transposes_.copy_matrix(from, {tile, 1, height}, height, width);
          kernels_.add_rows(tile, height, width, height, totals + r);
        }
      }
    }
  }

  void add_slices(const Arguments& arguments) const {
    // Cut by results, and not only by blocks, of which there may be just one.
    const Index parts = std::max(Index{1}, streaming_tasks(blocks_ * slices_ * block_size_) / blocks_);
    const Index tasks = std::min(blocks_ * parts, streaming_tasks(blocks_ * slices_ * block_size_));
    pool_.parallel_for(tasks, [&](Index task, int /*worker*/) {
      const Range units = even_part(blocks_ * parts, tasks, task);
      for (Index unit = units.begin; unit < units.end; ++unit) {
        const Block whole = block(unit / parts);
        const Range range = even_part(whole.size, parts, unit % parts);
        double* totals = partials_.in(arguments) + unit / parts * block_size_ + range.begin;
        for (Index slice = 1; slice < slices_; ++slice) {
          const double* partial = totals + slice * blocks_ * block_size_;
          for (Index i = 0; i < range.size(); ++i) totals[i] += partial[i];
        }
        Block part{whole.offsets, range.size()};
        advance(part.offsets, results_, range.begin);
        write(totals, part, arguments.output());
      }
    });
  }

  void write(const double* totals, const Block& results, float* data) const {
    float* first = data + results.offsets[output];
    const Index stride = results_.strides[output];
    for (Index i = 0; i < results.size; ++i) first[i * stride] = static_cast<float>(totals[i]);
  }

  const ThreadPool& pool_;
  const SumKernels& kernels_;
  const TransposeKernels& transposes_;
  Axes outer_results_;
  Axes outer_terms_;
  Axis results_{};
  Axis terms_{};
  Method method_ = Method::tiles;
  Index term_count_;
  Index block_size_;
  /// The blocks along `results_`, and in all.
  Index inner_blocks_;
  Index blocks_;
  Index slices_;
  Index tasks_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<double> partials_;
};

}  // namespace

Planned plan_sum(const Problem& problem, const Machine& machine) {
  if (!all_f32(problem)) return "only f32 is supported";
  return std::make_unique<SumPlan>(problem, machine);
}

}  // namespace ranvier::detail::cpu
