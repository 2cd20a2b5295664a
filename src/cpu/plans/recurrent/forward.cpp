// rnn, lstm and gru.
//
// A pass takes its steps in chunks. The input's share of the gates is one product over the whole chunk, and is laid out
// as the tasks of the steps will read it. Each of those multiplies the state by one slice of the weights, and finishes
// that slice's gates while they are in L1.
#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "cpu/plans/grid.hpp"
#include "cpu/plans/recurrent/sweep.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Enough rows to repay reading the input's weights, and few enough that their results stay in L3.
constexpr Index chunk_rows = 384;

/// A product and what follows it. A step has two where one needs all the results of the other, which then pass through
/// the *inner* state: an LSTM's m before its projection, or a GRU's r·h.
struct ForwardStage {
  SlicedWeights weights;
  /// Null if the product is the result.
  CellKernels::Kernel kernel;
  /// Where the kernel's fields go in a row of `saved`.
  Range saved_fields;
};

struct ForwardPass {
  SlicedWeights input_weights;
  /// The most rows in one task of that product.
  Index input_rows;
  std::vector<ForwardStage> stages{};
};

/// What the tasks of one pass share.
struct ForwardRun {
  const RecurrentCall& call;
  Index pass;
  Sequence input;
  Sequence output;
  Sequence saved{};
  bool streams_saved = false;
  AnyFloats input_weights{};
  std::array<AnyFloats, 2> stage_weights{};
};

class RecurrentForward final : public Plan {
 public:
  RecurrentForward(const Problem& problem, const Machine& machine)
      : layout_(problem, machine, scratch_),
        shape_(layout_.shape),
        hidden_{layout_.add_state(scratch_), layout_.add_state(scratch_)},
        carried_(layout_.add_state(scratch_)),
        inner_(layout_.add_state(scratch_)),
        stages_input_(is_narrow_float(problem.inputs[0].dtype) ||
                      (problem.inputs[0].strides[2] != 1 && shape_.input_size > 1)),
        staged_pitch_(spread_pitch(round_up(shape_.input_size, line_floats))),
        projected_pitch_(shape_.gates() * layout_.slice_units),
        projected_slice_(shape_.batch * projected_pitch_),
        projected_step_(checked_multiply(ceil_div(shape_.hidden_size, layout_.slice_units), projected_slice_)) {
    const Index chunks = ceil_div(shape_.steps, ceil_div(chunk_rows, std::max<Index>(shape_.batch, 1)));
    chunk_steps_ = std::max<Index>(ceil_div(shape_.steps, std::max<Index>(chunks, 1)), 1);
    projected_ = scratch_.add(checked_multiply(chunk_steps_, projected_step_));
    if (stages_input_) staged_input_ = scratch_.add(checked_multiply(chunk_steps_ * shape_.batch, staged_pitch_));
    for (Index layer = 0; layer < std::min<Index>(shape_.layers - 1, 2); ++layer) {
      between_layers_[static_cast<std::size_t>(layer)] = layout_.add_sequence(scratch_, shape_.output_size());
    }
    for (Index pass = 0; pass < shape_.passes(); ++pass) {
      ScratchLayout own = scratch_;  // Each pass packs its weights where the one before did.
      passes_.push_back(plan_pass(problem, own, pass));
      scratch_bytes_ = std::max(scratch_bytes_, own.bytes());
    }
  }

  void run(const Arguments& arguments) const override {
    const RecurrentCall call(layout_, arguments);
    Sequence input = call.input(0);
    for (Index layer = 0; layer < shape_.layers; ++layer) {
      const bool last = layer + 1 == shape_.layers;
      const Sequence output = last ? call.output(0) : call.dense(between_layers_[static_cast<std::size_t>(layer % 2)]);
      for (Index side = 0; side < shape_.directions(); ++side) {
        run_pass({call, layer * shape_.directions() + side, input, output.from_unit(side * shape_.state_size)});
      }
      input = output;
    }
    call.clear_tails(call.output(0), shape_.output_size());
  }
  void prepare() const override {
    for (const ForwardPass& pass : passes_) {
      pass.input_weights.prepare();
      for (const ForwardStage& stage : pass.stages) stage.weights.prepare();
    }
  }
  std::string kernel() const override { return "slices of units"; }
  Index scratch_bytes() const override { return scratch_bytes_; }

