// Batch, group and instance norm.
#include "cpu/plans/channel_norm.hpp"

#include <algorithm>
#include <utility>

namespace ranvier::detail::cpu {
namespace {

/// Each piece works out the coefficients of its own channels, which costs less than waiting for them.
class FrozenNormPlan : public ChannelNormPlan {
 public:
  FrozenNormPlan(const ChannelNormKind& kind, const Problem& problem, const Machine& machine)
      : ChannelNormPlan(kind, {&problem.inputs[0], &problem.inputs[5], &problem.outputs[0]}, machine),
        mean_(problem.inputs[1], scratch_, machine),
        variance_(problem.inputs[2], scratch_, machine),
        weight_(problem.inputs[3], scratch_, machine),
        bias_(problem.inputs[4], scratch_, machine),
        maps_(scratch_.add(2 * row_floats_, tiling_.slots())),
        mapped_channels_(scratch_.add<Index>(1, tiling_.slots())) {}

  void run(const Arguments& arguments) const override {
    const float* mean = mean_.read(arguments.input(1), arguments);
    const float* variance = variance_.read(arguments.input(2), arguments);
    const float* weight = weight_.read(arguments.input(3), arguments);
    const float* bias = bias_.read(arguments.input(4), arguments);
    const bool remembers = tiling_.pieces_per_block() > tiling_.slots();
    for (int slot = 0; remembers && slot < tiling_.slots(); ++slot) *mapped_channels_.in(arguments, slot) = -1;
    tiling_.for_each_piece([&](const NormPiece& piece) {
      const Index first = piece.block.channels.begin;
      float* rows = maps_.in(arguments, piece.slot);
      const ChannelMap map{mean + first, rows, rows + row_floats_, nullptr};
      if (!remembers || std::exchange(*mapped_channels_.in(arguments, piece.slot), first) != first) {
        invert(variance + first, piece.shape.channels, map.slope);
        kernels_.forward_map(nullptr, map.slope, from_channel(weight, first), from_channel(bias, first),
                             piece.shape.channels, map);
      }
      normalise(piece, map, arguments);
    });
  }

 private:
  ChannelArray mean_;
  ChannelArray variance_;
  ChannelArray weight_;
  ChannelArray bias_;
  ScratchLayout::Piece<float> maps_;
  /// For each slot, the first channel of the map that it holds.
  ScratchLayout::Piece<Index> mapped_channels_;
};

/// Gives each channel the moments of its whole group.
void pool_group_moments(const ChannelMoments& moments, Index channels, Index group) {
  for (Index first = 0; first < channels; first += group) {
    const double origin = moments.centre[first];
    double sum = 0;
    double squares = 0;
    for (Index c = first; c < first + group; ++c) {
      const double deviation = (moments.centre[c] - origin) + moments.remainder[c];
      sum += deviation;
      squares += deviation * deviation + moments.variance[c];
    }
    const double deviation = sum / static_cast<double>(group);
    const double variance = squares / static_cast<double>(group) - deviation * deviation;
    const auto mean = static_cast<float>(origin + deviation);
    std::fill_n(moments.centre + first, group, mean);
    std::fill_n(moments.remainder + first, group, static_cast<float>(origin - mean + deviation));
    std::fill_n(moments.variance + first, group, static_cast<float>(variance < 0 ? 0 : variance));
  }
}

class MeasuredNormPlan : public ChannelNormPlan {
 public:
  MeasuredNormPlan(const ChannelNormKind& kind, const Problem& problem, const Machine& machine)
      : ChannelNormPlan(kind, {&problem.inputs[0], &spec_if_any(problem.inputs, 5), &problem.outputs[0]}, machine),
        weight_(problem.inputs[1], scratch_, machine),
        bias_(problem.inputs[2], scratch_, machine),
        running_mean_(spec_if_any(problem.inputs, 3), scratch_, machine),
        running_variance_(spec_if_any(problem.inputs, 4), scratch_, machine),
        mean_(problem.outputs[1], scratch_, machine),
        inverse_deviation_(problem.outputs[2], scratch_, machine),
        entry_floats_(3 * row_floats_ + line_floats),
        tables_(scratch_.add(entry_floats_ * (tiling_.pieces_per_block() + 1), tiling_.table_count())) {}

