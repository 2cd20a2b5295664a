// What the plans of batch, group and instance norm share, forward and backward.
#pragma once

#include <cmath>
#include <ranvier/ops/norm.hpp>

#include "cpu/kernels/channel_norm.hpp"
#include "cpu/plans/norm_tiling.hpp"

namespace ranvier::detail::cpu {

/// What tells the three norms apart.
struct ChannelNormKind {
  /// Whether statistics span the batch. If not, each sample has its own, for groups of `group` channels.
  bool over_batch = false;
  Index group = 1;
  double epsilon = 0;
  double momentum = 0;
  bool relu = false;
  std::optional<ClipBounds> bounds{};
  bool hard_swish = false;
  /// Whether the statistics are a given mean and variance.
  bool frozen = false;
};

/// A small tensor, such as a weight, as a contiguous array of f32, which is a copy only if it has to be.
class ChannelArray {
 public:
  ChannelArray(const TensorSpec& spec, ScratchLayout& scratch, const Machine& machine) : dtype_(spec.dtype) {
    if (!spec.defined() || (dtype_ == DType::f32 && has_layout(spec, Layout::contiguous))) return;
    copies_ = &transpose_kernels(machine.isa);
    columns_ = spec.shape.back();
    rows_ = element_count(spec.shape) / columns_;
    row_stride_ = spec.strides[0];
    column_stride_ = spec.strides.back();
    buffer_ = scratch.add(rows_ * columns_);
  }

  float* target(void* tensor, const Arguments& arguments) const {
    return copies_ ? buffer_.in(arguments) : static_cast<float*>(tensor);
  }
  float* read(void* tensor, const Arguments& arguments) const {
    float* array = target(tensor, arguments);
    if (copies_) copies_->copy_matrix(matrix_at(tensor), {array, columns_, 1}, rows_, columns_);
    return array;
  }
  void write_back(const float* array, void* tensor) const {
    if (copies_) copies_->copy_matrix({array, columns_, 1}, matrix_at(tensor), rows_, columns_);
  }

 private:
  AnyMatrix matrix_at(void* tensor) const { return {{tensor, dtype_}, row_stride_, column_stride_}; }

  DType dtype_;
  const TransposeKernels* copies_ = nullptr;
  Index rows_ = 0;
  Index columns_ = 0;
  Index row_stride_ = 0;
  Index column_stride_ = 0;
  ScratchLayout::Piece<float> buffer_;
};

/// Group and instance norm lack the last few operands of batch norm.
inline const TensorSpec& spec_if_any(Specs specs, std::size_t i) {
  static const TensorSpec absent;
  return i < specs.size() ? specs[i] : absent;
}
inline void* data_if_any(std::span<void* const> tensors, std::size_t i) {
  return i < tensors.size() ? tensors[i] : nullptr;
}
inline const float* from_channel(const float* array, Index channel) { return array ? array + channel : nullptr; }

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
        tiling_(operands, kind.over_batch ? ~0b10U : ~0b11U,
                {.axis = 0b10,
                 .group = kind.group,
                 .folded = true,
                 .typed = kernels_.pieces[(*operands.begin())->dtype].measure != nullptr},
                scratch_, machine),
        piece_kernels_(kernels_.pieces[tiling_.kernel_dtype()]),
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
    const void* input = arguments.inputs[0];
    const void* residual = data_if_any(arguments.inputs, 5);
    void* output = arguments.outputs[0];
    const PieceRows<AnyFloat> results = tiling_.target(2, output, piece, arguments);
    piece_kernels_.normalise(
        {piece.shape, tiling_.read(0, input, piece, arguments), tiling_.read(1, residual, piece, arguments), results,
         kind_.relu, kind_.bounds, kind_.hard_swish, tiling_.store_mode(2, output == input || output == residual),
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
  const ChannelPieceKernels& piece_kernels_;
  /// The length of a row of a table, which has a float for each channel of a block.
  Index row_floats_;
};

inline ChannelNormKind kind_of(const BatchNormTraining& options, Index /*channels*/) {
  ChannelNormKind kind{.over_batch = true,
                       .epsilon = options.epsilon,
                       .momentum = options.momentum,
                       .relu = options.relu,
                       .hard_swish = options.hard_swish};
  if (options.min || options.max)
    kind.bounds = {static_cast<float>(options.min.value_or(-HUGE_VAL)),
                   static_cast<float>(options.max.value_or(HUGE_VAL))};
  return kind;
}
inline ChannelNormKind kind_of(const BatchNormInference& options, Index /*channels*/) {
  return {.over_batch = true, .epsilon = options.epsilon, .relu = options.relu, .frozen = true};
}
inline ChannelNormKind kind_of(const GroupNorm& options, Index channels) {
  return {.group = channels / options.groups, .epsilon = options.epsilon};
}
inline ChannelNormKind kind_of(const InstanceNorm& options, Index /*channels*/) { return {.epsilon = options.epsilon}; }

template <class Concrete, class Options>
Planned plan_channel_norm(const Options& options, const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  return std::make_unique<Concrete>(kind_of(options, problem.inputs[0].shape[1]), problem, machine);
}

}  // namespace ranvier::detail::cpu
