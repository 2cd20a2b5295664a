// The gradients of batch, group and instance norm.
#include <algorithm>
#include <numeric>

#include "cpu/kernels/layer_norm.hpp"
#include "cpu/plans/channel_norm.hpp"

namespace ranvier::detail::cpu {
namespace {

class NormGradientPlan : public ChannelNormPlan {
 public:
  NormGradientPlan(const ChannelNormKind& kind, const Problem& problem, const Machine& machine)
      : ChannelNormPlan(kind,
                        {&problem.inputs[1], &problem.inputs[0], &spec_if_any(kind.relu ? problem.inputs : Specs(), 5),
                         &problem.outputs[0], &spec_if_any(problem.outputs, 3)},
                        machine),
        mean_(problem.inputs[2], scratch_, machine),
        spread_(problem.inputs[3], scratch_, machine),
        weight_(problem.inputs[4], scratch_, machine),
        bias_(spec_if_any(problem.inputs, 7), scratch_, machine),
        grad_weight_(problem.outputs[1], scratch_, machine),
        grad_bias_(problem.outputs[2], scratch_, machine),
        samples_(kind.over_batch ? 1 : problem.inputs[1].shape[0]),
        tables_(scratch_.add(row_floats_ * (first_piece_row + 2 * tiling_.pieces_per_block()), tiling_.table_count())),
        piece_rows_(scratch_.add(2 * row_floats_, tiling_.slots())),
        shares_(scratch_.add(samples_ == 1 ? 0 : samples_ * channels_, 2)) {}

  void run(const Arguments& arguments) const override {
    float* grad_weight = grad_weight_.target(arguments.output(1), arguments);
    float* grad_bias = grad_bias_.target(arguments.output(2), arguments);
    const bool recomputes = kind_.bounds || kind_.hard_swish || (kind_.relu && !arguments.input(5));
    const Arrays arrays{mean_.read(arguments.input(2), arguments),
                        spread_.read(arguments.input(3), arguments),
                        weight_.read(arguments.input(4), arguments),
                        recomputes ? bias_.read(arguments.input(7), arguments) : nullptr,
                        samples_ == 1 ? grad_weight : shares_.in(arguments, 0),
                        samples_ == 1 ? grad_bias : shares_.in(arguments, 1)};
    const auto settle_block = [&](const NormBlock& block, Range channels) {
      settle(block, channels, arrays, arguments);
    };
    if (in_one_pass()) {
      tiling_.run(
          [&](const NormPiece& piece) {
            correlate(piece, arrays, arguments);
            differentiate(piece, frozen_map(piece, arrays, arguments), arguments);
          },
          settle_block);
    } else {
      tiling_.run(
          [&](const NormPiece& piece) { correlate(piece, arrays, arguments); }, settle_block,
          [&](const NormPiece& piece) { differentiate(piece, settled_map(piece, arrays, arguments), arguments); });
    }
    if (samples_ != 1) {
      machine_.pool.parallel_for(1, [&](Index /*task*/, int /*worker*/) {
        sum_rows({arrays.weight_shares, channels_}, samples_, channels_, grad_weight);
        sum_rows({arrays.bias_shares, channels_}, samples_, channels_, grad_bias);
      });
    }
    grad_weight_.write_back(grad_weight, arguments.output(1));
    grad_bias_.write_back(grad_bias, arguments.output(2));
  }

 private:
  struct Arrays {
    const float* mean;
    /// The inverse deviation or, if frozen, the variance.
    const float* spread;
    const float* weight;
    /// Null unless the activation's input is computed again.
    const float* bias;
    /// [samples, channels], or the gradients themselves if there is one row.
    float* weight_shares;
    float* bias_shares;
  };
  /// A table has the block's map, and then two sums for each piece.
  static constexpr Index first_piece_row = 3;

  /// With frozen statistics a piece's gradient need not wait for the sums, by when it would have left the cache.
  bool in_one_pass() const { return kind_.frozen && tiling_.streams(); }
  Index ahead_of(std::size_t operand, const NormPiece& piece) const {
    return in_one_pass() ? tiling_.to_next_piece(operand, piece) : tiling_.to_next_block(operand, piece);
  }
  float* row_of(const NormBlock& block, Index row, const Arguments& arguments) const {
    return tables_.in(arguments, block.table) + row * row_floats_;
  }
  ChannelMap map_in(float* rows, const float* mean, const float* bias) const {
    return {mean, rows, rows + row_floats_, rows + 2 * row_floats_, bias};
  }
  void sum_rows(GroupRows<const float> rows, Index count, Index channels, float* sums) const {
    layer_norm_kernels(machine_.isa).sum_shares(rows, count, {0, channels}, sums);
  }
  /// A statistic for each channel, in `buffer` if channels share them.
  const float* for_channels(const float* statistics, Index channels, float* buffer) const {
    if (kind_.group == 1) return statistics;
    for (Index c = 0; c < channels; c += kind_.group) std::fill_n(buffer + c, kind_.group, *statistics++);
    return buffer;
  }
  const float* means_of(const NormPiece& piece, const Arrays& arrays, const Arguments& arguments) const {
    return for_channels(arrays.mean + statistic_of(piece.block, 0), piece.shape.channels,
                        piece_rows_.in(arguments, piece.slot));
  }
  ChannelGradientPiece inputs_of(const NormPiece& piece, bool with_input, const Arguments& arguments) const {
    return {.shape = piece.shape,
            .grad_output = tiling_.read(1, arguments.input(0), piece, arguments),
            .input = tiling_.read(0, with_input ? arguments.input(1) : nullptr, piece, arguments),
            .rectified = tiling_.read(2, kind_.relu ? arguments.input(5) : nullptr, piece, arguments),
            .bounds = kind_.bounds,
            .hard_swish = kind_.hard_swish};
  }