  void run(const Arguments& arguments) const override {
    const Arrays arrays{weight_.read(arguments.input(1), arguments),
                        bias_.read(arguments.input(2), arguments),
                        running_mean_.read(data_if_any(arguments.inputs, 3), arguments),
                        running_variance_.read(data_if_any(arguments.inputs, 4), arguments),
                        mean_.target(arguments.output(1), arguments),
                        inverse_deviation_.target(arguments.output(2), arguments)};
    tiling_.run(
        [&](const NormPiece& piece) {
          float* entry = entry_of(piece.block, piece.number + 1, arguments);
          piece_kernels_.measure(piece.shape, tiling_.read(0, arguments.input(0), piece, arguments), moments_in(entry));
          entry[3 * row_floats_] = static_cast<float>(static_cast<double>(piece.shape.planes * piece.shape.pixels) /
                                                      static_cast<double>(tiling_.length()));
        },
        [&](const NormBlock& block, Range channels) { settle(block, channels, arrays, arguments); },
        [&](const NormPiece& piece) { normalise(piece, map_in(entry_of(piece.block, 0, arguments)), arguments); });
    running_mean_.write_back(arrays.running_mean, data_if_any(arguments.inputs, 3));
    running_variance_.write_back(arrays.running_variance, data_if_any(arguments.inputs, 4));
    mean_.write_back(arrays.mean, arguments.output(1));
    inverse_deviation_.write_back(arrays.inverse_deviation, arguments.output(2));
  }

 private:
  struct Arrays {
    const float* weight;
    const float* bias;
    float* running_mean;
    float* running_variance;
    float* mean;
    float* inverse_deviation;
  };

  // A table's first entry has the block's moments, which become its map. Then each piece has its moments and its share.
  float* entry_of(const NormBlock& block, Index entry, const Arguments& arguments) const {
    return tables_.in(arguments, block.table) + entry * entry_floats_;
  }
  ChannelMoments moments_in(float* entry) const { return {entry, entry + row_floats_, entry + 2 * row_floats_}; }
  ChannelMap map_in(float* entry) const { return {entry, entry + 2 * row_floats_, entry + row_floats_, nullptr}; }

  void settle(const NormBlock& block, Range channels, const Arrays& arrays, const Arguments& arguments) const {
    const Index count = channels.size();
    const Index first = block.channels.begin + channels.begin;
    float* whole = entry_of(block, 0, arguments) + channels.begin;
    float* pieces = entry_of(block, 1, arguments);
    const ChannelMoments moments = moments_in(whole);
    kernels_.merge(
        {moments_in(pieces + channels.begin), pieces + 3 * row_floats_, tiling_.pieces_per_block(), entry_floats_},
        count, moments);
    if (kind_.group > 1) pool_group_moments(moments, count, kind_.group);
    if (const auto length = static_cast<double>(tiling_.length()); arrays.running_mean && length > 0) {
      const auto keep = static_cast<float>(1 - kind_.momentum);
      kernels_.blend(arrays.running_mean + first, keep, moments.centre, static_cast<float>(kind_.momentum), count);
      kernels_.blend(arrays.running_variance + first, keep, moments.variance,
                     static_cast<float>(kind_.momentum * length / (length - 1)), count);
    }
    float* inverse_deviation = moments.variance;
    invert(moments.variance, count, inverse_deviation);
    const Index statistic = statistic_of(block, channels.begin);
    keep_one_per_group(moments.centre, count, arrays.mean + statistic);
    keep_one_per_group(inverse_deviation, count, arrays.inverse_deviation + statistic);
    kernels_.forward_map(moments.remainder, inverse_deviation, from_channel(arrays.weight, first),
                         from_channel(arrays.bias, first), count, map_in(whole));
  }

  void keep_one_per_group(const float* row, Index channels, float* statistics) const {
    if (kind_.group == 1) {
      std::copy_n(row, channels, statistics);
    } else {
      for (Index c = 0; c < channels; c += kind_.group) *statistics++ = row[c];
    }
  }

  ChannelArray weight_;
  ChannelArray bias_;
  ChannelArray running_mean_;
  ChannelArray running_variance_;
  ChannelArray mean_;
  ChannelArray inverse_deviation_;
  Index entry_floats_;
  ScratchLayout::Piece<float> tables_;
};

}  // namespace

Planned plan_batch_norm_inference(const Problem& problem, const Machine& machine) {
  return plan_channel_norm<FrozenNormPlan>(problem.options<BatchNormInference>(), problem, machine);
}
Planned plan_batch_norm_training(const Problem& problem, const Machine& machine) {
  return plan_channel_norm<MeasuredNormPlan>(problem.options<BatchNormTraining>(), problem, machine);
}
Planned plan_group_norm(const Problem& problem, const Machine& machine) {
  return plan_channel_norm<MeasuredNormPlan>(problem.options<GroupNorm>(), problem, machine);
}
Planned plan_instance_norm(const Problem& problem, const Machine& machine) {
  return plan_channel_norm<MeasuredNormPlan>(problem.options<InstanceNorm>(), problem, machine);
}

}  // namespace ranvier::detail::cpu
