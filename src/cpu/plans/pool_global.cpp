// Pooling whose one window is the whole image: a reduction going forward, and a broadcast going backward.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>

#include "cpu/kernels/pool.hpp"
#include "cpu/plans/reduce.hpp"
#include "cpu/plans/staging.hpp"
#include "ops/pool.hpp"

namespace ranvier::detail::cpu {
namespace {

constexpr const char* not_global = "the window is not the whole image";

bool is_global(const Pooling& pooling) {
  return std::ranges::all_of(pooling.axes, [](const PoolAxis& axis) {
    return axis.output == 1 && axis.kernel == axis.input && axis.span() == axis.input && axis.padding == 0;
  });
}

/// The gradient of a global average, for images whose pixels are evenly spaced.
class SpreadPlan final : public Plan {
 public:
  /// `strides` are those of the result as [images, channels, pixels].
  SpreadPlan(const TensorSpec& grad_output, const Dims& strides, Index pixels, const Machine& machine)
      : machine_(machine),
        dtype_(grad_output.dtype),
        shape_{grad_output.shape[0], grad_output.shape[1], pixels},
        from_(grad_output.strides),
        to_(strides) {
    const Index budget = floats_per_tile(element_count(shape_));
    const bool planes = shape_[1] == 1 || std::abs(to_[2]) < std::abs(to_[1]);
    block_channels_ = std::clamp<Index>(planes ? budget / pixels : shape_[1], 1, std::min(shape_[1], most_channels));
    block_pixels_ = std::clamp<Index>(planes ? budget : ceil_div(budget, block_channels_), 1, pixels);
    channel_blocks_ = ceil_div(shape_[1], block_channels_);
    pixel_blocks_ = ceil_div(pixels, block_pixels_);
    tasks_ = TileTasks(shape_[0] * channel_blocks_ * pixel_blocks_, block_channels_ * block_pixels_, machine);
  }

  void run(const Arguments& arguments) const override {
    const TransposeKernels& transposes = transpose_kernels(machine_.isa);
    machine_.pool.parallel_for(tasks_.count(), [&](Index task, int /*worker*/) {
      alignas(cache_line_bytes) float shares[most_channels];
      alignas(cache_line_bytes) std::uint16_t narrow_shares[most_channels];
      const AnyFloats rounded = is_narrow_float(dtype_) ? AnyFloats(narrow_shares, dtype_) : shares;
      const Range tiles = tasks_.tiles_of(task);
      for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
        const Range pixels = block_of(shape_[2], block_pixels_, tile % pixel_blocks_);
        const Range channels = block_of(shape_[1], block_channels_, tile / pixel_blocks_ % channel_blocks_);
        const Index image = tile / pixel_blocks_ / channel_blocks_;
        AnyFloats gradients = AnyFloats(arguments.inputs[0], dtype_) + image * from_[0] + channels.begin * from_[1];
        if (from_[1] != 1 || gradients.narrow()) {
          transposes.copy_matrix({gradients, 0, from_[1]}, {shares, 0, 1}, 1, channels.size());
          gradients = shares;
        }
        const WindowRow row{1, channels.size(), {1, 1, 1}, static_cast<float>(shape_[2])};
        pool_kernels(machine_.isa).windows.f32.average_backward(row, {gradients, 0}, {shares, 0, {}});
        if (rounded.narrow()) transposes.copy_matrix({shares, 0, 1}, {rounded, 0, 1}, 1, channels.size());
        const AnyFloats first =
            AnyFloats(arguments.outputs[0], dtype_) + image * to_[0] + channels.begin * to_[1] + pixels.begin * to_[2];
        transposes.copy_matrix({rounded, 1, 0}, {first, to_[1], to_[2]}, channels.size(), pixels.size());
      }
    });
  }
  std::string kernel() const override { return "pool_spread"; }

 private:
  /// Their shares take 8 KB of L1.
  static constexpr Index most_channels = 2048;

  const Machine& machine_;
  DType dtype_;
  Dims shape_;
  Dims from_;
  Dims to_;
  Index block_channels_;
  Index block_pixels_;
  Index channel_blocks_;
  Index pixel_blocks_;
  TileTasks tasks_;
};

}  // namespace

Planned plan_global_pool(const Problem& problem, const Machine& machine) {
  const TensorSpec& input = problem.inputs[0];
  const Pooling pooling = pooling_of_op(problem.op, input.shape);
  if (!is_global(pooling)) return not_global;
  if (pooling.returns_indices) return "it finds no indices";
  const unsigned spatial_axes = (1U << input.rank()) - 4;
  return plan_reduction_of({pooling.takes_max ? ReduceKind::max : ReduceKind::mean, spatial_axes, true}, problem,
                           machine);
}

Planned plan_global_average_backward(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const TensorSpec& image = problem.outputs[0];
  const Pooling pooling = pooling_of_op(problem.op, image.shape);
  if (!is_global(pooling)) return not_global;
  const std::optional<Dims> strides = view_strides(image, {image.shape[0], image.shape[1], pooling.input_pixels()});
  if (!strides) return "the pixels are not evenly spaced";
  return std::make_unique<SpreadPlan>(problem.inputs[0], *strides, pooling.input_pixels(), machine);
}

}  // namespace ranvier::detail::cpu