 private:
  ForwardPass plan_pass(const Problem& problem, ScratchLayout& scratch, Index pass) const {
    const auto matrix = [&](RecurrentParameter which, Range gates, Index units) {
      return WeightMatrix::forward(problem, shape_.parameter(pass, which), gates, units);
    };
    // As in a matmul, a block of the input takes a third of L2.
    const Index row_bytes = std::max<Index>(shape_.input_size_of(pass), 1) * Index{sizeof(float)};
    const Index block = std::clamp(layout_.machine.l2_bytes / 3 / row_bytes, most_block_rows, chunk_rows);
    const Index rows = shape_.steps * shape_.batch;
    ForwardPass planned{{problem,
                         layout_.machine,
                         scratch,
                         matrix(RecurrentParameter::weight_input, {0, shape_.gates()}, shape_.hidden_size),
                         layout_.slice_units,
                         {rows, ceil_div(rows, block)}},
                        block};

    const CellKernels& kernels = layout_.kernels;
    const auto add = [&](const WeightMatrix& weights, CellKernels::Kernel cell, Range saved_fields) {
      planned.stages.push_back({layout_.step_weights(problem, scratch, weights), cell, saved_fields});
    };
    const auto gates = [&](Index begin, Index end) {
      return matrix(RecurrentParameter::weight_hidden, {begin, end}, shape_.hidden_size);
    };
    switch (shape_.cell) {
      case RecurrentCell::tanh: add(gates(0, 1), kernels.tanh, {}); break;
      case RecurrentCell::relu: add(gates(0, 1), kernels.relu, {}); break;
      case RecurrentCell::sigmoid: add(gates(0, 1), kernels.sigmoid, {}); break;
      case RecurrentCell::lstm: add(gates(0, 4), kernels.lstm, {0, 5}); break;
      case RecurrentCell::gru: add(gates(0, 3), kernels.gru, {0, 4}); break;
      case RecurrentCell::reset_gru:
        add(gates(0, 2), kernels.reset_gates, {0, 2});
        add(gates(2, 3), kernels.reset_candidate, {2, 3});
        break;
    }
    if (shape_.projection) add(matrix(RecurrentParameter::weight_projection, {0, 1}, shape_.state_size), nullptr, {});
    return planned;
  }

  const ForwardPass& pass_of(const ForwardRun& run) const { return passes_[static_cast<std::size_t>(run.pass)]; }
  /// A state as it is before this step.
  float* state(const ForwardRun& run, std::size_t which, Index step) const {
    return (which == 0 ? hidden_[static_cast<std::size_t>(step % 2)] : carried_).in(run.call.arguments());
  }
  float* projected(const ForwardRun& run, Index step, Index slice, Index place) const {
    return projected_.in(run.call.arguments()) + step % chunk_steps_ * projected_step_ + slice * projected_slice_ +
           place * projected_pitch_;
  }

  /// Whether `saved` would only push the weights out of the caches, and can be written in whole lines that bypass them.
  bool worth_streaming(const Sequence& saved) const {
    const Index bytes = element_count(shape_.saved_shape()) * Index{sizeof(float)};
    const Index lengths = shape_.hidden_size | shape_.state_size | saved.time_stride | saved.sample_stride;
    return !saved.data.narrow() && bytes > 2 * layout_.machine.l2_bytes * layout_.machine.threads() &&
           saved.unit_stride == 1 && lengths % line_floats == 0 &&
           reinterpret_cast<std::uintptr_t>(saved.data.as()) % cache_line_bytes == 0;
  }

