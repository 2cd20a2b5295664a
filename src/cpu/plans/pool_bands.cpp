// Averages over tall windows of contiguous channels-first planes. The band of rows that a row of windows covers is
// summed where it lies, so that only the sums are transposed to have planes in the lanes of a vector.
#include <algorithm>
#include <string>

#include "cpu/kernels/pool.hpp"
#include "cpu/plans/staging.hpp"
#include "ops/pool.hpp"

namespace ranvier::detail::cpu {
namespace {

class PoolBandsPlan final : public Plan {
 public:
  PoolBandsPlan(const PoolAxes& axes, Index planes, DType dtype, const Machine& machine)
      : machine_(machine),
        dtype_(dtype),
        down_(axes[1]),
        across_(axes[2]),
        planes_(planes),
        tile_planes_(std::min(planes, line_floats)),
        tasks_(ceil_div(planes, tile_planes_) * down_.output, tile_planes_ * down_.kernel * across_.input, machine),
        by_plane_(scratch_.add(tile_planes_ * std::max(across_.input, across_.output), tasks_.slots())),
        by_column_(scratch_.add(tile_planes_ * across_.input, tasks_.slots())) {}

  void run(const Arguments& arguments) const override {
    machine_.pool.parallel_for(tasks_.count(), [&](Index task, int worker) {
      const Range tiles = tasks_.tiles_of(task);
      for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
        run_band(block_of(planes_, tile_planes_, tile / down_.output), tile % down_.output, arguments,
                 tasks_.slot_of(task, worker));
      }
    });
  }
  std::string kernel() const override { return "pool_bands"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  void run_band(Range planes, Index band, const Arguments& arguments, int slot) const {
    const PoolKernels& kernels = pool_kernels(machine_.isa);
    const TransposeKernels& transposes = transpose_kernels(machine_.isa);
    const Index count = planes.size();
    const Index width = across_.input;
    const Index rows = down_.end(band) - down_.start(band);
    float* sums = by_plane_.in(arguments, slot);
    float* columns = by_column_.in(arguments, slot);
    kernels.add_plane_rows(
        AnyFloats(arguments.inputs[0], dtype_) + (planes.begin * down_.input + down_.start(band)) * width,
        down_.input * width, count, rows, width, sums);
    transposes.copy_matrix({sums, width, 1}, {columns, 1, count}, count, width);

    float* averages = sums;
    const Index alike = across_.uneven ? 1 : across_.output;
    for (Index window = 0; window < across_.output; window += alike) {
      const Index taps = across_.end(window) - across_.start(window);
      kernels.windows.f32.average({alike, count, {1, 1, taps}, static_cast<float>(rows * taps)},
                                  {columns + across_.start(window) * count, across_.stride * count, {0, 0, count}},
                                  {averages + window * count, count});
    }
    const AnyFloats first =
        AnyFloats(arguments.outputs[0], dtype_) + (planes.begin * down_.output + band) * across_.output;
    transposes.copy_matrix({averages, 1, count}, {first, down_.output * across_.output, 1}, count, across_.output);
  }

  const Machine& machine_;
  DType dtype_;
  PoolAxis down_;
  PoolAxis across_;
  Index planes_;
  Index tile_planes_;
  TileTasks tasks_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<float> by_plane_;
  ScratchLayout::Piece<float> by_column_;
};

}  // namespace

Planned plan_pool_bands(const Problem& problem, const Machine& machine) {
  // Fewer rows save too little of the transposing, and more would need their sums kept short.
  constexpr Range heights{4, 33};
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const TensorSpec& input = problem.inputs[0];
  if (!has_layout(input, Layout::contiguous) || !has_layout(problem.outputs[0], Layout::contiguous)) {
    return "the planes are not contiguous";
  }
  const PoolAxes axes = pooling_of_op(problem.op, input.shape).axes;
  const auto& [depth, down, across] = axes;
  const auto inside = [](const PoolAxis& axis) {
    return axis.dilation == 1 && axis.padding == 0 && axis.end(axis.output - 1) <= axis.input;
  };
  if (std::max({depth.input, depth.output, depth.kernel}) != 1 || !inside(down) || !inside(across) ||
      down.overlap() > 1 || down.kernel < heights.begin || down.kernel >= heights.end) {
    return "it has no kernel for these windows";
  }
  if (across.input < 2 * line_floats) return "the rows are too short";
  return std::make_unique<PoolBandsPlan>(axes, input.shape[0] * input.shape[1], input.dtype, machine);
}

}  // namespace ranvier::detail::cpu
