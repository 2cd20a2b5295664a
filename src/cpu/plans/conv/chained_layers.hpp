// Convolutions in f32 as parts of a plan for several, which gives them a few pixels at a time.
#pragma once

#include <vector>

#include "cpu/plans/conv/panels.hpp"
#include "cpu/plans/fusion.hpp"

namespace ranvier::detail::cpu {

/// A layer's part of the arguments, and its epilogue.
class ChainedLayer {
 public:
  ChainedLayer(const Problem& problem, const Machine& machine, std::size_t first_input)
      : first_input_(first_input),
        inputs_(problem.inputs.size()),
        epilogue_(problem, machine, FusedEpilogue::Registers::any_addend_and_ramp) {}

  bool finishes_in_registers() const { return epilogue_.rest().empty(); }
  /// For results that start so many elements into the output.
  Finish finish(const Arguments& all, Index offset) const {
    const Arguments own{all.inputs.subspan(first_input_, inputs_), all.outputs};
    return epilogue_.finish(own, own.input(2), offset);
  }

 private:
  std::size_t first_input_;
  std::size_t inputs_;
  FusedEpilogue epilogue_;
};

/// A pointwise layer with constant weights, whose packed form it shares with the direct plan.
class ChainedPointwise : public ChainedLayer {
 public:
  ChainedPointwise(const Problem& problem, const Machine& machine, std::size_t first_input);

  /// Once it is settled that the layer will run, on pixels that lie so far apart.
  void bind(const Problem& problem, Index most_pixels, Index input_pitch, Index output_pitch);
  const float* weights() const;
  /// `upcoming` is fetched meanwhile, at an even pace.
  void run(const float* input, float* output, Index pixels, const Finish& finish, Upcoming upcoming = {}) const;

 private:
  ConvPanels panels_;
  PackedWeights weights_;
  /// The pixels that meet all the panels before the next do.
  Index pass_ = 0;
  Index input_pitch_ = 0;
  Index output_pitch_ = 0;
  /// Of a pass: in the input, and then in the output.
  std::vector<Index> rows_;
};

}  // namespace ranvier::detail::cpu
