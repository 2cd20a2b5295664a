#include "cpu/plans/conv/chained_layers.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Enough to repay bringing a panel into L1.
constexpr Index least_pass_tiles = 8;

ConvPanels panels_of(const Problem& problem, const Machine& machine) {
  const ConvGeometry geometry = geometry_of(problem);
  return {machine, geometry, Filter(problem.inputs[1], geometry),
          Contraction(machine, geometry.output_channels, geometry.input_channels), geometry.input_channels};
}

}  // namespace

ChainedPointwise::ChainedPointwise(const Problem& problem, const Machine& machine, std::size_t first_input)
    : ChainedLayer(problem, machine, first_input), panels_(panels_of(problem, machine)) {}

void ChainedPointwise::bind(const Problem& problem, Index most_pixels, Index input_pitch, Index output_pitch) {
  ScratchLayout unused;
  weights_ = panels_.weights(problem, unused);
  const Contraction& contraction = panels_.contraction;
  const Index tile_bytes = contraction.tile_rows() * contraction.padded_columns() * Index{sizeof(float)};
  const Index tiles = std::max(panels_.machine.l1_bytes / tile_bytes, least_pass_tiles);
  pass_ = std::min(most_pixels, tiles * contraction.tile_rows());
  input_pitch_ = input_pitch;
  output_pitch_ = output_pitch;
  rows_.resize(static_cast<std::size_t>(2 * pass_));
  list_pixels({1, 1, 1, pass_}, {0, 0, 0, input_pitch}, rows_.data());
  list_pixels({1, 1, 1, pass_}, {0, 0, 0, output_pitch}, rows_.data() + pass_);
}

const float* ChainedPointwise::weights() const {
  return weights_.get({}, [&](AnyFloats source, float* to) { panels_.pack(source, to, weights_); });
}

void ChainedPointwise::run(const float* input, float* output, Index pixels, const Finish& finish,
                           Upcoming upcoming) const {
  const float* packed = weights();
  const Index share = ceil_div(upcoming.floats, ceil_div(pixels, pass_));
  for (Index first = 0; first < pixels; first += pass_, upcoming.data += share) {
    panels_.contraction.multiply({.a = input + first * input_pitch_,
                                  .a_rows = rows_.data(),
                                  .rows = std::min(pass_, pixels - first),
                                  .depth = panels_.depth(),
                                  .b = packed,
                                  .panels = {0, panels_.contraction.panel_count()},
                                  .upcoming = {upcoming.data, share},
                                  .c = output + first * output_pitch_,
                                  .c_rows = rows_.data() + pass_,
                                  .finish = finish.shifted(0, first * output_pitch_)});
  }
}

}  // namespace ranvier::detail::cpu
