#include "cpu/plans/attention/score_gradients.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <limits>

namespace ranvier::detail::cpu {

ScoreGradients::ScoreGradients(const Problem& problem, const AttentionLayout& layout, float factor,
                               ScratchLayout& scratch, int workers)
    : layout_(layout),
      factor_(factor),
      grad_output_(problem.inputs[0]),
      output_(problem.inputs[attention_output_input]),
      log_sum_exp_(problem.inputs[log_sum_exp_input]),
      query_pitch_(attention_pitch(layout.query.width, layout.machine)),
      value_pitch_(attention_pitch(layout.value.width, layout.machine)),
      terms_(scratch.add(layout.units() * layout.blocks() * 3 * round_up(layout.most_queries(), line_floats))),
      queries_(scratch.add(layout.most_queries() * query_pitch_, workers)),
      grad_outputs_(scratch.add(layout.most_queries() * value_pitch_, workers)),
      outputs_(scratch.add(layout.most_queries() * value_pitch_, workers)),
      scaled_queries_(scratch.add(layout.query.width * layout.column_pitch(), workers)),
      scaled_grad_outputs_(scratch.add(layout.value.width * layout.column_pitch(), workers)),
      weights_(scratch.add(std::min(layout.keys, block_keys) * layout.column_pitch(), workers)),
      gradients_(scratch.add(std::min(layout.keys, block_keys) * layout.column_pitch(), workers)),
      mask_(scratch.add(layout.mask_scratch_floats(), workers)),
      widened_keys_(scratch.add(layout.widened_floats(layout.key, block_keys), workers)) {}

ScoreGradients::Staged ScoreGradients::stage(const Arguments& arguments, const QueryBlock& block, Index number,
                                             bool first, int worker) const {
  const Index count = block.count();
  const Index pitch = layout_.column_pitch();
  const Index term_floats = round_up(layout_.most_queries(), line_floats);
  float* const offsets = terms_.in(arguments) + number * 3 * term_floats;
  float* const excesses = offsets + term_floats;
  float* const means = excesses + term_floats;
  const Staged staged{block,
                      {queries_.in(arguments, worker), count, layout_.query.width, query_pitch_},
                      {grad_outputs_.in(arguments, worker), count, output_.width, value_pitch_},
                      {scaled_queries_.in(arguments, worker), layout_.query.width, count, pitch},
                      {scaled_grad_outputs_.in(arguments, worker), output_.width, count, pitch},
                      {offsets, excesses, means}};
  const auto fill = [&](const TokenTensor& tensor, std::size_t input, const ScratchTile& rows,
                        const ScratchTile& columns, float factor) {
    layout_.read(tensor, arguments.inputs[input], block, rows_of(rows));
    layout_.copies.copy_matrix(rows_of<const float>(rows), columns_of(columns), count, tensor.width);
    layout_.kernels.scale(columns, factor);
  };
  fill(layout_.query, backward_attention_inputs.query, staged.queries, staged.scaled_queries, layout_.scale);
  fill(grad_output_, 0, staged.grad_outputs, staged.scaled_grad_outputs, factor_);
  if (!first) return staged;

  float* const outputs = outputs_.in(arguments, worker);
  layout_.read(output_, arguments.inputs[attention_output_input], block, {outputs, value_pitch_, 1});
  layout_.kernels.row_products(staged.grad_outputs, outputs, factor_, means);
  layout_.read(log_sum_exp_, arguments.inputs[log_sum_exp_input], block, {offsets, 1, 1});
  std::fill_n(excesses, term_floats, 0.0F);
  bool imprecise = false;
  for (Index i = 0; i < count; ++i) {
    // A query that saw no key gets weights of 0.
    if (offsets[i] == -std::numeric_limits<float>::infinity()) offsets[i] = std::numeric_limits<float>::infinity();
    imprecise |= offsets[i] < least_precise_log_sum_exp;
  }
  if (imprecise) find_excesses(arguments, staged, excesses, worker);
  return staged;
}

std::array<Upcoming, 3> ScoreGradients::ahead(const Arguments& arguments, const QueryBlock& block) const {
  return {block_ahead(layout_.query, arguments.inputs[backward_attention_inputs.query], block),
          block_ahead(grad_output_, arguments.inputs[0], block),
          block_ahead(output_, arguments.inputs[attention_output_input], block)};
}

void ScoreGradients::find_excesses(const Arguments& arguments, const Staged& staged, float* excesses,
                                   int worker) const {
  const QueryBlock& block = staged.block;
  const Range keys = block.keys();
  const auto count = static_cast<std::size_t>(block.count());
  std::array<float, block_queries> totals{};
  for (Index first = keys.begin; first < keys.end; first += block_keys) {
    const Range part{first, std::min(first + block_keys, keys.end)};
    const auto key_rows = keys_of(arguments, block, part, worker);
    const auto [weights, unused] = tiles_for(arguments, staged, part, worker);
    if (!layout_.score(arguments, block, part, key_rows, staged.scaled_queries, weights, mask_.in(arguments, worker))) {
      continue;
    }
    layout_.kernels.differentiate(weights, unused.data, staged.terms);
    tile_kernels(layout_.machine.isa).sum_parts(weights.data, weights.pitch, weights.rows, weights.data, weights.pitch);
    for (std::size_t i = 0; i < count; ++i) totals[i] += weights.data[i];
  }
  for (std::size_t i = 0; i < count; ++i) {
    if (staged.terms.offsets[i] < least_precise_log_sum_exp && totals[i] > 0) excesses[i] = -std::log2(totals[i]);
  }
}

Strided<const float> ScoreGradients::keys_of(const Arguments& arguments, const QueryBlock& block, Range part,
                                             int worker) const {
  return layout_.f32_rows(layout_.key, arguments.inputs[backward_attention_inputs.key], block, part,
                          widened_keys_.in(arguments, worker));
}

ScoreGradients::Tiles ScoreGradients::tiles_for(const Arguments& arguments, const Staged& staged, Range part,
                                                int worker) const {
  return {{weights_.in(arguments, worker), part.size(), staged.block.count(), layout_.column_pitch()},
          {gradients_.in(arguments, worker), part.size(), staged.block.count(), layout_.column_pitch()}};
}

std::optional<ScoreGradients::Tiles> ScoreGradients::compute(const Arguments& arguments, const Staged& staged,
                                                             Range part, Strided<const float> key_rows,
                                                             Strided<const float> values, int worker,
                                                             Upcoming upcoming) const {
  const QueryBlock& block = staged.block;
  const Tiles tiles = tiles_for(arguments, staged, part, worker);
  if (!layout_.score(arguments, block, part, key_rows, staged.scaled_queries, tiles.weights,
                     mask_.in(arguments, worker), token_rows_ahead(values, 0, part.size(), layout_.value.width))) {
    return std::nullopt;
  }
  layout_.multiply(values, staged.scaled_grad_outputs, tiles.gradients, false, upcoming);
  layout_.kernels.differentiate(tiles.weights, tiles.gradients.data, staged.terms);
  return tiles;
}

}  // namespace ranvier::detail::cpu