  void correlate(const NormPiece& piece, const Arrays& arrays, const Arguments& arguments) const {
    const Index first = piece.block.channels.begin;
    float* rows = piece_rows_.in(arguments, piece.slot);
    // A bias comes only with batch norm, whose means need no row. The forward slope is the gradient's gain.
    if (arrays.bias) {
      kernels_.forward_map(nullptr, arrays.spread + first, from_channel(arrays.weight, first), nullptr,
                           piece.shape.channels, {.slope = rows + row_floats_, .offset = rows});
    }
    const ChannelMap map{.centre = means_of(piece, arrays, arguments),
                         .gain = rows + row_floats_,
                         .bias = from_channel(arrays.bias, first)};
    float* sums = row_of(piece.block, first_piece_row + 2 * piece.number, arguments);
    ChannelGradientPiece operands = inputs_of(piece, true, arguments);
    operands.ahead = ahead_of(0, piece);
    piece_kernels_.correlate(operands, map, sums, sums + row_floats_);
  }

  void settle(const NormBlock& block, Range channels, const Arrays& arrays, const Arguments& arguments) const {
    const Index count = channels.size();
    const Index first = block.channels.begin + channels.begin;
    float* grad_weight = arrays.weight_shares + block.outer * channels_ + first;
    float* grad_bias = arrays.bias_shares + block.outer * channels_ + first;
    const float* sums = row_of(block, first_piece_row, arguments) + channels.begin;
    sum_rows({sums, 2 * row_floats_}, tiling_.pieces_per_block(), count, grad_bias);
    sum_rows({sums + row_floats_, 2 * row_floats_}, tiling_.pieces_per_block(), count, grad_weight);
    if (tiling_.length() == 0) return;

    const ChannelMap map = map_in(row_of(block, 0, arguments) + channels.begin, nullptr, nullptr);
    const float* spread = for_channels(arrays.spread + statistic_of(block, channels.begin), count, map.gain);
    if (kind_.frozen) invert(spread, count, map.gain);
    kernels_.backward_map(grad_bias, grad_weight, kind_.frozen ? map.gain : spread, from_channel(arrays.weight, first),
                          1 / static_cast<float>(tiling_.length() * kind_.group), count, map);
    // Each channel's slope and offset are its share of its group's.
    for (Index begin = 0; kind_.group > 1 && begin < count; begin += kind_.group) {
      for (float* row : {map.slope + begin, map.offset + begin}) {
        std::fill_n(row, kind_.group, static_cast<float>(std::accumulate(row, row + kind_.group, 0.0)));
      }
    }
  }

  ChannelMap settled_map(const NormPiece& piece, const Arrays& arrays, const Arguments& arguments) const {
    return map_in(row_of(piece.block, 0, arguments), means_of(piece, arrays, arguments),
                  from_channel(arrays.bias, piece.block.channels.begin));
  }
  /// Only its gain counts, which is the forward slope.
  ChannelMap frozen_map(const NormPiece& piece, const Arrays& arrays, const Arguments& arguments) const {
    const Index first = piece.block.channels.begin;
    float* unused = piece_rows_.in(arguments, piece.slot);
    float* gain = unused + row_floats_;
    invert(arrays.spread + first, piece.shape.channels, gain);
    kernels_.forward_map(nullptr, gain, from_channel(arrays.weight, first), nullptr, piece.shape.channels,
                         {.slope = gain, .offset = unused});
    return {.centre = arrays.mean + first, .slope = unused, .offset = unused, .gain = gain};
  }

  void differentiate(const NormPiece& piece, const ChannelMap& map, const Arguments& arguments) const {
    void* grad_input = arguments.outputs[0];
    void* grad_residual = data_if_any(arguments.outputs, 3);
    ChannelGradientPiece operands = inputs_of(piece, !kind_.frozen, arguments);
    operands.grad_input = tiling_.target(3, grad_input, piece, arguments);
    operands.grad_residual = tiling_.target(4, grad_residual, piece, arguments);
    operands.mode = std::min(tiling_.store_mode(3, grad_input == arguments.input(0)), tiling_.store_mode(4, false));
    operands.ahead = ahead_of(1, piece);
    piece_kernels_.differentiate(operands, map);
    tiling_.write_back(3, operands.grad_input, grad_input, piece);
    tiling_.write_back(4, operands.grad_residual, grad_residual, piece);
  }

  ChannelArray mean_;
  ChannelArray spread_;
  ChannelArray weight_;
  ChannelArray bias_;
  ChannelArray grad_weight_;
  ChannelArray grad_bias_;
  /// How many samples have a share of their own in the parameters' gradients.
  Index samples_;
  ScratchLayout::Piece<float> tables_;
  /// Two rows for a piece's own use.
  ScratchLayout::Piece<float> piece_rows_;
  ScratchLayout::Piece<float> shares_;
};

}  // namespace

Planned plan_batch_norm_inference_backward(const Problem& problem, const Machine& machine) {
  return plan_channel_norm<NormGradientPlan>(problem.options<BatchNormInferenceBackward>().forward, problem, machine);
}
Planned plan_batch_norm_training_backward(const Problem& problem, const Machine& machine) {
  return plan_channel_norm<NormGradientPlan>(problem.options<BatchNormTrainingBackward>().forward, problem, machine);
}
Planned plan_group_norm_backward(const Problem& problem, const Machine& machine) {
  return plan_channel_norm<NormGradientPlan>(problem.options<GroupNormBackward>().forward, problem, machine);
}
Planned plan_instance_norm_backward(const Problem& problem, const Machine& machine) {
  return plan_channel_norm<NormGradientPlan>(problem.options<InstanceNormBackward>().forward, problem, machine);
}

}  // namespace ranvier::detail::cpu
