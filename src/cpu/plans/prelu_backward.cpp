// One pass gives dx and the weight's gradient, which is summed in slices that depend on the shapes alone.
#include <algorithm>
#include <array>
#include <optional>

#include "cpu/kernels/arrays.hpp"
#include "cpu/kernels/prelu.hpp"
#include "cpu/plans/blocking.hpp"
#include "cpu/plans/planner.hpp"
#include "cpu/plans/store_mode.hpp"
#include "ops/pointwise.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Operands with other strides are gathered in tiles that fit in L1 together, and move whole cache lines on both sides.
constexpr Index gathered_elements = 2048;
constexpr Index gathered_columns = 64;

/// Slices have sums of their own, which should be few beside their terms.
Index slope_slices(Index tasks, Index terms_per_slope) {
  constexpr Index most = 64;
  constexpr Index always_worth_it = 8;
  constexpr Index terms_per_sum = 64;
  return std::min({tasks, terms_per_slope, std::clamp(terms_per_slope / terms_per_sum, always_worth_it, most)});
}

/// With the rank of `model`, and gapless in its order.
TensorSpec sums_like(const TensorSpec& model, const Dims& slopes) {
  Dims shape = Dims::filled(model.rank() - slopes.size(), 1);
  for (const Index size : slopes) shape.push_back(size);
  return spec_like(model, DType::f64, shape);
}

class PreluBackwardPlan final : public Plan {
 public:
  PreluBackwardPlan(const Problem& problem, const Machine& machine)
      : machine_(machine),
        dtype_(problem.outputs[0].dtype),
        weight_dtype_(problem.outputs[1].dtype),
        mode_(store_mode_for(problem.outputs[0], machine)) {
    const TensorSpec& dx = problem.outputs[0];
    const TensorSpec weight = aligned_prelu_weight(problem.inputs[2], dx.rank());
    const TensorSpec dw = aligned_prelu_weight(problem.outputs[1], dx.rank());
    const TensorSpec sums = sums_like(dx, weight.shape);
    slopes_ = element_count(weight.shape);
    totals_.emplace(std::array{&sums, &dw});
    slice_stride_ = round_up(slopes_, cache_line_bytes / Index{sizeof(double)});
    if (element_count(dx.shape) > 0) cut_elements(problem, sums, weight);
    sums_ = scratch_.add<double>(std::max<Index>(slices_, 1) * slice_stride_);
  }

  void run(const Arguments& arguments) const override {
    double* sums = sums_.in(arguments);
    const bool shared = parts_ > slices_;
    if (shared) std::fill_n(sums, slopes_, 0.0);
    machine_.pool.parallel_for(parts_, [&](Index part, int /*worker*/) {
      double* own = shared ? sums : sums + part * slice_stride_;
      if (!shared) std::fill_n(own, slopes_, 0.0);
      const Range tasks = even_part(elements_->tasks(), parts_, part);
      for (Index task = tasks.begin; task < tasks.end; ++task) {
        elements_->for_each_block(task, [&](const Blocking::Block& block) { run_block(block, arguments, own); });
      }
      if (mode_ == StoreMode::streamed) array_kernels(machine_.isa).finish_streaming();
    });
    machine_.pool.parallel_for(totals_->tasks(), [&](Index task, int /*worker*/) {
      totals_->for_each_block(
          task, [&](const Blocking::Block& block) { add_slices(block, sums, {arguments.outputs[1], weight_dtype_}); });
    });
  }

