// Attention and its gradients, in tiles of scores that never leave a work-group. attention_tiles.cl has the layout.
#include "ops/attention.hpp"

#include <algorithm>

#include "gpu/plans/lengths.hpp"

namespace ranvier::detail::gpu {
namespace {

class TiledAttention {
 public:
  TiledAttention(Recipe& recipe, const Call& call, const Attention& options, const AttentionInputs& places)
      : recipe_(recipe),
        call_(call),
        query_(call.inputs[places.query]),
        key_(call.inputs[places.key]),
        value_(call.inputs[places.value]),
        scenes_(key_.size(0) * key_.size(1)),
        rows_(query_.size(1) / key_.size(1) * query_.size(2)) {
    const Index samples = query_.size(0);
    const Index queries = query_.size(2);
    const Index keys = key_.size(2);
    const Index share = query_.size(1) / key_.size(1);
    const Index reach = std::min(options.window.value_or(queries + keys), queries + keys);
    const Operand mask = call.inputs[places.mask].broadcast_to({samples, query_.size(1), queries, keys});
    const bool boolean = mask.dtype() == DType::boolean;
    scene_ = {
        Dims{key_.size(1), std::max<Index>(share, 1), share > 0 ? queries : 0, keys, key_.size(3), value_.size(3)},
        Dims{Index{options.causal}, std::max<Index>(reach, 1), Index{options.align_ends}},
        attention_scale(options, key_.size(3)),
        in(or_stand_in(boolean ? mask : Operand(), DType::boolean, {1, 1, 1, 1})),
        in(or_stand_in(boolean ? Operand() : mask, query_.dtype(), {1, 1, 1, 1})),
        in(checked_lengths(recipe, call.inputs[places.query_lengths], samples, queries,
                           "query_lengths[{}] is {}, but must be from 0 to {}")),
        in(checked_lengths(recipe, call.inputs[places.key_lengths], samples, keys,
                           "key_lengths[{}] is {}, but must be from 0 to {}")),
        in(query_),
        in(key_)};
  }

  void add_forward() const {
    const Operand& output = call_.outputs[0];
    const Operand& log_sum_exp = call_.outputs[1];
    const Index height = rows_ <= 2 * side ? 1 : span;
    const Index width = width_for(output.size(3));
    const Index column_blocks = std::max<Index>(ceil_div(output.size(3), width * side), 1);
    const Index row_blocks = ceil_div(rows_, height * side);
    const Index tiles = scenes_ * row_blocks * column_blocks;
    const Index slices = output.count() > 0 ? slices_for(tiles) : 1;
    const auto attend = [&](const Operand& sums, const Operand& statistics, const Operand& totals) {
      launch({"attention.cl", "attend"}, tiles * slices,
             {in(value_), out(sums), out(statistics), out(or_stand_in(totals, DType::f32, {1, 1, 1, 1})),
              Dims{column_blocks, slices, row_blocks}, fixed(height), fixed(width)});
    };
    if (slices == 1) return attend(output.unsqueeze(4), log_sum_exp.unsqueeze(3), {});

    const Dims& shape = output.shape();
    const Operand sums = recipe_.temporary(DType::f32, {shape[0], shape[1], shape[2], slices, shape[3]}).transpose();
    const Operand greatest = recipe_.temporary(DType::f32, {shape[0], shape[1], shape[2], slices});
    const Operand totals = recipe_.temporary(DType::f32, greatest.shape());
    attend(sums, greatest, totals);
    recipe_.launch({"attention.cl", "join_slices"}, Grid::covering(output.count()),
                   {in(sums), in(greatest), in(totals), out(output), out(log_sum_exp), shape, output.count(), slices});
  }

