// The gradients of attention.
//
// Each score is worked out once, and feeds the gradients of its query, its key and its value. A task keeps a stretch of
// keys and their gradients in L2 while blocks of queries pass by. A query's gradient takes its terms from the first
// step of keys to the last, and a key's from the last block to the first, however the work is cut. So if units are too
// few for the threads, the queries and the keys of each are cut into parts, and the pairs of parts on one diagonal run
// at once. No partial sums are kept, and a causal mask hides the later half of the diagonals.
//
// An unfinished gradient of f32 waits in its output. A narrow one waits in scratch memory, so that it is rounded once.
#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <utility>

#include "cpu/plans/attention/score_gradients.hpp"
#include "cpu/plans/grid.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Five products instead of two.
constexpr double backward_cost = 2.5;

/// The keys in one product. They order the sums, so they follow from the shapes alone, and are fewer than usual only
/// where there would be nothing to share among cores.
Index backward_step_keys(const AttentionLayout& layout) {
  constexpr Index least_steps = 8;
  constexpr Index least_keys = 32;
  const Index keys = round_up(ceil_div(layout.keys, ceil_div(least_steps, layout.units())), least_keys);
  const Index steps = std::max<Index>(ceil_div(layout.keys, std::clamp(keys, least_keys, block_keys)), 1);
  return std::max<Index>(ceil_div(layout.keys, steps), 1);
}

/// The most parts of a unit's queries, and of its keys, with the least estimated time.
Index backward_parts(const AttentionLayout& layout, Index steps, int workers) {
  // Bringing in a part of either side costs as much as meeting so many more of the other.
  constexpr double extra_tokens = 12;
  const auto time_for = [&](Index most) {
    const auto query_parts = static_cast<double>(std::min(most, layout.blocks()));
    const auto key_parts = static_cast<double>(std::min(most, steps));
    const double diagonals = query_parts + key_parts - 1;
    // At the end of each, the threads wait for half a task on average.
    const double turns = static_cast<double>(layout.units()) * query_parts * key_parts / workers +
                         diagonals * (workers - 1) / (2 * workers);
    return std::max(turns, diagonals) *
           (static_cast<double>(layout.blocks() * layout.most_queries()) / query_parts + extra_tokens) *
           (static_cast<double>(layout.keys) / key_parts + extra_tokens);
  };
  Index best = 1;
  for (Index most = 2; layout.blocks() > 1 && steps > 1 && most < 2 * std::max(layout.blocks(), steps); most *= 2) {
    if (time_for(most) < time_for(best)) best = most;
  }
  return best;
}

int backward_workers(const AttentionLayout& layout) {
  return worth_sharing(backward_cost * layout.cycles(layout.keys)) ? layout.machine.threads() : 1;
}

class AttentionGradientsPlan final : public Plan {
 public:
  AttentionGradientsPlan(const Problem& problem, const Machine& machine)
      : layout_(problem, problem.options<AttentionBackward>().forward, backward_attention_inputs, machine),
        workers_(backward_workers(layout_)),
        scores_(problem, layout_, layout_.scale, scratch_, workers_),
        grad_query_(problem.outputs[0]),
        grad_key_(problem.outputs[1]),
        grad_value_(problem.outputs[2]),
        key_pitch_(attention_pitch(grad_key_.width, machine)),
        value_pitch_(attention_pitch(grad_value_.width, machine)),
        step_keys_(backward_step_keys(layout_)),
        steps_(std::max<Index>(ceil_div(layout_.keys, step_keys_), 1)) {
    const Index parts = backward_parts(layout_, steps_, workers_);
    query_parts_ = std::clamp<Index>(layout_.blocks(), 1, parts);
    key_parts_ = std::min(steps_, parts);
    // The keys and values of a stretch and their gradients take half of L2.
    const Index step_bytes = 2 * step_keys_ * (key_pitch_ + value_pitch_) * Index{sizeof(float)};
    stretch_steps_ = std::clamp<Index>(machine.l2_bytes / 2 / step_bytes, 1, ceil_div(steps_, key_parts_));
    const Index rows = stretch_steps_ * step_keys_;
    keys_ = scratch_.add(rows * key_pitch_, workers_);
    values_ = scratch_.add(layout_.widened_floats(layout_.value, rows), workers_);

    // A unit that is not cut into parts stays with one worker.
    const Index owners = query_parts_ * key_parts_ > 1 ? layout_.units() : workers_;
    keys_wait_ = grad_key_.narrow() && query_parts_ > 1;
    queries_wait_ = grad_query_.narrow() && stretch_steps_ < steps_;
    const Index key_rows = keys_wait_ ? owners * layout_.keys : workers_ * rows;
    grad_keys_ = scratch_.add(key_rows * key_pitch_);
    grad_values_ = scratch_.add(key_rows * value_pitch_);
    grad_queries_ =
        scratch_.add((queries_wait_ ? owners * layout_.blocks() : workers_) * layout_.most_queries() * key_pitch_);
  }

