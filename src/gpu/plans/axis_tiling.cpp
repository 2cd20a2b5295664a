#include "gpu/plans/axis_tiling.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/format.hpp"

namespace ranvier::detail::gpu {
namespace {

constexpr int most_result_runs = 3;
constexpr int most_term_runs = 2;
/// What a warp reads at once.
constexpr Index coalesced_threads = 32;
constexpr Index coalesced_bytes = 128;
/// With fewer batches a lane would mostly merge. With more, its running sum would drift by over six roundings.
constexpr Index least_lane_batches = 4;
constexpr Index most_lane_batches = 32;
/// For each compute unit: the work-groups that keep it busy, and as many as make the last wave's gaps negligible.
constexpr Index busy_groups_per_unit = 4;
constexpr Index ample_groups_per_unit = 16;

Index power_of_two_covering(Index count) { return static_cast<Index>(std::bit_ceil(static_cast<std::size_t>(count))); }
Index exponent_of_two(Index power) { return std::countr_zero(static_cast<std::size_t>(power)); }

Index broadcast_stride(const Operand& operand, Index axis) {
  return operand.size(static_cast<int>(axis)) == 1 ? 0 : operand.stride(static_cast<int>(axis));
}

}  // namespace

AxisTiling::AxisTiling(Recipe& recipe, unsigned term_axes, Operands inputs, Operands outputs)
    : recipe_(&recipe), term_axes_(term_axes), shape_((*inputs.begin())->shape()) {
  std::vector<Operand*> operands(inputs);
  operands.insert(operands.end(), outputs);
  std::erase_if(operands, [](const Operand* operand) { return !operand->defined(); });
  if (!find_runs(operands)) {
    for (Operand* operand : operands) {
      const Operand original = std::exchange(*operand, dense_like(*operand));
      if (std::ranges::count(inputs, operand) > 0) {
        recipe.copy(original, *operand);
      } else {
        replaced_.emplace_back(*operand, original);
      }
    }
    if (!find_runs(operands)) fail(ErrorCode::internal, "dense operands of shape {} cannot be tiled", shape_);
  }
  choose_batches();
  choose_lanes(bytes_of(operands[0]->dtype()));
  choose_pieces();
}

AxisTiling AxisTiling::merging(Recipe& recipe, unsigned term_axes, Operand partials, Operands outputs) {
  AxisTiling tiling(recipe, term_axes, {&partials}, outputs);
  if (!tiling.replaced_.empty()) fail(ErrorCode::internal, "partials of shape {} cannot be tiled", partials.shape());
  tiling.pieces_ = 1;
  tiling.piece_batches_ = tiling.batches_;
  return tiling;
}

void AxisTiling::finish() const {
  for (const auto& [temporary, output] : replaced_) recipe_->copy(temporary, output);
}

AxisTiling::Runs AxisTiling::runs_of(bool terms, std::span<Operand* const> operands) const {
  Runs runs;
  for (int place = order_.size() - 1; place >= 0; --place) {
    const auto axis = static_cast<int>(order_[place]);
    if (is_term(axis) != terms || shape_[axis] == 1) continue;
    if (shape_[axis] == 0) return {0, axis};
    // Sizes count as well as strides, so that records in an operand's shape have the same runs.
    const auto continues = [&](const Operand* operand) {
      const auto inner = static_cast<int>(runs.axes.back());
      return (operand->size(axis) == 1) == (operand->size(inner) == 1) &&
             broadcast_stride(*operand, axis) == broadcast_stride(*operand, inner) * runs.sizes.back();
    };
    if (!runs.sizes.empty() && std::ranges::all_of(operands, continues)) {
      runs.sizes[runs.sizes.size() - 1] *= shape_[axis];
    } else {
      runs.sizes.push_back(shape_[axis]);
      runs.axes.push_back(axis);
    }
  }
  return runs;
}

bool AxisTiling::find_runs(std::span<Operand* const> operands) {
  order_ = memory_order(operands[0]->spec);
  results_ = runs_of(false, operands);
  terms_ = runs_of(true, operands);
  return results_.sizes.size() <= most_result_runs && terms_.sizes.size() <= most_term_runs;
}

Operand AxisTiling::dense_like(const Operand& operand) const {
  Dims order;
  for (const bool terms : {false, true}) {
    for (int axis = 0; axis < shape_.size(); ++axis) {
      if (is_term(axis) == terms) order.push_back(axis);
    }
  }
  return recipe_->temporary(operand.dtype(), operand.count())
      .as_strided(operand.shape(), strides_in_order(operand.shape(), order));
}

/// Steps along the outer run leave the inner one whole for the lanes, unless that makes many batches short.
void AxisTiling::choose_batches() {
  const Index along_inner = ceil_div(terms_.size(0), batch) * terms_.size(1);
  const Index along_outer = ceil_div(terms_.size(1), batch) * terms_.size(0);
  stepped_ = terms_.sizes.size() == most_term_runs && along_outer <= along_inner + along_inner / 4 ? 1 : 0;
  batches_ = stepped_ == 1 ? along_outer : along_inner;
  step_ = std::max<Index>(ceil_div(terms_.size(stepped_), batch), 1);
}

void AxisTiling::choose_lanes(Index element_bytes) {
  Index inner_results = 1;
  for (int place = order_.size() - 1; place >= 0; --place) {
    const Index size = shape_[static_cast<int>(order_[place])];
    if (is_term(order_[place]) && size != 1) break;
    inner_results *= size;
  }
  spacing_ =
      std::min(power_of_two_covering(inner_results), std::max(coalesced_bytes / element_bytes, coalesced_threads));
  lanes_ = std::min(power_of_two_covering(batches_), most_threads / spacing_);
  // While results are plenty, fewer lanes have less to merge.
  const Index ample = ample_groups_per_unit * recipe_->target().facts.compute_units;
  while (lanes_ > 1 && lanes_ * spacing_ > coalesced_threads && batches_ < lanes_ * least_lane_batches &&
         result_groups(lanes_ / 2) >= ample) {
    lanes_ /= 2;
  }
}

void AxisTiling::choose_pieces() {
  const Index units = recipe_->target().facts.compute_units;
  const Index groups = result_groups(lanes_);
  const Index lane_batches = ceil_div(batches_, lanes_);
  if (groups == 0 || lane_batches == 0) return;
  Index pieces = ceil_div(lane_batches, most_lane_batches);
  if (groups * pieces < (pieces > 1 ? ample_groups_per_unit : busy_groups_per_unit) * units) {
    const Index filling = ceil_div(ample_groups_per_unit * units, groups);
    pieces = std::max(pieces, std::min(filling, lane_batches / least_lane_batches));
  }
  piece_batches_ = ceil_div(lane_batches, pieces) * lanes_;
  pieces_ = ceil_div(batches_, piece_batches_);
}

bool AxisTiling::varies(const Operand& operand) const {
  const auto moves = [&](Index axis) { return broadcast_stride(operand, axis) != 0; };
  return operand.defined() && std::ranges::any_of(terms_.axes, moves);
}

Operand AxisTiling::records_in_order(const Dims& shape, const Dims& order, Index floats) const {
  return recipe_->temporary(DType::f32, {element_count(shape), floats})
      .as_strided(shape, strides_in_order(shape, order));
}

Operand AxisTiling::records(const Dims& shape, Index floats) const { return records_in_order(shape, order_, floats); }

Operand AxisTiling::partials(Index floats) const {
  Dims shape = shape_;
  Dims order;
  for (const Index axis : order_) {
    if (!is_term(axis)) order.push_back(axis);
  }
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (!is_term(axis)) continue;
    order.push_back(axis);
    shape[axis] = order.size() == shape.size() ? pieces_ : 1;
  }
  return records_in_order(shape, order, floats);
}

