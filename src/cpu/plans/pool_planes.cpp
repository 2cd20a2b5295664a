// The commonest pools on contiguous channels-first planes, without transposing them.
#include "cpu/kernels/pool_planes.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>

#include "cpu/kernels/pool.hpp"
#include "cpu/plans/staging.hpp"

namespace ranvier::detail::cpu {
namespace {

class PoolPlanesPlan final : public Plan {
 public:
  PoolPlanesPlan(const Pooling& pooling, bool backward, const Problem& problem, const Machine& machine)
      : machine_(machine),
        pooling_(pooling),
        backward_(backward),
        dtype_(problem.outputs[0].dtype),
        planes_(problem.outputs[0].shape[0] * problem.outputs[0].shape[1]) {
    const PoolAxis& down = pooling.axes[1];
    const Index row_floats = down.stride * pooling.axes[2].input;
    bands_ = ceil_div(down.output, std::max(tile_floats / row_floats, least_band_rows));
    const Index band_floats = ceil_div(pooling.input_pixels(), bands_);
    tile_planes_ = bands_ > 1 ? 1 : std::max<Index>(tile_floats / band_floats, 1);
    tasks_ = TileTasks(ceil_div(planes_, tile_planes_) * bands_, tile_planes_ * band_floats, machine);
    const Index bytes = planes_ * pooling.input_pixels() * Index{sizeof(float)};
    const Index band_windows = tile_planes_ * (ceil_div(down.output, bands_) + 1) * pooling.axes[2].output;
    if (is_narrow_float(dtype_)) {
      const Index band_inputs = (ceil_div(down.output, bands_) + 2) * down.stride + down.kernel;
      staged_image_ =
          scratch_.add(tile_planes_ * std::min(band_inputs, down.input) * pooling.axes[2].input, tasks_.slots());
      staged_windows_ = scratch_.add(band_windows, tasks_.slots());
    } else if (bytes > machine.l2_bytes * machine.threads()) {
      lookahead_ = tile_planes_ * band_floats;
    }
    if (backward && problem.inputs[2].defined()) indices_ = problem.inputs[2];
    if (!backward && !pooling.returns_indices) return;
    winners_ = scratch_.add(band_windows, tasks_.slots());
  }