  void run(const Arguments& arguments) const override {
    layout_.check_lengths(arguments);
    for (Index diagonal = 0; diagonal < query_parts_ + key_parts_ - 1; ++diagonal) {
      const Range parts = common_part({diagonal - query_parts_ + 1, diagonal + 1}, {0, key_parts_});
      run_tasks(layout_.machine, layout_.units() * parts.size(), workers_ > 1, [&](Index task, int worker) {
        const Index key_part = parts.begin + task % parts.size();
        const Range blocks = even_part(layout_.blocks(), query_parts_, query_parts_ - 1 - (diagonal - key_part));
        const Range steps = even_part(steps_, key_parts_, key_part);
        const Index stretches = ceil_div(steps.size(), stretch_steps_);
        for (Index i = 0; i < stretches; ++i) {
          const Range own = even_part(steps.size(), stretches, i);
          const Range keys{(steps.begin + own.begin) * step_keys_,
                           std::min((steps.begin + own.end) * step_keys_, layout_.keys)};
          meet(arguments, {task / parts.size(), blocks, keys, key_part == diagonal, keys.begin == 0}, worker);
        }
      });
    }
  }
  std::string kernel() const override { return "tiles"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  struct Meeting {
    Index unit;
    Range blocks;
    Range keys;
    /// Whether their gradients start here.
    bool first_for_keys;
    bool first_for_queries;
  };

  /// With a row for each key of a meeting.
  struct Stretch {
    ScratchTile keys;
    ScratchTile grad_keys;
    ScratchTile grad_values;
    Strided<const float> values{};
  };

  void meet(const Arguments& arguments, const Meeting& meeting, int worker) const {
    const Index sample = meeting.unit / layout_.groups;
    const Index group = meeting.unit % layout_.groups;
    const Index first = meeting.keys.begin;
    const Index count = meeting.keys.size();
    const Index row = keys_wait_ ? meeting.unit * layout_.keys + first : worker * stretch_steps_ * step_keys_;
    Stretch stretch{{keys_.in(arguments, worker), count, grad_key_.width, key_pitch_},
                    {grad_keys_.in(arguments) + row * key_pitch_, count, grad_key_.width, key_pitch_},
                    {grad_values_.in(arguments) + row * value_pitch_, count, grad_value_.width, value_pitch_}};
    const auto read = [&](const TokenTensor& tensor, const void* data, const ScratchTile& tile, Index rows) {
      layout_.copies.copy_matrix(tensor.at(data, sample, group, first), rows_of(tile), rows, tile.columns);
    };
    const auto write = [&](const ScratchTile& tile, const TokenTensor& tensor, void* data) {
      layout_.copies.copy_matrix(rows_of<const float>(tile), tensor.at(data, sample, group, first), count,
                                 tile.columns);
    };

    if (meeting.first_for_keys) {
      clear_tile(stretch.grad_keys);
      clear_tile(stretch.grad_values);
    }
    bool seen = false;
    for (Index index = meeting.blocks.end - 1; index >= meeting.blocks.begin; --index) {
      const QueryBlock block = layout_.block(arguments, meeting.unit, index);
      const Range keys = common_part(block.keys(), meeting.keys);
      if (keys.empty() && !meeting.first_for_queries) continue;
      if (!keys.empty() && !std::exchange(seen, true)) {
        const Range real{first, std::min(meeting.keys.end, block.visibility.keys())};
        read(layout_.key, arguments.inputs[backward_attention_inputs.key], stretch.keys, real.size());
        stretch.values = layout_.f32_rows(layout_.value, arguments.inputs[backward_attention_inputs.value], block, real,
                                          values_.in(arguments, worker));
        if (!meeting.first_for_keys && !keys_wait_) {
          read(grad_key_, arguments.outputs[1], stretch.grad_keys, count);
          read(grad_value_, arguments.outputs[2], stretch.grad_values, count);
        }
      }
      pass(arguments, meeting, stretch, block, index, worker);
    }
    if (keys_wait_ ? meeting.blocks.begin > 0 : !seen && !meeting.first_for_keys) return;
    write(stretch.grad_keys, grad_key_, arguments.outputs[1]);
    write(stretch.grad_values, grad_value_, arguments.outputs[2]);
  }

  /// Takes a block past the keys of a stretch that it sees.
  void pass(const Arguments& arguments, const Meeting& meeting, const Stretch& stretch, const QueryBlock& block,
            Index index, int worker) const {
    const ScoreGradients::Staged staged =
        scores_.stage(arguments, block, meeting.unit * layout_.blocks() + index, meeting.first_for_queries, worker);
    const Index owner = query_parts_ * key_parts_ > 1 ? meeting.unit : worker;
    const Index place = queries_wait_ ? owner * layout_.blocks() + index : worker;
    const ScratchTile grad_queries{grad_queries_.in(arguments) + place * layout_.most_queries() * key_pitch_,
                                   block.count(), grad_query_.width, key_pitch_};
    if (meeting.first_for_queries) {
      clear_tile(grad_queries);
      layout_.fill(0, block, block.padding, grad_query_, arguments.outputs[0]);
    } else if (!queries_wait_) {
      layout_.read(grad_query_, arguments.outputs[0], block, rows_of(grad_queries));
    }
    std::array<Upcoming, 4> ahead = next_block_ahead(arguments, meeting, index);
    const Range keys = common_part(block.keys(), meeting.keys);
    for (Index step = keys.begin / step_keys_; !keys.empty() && step * step_keys_ < keys.end; ++step) {
      const Range part = common_part(keys, block_of(layout_.keys, step_keys_, step));
      const auto part_of = [&](const ScratchTile& tile) {
        return ScratchTile{tile.row(part.begin - meeting.keys.begin), part.size(), tile.columns, tile.pitch};
      };
      const ScratchTile key_rows = part_of(stretch.keys);
      Strided<const float> values = stretch.values;
      values.data += (part.begin - meeting.keys.begin) * values.row_stride;
      const auto tiles =
          scores_.compute(arguments, staged, part, rows_of<const float>(key_rows), values, worker, ahead[0]);
      if (!tiles) continue;
      const auto& [weights, gradients] = *tiles;
      layout_.multiply(rows_of<const float>(weights), staged.grad_outputs, part_of(stretch.grad_values), true,
                       ahead[1]);
      layout_.multiply(rows_of<const float>(gradients), staged.queries, part_of(stretch.grad_keys), true, ahead[2]);
      layout_.multiply(columns_of<const float>(gradients), key_rows, grad_queries, true, ahead[3]);
      ahead = {};
    }
    if (queries_wait_ && !block.keys().empty() && block.keys().end > meeting.keys.end) return;
    layout_.write(rows_of<const float>(grad_queries), block, grad_query_, arguments.outputs[0]);
  }

  /// The rows of the block that this thread is likely to take next.
  std::array<Upcoming, 4> next_block_ahead(const Arguments& arguments, const Meeting& meeting, Index index) const {
    const bool last = index == meeting.blocks.begin;
    const Index unit = meeting.unit + (last && meeting.keys.end == layout_.keys ? 1 : 0);
    if (unit == layout_.units()) return {};
    const QueryBlock next = layout_.block(arguments, unit, (last ? meeting.blocks.end : index) - 1);
    const auto [queries, grad_outputs, outputs] = scores_.ahead(arguments, next);
    return {queries, grad_outputs, block_ahead(grad_query_, arguments.outputs[0], next),
            meeting.first_for_queries ? outputs : Upcoming{}};
  }

  AttentionLayout layout_;
  int workers_;
  ScratchLayout scratch_;
  ScoreGradients scores_;
  TokenTensor grad_query_;
  TokenTensor grad_key_;
  TokenTensor grad_value_;
  Index key_pitch_;
  Index value_pitch_;
  Index step_keys_;
  Index steps_;
  Index query_parts_;
  Index key_parts_;
  Index stretch_steps_;
  /// Whether unfinished gradients stay where they are summed.
  bool keys_wait_;
  bool queries_wait_;
  ScratchLayout::Piece<float> keys_;
  ScratchLayout::Piece<float> values_;
  ScratchLayout::Piece<float> grad_keys_;
  ScratchLayout::Piece<float> grad_values_;
  ScratchLayout::Piece<float> grad_queries_;
};

/// No gradient of a score is a sum over blocks, so each block is a task.
class AttentionScoresPlan final : public Plan {
 public:
  AttentionScoresPlan(const Problem& problem, const Machine& machine)
      : layout_(problem, problem.options<AttentionBackwardScores>().forward, backward_attention_inputs, machine),
        workers_(backward_workers(layout_)),
        scores_(problem, layout_, 1, scratch_, workers_),
        grad_scores_(problem.outputs[0]),
        values_(scratch_.add(layout_.widened_floats(layout_.value, block_keys), workers_)) {}

