// Running sums and products along an axis, in blocks of lines. What is said of sums holds for products too.
//
// If the blocks are too few to share out, long lines of floats are cut into slices, whose totals a first pass finds.
// That cut depends on the problem alone, so the bits do not depend on the threads. Products are never cut, since a
// slice's own may overflow where the line's is small or 0.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <ranvier/ops/reduce.hpp>
#include <string>

#include "base/element.hpp"
#include "cpu/kernels/arrays.hpp"
#include "cpu/kernels/reduce.hpp"
#include "cpu/kernels/scan.hpp"
#include "cpu/plans/axis_lines.hpp"
#include "cpu/plans/blocking.hpp"
#include "cpu/plans/planner.hpp"
#include "cpu/plans/store_mode.hpp"

namespace ranvier::detail::cpu {
namespace {

class CumulativePlan final : public Plan {
 public:
  CumulativePlan(const Problem& problem, const Machine& machine, const CumulativeSum& options, bool multiplies)
      : machine_(machine),
        options_(options),
        multiplies_(multiplies),
        kernels_(multiplies ? product_scan_kernels(machine.isa) : sum_scan_kernels(machine.isa)),
        dtype_(problem.inputs[0].dtype),
        streams_(is_worth_streaming(problem.outputs[0], machine)),
        lines_(problem, options_.axis),
        along_(lines_.along) {
    if (options_.reverse) {
      advance(start_, along_, along_.size - 1);
      for (Index& stride : along_.strides) stride = -stride;
    }
    // An exclusive sum is 0, followed by the inclusive sums of all terms but the last.
    if (options_.exclusive) {
      start_[1] += along_.strides[1];
      --along_.size;
    }
    const Axis& across = lines_.across;
    const bool long_enough = along_.size >= line_floats || across.size < line_floats;
    if (long_enough && std::abs(along_.strides[0]) == 1 && along_.strides[0] == along_.strides[1]) {
      method_ = Method::rows;
    } else if (across.strides[0] == 1 && across.strides[1] == 1) {
      method_ = Method::columns;
    }
    const Index length = lines_.along.size;
    const Index least = method_ == Method::rows ? 1 : method_ == Method::columns ? least_columns : tile_side;
    const Index most = std::clamp(streaming_task_elements / length, least, most_lines);
    block_lines_ = ceil_div(across.size, ceil_div(across.size, most));
    if (method_ != Method::rows) block_lines_ = std::min(round_up(block_lines_, line_floats), across.size);
    blocks_ = lines_.block_count(block_lines_);
    const Index wanted = streaming_tasks(blocks_ * block_lines_ * length);
    if (!multiplies && is_floating(dtype_) && blocks_ < enough_blocks && block_lines_ < least_columns) {
      slices_ = std::clamp<Index>(wanted / blocks_ / 2, 1, most_slices);
    }
    tasks_ = std::min(blocks_ * slices_, wanted);
    if (slices_ > 1) totals_ = scratch_.add<double>(block_lines_, static_cast<int>(blocks_ * slices_));
  }

  void run(const Arguments& arguments) const override {
    if (slices_ > 1) find_totals(arguments);
    machine_.pool.parallel_for(tasks_, [&](Index task, int /*worker*/) {
      const Range units = even_part(blocks_ * slices_, tasks_, task);
      for (Index unit = units.begin; unit < units.end; ++unit) {
        const Slice slice = slice_at(unit);
        if (options_.exclusive && unit % slices_ == 0) write_identities(slice, arguments);
        if (!is_floating(dtype_)) {
          multiplies_ ? scan_integers(slice, arguments, std::multiplies())
                      : scan_integers(slice, arguments, std::plus());
          continue;
        }
        alignas(cache_line_bytes) double totals[most_lines];
        std::fill_n(totals, slice.lines, identity());
        if (unit % slices_ > 0) std::copy_n(total_of(unit - 1, arguments), slice.lines, totals);
        scan_floats(slice, arguments.input(0), arguments.output(), totals);
      }
    });
  }
  std::string kernel() const override {
    return method_ == Method::rows ? "scan_rows" : method_ == Method::columns ? "scan_columns" : "scan_tiles";
  }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  /// Whether the terms of a line or the lines are adjacent in both tensors, or neither.
  enum class Method { rows, columns, tiles };

