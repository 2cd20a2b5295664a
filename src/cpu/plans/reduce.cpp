// A reduction over any axes, as folds of matrices that have one axis of results and one of terms.
//
// The results are cut into blocks. If those are too few to share out, the terms are also cut into slices, whose totals
// are merged in order afterwards. Both cuts depend on the problem alone, so the bits do not depend on the threads.
#include "cpu/plans/reduce.hpp"

#include <algorithm>
#include <numeric>
#include <string>

#include "base/element.hpp"
#include "cpu/kernels/read_ahead.hpp"
#include "cpu/plans/blocking.hpp"
#include "cpu/plans/reducer.hpp"
#include "cpu/plans/reduction_axes.hpp"

namespace ranvier::detail::cpu {
namespace {

/// The results in a block, whose totals take 8 KB of L1 for each word.
constexpr Index most_block_results = 1024;
/// The totals of a block.
struct BlockTotals {
  static constexpr Index pitch = most_block_results + FoldTotals::padding;
  alignas(cache_line_bytes) std::byte bytes[2 * pitch * FoldTotals::word_bytes];
  FoldTotals view() { return {bytes, pitch}; }
};

class ReducePlan final : public Plan, ReductionAxes {
 public:
  ReducePlan(const AxisReduction& reduction, const Problem& problem, const Machine& machine)
      : ReductionAxes(reduction, problem),
        pool_(machine.pool),
        transposes_(transpose_kernels(machine.isa)),
        dtype_(problem.inputs[0].dtype),
        element_bytes_(bytes_of(dtype_)),
        reads_bytes_(method != Method::tiles && dtype_ == DType::boolean && Reducer::counts_bytes(reduction.kind)),
        term_count_(terms.size * position_count(outer_terms)),
        reducer_(reduction, is_floating(dtype_) ? DType::f32 : dtype_, reads_bytes_, term_count_, machine.isa),
        output_dtype_(problem.outputs[0].dtype) {
    if (method != Method::tiles && (is_floating(dtype_) || dtype_ == DType::i64 || reads_bytes_)) {
      in_place_ = reducer_.fold().loops[dtype_];
    }
    const Index outer_count = position_count(outer_results);
    const Index wanted = streaming_tasks(outer_count * results.size * term_count_);

    streams_ = method == Method::rows && in_place_.streams && terms.size >= page_floats &&
               wanted * streaming_task_elements >= least_streamed;
    const bool side_by_side = streams_ && results.size >= read_streams;

    // A block makes about one task, unless its terms can be sliced without making it narrow.
    Index limit = most_block_results;
    if (wanted > 1 && method == Method::rows) {
      limit = ceil_div(streaming_task_elements, terms.size);
    } else if (wanted > 1 && term_count_ < 2 * least_slice) {
      limit = std::max(streaming_task_elements / term_count_, least_columns);
    }
    block_size_ = ceil_div(results.size, ceil_div(results.size, std::min(limit, most_block_results)));
    if (method != Method::rows) block_size_ = std::min(round_up(block_size_, widest_strip), results.size);
    if (side_by_side) block_size_ = read_streams;
    inner_blocks_ = ceil_div(results.size, block_size_);
    blocks_ = inner_blocks_ * outer_count;
    slices_ = std::max(Index{1}, std::min(std::min(wanted, enough_tasks) / blocks_, term_count_ / least_slice));
    tasks_ = slices_ > 1 ? blocks_ * slices_ : std::min(blocks_, wanted);
    if (slices_ == 1) return;
    partial_pitch_ = round_up(block_size_ + FoldTotals::padding, FoldTotals::padding);
    partials_ = scratch_.add<std::byte>(blocks_ * slices_ * partial_bytes());
  }