  std::string kernel() const override { return "prelu_backward"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  template <class T>
  static Strided<T> moved(Strided<T> place, Index r, Index c) {
    place.data += r * place.row_stride + c * place.column_stride;
    return place;
  }

  void cut_elements(const Problem& problem, const TensorSpec& sums, const TensorSpec& weight) {
    elements_.emplace(std::array{problem.outputs.data(), problem.inputs.data(), &problem.inputs[1], &weight, &sums});
    const Index terms_per_slope = elements_->elements() / slopes_;
    slices_ = slope_slices(elements_->tasks(), terms_per_slope);
    // If no slope is shared, tasks never meet, and one slice serves them all.
    parts_ = terms_per_slope == 1 ? elements_->tasks() : slices_;
  }

  void run_block(const Blocking::Block& block, const Arguments& arguments, double* own_sums) const {
    const Strided<double> sums = elements_->locate(block, 4, own_sums);
    AnyRows whole{.rows = block.rows, .columns = block.columns, .mode = mode_};
    std::array<bool, 4> gathered{};
    for (std::size_t i = 0; i < gathered.size(); ++i) {
      const AnyFloats data(i == 0 ? arguments.outputs[0] : arguments.inputs[i - 1], i == 3 ? weight_dtype_ : dtype_);
      whole.operands[i] = elements_->locate(block, i, data);
      gathered[i] = whole.operands[i].column_stride != (i == 3 && sums.column_stride == 0 ? 0 : 1);
    }
    const AnyMatrix& weight = whole.operands[3];
    const AnyFloats dx = whole.operands[0].data;
    if (gathered[0] || dx == whole.operands[1].data || dx == whole.operands[2].data) {
      whole.mode = std::min(mode_, StoreMode::prefetched);
    }
    const bool transposed = std::ranges::count(gathered, true) > 0;
    gathered[3] = gathered[3] || weight.data.narrow();
    const Index width = std::min(
        block.columns, transposed ? std::max(gathered_columns, gathered_elements / block.rows) : most_prelu_columns);
    // Only the slopes that differ are gathered.
    const Index slopes_along = sums.column_stride == 0 ? 1 : width;
    const Index per_row = transposed ? width : gathered[3] && weight.row_stride != 0 ? slopes_along : 0;
    const Index height = per_row > 0 ? gathered_elements / per_row : block.rows;

    const TransposeKernels& copies = transpose_kernels(machine_.isa);
    alignas(cache_line_bytes) float tiles[4][gathered_elements];
    for (Index r = 0; r < block.rows; r += height) {
      for (Index c = 0; c < block.columns; c += width) {
        const AnyRows place =
            whole.part({r, std::min(r + height, block.rows)}, {c, std::min(c + width, block.columns)});
        AnyRows tile = place;
        for (std::size_t i = 0; i < 3; ++i) {
          if (gathered[i]) tile.operands[i] = {{tiles[i], dtype_}, width, 1};
          if (gathered[i] && i > 0) copies.copy_matrix(place.operands[i], tile.operands[i], tile.rows, tile.columns);
        }
        if (gathered[3]) {
          tile.operands[3] = {tiles[3], weight.row_stride == 0 ? 0 : slopes_along, sums.column_stride == 0 ? 0 : 1};
          copies.copy_matrix(place.operands[3], tile.operands[3], weight.row_stride == 0 ? 1 : tile.rows,
                             std::min(slopes_along, tile.columns));
        }
        prelu_kernels(machine_.isa).backward(tile, moved(sums, r, c));
        if (gathered[0]) copies.copy_matrix(tile.operands[0], place.operands[0], tile.rows, tile.columns);
      }
    }
  }

  void add_slices(const Blocking::Block& block, const double* sums, AnyFloats grad_weight) const {
    const AnyMatrix to = totals_->locate(block, 1, grad_weight);
    const Strided<const double> from = totals_->locate(block, 0, sums);
    float totals[gathered_elements];
    for (Index r = 0; r < block.rows; ++r) {
      for (Index first = 0; first < block.columns; first += gathered_elements) {
        const Index count = std::min(gathered_elements, block.columns - first);
        for (Index c = 0; c < count; ++c) {
          double total = 0;
          for (Index slice = 0; slice < slices_; ++slice)
            total += moved(from, r, first + c).data[slice * slice_stride_];
          totals[c] = static_cast<float>(total);
        }
        transpose_kernels(machine_.isa).copy_matrix({totals, 0, 1}, to.from(r, first), 1, count);
      }
    }
  }

  const Machine& machine_;
  DType dtype_;
  DType weight_dtype_;
  StoreMode mode_;
  /// Over dx, dy, x, the weight and the sums; there is none if they are empty.
  std::optional<Blocking> elements_;
  /// Over the sums and the weight's gradient.
  std::optional<Blocking> totals_;
  Index slopes_;
  Index slices_ = 0;
  Index parts_ = 0;
  Index slice_stride_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<double> sums_;
};

}  // namespace

Planned plan_prelu_backward(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<PreluBackwardPlan>(problem, machine);
}

}  // namespace ranvier::detail::cpu