  /// Their totals take 8 KB of L1.
  static constexpr Index most_lines = 1024;
  /// The fewest adjacent lines whose rows still stream well.
  static constexpr Index least_columns = 256;
  /// A tile is 16 KB.
  static constexpr Index tile_side = 64;
  static constexpr Index tile_floats = tile_side * tile_side;
  /// Slices read the input twice, which pays only where most cores would otherwise be idle.
  static constexpr Index enough_blocks = 4;
  static constexpr Index most_slices = 64;

  struct Slice {
    Offsets offsets;
    Index lines;
    Index length;
  };

  int identity() const { return multiplies_ ? 1 : 0; }

  Slice slice_at(Index unit) const {
    const AxisLines::Block block = lines_.block(block_lines_, unit / slices_);
    const Range range = even_part(along_.size, slices_, unit % slices_);
    Offsets offsets{block.offsets[0] + start_[0], block.offsets[1] + start_[1]};
    advance(offsets, along_, range.begin);
    return {offsets, block.lines, range.size()};
  }
  double* total_of(Index unit, const Arguments& arguments) const {
    return totals_.in(arguments, static_cast<int>(unit));
  }

  /// Gives each slice the sums up to its end.
  void find_totals(const Arguments& arguments) const {
    machine_.pool.parallel_for(blocks_ * slices_, [&](Index unit, int /*worker*/) {
      std::fill_n(total_of(unit, arguments), block_lines_, 0.0);
      scan_floats(slice_at(unit), arguments.input(0), nullptr, total_of(unit, arguments));
    });
    for (Index unit = 0; unit < blocks_ * slices_; ++unit) {
      for (Index i = 0; unit % slices_ > 0 && i < block_lines_; ++i) {
        total_of(unit, arguments)[i] += total_of(unit - 1, arguments)[i];
      }
    }
  }

  void write_identities(const Slice& slice, const Arguments& arguments) const {
    const DType dtype = is_floating(dtype_) ? dtype_ : DType::i64;
    const Index bytes = bytes_of(dtype);
    alignas(std::int64_t) std::byte element[sizeof(std::int64_t)];
    store_element(element, dtype, 0, identity());
    for (Index line = 0; line < slice.lines; ++line) {
      const Index offset = slice.offsets[1] - along_.strides[1] + line * lines_.across.strides[1];
      std::copy_n(element, bytes, arguments.output<std::byte>() + offset * bytes);
    }
  }

  void scan_floats(const Slice& slice, const void* input, void* output, double* totals) const {
    const Offsets& across = lines_.across.strides;
    const Offsets& along = along_.strides;
    const AnyFloats from = AnyFloats(input, dtype_) + slice.offsets[0];
    const AnyFloats to = output ? AnyFloats(output, dtype_) + slice.offsets[1] : AnyFloats();
    const StoreMode mode = streams_ && output && output != input ? StoreMode::streamed : StoreMode::plain;
    if (method_ == Method::rows) {
      if (from.narrow()) return scan_narrow_rows(slice, from, to, totals, mode);
      return rows_kernel()({from.as(), to.as(), across[0], across[1], slice.lines, slice.length, totals, mode});
    }
    if (method_ == Method::columns && !from.narrow()) {
      return kernels_.columns({from.as(), to.as(), along[0], along[1], slice.lines, slice.length, totals, mode});
    }

    const TransposeKernels& transposes = transpose_kernels(machine_.isa);
    alignas(cache_line_bytes) float tile[tile_floats];
    const Index height = tile_floats / slice.lines;
    for (Index first = 0; first < slice.length; first += height) {
      const Index count = std::min(height, slice.length - first);
      transposes.copy_matrix({from + first * along[0], along[0], across[0]}, {tile, slice.lines, 1}, count,
                             slice.lines);
      kernels_.columns({tile, tile, slice.lines, slice.lines, slice.lines, count, totals});
      if (!to) continue;
      transposes.copy_matrix({tile, slice.lines, 1}, {to + first * along[1], along[1], across[1]}, count, slice.lines);
    }
  }