  void run(const Arguments& arguments) const override {
    pool_.parallel_for(tasks_, [&](Index task, int /*worker*/) {
      BlockTotals own;
      const Range units = even_part(blocks_ * slices_, tasks_, task);
      for (Index unit = units.begin; unit < units.end; ++unit) {
        // A thread's units are adjacent in memory if the slices of a row follow each other.
        const Index number = method == Method::rows ? unit / slices_ : unit % blocks_;
        const Index slice = method == Method::rows ? unit % slices_ : unit / blocks_;
        const Block block = block_at(number);
        const FoldTotals totals = slices_ == 1 ? own.view() : partial(arguments, number, slice);
        fold_terms(arguments.input<const std::byte>(0), block, even_part(term_count_, slices_, slice), totals);
        if (slices_ == 1) write(totals, block, arguments);
      }
    });
    if (slices_ > 1) merge_slices(arguments);
  }

  std::string kernel() const override {
    return !in_place_.rows && !streams_ ? "reduce_tiles" : method == Method::columns ? "reduce_columns" : "reduce_rows";
  }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  /// Slicing stops at four tasks for each of 64 cores, since every slice's totals are written and read once more.
  static constexpr Index enough_tasks = 256;
  /// For the same reason a slice has at least this many terms.
  static constexpr Index least_slice = 64;
  /// The results that kernels fold side by side, and the fewest whose rows still stream well.
  static constexpr Index widest_strip = 4 * line_floats;
  static constexpr Index least_columns = 256;
  /// Rows are read side by side if each has a page of its own, and if there are more than the 8 MB that may be cached.
  static constexpr Index least_streamed = Index{1} << 21;
  /// A matrix that kernels cannot read in place is copied in tiles of this size.
  static constexpr Index tile_elements = 2048;

  struct Block {
    Offsets offsets;
    Index size;
  };

  Block block_at(Index index) const {
    const Range range = block_of(results.size, block_size_, index % inner_blocks_);
    Offsets offsets = offsets_at(outer_results, index / inner_blocks_);
    advance(offsets, results, range.begin);
    return {offsets, range.size()};
  }

  Index partial_bytes() const { return reducer_.fold().words * partial_pitch_ * FoldTotals::word_bytes; }
  FoldTotals partial(const Arguments& arguments, Index block, Index slice) const {
    return {partials_.in(arguments) + (block * slices_ + slice) * partial_bytes(), partial_pitch_};
  }

  void fold_terms(const std::byte* data, const Block& block, Range range, FoldTotals totals) const {
    const FoldKernels& fold = reducer_.fold();
    fold.start(totals, block.size);
    if (range.empty()) return;
    data += block.offsets[input] * element_bytes_;
    // Every slice takes its result's very first term as the origin.
    float origins[most_block_results + FoldTotals::padding];
    if (reducer_.needs_origins()) {
      transposes_.copy_matrix({{data, dtype_}, 0, results.strides[input]}, {origins, 0, 1}, 1, block.size);
      std::fill_n(origins + block.size, FoldTotals::padding, 0.0F);
    }
    for (Index term = range.begin; term < range.end;) {
      const Index first = term % terms.size;
      Offsets offsets = offsets_at(outer_terms, term / terms.size);
      advance(offsets, terms, first);
      const TermMatrix matrix{.data = data + offsets[input] * element_bytes_,
                              .stride = (method == Method::rows ? results : terms).strides[input],
                              .results = block.size,
                              .terms = std::min(terms.size - first, range.end - term),
                              .origins = origins,
                              .first_place = offsets[third],
                              .place_step = terms.strides[third],
                              .parameter = reducer_.parameter()};
      if (method == Method::rows) {
        fold_rows(matrix, totals);
      } else if (in_place_.columns) {
        fold_columns(matrix, totals);
      } else {
        fold_tiles(matrix, totals);
      }
      term += matrix.terms;
    }
  }

  bool folds_values_alone() const { return !reducer_.needs_origins() && !reducer_.needs_places(); }

  const void* after(const void* data, Index elements) const {
    return static_cast<const std::byte*>(data) + elements * element_bytes_;
  }

