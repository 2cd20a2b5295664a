// Attention, with a softmax that meets the keys a block at a time.
//
// A task takes a few blocks of queries through their keys. If blocks are too few for many cores, as when decoding,
// their keys are cut into slices whose results are merged. Blocks with too few queries to fill a vector give each query
// a row of their tiles instead of a column.
#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <span>
#include <string>

#include "base/small_vector.hpp"
#include "cpu/plans/attention/layout.hpp"
#include "cpu/plans/grid.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Blocks in a task, which share each fetch of keys and values that L2 cannot hold, and each widening of them.
constexpr Index most_bundled_blocks = 4;
/// Keys are sliced while there are fewer tasks than this. It is fixed, since the cut orders the sums.
constexpr Index attention_tasks_wanted = 64;
/// A slice has this many keys, and so many for each query, to repay its start and its merging.
constexpr Index least_slice_keys = 2 * block_keys;
constexpr Index least_slice_keys_per_query = 16;
constexpr float unseen_score = -std::numeric_limits<float>::infinity();

/// Dot products take about a third longer for each query, but leave no lanes empty.
bool queries_take_rows(const AttentionLayout& layout) {
  return 4 * layout.most_queries() <= 3 * Index{tile_kernels(layout.machine.isa).lanes};
}

class AttentionForward final : public Plan {
 public:
  AttentionForward(const Problem& problem, const Machine& machine)
      : layout_(problem, problem.options<Attention>(), forward_attention_inputs, machine),
        output_(problem.outputs[0]),
        log_sum_exp_(problem.outputs[1]),
        in_rows_(queries_take_rows(layout_)),
        slice_keys_(std::max(least_slice_keys, least_slice_keys_per_query * layout_.most_queries())) {
    const TokenTensor& key = layout_.key;
    const TokenTensor& value = layout_.value;
    const Index blocks = layout_.units() * layout_.blocks();
    most_slices_ = std::clamp<Index>(layout_.keys / slice_keys_, 1, ceil_div(attention_tasks_wanted, blocks));
    const bool beyond_l2 = layout_.keys * (key.width + value.width) * Index{sizeof(float)} > machine.l2_bytes / 2;
    const Index tasks_per_thread = key.narrow() ? 4 : 8;
    const Index together =
        (beyond_l2 || key.narrow()) && most_slices_ == 1
            ? std::clamp<Index>(blocks / (tasks_per_thread * machine.threads()), 1, most_bundled_blocks)
            : 1;
    bundles_ = ceil_div(layout_.blocks(), together);

    const int workers = worth_sharing(layout_.cycles(layout_.keys)) ? machine.threads() : 1;
    query_floats_ = tile_floats(key.width);
    state_floats_ = tile_floats(value.width) + 3 * layout_.column_pitch();
    queries_ = scratch_.add(together * query_floats_, workers);
    states_ = scratch_.add(together * state_floats_, workers);
    if (most_slices_ > 1) slice_states_ = scratch_.add(blocks * most_slices_ * state_floats_);
    scores_ = scratch_.add(tile_floats(block_keys), workers);
    mask_ = scratch_.add(layout_.mask_scratch_floats(), workers);
    stages_values_ =
        value.stride != 1 ||
        (!value.narrow() && (value.token_stride == 0 || value.width % tile_kernels(machine.isa).lanes != 0));
    if (!in_rows_) {
      widened_keys_ = scratch_.add(layout_.widened_floats(key, block_keys), workers);
      widened_values_ = scratch_.add(layout_.widened_floats(value, block_keys), workers);
    }
    if (in_rows_ && (key.stride != 1 || stages_values_)) {
      staged_ = scratch_.add(block_keys * round_up(std::max(key.width, value.width), line_floats), workers);
    }
  }