  decltype(ScanKernels::rows) rows_kernel() const {
    return along_.strides[0] == 1 ? kernels_.rows : kernels_.falling_rows;
  }

  /// Tiles keep the order of memory, whichever way the sums run.
  void scan_narrow_rows(const Slice& slice, AnyFloats from, AnyFloats to, double* totals, StoreMode mode) const {
    const TransposeKernels& transposes = transpose_kernels(machine_.isa);
    const Offsets& across = lines_.across.strides;
    const Index step = along_.strides[0];
    if (const auto in_place = kernels_.narrow_row; in_place && to && step > 0) {
      for (Index i = 0; i < slice.lines; ++i) {
        in_place(from + i * across[0], to + i * across[1], slice.length, totals[i], mode);
      }
      if (mode == StoreMode::streamed) array_kernels(machine_.isa).finish_streaming();
      return;
    }
    alignas(cache_line_bytes) float tile[tile_floats];
    const Index height = tile_floats / std::clamp<Index>(slice.length, 1, tile_floats);
    for (Index line = 0; line < slice.lines; line += height) {
      const Index lines = std::min(height, slice.lines - line);
      for (Index first = 0; first < slice.length; first += tile_floats) {
        const Index count = std::min(tile_floats, slice.length - first);
        const Index start = step > 0 ? 0 : count - 1;
        const Index lowest = first * step - start;
        transposes.copy_matrix({from + line * across[0] + lowest, across[0], 1}, {tile, count, 1}, lines, count);
        rows_kernel()({tile + start, tile + start, count, count, lines, count, totals + line});
        if (to) transposes.copy_matrix({tile, count, 1}, {to + line * across[1] + lowest, across[1], 1}, lines, count);
      }
    }
  }

  /// Sums are unsigned, so that they wrap around.
  template <class Combine>
  void scan_integers(const Slice& slice, const Arguments& arguments, Combine combine) const {
    const auto widen = reduce_kernels(machine_.isa).widen;
    const Index bytes = bytes_of(dtype_);
    const Offsets across = lines_.across.strides;
    const Offsets along = along_.strides;
    const std::byte* from = arguments.input<const std::byte>(0) + slice.offsets[0] * bytes;
    std::uint64_t* to = arguments.output<std::uint64_t>() + slice.offsets[1];
    std::int64_t terms[most_lines];
    if (std::abs(along[1]) > std::abs(across[1]) && slice.lines >= line_floats) {
      std::uint64_t totals[most_lines];
      std::fill_n(totals, slice.lines, identity());
      for (Index i = 0, lines = slice.lines; i < slice.length; ++i) {
        widen(from + i * along[0] * bytes, dtype_, across[0], terms, lines);
        for (Index line = 0; line < lines; ++line) {
          to[i * along[1] + line * across[1]] = totals[line] = combine(totals[line], terms[line]);
        }
      }
      return;
    }
    for (Index line = 0; line < slice.lines; ++line) {
      std::uint64_t total = identity();
      for (Index first = 0; first < slice.length; first += most_lines) {
        const Index count = std::min(most_lines, slice.length - first);
        widen(from + (line * across[0] + first * along[0]) * bytes, dtype_, along[0], terms, count);
        for (Index i = 0; i < count; ++i) {
          to[line * across[1] + (first + i) * along[1]] = total = combine(total, terms[i]);
        }
      }
    }
  }

  const Machine& machine_;
  CumulativeSum options_;
  bool multiplies_;
  const ScanKernels& kernels_;
  DType dtype_;
  bool streams_;
  AxisLines lines_;
  /// The terms in the order of the sum, and where the first term and its sum are.
  Axis along_;
  Offsets start_{};
  Method method_ = Method::tiles;
  Index block_lines_;
  Index blocks_;
  Index slices_ = 1;
  Index tasks_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<double> totals_;
};

}  // namespace

Planned plan_cumulative_sum(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<CumulativePlan>(problem, machine, problem.options<CumulativeSum>(), false);
}

Planned plan_cumulative_product(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const auto& options = problem.options<CumulativeProduct>();
  return std::make_unique<CumulativePlan>(problem, machine,
                                          CumulativeSum{options.axis, options.exclusive, options.reverse}, true);
}

}  // namespace ranvier::detail::cpu
