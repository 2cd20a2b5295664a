#include "cpu/plans/pool_tiling.hpp"

#include <algorithm>
#include <utility>

#include "cpu/plans/axes.hpp"

namespace ranvier::detail::cpu {
namespace {

/// A tile has at least this many windows of its own, along an axis, for each that it redoes or whose inputs it
/// restages.
constexpr Index windows_per_halo = 4;
/// The same, where it only reads their gradients and indices.
constexpr Index windows_per_light_halo = 2;
/// The fewest adjacent channels worth cutting off: four cache lines, and the widest strip of the kernels.
constexpr Index least_adjacent_channels = 4 * line_floats;
/// Larger windows wait on each tap in turn, unless they have a whole strip of channels to work on.
constexpr Index most_unrolled_taps = 9;

Index volume(const Extent& extent) { return extent[0] * extent[1] * extent[2]; }
Extent sizes_of(const PixelBox& box) { return {box[0].size(), box[1].size(), box[2].size()}; }
Extent corner(const PixelBox& box) { return {box[0].begin, box[1].begin, box[2].begin}; }

Index channel_stride(const TensorSpec& spec) { return spec.shape[1] == 1 ? spec.strides[0] : spec.strides[1]; }

}  // namespace

PoolTiling::PoolTiling(const PoolAxes& axes, const Problem& problem, PoolPass pass, const Machine& machine)
    : axes_(axes), pass_(pass), images_(problem.outputs[0].shape[0]), channels_(problem.outputs[0].shape[1]) {
  // Going backward the second input is read only to search it.
  const bool searches = pass == PoolPass::search_and_gather ||
                        (pass == PoolPass::scatter && problem.inputs.size() > 2 && !problem.inputs[2].defined());
  SmallVector<const TensorSpec*, 4> tensors;
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    if (problem.inputs[i].defined() && (i != 1 || searches)) tensors.push_back(&problem.inputs[i]);
  }
  for (const TensorSpec& output : problem.outputs) tensors.push_back(&output);
  for (const TensorSpec* spec : tensors) {
    if (channels_ > 1 && spec->strides[0] != channels_ * spec->strides[1]) images_are_channels_ = false;
  }
  if (images_are_channels_) channels_ *= std::exchange(images_, 1);
  bool staged = false;
  for (const TensorSpec* spec : tensors) staged = staged || (channels_ > 1 && channel_stride(*spec) != 1);
  choose_tile(staged);

  for (int i = 0; i < 3; ++i) tile_counts_[i] = ceil_div(axes_[i].output, tile_windows_[i]);
  channel_blocks_ = ceil_div(channels_, tile_channels_);
  tasks_ = TileTasks(images_ * channel_blocks_ * volume(tile_counts_), tile_channels_ * tile_pixels(), machine);
}

void PoolTiling::choose_tile(bool staged) {
  Index inputs = 1;
  Index outputs = 1;
  Index taps = 1;
  for (int i = 0; i < 3; ++i) {
    tile_windows_[i] = axes_[i].output;
    inputs *= axes_[i].input;
    outputs *= axes_[i].output;
    taps *= axes_[i].kernel;
  }
  const Index budget = floats_per_tile(images_ * channels_ * std::max(inputs, outputs));
  const auto channels_that_fit = [&](Index least) {
    return std::min(channels_, std::max(least, budget / tile_pixels() / line_floats * line_floats));
  };

  // Tiles that share windows cost extra unless they only read in place, so then the channels are cut before the pixels.
  const bool gathers = pass_ == PoolPass::gather || pass_ == PoolPass::search_and_gather;
  const bool halo_costs = staged || pass_ == PoolPass::search_and_gather;
  const bool wants_strips = !staged || gathers || (taps > most_unrolled_taps && windows_overlap(axes_));
  tile_channels_ = halo_costs ? channels_that_fit(wants_strips ? least_adjacent_channels : line_floats) : channels_;
  for (int i = 0; i < 3; ++i) {
    const Index floats = tile_channels_ * tile_pixels();
    if (floats <= budget) break;
    const Index halo = axes_[i].overlap();
    const Index least = halo * (halo_costs ? windows_per_halo : gathers ? windows_per_light_halo : 0);
    const Index tiles = std::min(ceil_div(floats, budget), axes_[i].output / std::max<Index>(least, 1));
    if (tiles <= 1) continue;
    tile_windows_[i] = ceil_div(axes_[i].output, tiles);
    if (gathers) halo_[i] = halo;
    // Short rows are slow to stage and to stream, so a tile that is nearly small enough is left as it is.
    if (tile_channels_ * tile_pixels() <= 4 * budget) break;
  }
  if (!halo_costs && tile_channels_ * tile_pixels() > 4 * budget) {
    tile_channels_ = channels_that_fit(least_adjacent_channels);
  }
}