  void run_pass(ForwardRun run) const {
    const RecurrentCall& call = run.call;
    const ForwardPass& pass = pass_of(run);
    if (shape_.training) {
      run.saved = call.output(shape_.saved(), run.pass);
      run.streams_saved = worth_streaming(run.saved);
      call.clear_tails(run.saved, shape_.saved_state_offset() + shape_.state_size);
    }
    call.load_vectors(run.pass);
    run.input_weights = pass.input_weights.load(call.arguments());
    for (std::size_t i = 0; i < pass.stages.size(); ++i)
      run.stage_weights[i] = pass.stages[i].weights.load(call.arguments());
    call.for_each_team([&](const Team& team) { run_team(run, team); });
  }

  void run_team(const ForwardRun& run, const Team& team) const {
    const RecurrentCall& call = run.call;
    const std::vector<ForwardStage>& stages = pass_of(run).stages;
    for (std::size_t which = 0; which < shape_.states(); ++which) {
      const Sequence initial = call.input(shape_.initial_state(which), run.pass);
      for (Index place = team.places.begin; place < team.places.end; ++place) {
        call.read_state(initial, place, state(run, which, 0), shape_.size_of_state(which));
      }
    }
    const Index steps = call.longest(team.places);
    for (Index step = 0; step < steps; ++step) {
      const bool starts_chunk = step % chunk_steps_ == 0;
      if (starts_chunk) project(run, team, {step, std::min(step + chunk_steps_, steps)});
      for (std::size_t i = 0; i < stages.size(); ++i) {
        call.run_step(team, stages[i].weights, step, call.running(team.places, step), starts_chunk,
                      [&](const StepTask& task) { run_stage(run, i, task); });
      }
    }
    for (std::size_t which = 0; which < shape_.states(); ++which) {
      const Sequence last = call.output(Recurrence::outer_state(which), run.pass);
      for (Index place = team.places.begin; place < team.places.end; ++place) {
        call.write_state(state(run, which, call.length(place)), place, last, shape_.size_of_state(which));
      }
    }
  }

  /// The input's share of the gates, for a chunk of steps.
  void project(const ForwardRun& run, const Team& team, Range steps) const {
    const SlicedWeights& weights = pass_of(run).input_weights;
    const Range places = run.call.running(team.places, steps.begin);
    const Index rows = steps.size() * places.size();
    const Index blocks = ceil_div(rows, pass_of(run).input_rows);
    const Index slices = weights.slices();
    const bool staged = stages_input_ && shape_.layer_of(run.pass) == 0;
    float* const staging = staged_input_.in(run.call.arguments());
    if (staged) {
      const double cycles = fetch_cycles * static_cast<double>(rows * shape_.input_size);
      run.call.run(team, places.size(), cycles, [&](Index task, int /*worker*/) {
        const Index place = places.begin + task;
        run.call.read_steps(run.input, run.pass, steps, place, staging + place * chunk_steps_ * staged_pitch_,
                            staged_pitch_, shape_.input_size);
      });
    }
    run.call.run(team, blocks * slices, weights.cycles(rows), [&](Index task, int worker) {
      const Range block = even_part(rows, blocks, task / slices);
      std::array<Index, chunk_rows> a_rows;
      std::array<Index, chunk_rows> c_rows;
      std::size_t count = 0;
      Index step = block.begin / places.size();
      Index place = places.begin + block.begin % places.size();
      for (Index row = block.begin; row < block.end; ++row) {
        if (steps.begin + step < run.call.length(place)) {
          a_rows[count] = staged ? (place * chunk_steps_ + step) * staged_pitch_
                                 : run.call.offset(run.input, run.pass, steps.begin + step, place);
          c_rows[count++] = step * projected_step_ + place * projected_pitch_;
        }
        if (++place == places.end) {
          place = places.begin;
          ++step;
        }
      }
      const Index slice = task % slices;
      weights.multiply(run.call.arguments(), run.input_weights,
                       {slice, (slice + 1) % slices, staged ? staging : run.input.data.as(), a_rows.data(),
                        static_cast<Index>(count), projected(run, 0, slice, 0), c_rows.data()},
                       worker);
    });
  }

