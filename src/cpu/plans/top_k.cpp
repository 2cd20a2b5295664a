// The best few of each line. Lines that are very long, or too few to share out, are cut into slices, and the best of
// the slices' best are chosen afterwards, which gives the same results however they are cut.
#include "cpu/kernels/top_k.hpp"

#include <algorithm>
#include <cstdint>
#include <ranvier/ops/reduce.hpp>
#include <string>

#include "cpu/plans/axis_lines.hpp"
#include "cpu/plans/staging.hpp"

namespace ranvier::detail::cpu {
namespace {

class TopKPlan final : public Plan {
 public:
  /// The longest row that the kernel takes.
  static constexpr Index longest_row = Index{1} << 30;
  /// A slice has this many elements for each that is chosen from it, so that the second choice is short.
  static constexpr Index slice_per_result = 256;

  TopKPlan(const Problem& problem, const Machine& machine)
      : machine_(machine),
        options_(problem.options<TopK>()),
        dtype_(problem.inputs[0].dtype),
        lines_(problem, options_.axis) {
    const Index length = lines_.along.size;
    const bool apart = lines_.along.strides[0] != 1 && length > 1;
    staged_ = apart || is_narrow_float(dtype_);
    block_lines_ = std::min(lines_.across.size, std::max(apart ? line_floats : 1, block_floats / length));
    blocks_ = lines_.block_count(block_lines_);
    const Index most_slices =
        std::min(length / std::max(least_slice, slice_per_result * options_.k), longest_row / options_.k);
    const Index wanted_slices = std::max(ceil_div(machine.threads(), blocks_), ceil_div(length, longest_slice));
    slices_ = std::max(std::min(most_slices, wanted_slices), ceil_div(length, longest_row));
    row_ = ceil_div(length, slices_);
    tasks_ = TileTasks(blocks_ * slices_, block_lines_ * (row_ + floats_per_result * options_.k), machine);

    const Index room = std::max(row_, slices_ * options_.k) + line_floats;
    keys_ = scratch_.add<std::int32_t>(room, tasks_.slots());
    places_ = scratch_.add<std::int32_t>(room, tasks_.slots());
    pairs_ = scratch_.add<std::uint64_t>(room, tasks_.slots());
    if (staged_) rows_ = scratch_.add(block_lines_ * row_, tasks_.slots());
    if (slices_ == 1) return;
    finalists_ = scratch_.add(blocks_ * block_lines_ * slices_ * options_.k);
    finalist_places_ = scratch_.add<Index>(blocks_ * block_lines_ * slices_ * options_.k);
  }