Index PoolTiling::tile_pixels() const {
  Extent inputs;
  for (int i = 0; i < 3; ++i) {
    const PoolAxis& axis = axes_[i];
    const Index overhang = pass_ == PoolPass::gather ? 0 : axis.span() - 1;
    inputs[i] = std::min(axis.input, std::max(tile_windows_[i] * axis.stride + overhang, axis.span()));
  }
  return std::max(volume(inputs), volume(tile_windows_));
}

Extent PoolTiling::window_extent() const {
  Extent extent;
  for (int i = 0; i < 3; ++i) extent[i] = std::min(axes_[i].output, tile_windows_[i] + halo_[i]);
  return extent;
}

Extent PoolTiling::input_extent() const {
  Extent extent = window_extent();
  // This leaves room for the inputs after the last window, which are fewer than a stride.
  for (int i = 0; i < 3; ++i) extent[i] = std::min(axes_[i].input, extent[i] * axes_[i].stride + axes_[i].span() - 1);
  return extent;
}

PoolTile PoolTiling::tile(Index number) const {
  PoolTile tile{};
  tile.channels = block_of(channels_, tile_channels_, number % channel_blocks_);
  number /= channel_blocks_;
  for (int i = 2; i >= 0; --i) {
    const PoolAxis& axis = axes_[i];
    const auto inside = [&](Index place) { return std::clamp<Index>(place, 0, axis.input); };
    const Range own = block_of(axis.output, tile_windows_[i], number % tile_counts_[i]);
    number /= tile_counts_[i];
    tile.windows[i] = {std::max<Index>(own.begin - halo_[i], 0), own.end};
    tile.first_own[i] = own.begin;
    tile.owned[i] = {inside(axis.start(own.begin)), own.end == axis.output ? axis.input : inside(axis.start(own.end))};
    tile.inputs[i] = {inside(axis.start(tile.windows[i].begin)), inside(axis.end(own.end - 1))};
  }
  tile.image = number;
  return tile;
}

bool PoolTiling::covers_once(const PoolTile& tile) const {
  for (int i = 0; i < 3; ++i) {
    const PoolAxis& axis = axes_[i];
    const bool abut = axis.span() == axis.kernel && (axis.output == 1 || axis.stride == axis.kernel);
    if (!abut || tile.inputs[i].end < tile.owned[i].end) return false;
  }
  return true;
}

PoolOperand::PoolOperand(const PoolTiling& tiling, const TensorSpec& spec, Role role, ScratchLayout& scratch,
                         const Machine& machine, bool typed)
    : role_(role),
      image_stride_(spec.strides[0]),
      channel_stride_(channel_stride(spec)),
      dtype_(spec.dtype),
      kernel_dtype_(typed && is_narrow_float(dtype_) ? dtype_ : DType::f32),
      kernels_(&pool_kernels(machine.isa)),
      transpose_(&transpose_kernels(machine.isa)) {
  for (int axis = 2; axis < spec.rank(); ++axis) strides_[3 - spec.rank() + axis] = spec.strides[axis];
  const bool apart = tiling.channels_ > 1 && channel_stride_ != 1;
  staged_ = apart || role == Role::winners || role == Role::temporary || (is_narrow_float(dtype_) && !typed);
  transposed_ = apart && (role == Role::winners || role == Role::compact);
  if (!staged_) return;
  const bool per_input = role == Role::input || role == Role::grad_input;
  const Index floats = tiling.tile_channels_ * volume(per_input ? tiling.input_extent() : tiling.window_extent());
  buffer_ = scratch.add(floats, tiling.tasks_.slots());
  if (transposed_) transposed_buffer_ = scratch.add(floats, tiling.tasks_.slots());
}

PoolPixels<AnyFloat> PoolOperand::in_scratch(const PoolTile& tile, const Arguments& arguments, int slot) const {
  const PixelBox& box = box_of(tile);
  PoolPixels<AnyFloat> pixels{{buffer_.in(arguments, slot), kernel_dtype_}, {}, 0};
  Index stride = tile.channels.size();
  for (int i = 2; i >= 0; --i) {
    pixels.strides[i] = stride;
    pixels.origin += box[i].begin * stride;
    stride *= box[i].size();
  }
  return pixels;
}