  void add_backward() const {
    const Operand summary = summarized_rows();
    const Operand& grad_output = call_.inputs[0];
    Index width = width_for(key_.size(3));
    Dims counts{ceil_div(key_.size(3), width * side), ceil_div(rows_, tile)};
    launch({"attention_backward.cl", "query_gradient"}, scenes_ * element_count(counts),
           {in(value_), in(grad_output), in(summary), out(call_.outputs[0]), counts, fixed(width)});
    const Index columns = std::max(key_.size(3), value_.size(3));
    width = width_for(columns);
    counts = {ceil_div(columns, width * side), ceil_div(key_.size(2), tile)};
    launch(
        {"attention_backward.cl", "key_value_gradients"}, scenes_ * element_count(counts),
        {in(value_), in(grad_output), in(summary), out(call_.outputs[1]), out(call_.outputs[2]), counts, fixed(width)});
  }

  void add_score_gradient() const {
    const Operand summary = summarized_rows();
    const Dims counts{ceil_div(key_.size(2), tile), ceil_div(rows_, tile)};
    launch({"attention_backward.cl", "score_gradient"}, scenes_ * element_count(counts),
           {in(value_), in(call_.inputs[0]), in(summary), out(call_.outputs[0]), counts});
  }

 private:
  // As in attention_tiles.cl.
  static constexpr Index side = 16;
  static constexpr Index span = 4;
  static constexpr Index tile = side * span;
  static constexpr Index most_width = 8;
  /// A tile of weights with its padding, and the rows that it is being applied to.
  static constexpr Index shared_floats = tile * (tile + 4) + side * most_width * side;

  /// With fewer work-groups, the keys are cut into slices, each long enough to repay the joining.
  static constexpr Index groups_per_unit = 4;
  static constexpr Index least_slice = 4 * tile;

  static Index width_for(Index columns) { return columns <= tile ? span : most_width; }

  Index slices_for(Index tiles) const {
    const Index wanted = recipe_.target().facts.compute_units * groups_per_unit / tiles;
    return std::max<Index>(std::min(wanted, key_.size(2) / least_slice), 1);
  }

  /// Every kernel takes the scene, the query and the key before its own arguments, and shared memory after them.
  void launch(const Kernel& kernel, Index groups, std::initializer_list<Argument> own) const {
    std::vector<Argument> arguments = scene_;
    arguments.insert(arguments.end(), own);
    arguments.push_back(shared(shared_floats));
    recipe_.launch(kernel, {groups, side * side}, arguments);
  }

  Operand summarized_rows() const {
    const Operand summary = recipe_.temporary(DType::f32, {query_.size(0), query_.size(1), query_.size(2), 3});
    const Index row_blocks = ceil_div(rows_, side);
    launch({"attention_backward.cl", "summarize_rows"}, scenes_ * row_blocks,
           {in(call_.inputs[0]), in(call_.inputs[attention_output_input]), in(call_.inputs[log_sum_exp_input]),
            out(summary), row_blocks, double{least_precise_log_sum_exp}});
    return summary;
  }

  Recipe& recipe_;
  const Call& call_;
  Operand query_;
  Operand key_;
  Operand value_;
  /// The groups of all samples, and the rows of queries that each has.
  Index scenes_;
  Index rows_;
  std::vector<Argument> scene_;
};

Declined plan_attention(Recipe& recipe, const Call& call) {
  TiledAttention(recipe, call, call.options<Attention>(), forward_attention_inputs).add_forward();
  return accepted;
}

Declined plan_attention_backward(Recipe& recipe, const Call& call) {
  TiledAttention(recipe, call, call.options<AttentionBackward>().forward, backward_attention_inputs).add_backward();
  return accepted;
}

Declined plan_attention_scores(Recipe& recipe, const Call& call) {
  const Attention& forward = call.options<AttentionBackwardScores>().forward;
  TiledAttention(recipe, call, forward, backward_attention_inputs).add_score_gradient();
  return accepted;
}

}  // namespace

std::span<const Planner> attention_planners() {
  static constexpr Planner planners[] = {{"attention", "tiles", plan_attention},
                                         {"attention_backward", "tiles", plan_attention_backward},
                                         {"attention_backward_scores", "tiles", plan_attention_scores}};
  return planners;
}

}  // namespace ranvier::detail::gpu