  void run(const Arguments& arguments) const override {
    machine_.pool.parallel_for(tasks_.count(), [&](Index task, int worker) {
      const Range units = tasks_.tiles_of(task);
      for (Index unit = units.begin; unit < units.end; ++unit) {
        run_slice(unit / slices_, unit % slices_, arguments, tasks_.slot_of(task, worker));
      }
    });
    for (Index number = 0; slices_ > 1 && number < blocks_; ++number) {
      const AxisLines::Block block = lines_.block(block_lines_, number);
      for (Index line = 0; line < block.lines; ++line) {
        const Index first = first_finalist(number, line, 0);
        const float* row = finalists_.in(arguments) + first;
        const Index* places = finalist_places_.in(arguments) + first;
        write(row, select(row, slices_ * options_.k, arguments, 0), block, line, arguments,
              [&](Index chosen) { return places[chosen]; });
      }
    }
  }
  std::string kernel() const override { return staged_ ? "top_k_staged" : "top_k"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  /// Short lines are taken in blocks of about this size.
  static constexpr Index block_floats = 2048;
  /// A few microseconds of work.
  static constexpr Index least_slice = 16384;
  /// Scratch takes 16 bytes for each element of a slice, so this keeps it from growing with the line.
  static constexpr Index longest_slice = 1 << 20;
  /// Putting a result in its place takes about as long as passing over this many elements.
  static constexpr Index floats_per_result = 64;

  Index first_finalist(Index block, Index line, Index slice) const {
    return ((block * block_lines_ + line) * slices_ + slice) * options_.k;
  }

  const std::int32_t* select(const float* row, Index count, const Arguments& arguments, int slot) const {
    const TopKBuffers buffers{keys_.in(arguments, slot), places_.in(arguments, slot), pairs_.in(arguments, slot)};
    return top_k_kernels(machine_.isa).select(row, count, options_.k, options_.largest, buffers);
  }

  template <class PlaceOf>
  void write(const float* row, const std::int32_t* chosen, const AxisLines::Block& block, Index line,
             const Arguments& arguments, const PlaceOf& place_of) const {
    const AnyFloats values =
        AnyFloats(arguments.outputs[0], dtype_) + block.offsets[1] + line * lines_.across.strides[1];
    Index* indices = arguments.output<Index>(1) + block.offsets[2] + line * lines_.across.strides[2];
    const Offsets& steps = lines_.along.strides;
    const auto* narrow = (AnyFloats(arguments.inputs[0], dtype_) + block.offsets[0] + line * lines_.across.strides[0])
                             .as<const std::uint16_t>();
    for (Index i = 0; i < options_.k; ++i) {
      const Index place = place_of(chosen[i]);
      indices[i * steps[2]] = place;
      if (values.narrow()) {
        values.as<std::uint16_t>()[i * steps[1]] = narrow[place * steps[0]];
      } else {
        values.as()[i * steps[1]] = row[chosen[i]];
      }
    }
  }

  void run_slice(Index number, Index slice, const Arguments& arguments, int slot) const {
    const AxisLines::Block block = lines_.block(block_lines_, number);
    const Range range = even_part(lines_.along.size, slices_, slice);
    const Index step = lines_.along.strides[0];
    AnyMatrix rows{AnyFloats(arguments.inputs[0], dtype_) + block.offsets[0] + range.begin * step,
                   lines_.across.strides[0], step};
    if (staged_) {
      transpose_kernels(machine_.isa)
          .copy_matrix(rows, {rows_.in(arguments, slot), row_, 1}, block.lines, range.size());
      rows = {rows_.in(arguments, slot), row_, 1};
    }
    for (Index line = 0; line < block.lines; ++line) {
      const float* row = rows.from(line, 0).data.as();
      const std::int32_t* chosen = select(row, range.size(), arguments, slot);
      if (slices_ == 1) {
        write(row, chosen, block, line, arguments, [](Index place) { return place; });
        continue;
      }
      for (Index i = 0, first = first_finalist(number, line, slice); i < options_.k; ++i) {
        finalists_.in(arguments)[first + i] = row[chosen[i]];
        finalist_places_.in(arguments)[first + i] = range.begin + chosen[i];
      }
    }
  }

  const Machine& machine_;
  TopK options_;
  DType dtype_;
  AxisLines lines_;
  bool staged_;
  Index block_lines_;
  Index blocks_;
  Index slices_;
  /// The longest slice.
  Index row_;
  TileTasks tasks_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<std::int32_t> keys_;
  ScratchLayout::Piece<std::int32_t> places_;
  ScratchLayout::Piece<std::uint64_t> pairs_;
  ScratchLayout::Piece<float> rows_;
  ScratchLayout::Piece<float> finalists_;
  ScratchLayout::Piece<Index> finalist_places_;
};

}  // namespace

Planned plan_top_k(const Problem& problem, const Machine& machine) {
  const TensorSpec& input = problem.inputs[0];
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const TopK& options = problem.options<TopK>();
  const Index slices = ceil_div(input.shape[checked_axis(options.axis, input.rank())], TopKPlan::longest_row);
  if (slices > 1 && options.k > TopKPlan::longest_row / (2 * slices)) return "it sorts at most 2^30 elements";
  return std::make_unique<TopKPlan>(problem, machine);
}

}  // namespace ranvier::detail::cpu