StagedBox PoolOperand::staged_box(const PixelBox& box, Range channels, const Extent& tile_strides) const {
  StagedBox staged;
  for (int i = 0; i < 3; ++i) staged.add_axis(box[i].size(), strides_[i], tile_strides[i]);
  staged.add_axis(channels.size(), channel_stride_, 1);
  return staged;
}

PoolPixels<AnyFloat> PoolOperand::read(const void* tensor, const PoolTile& tile, const Arguments& arguments,
                                       int slot) const {
  if (!staged_) return floats_in_place(tensor, tile);
  const PoolPixels<AnyFloat> pixels = in_scratch(tile, arguments, slot);
  const PixelBox& box = box_of(tile);
  staged_box(box, tile.channels, pixels.strides)
      .copy_in(floats_in_place(tensor, tile).at(corner(box)), pixels.data, *transpose_);
  return pixels;
}

PoolPixels<AnyFloat> PoolOperand::target(void* tensor, const PoolTile& tile, const Arguments& arguments,
                                         int slot) const {
  return staged_ ? in_scratch(tile, arguments, slot) : floats_in_place(tensor, tile);
}

void PoolOperand::write_back(const PoolPixels<AnyFloat>& pixels, void* tensor, const PoolTile& tile) const {
  if (!staged_) return;
  const PixelBox& box = box_of(tile);
  staged_box(box, tile.channels, pixels.strides)
      .copy_out(pixels.at(corner(box)), floats_in_place(tensor, tile).at(corner(box)), *transpose_);
}

template <class Visit>
void PoolOperand::for_each_run(const PoolTile& tile, const Visit& visit) const {
  Axes axes;
  const auto add = [&](Index size, Index stride) {
    if (size == 1) return;
    if (!axes.empty() && stride == axes.back().size * axes.back().strides[0]) {
      axes.back().size *= size;
    } else {
      axes.push_back({size, {stride}});
    }
  };
  if (!transposed_) add(tile.channels.size(), channel_stride_);
  for (int i = 2; i >= 0; --i) add(tile.windows[i].size(), strides_[i]);
  if (transposed_) add(tile.channels.size(), channel_stride_);
  const Axis run = take_axis(axes, 0);
  const Index first = offset_of(tile) + PoolPixels<float>{nullptr, strides_, 0}.offset(corner(tile.windows));
  for (Index i = 0, runs = position_count(axes); i < runs; ++i) {
    visit(i * run.size, first + offsets_at(axes, i)[0], run.strides[0], run.size);
  }
}

StagedBox PoolOperand::transposing_box(const PoolTile& tile) {
  const Index windows = volume(sizes_of(tile.windows));
  StagedBox box;
  box.add_axis(windows, tile.channels.size(), 1);
  box.add_axis(tile.channels.size(), 1, windows);
  return box;
}

WinnerPixels PoolOperand::winners(void* tensor, const PoolTile& tile, const Arguments& arguments, int slot) const {
  if (staged_) return {.tile = in_scratch(tile, arguments, slot).as<float>()};
  return {.bytes = in_place(static_cast<std::uint8_t*>(tensor), tile)};
}

void PoolOperand::write_winners(void* tensor, const PoolTile& tile, const Arguments& arguments, int slot) const {
  if (!staged_) return;
  float* winners = (transposed_ ? transposed_buffer_ : buffer_).in(arguments, slot);
  if (transposed_) transposing_box(tile).copy_in(buffer_.in(arguments, slot), winners, *transpose_);
  const Index bytes = bytes_of(dtype_);
  for_each_run(tile, [&](Index from, Index to, Index stride, Index count) {
    kernels_->write_winners(winners + from, static_cast<std::byte*>(tensor) + to * bytes, dtype_, stride, count);
  });
}

Index PoolOperand::read_winners(const std::uint8_t* tensor, const PoolTile& tile, const Arguments& arguments,
                                int slot) const {
  if (!staged_) return 0;
  float* winners = (transposed_ ? transposed_buffer_ : buffer_).in(arguments, slot);
  Index largest = 0;
  for_each_run(tile, [&](Index to, Index from, Index stride, Index count) {
    largest = std::max(largest, kernels_->read_winners(tensor + from, stride, winners + to, count));
  });
  if (transposed_) transposing_box(tile).copy_out(winners, buffer_.in(arguments, slot), *transpose_);
  return largest;
}

}  // namespace ranvier::detail::cpu