  void fold_rows(TermMatrix matrix, FoldTotals totals) const {
    const Index line = cache_line_bytes / element_bytes_;
    TermMatrix lines = matrix;
    if (streams_ && results.size >= read_streams) {
      lines.terms -= matrix.terms % line;
      in_place_.streams(lines, totals);
    } else if (streams_ && matrix.terms >= read_streams * page_floats) {
      lines.terms -= matrix.terms % (read_streams * line);
      for (Index r = 0; r < matrix.results; ++r) fold_in_parts(lines, r, totals.from(r));
    } else {
      lines.terms = 0;
    }
    matrix.data = after(matrix.data, lines.terms);
    matrix.first_place += lines.terms * matrix.place_step;
    matrix.terms -= lines.terms;
    if (matrix.terms == 0) return;
    if (in_place_.rows) return in_place_.rows(matrix, totals);
    fold_tiles(matrix, totals);
  }

  /// Reads one long row as several.
  void fold_in_parts(const TermMatrix& matrix, Index row, FoldTotals total) const {
    const FoldKernels& fold = reducer_.fold();
    float origins[read_streams];
    std::fill_n(origins, read_streams, reducer_.needs_origins() ? matrix.origins[row] : 0);
    TermMatrix parts = matrix;
    parts.data = after(matrix.data, row * matrix.stride);
    parts.results = read_streams;
    parts.stride = parts.terms = matrix.terms / read_streams;
    parts.origins = origins;
    BlockTotals spread;
    fold.start(spread.view(), read_streams);
    in_place_.streams(parts, spread.view());
    for (Index i = 0; i < read_streams; ++i) {
      const FoldTotals part = spread.view().from(i);
      if (reducer_.needs_places()) *part.word<double>(1) += static_cast<double>(i * parts.terms * parts.place_step);
      fold.merge(total, part, 1);
    }
  }

  /// Short rows without gaps are read several at a time, as one row of whole vectors.
  void fold_columns(TermMatrix matrix, FoldTotals totals) const {
    const FoldKernels& fold = reducer_.fold();
    const Index columns = matrix.results;
    if (matrix.stride == columns && columns < widest_strip && folds_values_alone()) {
      TermMatrix wide = matrix;
      wide.stride = wide.results = round_up(widest_strip, std::lcm(columns, line_floats));
      wide.terms = matrix.terms * columns / wide.results;
      if (wide.terms >= least_slice / 2) {
        BlockTotals spread;
        fold.start(spread.view(), wide.results);
        in_place_.columns(wide, spread.view());
        for (Index i = 0; i < wide.results; i += columns) fold.merge(totals, spread.view().from(i), columns);
        matrix.data = after(matrix.data, wide.terms * wide.results);
        matrix.terms -= wide.terms * wide.results / columns;
      }
    }
    in_place_.columns(matrix, totals);
  }

  void fold_tiles(const TermMatrix& whole, FoldTotals totals) const {
    alignas(cache_line_bytes) std::byte buffer[tile_elements * FoldTotals::word_bytes];
    const Index result_stride = results.strides[input];
    const Index term_stride = terms.strides[input];
    const Index tile_terms = std::min(
        whole.terms, method == Method::rows ? tile_elements : std::max(short_row, tile_elements / whole.results));
    const Index tile_results = tile_elements / tile_terms;
    for (Index t = 0; t < whole.terms; t += tile_terms) {
      for (Index r = 0; r < whole.results; r += tile_results) {
        TermMatrix tile = whole;
        tile.data = buffer;
        tile.results = std::min(tile_results, whole.results - r);
        tile.terms = std::min(tile_terms, whole.terms - t);
        tile.origins += r;
        tile.first_place += t * whole.place_step;
        const std::byte* from =
            static_cast<const std::byte*>(whole.data) + (t * term_stride + r * result_stride) * element_bytes_;
        if (method != Method::rows && tile.results >= short_row) {
          tile.stride = tile.results;
          stage({from, term_stride, result_stride}, tile.terms, tile.results, buffer);
          reducer_.fold().loops.f32.columns(tile, totals.from(r));
        } else {
          tile.stride = tile.terms;
          stage({from, result_stride, term_stride}, tile.results, tile.terms, buffer);
          reducer_.fold().loops.f32.rows(tile, totals.from(r));
        }
      }
    }
  }

