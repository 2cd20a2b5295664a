// The gradients of attention.
//
// Each score is worked out once, and feeds the gradients of its query, its key and its value. A task keeps a stretch of
// keys and their gradients in L2 while blocks of queries pass by. If units are too few for many cores, the queries and
// the keys of each are both cut into n parts, and meet in n rounds, in each of which every part has one partner. So no
// two tasks ever add to the same gradient at once, and the order of each sum is fixed.
#include <memory>
#include <string>
#include <utility>

#include "cpu/plans/attention/score_gradients.hpp"
#include "cpu/plans/grid.hpp"

namespace ranvier::detail::cpu {
namespace {

/// A block's staging costs about as much as 8 more keys, which this many repay.
constexpr Index least_part_keys = 256;
/// Parts are made shorter than that only to have this many tasks.
constexpr Index least_backward_tasks = 8;
constexpr Index shortest_part_keys = 32;
/// The keys and values of a stretch and their gradients, in half of a usual L2.
constexpr Index stretch_floats = 131072;
/// Five products instead of two.
constexpr double backward_cost = 2.5;

Index backward_parts(const AttentionLayout& layout) {
  const auto parts_for = [&](Index tasks, Index keys) {
    return std::min({ceil_div(tasks, layout.units()), layout.keys / keys, layout.blocks()});
  };
  return std::max({parts_for(attention_tasks_wanted, least_part_keys),
                   parts_for(least_backward_tasks, shortest_part_keys), Index{1}});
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
        parts_(backward_parts(layout_)),
        key_pitch_(attention_pitch(grad_key_.width, machine)),
        value_pitch_(attention_pitch(grad_value_.width, machine)) {
    // Not from the machine's own L2, since the cut orders the sums.
    const Index width = std::max<Index>(2 * (grad_key_.width + grad_value_.width), 1);
    stretch_keys_ = std::min(std::max(stretch_floats / width, least_part_keys), ceil_div(layout_.keys, parts_));
    keys_ = scratch_.add(stretch_keys_ * key_pitch_, workers_);
    grad_keys_ = scratch_.add(stretch_keys_ * key_pitch_, workers_);
    grad_values_ = scratch_.add(stretch_keys_ * value_pitch_, workers_);
    grad_queries_ = scratch_.add(layout_.most_queries() * key_pitch_, workers_);
  }

  void run(const Arguments& arguments) const override {
    layout_.check_lengths(arguments);
    for (Index round = 0; round < parts_; ++round) {
      run_tasks(layout_.machine, layout_.units() * parts_, workers_ > 1, [&](Index task, int worker) {
        const Range keys = even_part(layout_.keys, parts_, task % parts_);
        const Index count = keys.empty() ? 1 : ceil_div(keys.size(), stretch_keys_);
        for (Index i = 0; i < count; ++i) {
          const Range stretch = even_part(keys.size(), count, i);
          meet(arguments,
               {.unit = task / parts_,
                .query_part = (task + round) % parts_,
                .keys = {keys.begin + stretch.begin, keys.begin + stretch.end},
                .first_for_keys = round == 0,
                .first_for_queries = round == 0 && i == 0},
               worker);
        }
      });
    }
  }
  std::string kernel() const override { return "tiles"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  struct Meeting {
    Index unit;
    /// Blocks are dealt to the parts in turn, so that under a causal mask all rounds have the same work.
    Index query_part;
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
  };

  void meet(const Arguments& arguments, const Meeting& meeting, int worker) const {
    const Index sample = meeting.unit / layout_.groups;
    const Index group = meeting.unit % layout_.groups;
    const Index first = meeting.keys.begin;
    const Index count = meeting.keys.size();
    const Stretch stretch{{keys_.in(arguments, worker), count, grad_key_.width, key_pitch_},
                          {grad_keys_.in(arguments, worker), count, grad_key_.width, key_pitch_},
                          {grad_values_.in(arguments, worker), count, grad_value_.width, value_pitch_}};
    const auto read = [&](const TokenTensor& tensor, const float* data, const ScratchTile& tile, Index rows) {
      layout_.copies.copy_matrix(tensor.at(data, sample, group, first), rows_of(tile), rows, tile.columns);
    };
    const auto write = [&](const ScratchTile& tile, const TokenTensor& tensor, float* data) {
      layout_.copies.copy_matrix(rows_of<const float>(tile), tensor.at(data, sample, group, first), count,
                                 tile.columns);
    };

    if (meeting.first_for_keys) {
      clear_tile(stretch.grad_keys);
      clear_tile(stretch.grad_values);
    }
    bool seen = false;
    for (Index index = meeting.query_part; index < layout_.blocks(); index += parts_) {
      const QueryBlock block = layout_.block(arguments, meeting.unit, index);
      const Range keys = common_part(block.keys(), meeting.keys);
      if (keys.empty() && !meeting.first_for_queries) continue;
      if (!keys.empty() && !std::exchange(seen, true)) {
        read(layout_.key, arguments.input(backward_attention_inputs.key), stretch.keys,
             std::min(count, block.visibility.keys() - first));
        if (!meeting.first_for_keys) {
          read(grad_key_, arguments.output(1), stretch.grad_keys, count);
          read(grad_value_, arguments.output(2), stretch.grad_values, count);
        }
      }
      const Index number = meeting.unit * layout_.blocks() + index;
      pass(arguments, meeting, stretch, scores_.stage(arguments, block, number, meeting.first_for_queries, worker),
           keys, worker);
    }
    if (!seen && !meeting.first_for_keys) return;
    write(stretch.grad_keys, grad_key_, arguments.output(1));
    write(stretch.grad_values, grad_value_, arguments.output(2));
  }

  /// Takes a block past the keys of a stretch that it sees.
  void pass(const Arguments& arguments, const Meeting& meeting, const Stretch& stretch,
            const ScoreGradients::Staged& staged, Range keys, int worker) const {
    const QueryBlock& block = staged.block;
    const ScratchTile grad_queries{grad_queries_.in(arguments, worker), block.count(), grad_query_.width, key_pitch_};
    if (meeting.first_for_queries) {
      clear_tile(grad_queries);
      layout_.fill(0, block, block.padding, grad_query_, arguments.output(0));
    } else {
      layout_.read(grad_query_, arguments.output(0), block, rows_of(grad_queries));
    }
    const Index steps = ceil_div(keys.size(), block_keys);
    for (Index step = 0; step < steps; ++step) {
      const Range own = even_part(keys.size(), steps, step);
      const Range part{keys.begin + own.begin, keys.begin + own.end};
      const auto part_of = [&](const ScratchTile& tile) {
        return ScratchTile{tile.row(part.begin - meeting.keys.begin), part.size(), tile.columns, tile.pitch};
      };
      const auto tiles = scores_.compute(arguments, staged, part, rows_of<const float>(part_of(stretch.keys)), worker);
      if (!tiles) continue;
      layout_.multiply(rows_of<const float>(tiles->weights), staged.grad_outputs, part_of(stretch.grad_values), true);
      layout_.multiply(rows_of<const float>(tiles->gradients), staged.queries, part_of(stretch.grad_keys), true);
      layout_.multiply(columns_of<const float>(tiles->gradients), part_of(stretch.keys), grad_queries, true);
    }
    layout_.write(rows_of<const float>(grad_queries), block, grad_query_, arguments.output(0));
  }

  AttentionLayout layout_;
  int workers_;
  ScratchLayout scratch_;
  ScoreGradients scores_;
  TokenTensor grad_query_;
  TokenTensor grad_key_;
  TokenTensor grad_value_;
  Index parts_;
  Index key_pitch_;
  Index value_pitch_;
  Index stretch_keys_;
  ScratchLayout::Piece<float> keys_;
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
        grad_scores_(problem.outputs[0]) {}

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
    layout_.fill(0, block, {block.queries.begin, block.padding.end}, grad_scores_, arguments.output());
    const ScoreGradients::Staged staged = scores_.stage(arguments, block, task, true, worker);
    const Range keys = block.keys();
    for (Index first = keys.begin; first < keys.end; first += block_keys) {
      const Range part{first, std::min(first + block_keys, keys.end)};
      const auto key_rows =
          layout_.key.at<const float>(arguments.input(backward_attention_inputs.key), block.sample, block.group, first);
      if (const auto tiles = scores_.compute(arguments, staged, part, key_rows, worker)) {
        layout_.write(columns_of<const float>(tiles->gradients), block, grad_scores_.narrowed(part.size()),
                      arguments.output() + first * grad_scores_.stride);
      }
    }
  }

  AttentionLayout layout_;
  int workers_;
  ScratchLayout scratch_;
  ScoreGradients scores_;
  TokenTensor grad_scores_;
};

}  // namespace

Planned plan_attention_backward(const Problem& problem, const Machine& machine) {
  if (problem.inputs[0].dtype != DType::f32) return "it is for f32";
  return std::make_unique<AttentionGradientsPlan>(problem, machine);
}

Planned plan_attention_backward_scores(const Problem& problem, const Machine& machine) {
  if (problem.inputs[0].dtype != DType::f32) return "it is for f32";
  return std::make_unique<AttentionScoresPlan>(problem, machine);
}

}  // namespace ranvier::detail::cpu