  void run_stage(const ForwardRun& run, std::size_t number, const StepTask& task) const {
    const RecurrentCall& call = run.call;
    const ForwardStage& stage = pass_of(run).stages[number];
    const bool last = number + 1 == pass_of(run).stages.size();
    float* const inner = inner_.in(call.arguments());
    const Index first_row = task.places.begin * layout_.pitch;
    float* const before = state(run, 0, task.step) + first_row;
    const FieldRows operand{number == 0 ? before : inner + first_row, layout_.state_rows.data(), 0};
    if (task.meets_others) layout_.kernels.prefetch_rows(operand, task.places.size(), 1, stage.weights.depth());

    std::array<float, most_block_rows> attention;
    CellBlock block =
        call.block(task, run.pass, last ? state(run, 0, task.step + 1) : inner, state(run, 1, 0), attention);
    float* const sums = stage.kernel ? block.fields : block.state;
    const BlockRows& sum_rows = stage.kernel ? layout_.field_rows : layout_.state_rows;
    stage.weights.multiply(
        call.arguments(), run.stage_weights[number],
        {task.slice, task.upcoming, operand.data.as(), operand.rows, block.rows, sums, sum_rows.data()}, task.worker);
    if (stage.kernel) {
      block.previous = before + task.slice * layout_.slice_units;
      block.projected = projected(run, task.step, task.slice, task.places.begin);
      block.upcoming = task.next_slice >= 0 ? block.projected + (task.next_slice - task.slice) * projected_slice_
                                            : projected(run, task.step + 1, task.slice, task.places.begin);
      block.projected_pitch = projected_pitch_;
      stage.kernel(block);
    }
    write_results(run, stage, last, task, block);
  }

  void write_results(const ForwardRun& run, const ForwardStage& stage, bool last, const StepTask& task,
                     const CellBlock& block) const {
    const CellKernels& kernels = layout_.kernels;
    const Range units = stage.weights.units_of(task.slice);
    const FieldRows result{block.state, layout_.state_rows.data(), 0};
    BlockRows table;
    const auto rows_in = [&](const Sequence& sequence) {
      return run.call.rows(sequence.from_unit(units.begin), run.pass, task.step, task.places, table);
    };
    if (last) kernels.move_rows(result, rows_in(run.output), block.rows, 1, units.size());
    if (!shape_.training) return;
    const FieldRows saved = rows_in(run.saved);
    const auto save = run.streams_saved ? kernels.stream_rows : kernels.move_rows;
    save({block.fields, layout_.field_rows.data(), block.units}, saved.from_field(stage.saved_fields.begin), block.rows,
         stage.saved_fields.size(), units.size());
    save(result, saved.from_field(shape_.saved_fields() - (last ? 0 : 1)), block.rows, 1, units.size());
    if (run.streams_saved) kernels.finish_streams();
  }

  ScratchLayout scratch_;
  RecurrentLayout layout_;
  const Recurrence& shape_;
  /// Before the even steps, and before the odd ones.
  std::array<ScratchLayout::Piece<float>, 2> hidden_;
  ScratchLayout::Piece<float> carried_;
  ScratchLayout::Piece<float> inner_;
  /// Whether the first layer's input is copied, a chunk at a time, into rows of f32: [places][chunk_steps][pitch].
  bool stages_input_;
  Index staged_pitch_;
  /// The strides of `projected_`, which is [chunk_steps][slices][places][gates·slice_units].
  Index projected_pitch_;
  Index projected_slice_;
  Index projected_step_;
  Index chunk_steps_;
  ScratchLayout::Piece<float> projected_;
  ScratchLayout::Piece<float> staged_input_;
  std::array<DenseSequence, 2> between_layers_;
  std::vector<ForwardPass> passes_;
  Index scratch_bytes_ = 0;
};

}  // namespace

Planned plan_recurrent(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<RecurrentForward>(problem, machine);
}

}  // namespace ranvier::detail::cpu
