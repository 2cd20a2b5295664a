#include "cpu/plans/recurrent/sweep.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "cpu/plans/grid.hpp"

namespace ranvier::detail::cpu {
namespace {

/// A tile with fewer rows waits for its loads.
constexpr Index least_tile_rows = 4;

/// Never written.
float zero_value = 0;

/// Whole lines of units. A product of one gate takes two, so that a tile has work for each broadcast, and the best
/// tile's four if that leaves tasks enough. With few rows, small slices make better use of the cache instead.
Index slice_units_for(const Recurrence& shape, int threads) {
  if (shape.backward) {
    const bool enough = std::min(shape.hidden_size, shape.state_size) >= 2 * Index{threads} * 4 * line_floats;
    return (enough && shape.batch > least_tile_rows ? 4 : 2) * line_floats;
  }
  const bool several_gates = shape.cell == RecurrentCell::gru || (shape.is_lstm() && !shape.projection);
  return (several_gates ? 1 : 2) * line_floats;
}

Sequence whole_sequence(void* data, const TensorSpec& spec) {
  if (!spec.defined()) return {&zero_value};
  return {{data, spec.dtype}, spec.strides[0], spec.strides[1], spec.rank() > 2 ? spec.strides[2] : 0};
}

Sequence sequence_of_pass(void* data, const TensorSpec& spec, Index pass) {
  if (!spec.defined()) return {&zero_value};
  const int last = spec.rank() - 1;
  return {AnyFloats(data, spec.dtype) + pass * spec.strides[0], last == 3 ? spec.strides[1] : 0, spec.strides[last - 1],
          spec.strides[last]};
}

/// The tasks that the pool deals to the worker that is dealt `task`.
Range share_with(Index tasks, Index workers, Index task) {
  const Index size = tasks / workers;
  const Index larger = tasks % workers;
  return even_part(tasks, workers, task < larger * (size + 1) ? task / (size + 1) : (task - larger) / size);
}

}  // namespace

RecurrentLayout::RecurrentLayout(const Problem& problem, const Machine& cpu, ScratchLayout& scratch)
    : machine(cpu),
      kernels(cell_kernels(cpu.isa)),
      shape(problem.op, problem.inputs),
      slice_units(slice_units_for(shape, cpu.threads())),
      pitch(spread_pitch(round_up(std::max(shape.hidden_size, shape.state_size), slice_units))),
      inputs_(problem.inputs.begin(), problem.inputs.end()),
      outputs_(problem.outputs.begin(), problem.outputs.end()),
      samples_(scratch.add<Index>(shape.batch)),
      lengths_(scratch.add<Index>(shape.batch)),
      vectors_(scratch.add(cell_vector_rows * pitch)),
      fields_(scratch.add(std::min(shape.batch, most_block_rows) * cell_fields * slice_units, cpu.threads())) {
  for (std::size_t row = 0; row < state_rows.size(); ++row) {
    state_rows[row] = static_cast<Index>(row) * pitch;
    field_rows[row] = static_cast<Index>(row) * cell_fields * slice_units;
  }
  const Index weights = shape.gates() * round_up(shape.hidden_size, slice_units) * shape.state_size;
  const double step_cycles = static_cast<double>(weights * shape.batch) / (2 * tile_kernels(cpu.isa).lanes);
  const bool weights_fit = weights * Index{sizeof(float)} <= cpu.l2_bytes / 2;
  const bool enough_rows = shape.batch >= least_tile_rows * cpu.threads() || !worth_sharing(step_cycles);
  if (weights_fit && enough_rows && worth_sharing(step_cycles * static_cast<double>(shape.steps))) {
    const Index blocks = round_up(ceil_div(shape.batch, most_block_rows), cpu.threads());
    teams_ = std::clamp<Index>(shape.batch / least_tile_rows, 1, blocks);
  }
}

ScratchLayout::Piece<float> RecurrentLayout::add_state(ScratchLayout& scratch) const {
  return scratch.add(checked_multiply(shape.batch, pitch));
}

DenseSequence RecurrentLayout::add_sequence(ScratchLayout& scratch, Index units, DType dtype) const {
  const Index per_float = is_narrow_float(dtype) ? 2 : 1;
  const Index floats = spread_pitch(ceil_div(units, per_float));
  return {scratch.add(checked_multiply(checked_multiply(shape.steps, shape.batch), floats)), floats * per_float, dtype};
}

SlicedWeights RecurrentLayout::step_weights(const Problem& problem, ScratchLayout& scratch,
                                            const WeightMatrix& matrix) const {
  const Index products = shape.steps * std::max(ceil_div(shape.batch, most_block_rows), teams_);
  return {problem, machine, scratch, matrix, slice_units, {shape.batch, products, shape.backward}};
}

RecurrentCall::RecurrentCall(const RecurrentLayout& layout, const Arguments& arguments)
    : layout_(layout),
      arguments_(arguments),
      samples_(layout.samples_.in(arguments)),
      lengths_(layout.lengths_.in(arguments)) {
  const Recurrence& shape = layout.shape;
  const TensorSpec& spec = layout.inputs_[shape.lengths()];
  const auto length_of = [&](Index sample) -> Index {
    if (!spec.defined()) return shape.steps;
    const Index at = sample * spec.strides[0];
    return spec.dtype == DType::i32 ? arguments.input<std::int32_t>(shape.lengths())[at]
                                    : arguments.input<std::int64_t>(shape.lengths())[at];
  };
  std::iota(samples_, samples_ + shape.batch, Index{0});
  for (Index n = 0; n < shape.batch; ++n) lengths_[n] = checked_length(length_of(n), n, shape.steps);
  if (!spec.defined()) return;
  std::sort(samples_, samples_ + shape.batch,
            [&](Index a, Index b) { return std::pair(lengths_[b], a) < std::pair(lengths_[a], b); });
  for (Index place = 0; place < shape.batch; ++place) lengths_[place] = length_of(samples_[place]);
}

Sequence RecurrentCall::input(std::size_t place) const {
  return whole_sequence(arguments_.inputs[place], layout_.inputs_[place]);
}

Sequence RecurrentCall::output(std::size_t place) const {
  return whole_sequence(arguments_.outputs[place], layout_.outputs_[place]);
}

Sequence RecurrentCall::input(std::size_t place, Index pass) const {
  return sequence_of_pass(arguments_.inputs[place], layout_.inputs_[place], pass);
}

Sequence RecurrentCall::output(std::size_t place, Index pass) const {
  return sequence_of_pass(arguments_.outputs[place], layout_.outputs_[place], pass);
}

Sequence RecurrentCall::dense(const DenseSequence& sequence) const {
  return {{sequence.piece.in(arguments_), sequence.dtype}, layout_.shape.batch * sequence.pitch, sequence.pitch, 1};
}

Range RecurrentCall::running(Range places, Index step) const {
  const auto runs = [&](Index steps) { return steps > step; };
  return {places.begin, std::partition_point(lengths_ + places.begin, lengths_ + places.end, runs) - lengths_};
}

FieldRows RecurrentCall::rows(const Sequence& sequence, Index pass, Index step, Range places, BlockRows& table) const {
  for (Index place = places.begin; place < places.end; ++place) {
    table[static_cast<std::size_t>(place - places.begin)] = offset(sequence, pass, step, place);
  }
  return {sequence.data, table.data(), layout_.shape.hidden_size * sequence.unit_stride, sequence.unit_stride};
}

void RecurrentCall::read_state(const Sequence& from, Index place, float* state, Index units) const {
  transpose_kernels(layout_.machine.isa)
      .copy_matrix({from.data + samples_[place] * from.sample_stride, 0, from.unit_stride},
                   {state + place * layout_.pitch, 0, 1}, 1, units);
}

void RecurrentCall::write_state(const float* state, Index place, const Sequence& to, Index units) const {
  transpose_kernels(layout_.machine.isa)
      .copy_matrix({state + place * layout_.pitch, 0, 1},
                   {to.data + samples_[place] * to.sample_stride, 0, to.unit_stride}, 1, units);
}

void RecurrentCall::read_steps(const Sequence& from, Index pass, Range steps, Index place, float* to, Index pitch,
                               Index units) const {
  const Index count = std::min(steps.end, length(place)) - steps.begin;
  if (count <= 0) return;
  // The source runs forwards, so that a transposition moves whole vectors.
  const bool reversed = layout_.shape.reversed(pass);
  const Index earliest = reversed ? count - 1 : 0;
  stage_rows(layout_.machine.isa,
             {from.data + offset(from, pass, steps.begin + earliest, place), from.time_stride, from.unit_stride},
             to + earliest * pitch, reversed ? -pitch : pitch, count, units);
}

void RecurrentCall::copy(const Sequence& from, const Sequence& to, Index units) const {
  // A task has the axis that lies nearer in the caller's tensor, so that a transposition moves whole vectors.
  const Recurrence& shape = layout_.shape;
  const Sequence& theirs = from.unit_stride != 1 ? from : to;
  const bool by_sample = shape.batch == 1 || std::abs(theirs.time_stride) < std::abs(theirs.sample_stride);
  const Index Sequence::* const outer = by_sample ? &Sequence::sample_stride : &Sequence::time_stride;
  const Index Sequence::* const inner = by_sample ? &Sequence::time_stride : &Sequence::sample_stride;
  const bool shared = worth_sharing(fetch_cycles * static_cast<double>(shape.steps * shape.batch * units));
  run_tasks(layout_.machine, by_sample ? shape.batch : shape.steps, shared, [&](Index task, int /*worker*/) {
    transpose_kernels(layout_.machine.isa)
        .copy_matrix({from.data + task * from.*outer, from.*inner, from.unit_stride},
                     {to.data + task * to.*outer, to.*inner, to.unit_stride}, by_sample ? shape.steps : shape.batch,
                     units);
  });
}

void RecurrentCall::clear_tails(const Sequence& sequence, Index units) const {
  const Recurrence& shape = layout_.shape;
  const Index whole = running({0, shape.batch}, shape.steps - 1).end;
  if (whole == shape.batch) return;
  const Index most = (shape.batch - whole) * (shape.steps - length(shape.batch - 1)) * units;
  const bool shared = worth_sharing(fetch_cycles * static_cast<double>(most));
  run_tasks(layout_.machine, shape.batch - whole, shared, [&](Index task, int /*worker*/) {
    const Index place = whole + task;
    const AnyFloats tail =
        sequence.data + length(place) * sequence.time_stride + samples_[place] * sequence.sample_stride;
    transpose_kernels(layout_.machine.isa)
        .copy_matrix({&zero_value, 0, 0}, {tail, sequence.time_stride, sequence.unit_stride},
                     shape.steps - length(place), units);
  });
}

void RecurrentCall::load_vectors(Index pass) const {
  const Recurrence& shape = layout_.shape;
  const auto load = [&](RecurrentParameter which, Index first_row, Index count) {
    AnyMatrix from{&zero_value, 0, 0};
    if (const std::size_t place = shape.parameter(pass, which); shape.has(which) && has_input(place)) {
      const Index stride = layout_.inputs_[place].strides[0];
      from = {{arguments_.inputs[place], layout_.inputs_[place].dtype}, shape.hidden_size * stride, stride};
    }
    float* const to = layout_.vectors_.in(arguments_) + first_row * layout_.pitch;
    transpose_kernels(layout_.machine.isa).copy_matrix(from, {to, layout_.pitch, 1}, count, shape.hidden_size);
  };
  if (shape.peepholes) load(RecurrentParameter::peepholes, peephole_row, 3);
  if (shape.backward) return;
  load(RecurrentParameter::bias_input, bias_input_row, shape.gates());
  load(RecurrentParameter::bias_hidden, bias_hidden_row, shape.gates());
}

void RecurrentCall::for_each_team(FunctionRef<void(const Team&)> body) const {
  const Index teams = layout_.teams_;
  run_tasks(layout_.machine, teams, teams > 1,
            [&](Index team, int worker) { body({even_part(layout_.shape.batch, teams, team), worker}); });
}

bool RecurrentCall::shares(double cycles) const { return layout_.teams_ == 1 && worth_sharing(cycles); }

void RecurrentCall::run(const Team& team, Index tasks, double cycles, ThreadPool::Task task) const {
  if (shares(cycles)) return layout_.machine.pool.parallel_for(tasks, task, Denormals::flush);
  for (Index i = 0; i < tasks; ++i) task(i, team.worker);
}

void RecurrentCall::run_step(const Team& team, const SlicedWeights& weights, Index step, Range places, bool cold,
                             FunctionRef<void(const StepTask&)> body) const {
  const Index blocks = ceil_div(places.size(), most_block_rows);
  const Index tasks = weights.slices() * blocks;
  const double cycles = weights.cycles(places.size());
  const Index workers = shares(cycles) ? std::min<Index>(tasks, layout_.machine.threads()) : 1;
  // The states and the step's other traffic take the rest of L2.
  const Index cached_floats = cold ? 0 : layout_.machine.l2_bytes * 7 / 8 / Index{sizeof(float)};
  const Index cached_tasks = cached_floats / weights.slice_floats() * blocks;
  // Few rows have no arithmetic to hide a fetch under, and it would push out slices that are still to be used.
  const bool fetches = places.size() > least_tile_rows;
  const Index heading = step % 2 == 0 ? 1 : -1;
  run(team, tasks, cycles, [&](Index task, int worker) {
    const Range share = share_with(tasks, workers, task);
    const Index done = task - share.begin;
    const Index turn = heading > 0 ? task : share.end - 1 - done;
    const Range rows = even_part(places.size(), blocks, turn % blocks);
    const Index next = done + 1 < share.size() ? (turn + heading) / blocks : -1;
    const Index slice = turn / blocks;
    const bool cached = done + 1 < cached_tasks || share.size() <= cached_tasks;
    const Index upcoming = fetches && !cached ? (next >= 0 ? next : slice) : -1;
    const Range own{places.begin + rows.begin, places.begin + rows.end};
    body({step, own, slice, next, upcoming, workers > 1 && done == 0, worker});
  });
}

CellBlock RecurrentCall::block(const StepTask& task, Index pass, float* state, float* carried,
                               std::array<float, most_block_rows>& attention) const {
  const Recurrence& shape = layout_.shape;
  const Index unit = task.slice * layout_.slice_units;
  const Index corner = task.places.begin * layout_.pitch + unit;
  CellBlock block{.rows = task.places.size(),
                  .units = layout_.slice_units,
                  .fields = layout_.fields_.in(arguments_, task.worker),
                  .pitch = layout_.pitch,
                  .vectors = layout_.vectors_.in(arguments_) + unit,
                  .state = state + corner,
                  .carried = carried + corner,
                  .peepholes = shape.peepholes};
  if (shape.is_gru() && has_input(shape.attention())) {
    const Sequence values = input(shape.attention());
    BlockRows table;
    std::iota(table.begin(), table.end(), Index{0});
    BlockRows from_table;
    layout_.kernels.move_rows(rows(values, pass, task.step, task.places, from_table),
                              {attention.data(), table.data(), 0}, block.rows, 1, 1);
    block.attention = attention.data();
  }
  return block;
}

}  // namespace ranvier::detail::cpu