  void run(const Arguments& arguments) const override {
    layout_.check_lengths(arguments);
    run_tasks(layout_.machine, layout_.units() * layout_.blocks(), workers_ > 1,
              [&](Index task, int worker) { run_task(arguments, task, worker); });
  }
  std::string kernel() const override { return "tiles"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  void run_task(const Arguments& arguments, Index task, int worker) const {
    const QueryBlock block = layout_.block(arguments, task / layout_.blocks(), task % layout_.blocks());
    layout_.fill(0, block, {block.queries.begin, block.padding.end}, grad_scores_, arguments.outputs[0]);
    const ScoreGradients::Staged staged = scores_.stage(arguments, block, task, true, worker);
    const Range keys = block.keys();
    for (Index first = keys.begin; first < keys.end; first += block_keys) {
      const Range part{first, std::min(first + block_keys, keys.end)};
      const auto key_rows = scores_.keys_of(arguments, block, part, worker);
      const auto values = layout_.f32_rows(layout_.value, arguments.inputs[backward_attention_inputs.value], block,
                                           part, values_.in(arguments, worker));
      if (const auto tiles = scores_.compute(arguments, staged, part, key_rows, values, worker)) {
        layout_.write(columns_of<const float>(tiles->gradients), block, grad_scores_.only(part), arguments.outputs[0]);
      }
    }
  }

  AttentionLayout layout_;
  int workers_;
  ScratchLayout scratch_;
  ScoreGradients scores_;
  TokenTensor grad_scores_;
  ScratchLayout::Piece<float> values_;
};

}  // namespace

Planned plan_attention_backward(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<AttentionGradientsPlan>(problem, machine);
}

Planned plan_attention_backward_scores(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<AttentionScoresPlan>(problem, machine);
}

}  // namespace ranvier::detail::cpu
