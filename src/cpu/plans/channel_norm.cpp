// Batch, group and instance norm, forward and backward.
#include "cpu/kernels/channel_norm.hpp"

#include <algorithm>
#include <numeric>
#include <ranvier/ops/norm.hpp>
#include <utility>

#include "cpu/kernels/layer_norm.hpp"
#include "cpu/plans/norm_tiling.hpp"

namespace ranvier::detail::cpu {
namespace {

/// What tells the three norms apart.
struct ChannelNormKind {
  /// Whether statistics span the batch. If not, each sample has its own, for groups of `group` channels.
  bool over_batch = false;
  Index group = 1;
  double epsilon = 0;
  double momentum = 0;
  bool relu = false;
  /// Whether the statistics are a given mean and variance.
  bool frozen = false;
};

/// A small tensor, such as a weight, as a contiguous array, which is a copy only if it has to be.
class ChannelArray {
 public:
  ChannelArray(const TensorSpec& spec, ScratchLayout& scratch, const Machine& machine)
      : copies_(spec.defined() && !has_layout(spec, Layout::contiguous) ? &transpose_kernels(machine.isa) : nullptr) {
    if (!copies_) return;
    columns_ = spec.shape.back();
    rows_ = element_count(spec.shape) / columns_;
    tensor_ = {nullptr, spec.strides[0], spec.strides.back()};
    buffer_ = scratch.add(rows_ * columns_);
  }

  float* target(float* tensor, const Arguments& arguments) const { return copies_ ? buffer_.in(arguments) : tensor; }
  float* read(float* tensor, const Arguments& arguments) const {
    float* array = target(tensor, arguments);
    if (copies_) {
      copies_->copy_matrix({tensor, tensor_.row_stride, tensor_.column_stride}, {array, columns_, 1}, rows_, columns_);
    }
    return array;
  }
  void write_back(const float* array, float* tensor) const {
    if (!copies_) return;
    copies_->copy_matrix({array, columns_, 1}, {tensor, tensor_.row_stride, tensor_.column_stride}, rows_, columns_);
  }

 private:
  const TransposeKernels* copies_;
  Index rows_ = 0;
  Index columns_ = 0;
  Strided<float> tensor_{};
  ScratchLayout::Piece<float> buffer_;
};

/// Group and instance norm lack the last few operands of batch norm.
const TensorSpec& spec_if_any(Specs specs, std::size_t i) {
  static const TensorSpec absent;
  return i < specs.size() ? specs[i] : absent;
}
float* data_if_any(std::span<void* const> tensors, std::size_t i) {
  return i < tensors.size() ? static_cast<float*>(tensors[i]) : nullptr;
}
const float* from_channel(const float* array, Index channel) { return array ? array + channel : nullptr; }

class ChannelNormPlan : public Plan {
 public:
  std::string kernel() const override { return tiling_.across() ? "channel_norm_across" : "channel_norm_along"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 protected:
  ChannelNormPlan(const ChannelNormKind& kind, std::initializer_list<const TensorSpec*> operands,
                  const Machine& machine)
      : machine_(machine),
        kernels_(channel_norm_kernels(machine.isa)),
        kind_(kind),
        channels_((*operands.begin())->shape[1]),
        tiling_(operands, kind.over_batch ? ~0b10U : ~0b11U, {.axis = 0b10, .group = kind.group, .folded = true},
                scratch_, machine),
        row_floats_(round_up(tiling_.most_block_channels(), line_floats)) {}

  /// Where a block's channel has its group's statistics.
  Index statistic_of(const NormBlock& block, Index channel) const {
    return (block.outer * channels_ + block.channels.begin + channel) / kind_.group;
  }
  void invert(const float* variance, Index channels, float* inverse_deviation) const {
    kernels_.invert(variance, static_cast<float>(kind_.epsilon), channels, inverse_deviation);
  }
  /// The last step of a forward op, whose operands are the input, the residual and the output.
  void normalise(const NormPiece& piece, const ChannelMap& map, const Arguments& arguments) const {
    const float* input = arguments.input(0);
    const float* residual = data_if_any(arguments.inputs, 5);
    float* output = arguments.output(0);
    const PieceRows<float> results = tiling_.target(2, output, piece, arguments);
    kernels_.normalise(
        {piece.shape, tiling_.read(0, input, piece, arguments), tiling_.read(1, residual, piece, arguments), results,
         kind_.relu, tiling_.store_mode(2, output == input || output == residual),
         kind_.frozen ? 0 : tiling_.to_next_block(0, piece)},
        map);
    tiling_.write_back(2, results, output, piece);
  }

  const Machine& machine_;
  const ChannelNormKernels& kernels_;
  ChannelNormKind kind_;
  Index channels_;
  ScratchLayout scratch_;
  NormTiling tiling_;
  /// The length of a row of a table, which has a float for each channel of a block.
  Index row_floats_;
};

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
          kernels_.measure(piece.shape, tiling_.read(0, arguments.input(0), piece, arguments), moments_in(entry));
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
    const Arrays arrays{mean_.read(arguments.input(2), arguments),
                        spread_.read(arguments.input(3), arguments),
                        weight_.read(arguments.input(4), arguments),
                        kind_.relu && !arguments.input(5) ? bias_.read(arguments.input(7), arguments) : nullptr,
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
    /// Null unless ReLU's input is computed again.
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
            .rectified = tiling_.read(2, kind_.relu ? arguments.input(5) : nullptr, piece, arguments)};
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
    kernels_.correlate(operands, map, sums, sums + row_floats_);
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
    float* grad_input = arguments.output(0);
    float* grad_residual = data_if_any(arguments.outputs, 3);
    ChannelGradientPiece operands = inputs_of(piece, !kind_.frozen, arguments);
    operands.grad_input = tiling_.target(3, grad_input, piece, arguments);
    operands.grad_residual = tiling_.target(4, grad_residual, piece, arguments);
    operands.mode = std::min(tiling_.store_mode(3, grad_input == arguments.input(0)), tiling_.store_mode(4, false));
    operands.ahead = ahead_of(1, piece);
    kernels_.differentiate(operands, map);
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

ChannelNormKind kind_of(const BatchNormTraining& options, Index /*channels*/) {
  return {.over_batch = true, .epsilon = options.epsilon, .momentum = options.momentum, .relu = options.relu};
}
ChannelNormKind kind_of(const BatchNormInference& options, Index /*channels*/) {
  return {.over_batch = true, .epsilon = options.epsilon, .relu = options.relu, .frozen = true};
}
ChannelNormKind kind_of(const GroupNorm& options, Index channels) {
  return {.group = channels / options.groups, .epsilon = options.epsilon};
}
ChannelNormKind kind_of(const InstanceNorm& options, Index /*channels*/) { return {.epsilon = options.epsilon}; }

template <class Concrete, class Options>
Planned plan_channel_norm(const Options& options, const Problem& problem, const Machine& machine) {
  if (!all_f32(problem)) return "it has kernels for f32 only";
  return std::make_unique<Concrete>(kind_of(options, problem.inputs[0].shape[1]), problem, machine);
}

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