  void run(const Arguments& arguments) const override {
    machine_.pool.parallel_for(tasks_.count(), [&](Index task, int worker) {
      const Range tiles = tasks_.tiles_of(task);
      for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
        run_tile(block_of(planes_, tile_planes_, tile / bands_),
                 even_part(pooling_.axes[1].output, bands_, tile % bands_), tasks_.slot_of(task, worker), arguments);
      }
    });
  }
  std::string kernel() const override { return "pool_planes"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  /// The inputs of a tile, which kernels cross strip by strip, fit in L1.
  static constexpr Index tile_floats = 4096;
  /// A band shares a row with its neighbour.
  static constexpr Index least_band_rows = 8;

  /// Some adjacent elements of a tensor, as f32. Kernels are given the place of `origin`, which may lie before them.
  struct Run {
    AnyFloats tensor;
    Range elements;
    Index origin;
    float* buffer;

    float* target() const { return tensor.narrow() ? buffer + (origin - elements.begin) : tensor.as() + origin; }
    const float* read(const TransposeKernels& copies) const {
      if (tensor.narrow()) copies.copy_matrix({tensor + elements.begin, 0, 1}, {buffer, 0, 1}, 1, elements.size());
      return target();
    }
    void write_back(const TransposeKernels& copies) const {
      if (tensor.narrow()) copies.copy_matrix({buffer, 0, 1}, {tensor + elements.begin, 0, 1}, 1, elements.size());
    }
  };

  void run_tile(Range planes, Range own_rows, int slot, const Arguments& arguments) const {
    const TransposeKernels& copies = transpose_kernels(machine_.isa);
    float* winners = winners_.in(arguments, slot);
    const PoolPlaneKernels& kernels = pool_planes_kernels(machine_.isa);
    const PoolKernels& converters = pool_kernels(machine_.isa);
    const auto& [depth, down, across] = pooling_.axes;
    const Range rows{std::max<Index>(own_rows.begin - (backward_ ? down.overlap() : 0), 0), own_rows.end};
    const bool compact = backward_ || pooling_.indices == PoolIndices::taps;
    const PooledPlanes windows{down, across, planes.size(), rows, pooling_.counts_padding, compact, lookahead_};
    const Index image = planes.begin * pooling_.input_pixels();
    const Index first = (planes.begin * down.output + rows.begin) * across.output;
    const Index count = planes.size() * rows.size() * across.output;
    const auto rows_of = [&](const void* tensor, Index begin, Index end) {
      const Index width = pooling_.axes[2].input;
      const auto start_of = [&](Index row) {
        return image + std::clamp<Index>(row, 0, pooling_.axes[1].input) * width;
      };
      return Run{{tensor, dtype_},
                 {start_of(begin), start_of(end) + (planes.size() - 1) * pooling_.input_pixels()},
                 image,
                 staged_image_.in(arguments, slot)};
    };
    const Run input = rows_of(arguments.inputs[backward_ ? 1 : 0], down.start(rows.begin), down.end(rows.end - 1));
    const Run per_window{{backward_ ? arguments.inputs[0] : arguments.outputs[0], dtype_},
                         {first, first + count},
                         first,
                         staged_windows_.in(arguments, slot)};
    if (backward_) {
      if (!indices_.defined()) {
        kernels.max(windows, input.read(copies), nullptr, winners);
      } else if (const auto* taps = arguments.input<const std::uint8_t>(2);
                 converters.read_winners(taps + first, 1, winners, count) >= pooling_.window_taps()) {
        pooling_.check_indices(taps, indices_);
      }
      const Run grad_input = rows_of(arguments.outputs[0], down.start(own_rows.begin),
                                     rows.end == down.output ? down.input : down.start(rows.end));
      kernels.max_backward(windows, own_rows.begin, per_window.read(copies), winners, grad_input.target());
      return grad_input.write_back(copies);
    }
    if (pooling_.takes_max) {
      kernels.max(windows, input.read(copies), per_window.target(), pooling_.returns_indices ? winners : nullptr);
    } else {
      kernels.average(windows, input.read(copies), per_window.target());
    }
    per_window.write_back(copies);
    if (!pooling_.returns_indices) return;
    const DType dtype = compact ? DType::u8 : DType::i64;
    converters.write_winners(winners, arguments.output<std::byte>(1) + first * bytes_of(dtype), dtype, 1, count);
  }

  const Machine& machine_;
  Pooling pooling_;
  bool backward_;
  DType dtype_;
  TensorSpec indices_;
  Index planes_;
  Index bands_;
  Index tile_planes_;
  Index lookahead_ = 0;
  TileTasks tasks_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<float> winners_;
  /// For narrow floats: a tile's rows of an image, and its value for each window.
  ScratchLayout::Piece<float> staged_image_;
  ScratchLayout::Piece<float> staged_windows_;
};

}  // namespace

Planned plan_pool_planes(const Problem& problem, const Machine& machine) {
  // With fewer windows in a row, transposing fills the lanes better.
  constexpr Index least_windows = 5;
  // Taller windows would need their sums kept short.
  constexpr Index most_rows = 32;
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  if (!pool_planes_kernels(machine.isa).max) return "it needs AVX2 or AVX-512";
  const auto contiguous = [](const TensorSpec& spec) {
    return !spec.defined() || has_layout(spec, Layout::contiguous);
  };
  const bool backward = problem.op.name().ends_with("backward");
  const bool indexed = backward && problem.inputs[2].defined();
  const bool inputs_fit = indexed ? contiguous(problem.inputs[0]) && contiguous(problem.inputs[2])
                                  : std::ranges::all_of(problem.inputs, contiguous);
  if (!inputs_fit || !std::ranges::all_of(problem.outputs, contiguous)) return "the planes are not contiguous";

  const Pooling pooling = pooling_of_op(problem.op, (backward ? problem.outputs : problem.inputs)[0].shape);
  const auto& [depth, down, across] = pooling.axes;
  const auto dense = [](const PoolAxis& axis) { return axis.dilation == 1 && !axis.uneven; };
  const auto halves = [](const PoolAxis& axis) { return axis.stride == 2 && (axis.kernel == 2 || axis.kernel == 3); };
  const bool fits = backward
                        ? halves(down) && halves(across)
                        : down.kernel <= most_rows && (halves(across) || (across.kernel == 3 && across.stride == 1));
  if (!fits || !dense(down) || !dense(across) || std::max({depth.input, depth.output, depth.kernel}) != 1) {
    return "it has no kernel for these windows";
  }
  if (indexed && pooling.indices == PoolIndices::places) return "indices of places may point outside their windows";
  if (across.output < least_windows) return "the rows are too short";
  if (pooling.input_pixels() > std::numeric_limits<std::int32_t>::max() / 2) return "it numbers pixels in 32 bits";
  return std::make_unique<PoolPlanesPlan>(pooling, backward, problem, machine);
}

}  // namespace ranvier::detail::cpu