  /// Copies a matrix, whose strides count elements, into rows without gaps of f32 or i64.
  void stage(Strided<const std::byte> from, Index rows, Index columns, std::byte* to) const {
    if (is_floating(dtype_)) {
      return transposes_.copy_matrix({{from.data, dtype_}, from.row_stride, from.column_stride},
                                     {reinterpret_cast<float*>(to), columns, 1}, rows, columns);
    }
    for (Index r = 0; r < rows; ++r) {
      reducer_.kernels().widen(from.data + r * from.row_stride * element_bytes_, dtype_, from.column_stride,
                               reinterpret_cast<std::int64_t*>(to) + r * columns, columns);
    }
  }

  void merge_slices(const Arguments& arguments) const {
    // Cut by results, and not only by blocks, of which there may be just one.
    const Index parts = std::max(Index{1}, streaming_tasks(blocks_ * slices_ * block_size_) / blocks_);
    const Index tasks = std::min(blocks_ * parts, streaming_tasks(blocks_ * slices_ * block_size_));
    pool_.parallel_for(tasks, [&](Index task, int /*worker*/) {
      BlockTotals totals;
      const Range units = even_part(blocks_ * parts, tasks, task);
      for (Index unit = units.begin; unit < units.end; ++unit) {
        const Block whole = block_at(unit / parts);
        const Range range = even_part(whole.size, parts, unit % parts);
        reducer_.fold().start(totals.view(), range.size());
        for (Index slice = 0; slice < slices_; ++slice) {
          reducer_.fold().merge(totals.view(), partial(arguments, unit / parts, slice).from(range.begin), range.size());
        }
        Block part{whole.offsets, range.size()};
        advance(part.offsets, results, range.begin);
        write(totals.view(), part, arguments);
      }
    });
  }

  void write(FoldTotals totals, const Block& block, const Arguments& arguments) const {
    for (std::size_t i = 0; i < arguments.outputs.size(); ++i) {
      const Index offset = block.offsets[output + i];
      const Index stride = results.strides[output + i];
      if (is_narrow_float(output_dtype_)) {
        alignas(cache_line_bytes) float wide[most_block_results];
        reducer_.finish(totals, block.size, static_cast<int>(i), wide, 0, 1);
        transposes_.copy_matrix({wide, 0, 1}, {AnyFloats(arguments.outputs[i], output_dtype_) + offset, 0, stride}, 1,
                                block.size);
      } else {
        reducer_.finish(totals, block.size, static_cast<int>(i), arguments.outputs[i], offset, stride);
      }
    }
  }

  const ThreadPool& pool_;
  const TransposeKernels& transposes_;
  DType dtype_;
  Index element_bytes_;
  bool reads_bytes_;
  Index term_count_;
  Reducer reducer_;
  DType output_dtype_;
  /// The loops that can read the input where it lies.
  FoldLoops in_place_{};
  Index block_size_;
  /// The blocks along `results`, and in all.
  Index inner_blocks_;
  Index blocks_;
  Index slices_;
  Index tasks_;
  /// Whether long rows are read as several streams.
  bool streams_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<std::byte> partials_;
  Index partial_pitch_ = 0;
};

}  // namespace

Planned plan_reduction_of(const AxisReduction& reduction, const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<ReducePlan>(reduction, problem, machine);
}

Planned plan_reduction(const Problem& problem, const Machine& machine) {
  return plan_reduction_of(axis_reduction_of(problem.op, problem.inputs[0].rank()), problem, machine);
}

}  // namespace ranvier::detail::cpu
