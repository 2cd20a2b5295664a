// The backward ops of rnn, lstm and gru.
//
// A pass first sweeps back through its steps, which leaves the gradients of all the gates' sums as one matrix with a
// row for each time and sample. A task of that sweep takes the later step's gradients back to one slice of the state,
// and goes on through that slice's gates. Every other gradient is then one large product with that matrix.
#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cpu/plans/grid.hpp"
#include "cpu/plans/recurrent/products.hpp"
#include "cpu/plans/recurrent/sweep.hpp"

namespace ranvier::detail::cpu {
namespace {

/// The columns of the sweep's matrix, in fields of `hidden_size`. The input's share of the gates comes first.
struct GradientFields {
  GradientFields(const Recurrence& shape, bool attends)
      : hidden(shape.cell == RecurrentCell::gru ? shape.gates() : 0),
        terms(hidden + shape.gates()),
        end(terms + (shape.peepholes ? 3 : 0) + (attends ? 1 : 0)) {}

  /// The hidden state's share of the gates.
  Index hidden;
  /// What adds up to the gradients of the peepholes or the attention.
  Index terms;
  /// A projection's gradient follows.
  Index end;
};

/// A product and what follows it. The first stage of a step adds to the hidden state's gradient, from the step after.
/// A second gives the gradient of the inner state (see the forward plan), from what the first has just left.
struct BackwardStage {
  SlicedWeights weights;
  /// The field of the sweep's matrix at which the product's left operand starts.
  Index operand_field;
  CellKernels::Kernel kernel;
  /// How many of the saved fields the kernel reads, and which state from before the step.
  Index saved_fields;
  std::optional<std::size_t> earlier_state;
  /// The fields that it leaves, and where the first of them goes.
  Range results;
  Index result_field;
};

struct BackwardPass {
  std::vector<BackwardStage> stages;
  std::vector<MatrixProduct> products;
};

/// What the tasks of one pass share.
struct BackwardRun {
  const RecurrentCall& call;
  Index pass;
  /// Its data is null if it is absent.
  Sequence grad_output;
  Sequence saved;
  std::array<AnyFloats, 2> stage_weights{};
};

MatrixPlace matrix_in(const DenseSequence& sequence) {
  return {MatrixPlace::Memory::scratch, sequence.piece.offset, sequence.pitch, 1, sequence.dtype};
}

/// A vector is one row.
MatrixPlace matrix_in(MatrixPlace::Memory memory, Specs specs, std::size_t which) {
  const Dims& strides = specs[which].strides;
  return {memory, static_cast<Index>(which), strides.size() == 2 ? strides[0] : 0, strides.back(), specs[which].dtype};
}

class RecurrentBackward final : public Plan {
 public:
  RecurrentBackward(const Problem& problem, const Machine& machine)
      : layout_(problem, machine, scratch_),
        shape_(layout_.shape),
        attends_(shape_.is_gru() && problem.inputs[shape_.attention()].defined()),
        has_inner_(shape_.projection || shape_.cell == RecurrentCell::reset_gru),
        fields_(shape_, attends_),
        sweep_units_(fields_.end * shape_.hidden_size + (shape_.projection ? shape_.state_size : 0)),
        widest_input_(std::max(shape_.input_size, shape_.layers > 1 ? shape_.output_size() : 0)),
        grad_states_{layout_.add_state(scratch_), layout_.add_state(scratch_)},
        grad_inner_(layout_.add_state(scratch_)),
        sweep_(layout_.add_sequence(scratch_, sweep_units_)),
        inputs_(layout_.add_sequence(scratch_, widest_input_, problem.outputs[0].dtype)),
        earlier_states_(layout_.add_sequence(scratch_, shape_.state_size, inputs_.dtype)),
        inner_states_(layout_.add_sequence(scratch_, has_inner_ ? shape_.hidden_size : 0, inputs_.dtype)),
        grad_inputs_{layout_.add_sequence(scratch_, widest_input_),
                     layout_.add_sequence(scratch_, shape_.layers > 1 ? widest_input_ : 0)},
        grad_attention_(layout_.add_sequence(scratch_, attends_ ? 1 : 0)) {
    for (Index pass = 0; pass < shape_.passes(); ++pass) {
      passes_.push_back({plan_stages(problem, pass), plan_products(problem, pass)});
    }
  }

