// How a recurrent plan walks along the steps, in either direction, and deals each step to the cores.
//
// Samples take their *places* in order of falling length, and count their own *steps*, so that a reverse pass starts
// all of them at once, and those that still run are always the first few. States are kept by place.
//
// A step of a large layer is one parallel loop over slices of the weights. A core keeps the same slices, and walks them
// up on one step and down on the next, so that it starts with those which its cache still holds. If the weights fit in
// every cache, each core takes some of the samples through all the steps instead, and never waits for another.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "cpu/kernels/cells.hpp"
#include "cpu/plans/planner.hpp"
#include "cpu/plans/recurrent/sliced_weights.hpp"
#include "ops/recurrence.hpp"

namespace ranvier::detail::cpu {

/// Values by time, sample and unit.
struct Sequence {
  AnyFloats data{};
  Index time_stride = 0;
  Index sample_stride = 0;
  Index unit_stride = 0;

  Sequence from_unit(Index unit) const { return {data + unit * unit_stride, time_stride, sample_stride, unit_stride}; }
};

/// The samples of a task: enough to repay reading a slice of the weights, and few enough for its fields to stay in L1.
constexpr Index most_block_rows = 48;
using BlockRows = std::array<Index, most_block_rows>;

/// A sequence in scratch memory, which is also a matrix with a row for each time and sample.
struct DenseSequence {
  ScratchLayout::Piece<float> piece;
  Index pitch = 0;
  DType dtype = DType::f32;
};

/// What is the same for every call of a plan, and for each of its passes.
class RecurrentLayout {
 public:
  RecurrentLayout(const Problem& problem, const Machine& machine, ScratchLayout& scratch);

  ScratchLayout::Piece<float> add_state(ScratchLayout& scratch) const;
  DenseSequence add_sequence(ScratchLayout& scratch, Index units, DType dtype = DType::f32) const;
  /// Weights that meet a state at each step.
  SlicedWeights step_weights(const Problem& problem, ScratchLayout& scratch, const WeightMatrix& matrix) const;

  const Machine& machine;
  const CellKernels& kernels;
  Recurrence shape;
  Index slice_units;
  /// Between the rows of a state, and those rows' offsets; and the offsets of the rows of a block's fields.
  Index pitch;
  BlockRows state_rows;
  BlockRows field_rows;

 private:
  friend class RecurrentCall;

  std::vector<TensorSpec> inputs_;
  std::vector<TensorSpec> outputs_;
  Index teams_ = 1;
  ScratchLayout::Piece<Index> samples_;
  ScratchLayout::Piece<Index> lengths_;
  ScratchLayout::Piece<float> vectors_;
  ScratchLayout::Piece<float> fields_;
};

/// Some places that go through a pass together, on one worker or, if there is only one team, on the whole pool.
struct Team {
  Range places;
  int worker;
};

/// One slice of one step, for a block of places.
struct StepTask {
  Index step;
  Range places;
  Index slice;
  /// The slice that this worker is likely to take next, or -1 if it has none left in this step.
  Index next_slice;
  /// The same, but -1 too if its weights should be in cache already.
  Index upcoming;
  /// Whether this worker is about to read what others wrote in the step before.
  bool meets_others;
  int worker;
};

/// One call of a plan.
class RecurrentCall {
 public:
  /// Throws if a length is out of range, before anything is written.
  RecurrentCall(const RecurrentLayout& layout, const Arguments& arguments);

  const Arguments& arguments() const { return arguments_; }
  bool has_input(std::size_t place) const { return layout_.inputs_[place].defined(); }

  /// A tensor [T,N,units] or [T,N]; an absent input is zeros.
  Sequence input(std::size_t place) const;
  Sequence output(std::size_t place) const;
  /// One pass of a tensor [L·D,T,N,units], or of a state [L·D,N,units], which is then the same at all times.
  Sequence input(std::size_t place, Index pass) const;
  Sequence output(std::size_t place, Index pass) const;
  Sequence dense(const DenseSequence& sequence) const;

  Index length(Index place) const { return lengths_[place]; }
  Index longest(Range places) const { return places.empty() ? 0 : length(places.begin); }
  /// Those of `places` that have this step.
  Range running(Range places, Index step) const;
  /// The offset of a place's own step in a sequence.
  Index offset(const Sequence& sequence, Index pass, Index step, Index place) const {
    const Index time = layout_.shape.reversed(pass) ? length(place) - 1 - step : step;
    return time * sequence.time_stride + samples_[place] * sequence.sample_stride;
  }
  /// A block's rows in a sequence, whose fields have `hidden_size` units. `table` holds their offsets.
  FieldRows rows(const Sequence& sequence, Index pass, Index step, Range places, BlockRows& table) const;

  /// Between a place's row of a state and its sample's row of a tensor.
  void read_state(const Sequence& from, Index place, float* state, Index units) const;
  void write_state(const float* state, Index place, const Sequence& to, Index units) const;
  /// Those of these steps that a place has, into rows of f32 that lie `pitch` apart.
  void read_steps(const Sequence& from, Index pass, Range steps, Index place, float* to, Index pitch,
                  Index units) const;
  void copy(const Sequence& from, const Sequence& to, Index units) const;
  /// Writes zeros beyond each sample's length.
  void clear_tails(const Sequence& sequence, Index units) const;
  /// Copies the biases and peepholes of a pass to where its blocks read them.
  void load_vectors(Index pass) const;

  void for_each_team(FunctionRef<void(const Team& team)> body) const;
  void run(const Team& team, Index tasks, double cycles, ThreadPool::Task task) const;
  /// Runs a step for `places`, on all the slices of `weights`, which are `cold` if other work has passed through the
  /// cache.
  void run_step(const Team& team, const SlicedWeights& weights, Index step, Range places, bool cold,
                FunctionRef<void(const StepTask& task)> body) const;
  /// A task's block, with what is the same in both directions filled in. `attention` holds those values.
  CellBlock block(const StepTask& task, Index pass, float* state, float* carried,
                  std::array<float, most_block_rows>& attention) const;

 private:
  bool shares(double cycles) const;

  const RecurrentLayout& layout_;
  const Arguments& arguments_;
  Index* samples_;
  Index* lengths_;
};

}  // namespace ranvier::detail::cpu