  void run(const Arguments& arguments) const override {
    // A cache may be far longer than what it holds, so the cut follows the lengths.
    const Index seen = layout_.check_lengths(arguments);
    const Index slices = std::clamp<Index>(seen / slice_keys_, 1, most_slices_);
    run_tasks(layout_.machine, layout_.units() * bundles_ * slices, worth_sharing(layout_.cycles(seen)),
              [&](Index task, int worker) { run_task(arguments, task, slices, worker); });
    if (slices == 1) return;
    const Index blocks = layout_.units() * layout_.blocks();
    run_tasks(layout_.machine, blocks,
              worth_sharing(fetch_cycles * static_cast<double>(blocks * slices * state_floats_)),
              [&](Index task, int /*worker*/) { merge(arguments, task, slices); });
  }
  std::string kernel() const override { return in_rows_ ? "few queries" : "tiles"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  /// What a block has made of some keys: the sums of their weighted values, not yet divided by the total weight.
  struct State {
    ScratchTile sums;
    RunningSoftmax softmax;
  };
  struct Progress {
    QueryBlock block;
    Range keys;
    ScratchTile queries;
    State state;
    bool started;
  };

  /// With `length` elements for each query.
  ScratchTile tile(float* data, Index queries, Index length) const {
    return in_rows_ ? ScratchTile{data, queries, length, round_up(length, line_floats)}
                    : ScratchTile{data, length, queries, layout_.column_pitch()};
  }
  Index tile_floats(Index length) const {
    const ScratchTile largest = tile(nullptr, layout_.most_queries(), length);
    return largest.rows * largest.pitch;
  }
  template <class T = float>
  Strided<T> by_query(const ScratchTile& of) const {
    return in_rows_ ? rows_of<T>(of) : columns_of<T>(of);
  }
  State state_at(float* data, const QueryBlock& block) const {
    const Index pitch = layout_.column_pitch();
    return {tile(data + 3 * pitch, block.count(), output_.width), {data, data + pitch, data + 2 * pitch}};
  }

  void run_task(const Arguments& arguments, Index task, Index slices, int worker) const {
    const Index bundle = task / slices;
    const Range blocks = even_part(layout_.blocks(), bundles_, bundle % bundles_);
    float* const states =
        slices > 1 ? slice_states_.in(arguments) + task * state_floats_ : states_.in(arguments, worker);
    SmallVector<Progress, most_bundled_blocks> all;
    Range steps{layout_.keys, 0};
    for (Index i = 0; i < blocks.size(); ++i) {
      const QueryBlock block = layout_.block(arguments, bundle / bundles_, blocks.begin + i);
      const Range keys = slice_of(block.keys(), slices, task % slices);
      all.push_back({block, keys,
                     tile(queries_.in(arguments, worker) + i * query_floats_, block.count(), layout_.query.width),
                     state_at(states + i * state_floats_, block), false});
      start(arguments, all.back());
      if (keys.empty()) continue;
      steps = {std::min(steps.begin, keys.begin / block_keys), std::max(steps.end, ceil_div(keys.end, block_keys))};
    }
    // Keys are cut at fixed places, so that a block's sums do not depend on its companions.
    for (Index step = steps.begin; step < steps.end; ++step) {
      const Range keys = block_of(layout_.keys, block_keys, step);
      if (!in_rows_) {
        attend_in_columns(arguments, all, keys, worker);
        continue;
      }
      for (Progress& progress : all) {
        const Range part = common_part(progress.keys, keys);
        if (!part.empty()) progress.started |= attend_in_rows(arguments, progress, part, worker);
      }
    }
    for (const Progress& progress : all) {
      if (!progress.started) clear_tile(progress.state.sums);
      if (slices == 1) finish(arguments, progress.block, progress.state);
    }
  }

  static Range slice_of(Range keys, Index slices, Index slice) {
    const Index first = keys.begin / block_keys;
    const Range steps = even_part(ceil_div(keys.end, block_keys) - first, slices, slice);
    return common_part(keys, {(first + steps.begin) * block_keys, (first + steps.end) * block_keys});
  }

  void start(const Arguments& arguments, const Progress& progress) const {
    std::fill_n(progress.state.softmax.maxima, layout_.column_pitch(), std::numeric_limits<float>::lowest());
    std::fill_n(progress.state.softmax.totals, layout_.column_pitch(), 0.0F);
    if (progress.keys.empty()) return;
    layout_.read(layout_.query, arguments.inputs[0], progress.block, by_query(progress.queries));
    layout_.kernels.scale(progress.queries, layout_.scale);
  }

  /// Takes each block through what it sees of one step of the keys.
  void attend_in_columns(const Arguments& arguments, std::span<Progress> all, Range step, int worker) const {
    Range seen{step.end, step.begin};
    for (const Progress& progress : all) {
      const Range part = common_part(progress.keys, step);
      if (!part.empty()) seen = {std::min(seen.begin, part.begin), std::max(seen.end, part.end)};
    }
    if (seen.empty()) return;
    const QueryBlock& any = all[0].block;
    const TokenTensor& key = layout_.key;
    const TokenTensor& value = layout_.value;
    const auto keys = layout_.f32_rows(key, arguments.inputs[1], any, seen, widened_keys_.in(arguments, worker));
    const auto values = layout_.f32_rows(value, arguments.inputs[2], any, seen, widened_values_.in(arguments, worker));
    const auto ahead = [&](const TokenTensor& tensor, std::size_t input, Index first, Index count) {
      return token_rows_ahead(tensor.at(arguments.inputs[input], any.sample, any.group, first), 0, count, tensor.width);
    };
    for (Progress& progress : all) {
      const Range part = common_part(progress.keys, step);
      if (part.empty()) continue;
      const auto from_part = [&](Strided<const float> rows) {
        rows.data += (part.begin - seen.begin) * rows.row_stride;
        return rows;
      };
      const ScratchTile scores = tile(scores_.in(arguments, worker), progress.block.count(), part.size());
      // Narrow values have been read already, so the next ones are fetched instead.
      if (!layout_.score(arguments, progress.block, part, from_part(keys), progress.queries, scores,
                         mask_.in(arguments, worker),
                         ahead(value, 2, value.narrow() ? seen.end : part.begin, part.size()))) {
        continue;
      }
      layout_.kernels.weigh_columns(scores, progress.state.softmax);
      if (progress.started) rescale(progress.state);
      layout_.multiply(transposed_matrix(from_part(values)), scores, progress.state.sums, progress.started,
                       ahead(key, 1, part.end, block_keys));
      progress.started = true;
    }
  }

  /// Takes in a part of the keys, and returns false if the mask hid it all.
  bool attend_in_rows(const Arguments& arguments, const Progress& progress, Range part, int worker) const {
    const QueryBlock& block = progress.block;
    const ScratchTile scores = tile(scores_.in(arguments, worker), block.count(), part.size());
    const auto mask = layout_.read_mask(arguments, block, part, rows_of(scores), mask_.in(arguments, worker));
    if (mask == AttentionLayout::MaskEffect::hides_all) return false;
    if (mask == AttentionLayout::MaskEffect::none) clear_tile(scores);
    const auto stage = [&](const AnyMatrix& rows, Index width) {
      const ScratchTile copy{staged_.in(arguments, worker), part.size(), width, round_up(width, line_floats)};
      layout_.copies.copy_matrix(rows, rows_of(copy), copy.rows, copy.columns);
      return rows_of<const float>(copy);
    };
    AnyMatrix keys = layout_.key.at(arguments.inputs[1], block.sample, block.group, part.begin);
    AnyMatrix values = layout_.value.at(arguments.inputs[2], block.sample, block.group, part.begin);
    const AnyMatrix next_keys = keys.from(part.size(), 0);
    if (keys.column_stride != 1) keys = stage(keys, layout_.key.width);
    layout_.kernels.score_rows(progress.queries, keys, values, scores);
    for (Index r = 0; r < scores.rows; ++r) {
      const Range seen = block.visibility.keys_of(block.queries.begin + r % block.queries.size());
      const auto place = [&](Index key) {
        return scores.row(r) + (std::clamp(key, part.begin, part.end) - part.begin);
      };
      std::fill(place(part.begin), place(seen.begin), unseen_score);
      std::fill(place(seen.end), place(part.end), unseen_score);
    }
    layout_.kernels.weigh_rows(scores, progress.state.softmax);
    if (progress.started) rescale(progress.state);
    if (stages_values_) values = stage(values, layout_.value.width);
    if (values.data.narrow()) {
      if (!progress.started) clear_tile(progress.state.sums);
      layout_.kernels.add_narrow_values(scores, values, next_keys, progress.state.sums);
    } else {
      layout_.multiply(rows_of<const float>(scores), part.size(), values.data.as(), values.row_stride,
                       progress.state.sums, progress.started);
    }
    return true;
  }

  void rescale(const State& state) const {
    const ScratchTile& sums = state.sums;
    if (!in_rows_) return layout_.kernels.scale_columns(sums, state.softmax.factors);
    for (Index r = 0; r < sums.rows; ++r) {
      layout_.kernels.scale({sums.row(r), 1, sums.columns, sums.pitch}, state.softmax.factors[r]);
    }
  }

  /// Adds up the states of a block's slices in the first of them.
  void merge(const Arguments& arguments, Index task, Index slices) const {
    const QueryBlock block = layout_.block(arguments, task / layout_.blocks(), task % layout_.blocks());
    const auto state_of = [&](Index slice) {
      return state_at(slice_states_.in(arguments) + (task * slices + slice) * state_floats_, block);
    };
    const State whole = state_of(0);
    for (Index i = 0; i < block.count(); ++i) {
      float maximum = whole.softmax.maxima[i];
      for (Index slice = 1; slice < slices; ++slice) maximum = std::max(maximum, state_of(slice).softmax.maxima[i]);
      float total = 0;
      for (Index slice = 0; slice < slices; ++slice) {
        const RunningSoftmax softmax = state_of(slice).softmax;
        softmax.factors[i] = std::exp(softmax.maxima[i] - maximum);
        total += softmax.factors[i] * softmax.totals[i];
      }
      whole.softmax.maxima[i] = maximum;
      whole.softmax.totals[i] = total;
    }
    for (Index slice = 0; slice < slices; ++slice) rescale(state_of(slice));
    tile_kernels(layout_.machine.isa)
        .sum_parts(whole.sums.data, state_floats_, slices, whole.sums.data, whole.sums.rows * whole.sums.pitch);
    finish(arguments, block, whole);
  }

  void finish(const Arguments& arguments, const QueryBlock& block, const State& state) const {
    layout_.kernels.conclude(state.softmax, block.count());
    rescale(state);
    layout_.write(by_query<const float>(state.sums), block, output_, arguments.outputs[0]);
    layout_.write({state.softmax.maxima, 1, 1}, block, log_sum_exp_, arguments.outputs[1]);
    layout_.fill(0, block, block.padding, output_, arguments.outputs[0]);
    layout_.fill(unseen_score, block, block.padding, log_sum_exp_, arguments.outputs[1]);
  }

  AttentionLayout layout_;
  TokenTensor output_;
  TokenTensor log_sum_exp_;
  bool in_rows_;
  bool stages_values_;
  Index slice_keys_;
  Index most_slices_;
  /// The tasks of a unit, before any slicing.
  Index bundles_;
  Index query_floats_;
  Index state_floats_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<float> queries_;
  ScratchLayout::Piece<float> states_;
  ScratchLayout::Piece<float> slice_states_;
  ScratchLayout::Piece<float> scores_;
  ScratchLayout::Piece<float> mask_;
  ScratchLayout::Piece<float> staged_;
  ScratchLayout::Piece<float> widened_keys_;
  ScratchLayout::Piece<float> widened_values_;
};

}  // namespace

Planned plan_attention(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<AttentionForward>(problem, machine);
}

}  // namespace ranvier::detail::cpu