  void run(const Arguments& arguments) const override {
    const RecurrentCall call(layout_, arguments);
    // The products run over every row, and nothing else writes these.
    call.clear_tails(call.dense(sweep_), sweep_units_);
    call.clear_tails(call.dense(inputs_), widest_input_);
    call.clear_tails(call.dense(earlier_states_), shape_.state_size);
    if (has_inner_) call.clear_tails(call.dense(inner_states_), shape_.hidden_size);

    Sequence grad_output = call.has_input(0) ? call.input(0) : Sequence{};
    for (Index layer = shape_.layers - 1; layer >= 0; --layer) {
      for (Index side = 0; side < shape_.directions(); ++side) {
        const Index pass = layer * shape_.directions() + side;
        run_pass({call, pass, grad_output.from_unit(side * shape_.state_size), call.input(shape_.saved(), pass)});
      }
      grad_output = call.dense(grad_input_of(layer));
    }
    call.copy(grad_output, call.output(0), shape_.input_size);
    if (attends_) call.copy(call.dense(grad_attention_), call.output(shape_.grad_attention()), 1);
  }
  void prepare() const override {
    for (const BackwardPass& pass : passes_) {
      for (const BackwardStage& stage : pass.stages) stage.weights.prepare();
    }
  }
  std::string kernel() const override { return "slices of units, then products"; }
  Index scratch_bytes() const override { return scratch_bytes_; }

 private:
  const DenseSequence& grad_input_of(Index layer) const { return grad_inputs_[static_cast<std::size_t>(layer % 2)]; }
  const BackwardPass& pass_of(const BackwardRun& run) const { return passes_[static_cast<std::size_t>(run.pass)]; }

  std::vector<BackwardStage> plan_stages(const Problem& problem, Index pass) {
    ScratchLayout own = scratch_;  // Each pass packs its weights where the one before did.
    const auto weights = [&](RecurrentParameter which, Range rows) {
      return layout_.step_weights(problem, own, WeightMatrix::backward(problem, shape_.parameter(pass, which), rows));
    };
    const auto gates = [&](Index begin, Index end) {
      return weights(RecurrentParameter::weight_hidden, {begin * shape_.hidden_size, end * shape_.hidden_size});
    };
    const CellKernels& kernels = layout_.kernels;
    const Range all{0, fields_.end};
    std::vector<BackwardStage> stages;
    if (shape_.projection) {
      stages.push_back({gates(0, 4), 0, kernels.identity_backward, 0, {}, {0, 1}, fields_.end});
      stages.push_back({weights(RecurrentParameter::weight_projection, {0, shape_.state_size}), fields_.end,
                        kernels.lstm_backward, 5, 1, all, 0});
    } else if (shape_.is_lstm()) {
      stages.push_back({gates(0, 4), 0, kernels.lstm_backward, 5, 1, all, 0});
    } else if (shape_.cell == RecurrentCell::gru) {
      stages.push_back({gates(0, 3), fields_.hidden, kernels.gru_backward, 4, 0, all, 0});
    } else if (shape_.cell == RecurrentCell::reset_gru) {
      stages.push_back({gates(0, 2), 0, kernels.reset_candidate_backward, 3, 0, {1, fields_.end}, 1});
      stages.push_back({gates(2, 3), 2, kernels.reset_gates_backward, 1, 0, {0, 1}, 0});
    } else {
      const CellKernels::Kernel cell = shape_.cell == RecurrentCell::tanh   ? kernels.tanh_backward
                                       : shape_.cell == RecurrentCell::relu ? kernels.relu_backward
                                                                            : kernels.sigmoid_backward;
      stages.push_back({gates(0, 1), 0, cell, 1, {}, all, 0});
    }
    scratch_bytes_ = std::max(scratch_bytes_, own.bytes());
    return stages;
  }

  std::vector<MatrixProduct> plan_products(const Problem& problem, Index pass) {
    using enum RecurrentParameter;
    std::vector<MatrixProduct> products;
    const auto add = [&](const MatrixProduct::Sizes& sizes, const MatrixPlace& a, const MatrixPlace& b,
                         const MatrixPlace& c, bool accumulates = false) {
      ScratchLayout own = scratch_;
      products.emplace_back(layout_.machine, own, sizes, a, b, c, accumulates);
      scratch_bytes_ = std::max(scratch_bytes_, own.bytes());
    };
    const Index rows = shape_.steps * shape_.batch;
    const Index units = shape_.hidden_size;
    const Index gates = shape_.gates() * units;
    const Index features = shape_.input_size_of(pass);
    const MatrixPlace ones;
    const auto swept = [&](Index field) { return matrix_in(sweep_).from(0, field * units); };
    const auto gradient = [&](RecurrentParameter which) {
      return matrix_in(MatrixPlace::Memory::output, problem.outputs, shape_.grad_parameter(pass, which));
    };

    add({gates, rows, features}, swept(0).transposed(), matrix_in(inputs_), gradient(weight_input));
    const Index direct = shape_.cell == RecurrentCell::reset_gru ? 2 * units : gates;
    add({direct, rows, shape_.state_size}, swept(fields_.hidden).transposed(), matrix_in(earlier_states_),
        gradient(weight_hidden));
    if (direct < gates) {
      add({units, rows, units}, swept(2).transposed(), matrix_in(inner_states_),
          gradient(weight_hidden).from(direct, 0));
    }
    if (shape_.bias) {
      add({1, rows, gates}, ones, swept(0), gradient(bias_input));
      if (fields_.hidden == 0) {
        add({1, 1, gates}, ones, gradient(bias_input), gradient(bias_hidden));
      } else {
        add({1, rows, gates}, ones, swept(fields_.hidden), gradient(bias_hidden));
      }
    }
    if (shape_.projection) {
      add({shape_.state_size, rows, units}, swept(fields_.end).transposed(), matrix_in(inner_states_),
          gradient(weight_projection));
    }
    if (shape_.peepholes) add({1, rows, 3 * units}, ones, swept(fields_.terms), gradient(peepholes));
    if (attends_) {
      const bool runs_first = pass == shape_.passes() - shape_.directions();
      add({rows, units, 1}, swept(fields_.terms), ones, matrix_in(grad_attention_), !runs_first);
    }
    add({rows, gates, features}, swept(0),
        matrix_in(MatrixPlace::Memory::input, problem.inputs, shape_.parameter(pass, weight_input)),
        matrix_in(grad_input_of(shape_.layer_of(pass))), shape_.side_of(pass) == 1);
    return products;
  }