/// Only the strides reach the kernel. The shape says no more than whether there is memory.
Operand AxisTiling::view(const Operand& operand) const {
  constexpr int rank = most_result_runs + most_term_runs + 1;
  Dims strides = Dims::filled(rank, 0);
  if (!operand.defined()) return {{DType::f32, Dims::filled(rank, 0), strides}};
  for (int run = 0; run < results_.axes.size(); ++run) strides[run] = broadcast_stride(operand, results_.axes[run]);
  for (int run = 0; run < terms_.axes.size(); ++run)
    strides[most_result_runs + run] = broadcast_stride(operand, terms_.axes[run]);
  strides[rank - 1] = strides[most_result_runs + stepped_] * step_;
  return operand.as_strided(Dims::filled(rank, operand.count() > 0 ? 1 : 0), strides);
}

Argument AxisTiling::untyped(const Operand& operand, bool written) const {
  Argument argument = written ? out(operand) : in(operand);
  argument.operand.spec.dtype = DType::u8;
  return argument;
}

void AxisTiling::launch(const Kernel& kernel, std::initializer_list<Argument> arguments) const {
  const Index length = terms_.size(stepped_);
  std::vector<Argument> all{
      Dims{results_.size(0), results_.size(1), element_count(results_.sizes), result_groups(lanes_),
           exponent_of_two(lanes_), exponent_of_two(spacing_)},
      Dims{batches_, piece_batches_, stepped_ == 0 ? step_ : terms_.size(0), stepped_, length / step_, length % step_}};
  all.insert(all.end(), arguments);
  recipe_->launch(kernel, {result_groups(lanes_) * pieces_}, all);
}

Operand placed_at_axes(const Operand& operand, unsigned axes, int rank) {
  Operand placed = operand;
  for (int axis = 0; axis < rank; ++axis) {
    if ((axes >> axis & 1U) == 0) placed = placed.unsqueeze(axis);
  }
  return placed;
}

}  // namespace ranvier::detail::gpu