  /// A state before a step: the initial one, or in the row that the step before saved.
  FieldRows earlier_state(const BackwardRun& run, std::size_t state, Index unit, Index step, Range places,
                          BlockRows& table) const {
    constexpr Index cell_field = 4;
    const Sequence values =
        step == 0 ? run.call.input(shape_.initial_state(state), run.pass)
                  : run.saved.from_unit((state == 0 ? shape_.saved_fields() : cell_field) * shape_.hidden_size);
    return run.call.rows(values.from_unit(unit), run.pass, step - 1, places, table);
  }

  void run_pass(BackwardRun run) const {
    const RecurrentCall& call = run.call;
    const BackwardPass& pass = pass_of(run);
    call.load_vectors(run.pass);
    for (std::size_t i = 0; i < pass.stages.size(); ++i)
      run.stage_weights[i] = pass.stages[i].weights.load(call.arguments());
    call.for_each_team([&](const Team& team) { run_team(run, team); });
    gather_operands(run);
    for (const MatrixProduct& product : pass.products) product.run(call.arguments());
  }

  void run_team(const BackwardRun& run, const Team& team) const {
    const RecurrentCall& call = run.call;
    const std::vector<BackwardStage>& stages = pass_of(run).stages;
    for (std::size_t state = 0; state < shape_.states(); ++state) {
      const Sequence last = call.input(Recurrence::outer_state(state), run.pass);
      for (Index place = team.places.begin; place < team.places.end; ++place) {
        call.read_state(last, place, grad_states_[state].in(call.arguments()), shape_.size_of_state(state));
      }
    }
    if (has_inner_) {
      std::fill_n(grad_inner_.in(call.arguments()) + team.places.begin * layout_.pitch,
                  team.places.size() * layout_.pitch, 0.0F);
    }
    for (Index step = call.longest(team.places) - 1; step >= 0; --step) {
      for (std::size_t i = 0; i < stages.size(); ++i) {
        call.run_step(team, stages[i].weights, step, call.running(team.places, step), false, [&](const StepTask& task) {
          multiply(run, i, task);
          finish(run, i, task);
        });
      }
    }
    call.run_step(team, stages[0].weights, -1, call.running(team.places, 0), false,
                  [&](const StepTask& task) { multiply(run, 0, task); });
    for (std::size_t state = 0; state < shape_.states(); ++state) {
      const Sequence first = call.output(Recurrence::outer_state(state), run.pass);
      for (Index place = team.places.begin; place < team.places.end; ++place) {
        call.write_state(grad_states_[state].in(call.arguments()), place, first, shape_.size_of_state(state));
      }
    }
  }

  float* gradient_of_stage(const BackwardRun& run, std::size_t number) const {
    return (number == 0 ? grad_states_[0] : grad_inner_).in(run.call.arguments());
  }

  void multiply(const BackwardRun& run, std::size_t number, const StepTask& task) const {
    const BackwardStage& stage = pass_of(run).stages[number];
    const Index step = number == 0 ? task.step + 1 : task.step;
    const Range places = run.call.running(task.places, step);
    BlockRows table;
    const FieldRows a =
        run.call.rows(run.call.dense(sweep_), run.pass, step, places, table).from_field(stage.operand_field);
    if (task.meets_others) layout_.kernels.prefetch_rows(a, places.size(), 1, stage.weights.depth());
    float* const c = gradient_of_stage(run, number) + places.begin * layout_.pitch + task.slice * layout_.slice_units;
    stage.weights.multiply(
        run.call.arguments(), run.stage_weights[number],
        {task.slice, task.upcoming, a.data.as(), a.rows, places.size(), c, layout_.state_rows.data(), true},
        task.worker);
  }

  void finish(const BackwardRun& run, std::size_t number, const StepTask& task) const {
    const RecurrentCall& call = run.call;
    const BackwardStage& stage = pass_of(run).stages[number];
    const Range units = stage.weights.units_of(task.slice);
    std::array<float, most_block_rows> attention;
    CellBlock block = call.block(task, run.pass, gradient_of_stage(run, number),
                                 grad_states_[shape_.states() - 1].in(call.arguments()), attention);
    block.has_grad_output = number == 0 && static_cast<bool>(run.grad_output.data);

    BlockRows table;
    const FieldRows fields{block.fields, layout_.field_rows.data(), block.units};
    const auto rows_in = [&](const Sequence& sequence) {
      return call.rows(sequence.from_unit(units.begin), run.pass, task.step, task.places, table);
    };
    const auto move = [&](const FieldRows& from, const FieldRows& to, Index count) {
      layout_.kernels.move_rows(from, to, block.rows, count, units.size());
    };
    BlockRows result_table;
    const FieldRows results =
        call.rows(call.dense(sweep_).from_unit(units.begin), run.pass, task.step, task.places, result_table)
            .from_field(stage.result_field);
    layout_.kernels.prefetch_rows(results, block.rows, stage.results.size(), units.size());
    move(rows_in(run.saved), fields, stage.saved_fields);
    if (stage.earlier_state) {
      move(earlier_state(run, *stage.earlier_state, units.begin, task.step, task.places, table),
           fields.from_field(earlier_state_field), 1);
    }
    if (block.has_grad_output) move(rows_in(run.grad_output), fields.from_field(grad_output_field), 1);
    stage.kernel(block);
    move(fields.from_field(stage.results.begin), results, stage.results.size());
  }

  /// Copies what the weights were multiplied by into matrices whose rows match the sweep's.
  void gather_operands(const BackwardRun& run) const {
    const RecurrentCall& call = run.call;
    const Index layer = shape_.layer_of(run.pass);
    const Index blocks = ceil_div(shape_.batch, most_block_rows);
    const Index floats = shape_.steps * shape_.batch * (shape_.input_size_of(run.pass) + shape_.state_size);
    const bool shared = worth_sharing(fetch_cycles * static_cast<double>(floats));
    run_tasks(layout_.machine, shape_.steps * blocks, shared, [&](Index task, int /*worker*/) {
      const Index step = task / blocks;
      const Range places = call.running(even_part(shape_.batch, blocks, task % blocks), step);
      BlockRows from_table;
      BlockRows to_table;
      const auto rows_in = [&](const Sequence& from) { return call.rows(from, run.pass, step, places, from_table); };
      const auto gather = [&](const FieldRows& from, const Sequence& to, Index units) {
        layout_.kernels.move_rows(from, call.rows(to, run.pass, step, places, to_table), places.size(), 1, units);
      };
      gather(earlier_state(run, 0, 0, step, places, from_table), call.dense(earlier_states_), shape_.state_size);
      if (has_inner_) {
        gather(rows_in(run.saved).from_field(shape_.saved_fields() - 1), call.dense(inner_states_), shape_.hidden_size);
      }
      if (shape_.side_of(run.pass) == 1) return;  // Both directions have one input.
      if (layer == 0) gather(rows_in(call.input(shape_.input())), call.dense(inputs_), shape_.input_size);
      for (Index side = 0; layer > 0 && side < shape_.directions(); ++side) {
        const Sequence below = call.input(shape_.saved(), (layer - 1) * shape_.directions() + side);
        gather(rows_in(below).from_field(shape_.saved_fields()),
               call.dense(inputs_).from_unit(side * shape_.state_size), shape_.state_size);
      }
    });
  }

  ScratchLayout scratch_;
  RecurrentLayout layout_;
  const Recurrence& shape_;
  bool attends_;
  bool has_inner_;
  GradientFields fields_;
  Index sweep_units_;
  Index widest_input_;
  std::array<ScratchLayout::Piece<float>, 2> grad_states_;
  ScratchLayout::Piece<float> grad_inner_;
  DenseSequence sweep_;
  DenseSequence inputs_;
  DenseSequence earlier_states_;
  DenseSequence inner_states_;
  /// Of the even layers, and of the odd ones.
  std::array<DenseSequence, 2> grad_inputs_;
  DenseSequence grad_attention_;
  std::vector<BackwardPass> passes_;
  Index scratch_bytes_ = 0;
};

}  // namespace

Planned plan_recurrent_backward(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<RecurrentBackward>(problem, machine);
}

}  // namespace ranvier::detail::cpu
