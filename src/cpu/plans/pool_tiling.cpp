#include "cpu/plans/pool_tiling.hpp"

#include <utility>

namespace ranvier::detail::cpu {
namespace {

/// A tile has at least this many windows of its own, along an axis, for each that it redoes or whose inputs it
/// restages.
constexpr Index windows_per_halo = 4;
/// The fewest adjacent channels worth cutting off: four cache lines, and the widest strip of the kernels.
constexpr Index least_adjacent_channels = 4 * line_floats;
/// Larger windows wait on each tap in turn, unless they have a whole strip of channels to work on.
constexpr Index most_unrolled_taps = 9;

Index volume(const Extent& extent) { return extent[0] * extent[1] * extent[2]; }
Extent corner(const PixelBox& box) { return {box[0].begin, box[1].begin, box[2].begin}; }

Index channel_stride(const TensorSpec& spec) { return spec.shape[1] == 1 ? spec.strides[0] : spec.strides[1]; }

}  // namespace

PoolTiling::PoolTiling(const PoolAxes& axes, std::initializer_list<const TensorSpec*> tensors, bool backward,
                       const Machine& machine)
    : axes_(axes), backward_(backward), images_((*tensors.begin())->shape[0]), channels_((*tensors.begin())->shape[1]) {
  for (const TensorSpec* spec : tensors) {
    if (channels_ > 1 && spec->strides[0] != channels_ * spec->strides[1]) images_are_channels_ = false;
  }
  if (images_are_channels_) channels_ *= std::exchange(images_, 1);
  bool staged = false;
  for (const TensorSpec* spec : tensors) staged = staged || (channels_ > 1 && channel_stride(*spec) != 1);
  choose_tile(staged);

  for (int i = 0; i < 3; ++i) tile_counts_[i] = ceil_div(axes_[i].output, tile_windows_[i]);
  channel_blocks_ = ceil_div(channels_, tile_channels_);
  tasks_ =
      TileTasks(images_ * channel_blocks_ * volume(tile_counts_), tile_channels_ * volume(input_extent()), machine);
}

void PoolTiling::choose_tile(bool staged) {
  const Index budget = floats_per_tile(images_ * channels_ * axes_[0].input * axes_[1].input * axes_[2].input);
  const auto channels_that_fit = [&](Index least) {
    return std::min(channels_, std::max(least, budget / volume(input_extent()) / line_floats * line_floats));
  };
  for (int i = 0; i < 3; ++i) tile_windows_[i] = axes_[i].output;

  // Tiles that share windows cost extra unless they only read in place, so then the channels are cut before the pixels.
  const bool halo_costs = staged || (backward_ && windows_overlap());
  const bool wants_strips =
      !staged || (axes_[0].kernel * axes_[1].kernel * axes_[2].kernel > most_unrolled_taps && windows_overlap());
  tile_channels_ = halo_costs ? channels_that_fit(wants_strips ? least_adjacent_channels : line_floats) : channels_;
  for (int i = 0; i < 3; ++i) {
    const Index floats = tile_channels_ * volume(input_extent());
    if (floats <= budget) break;
    const Index halo = (axes_[i].span() - 1) / axes_[i].stride;
    const Index least = halo_costs ? windows_per_halo * halo : 0;
    const Index tiles = std::min(ceil_div(floats, budget), axes_[i].output / std::max<Index>(least, 1));
    if (tiles <= 1) continue;
    tile_windows_[i] = ceil_div(axes_[i].output, tiles);
    if (backward_) halo_[i] = halo;
    // Short rows are slow to stage and to stream, so a tile that is nearly small enough is left as it is.
    if (tile_channels_ * volume(input_extent()) <= 4 * budget) break;
  }
  if (!halo_costs && tile_channels_ * volume(input_extent()) > 4 * budget) {
    tile_channels_ = channels_that_fit(least_adjacent_channels);
  }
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
    tile.owned[i] = {inside(axis.start(own.begin)), own.end == axis.output ? axis.input : inside(axis.start(own.end))};
    tile.inputs[i] = {inside(axis.start(tile.windows[i].begin)), inside(axis.start(own.end - 1) + axis.span())};
    if (backward_) tile.inputs[i].end = std::max(tile.inputs[i].end, tile.owned[i].end);
  }
  tile.image = number;
  return tile;
}

bool PoolTiling::windows_overlap() const {
  return std::any_of(axes_.begin(), axes_.end(),
                     [](const PoolAxis& axis) { return axis.output > 1 && axis.span() > axis.stride; });
}

bool PoolTiling::covers_once(const PoolTile& tile) const {
  for (int i = 0; i < 3; ++i) {
    const PoolAxis& axis = axes_[i];
    const bool abut = axis.span() == axis.kernel && (axis.output == 1 || axis.stride == axis.kernel);
    if (!abut || axis.start(tile.windows[i].end - 1) + axis.kernel < tile.inputs[i].end) return false;
  }
  return true;
}

PoolOperand::PoolOperand(const PoolTiling& tiling, const TensorSpec& spec, Role role, ScratchLayout& scratch,
                         const Machine& machine)
    : role_(role),
      image_stride_(spec.strides[0]),
      channel_stride_(channel_stride(spec)),
      transpose_(&transpose_kernels(machine.isa)) {
  for (int axis = 2; axis < spec.rank(); ++axis) strides_[3 - spec.rank() + axis] = spec.strides[axis];
  // With a halo, a tile's windows spill gradients outside what it owns.
  staged_ = (tiling.channels_ > 1 && channel_stride_ != 1) || (role == Role::grad_input && tiling.halo_ != Extent{});
  if (!staged_) return;
  const Extent extent = role == Role::per_window ? tiling.window_extent() : tiling.input_extent();
  buffer_ = scratch.add(tiling.tile_channels_ * volume(extent), tiling.tasks_.slots());
}

Pixels<float> PoolOperand::in_scratch(const PoolTile& tile, const Arguments& arguments, int slot) const {
  const PixelBox& box = box_of(tile);
  Pixels<float> pixels{buffer_.in(arguments, slot), {}, 0};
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

Pixels<const float> PoolOperand::read(const float* tensor, const PoolTile& tile, const Arguments& arguments,
                                      int slot) const {
  if (!staged_) return in_place(tensor, tile);
  const Pixels<float> pixels = in_scratch(tile, arguments, slot);
  const PixelBox& box = box_of(tile);
  staged_box(box, tile.channels, pixels.strides)
      .copy_in(in_place(tensor, tile).at(corner(box)), pixels.data, *transpose_);
  return {pixels.data, pixels.strides, pixels.origin};
}

Pixels<float> PoolOperand::target(float* tensor, const PoolTile& tile, const Arguments& arguments, int slot) const {
  return staged_ ? in_scratch(tile, arguments, slot) : in_place(tensor, tile);
}

void PoolOperand::write_back(const Pixels<float>& pixels, float* tensor, const PoolTile& tile) const {
  if (!staged_) return;
  const PixelBox& box = role_ == Role::per_window ? tile.windows : tile.owned;
  staged_box(box, tile.channels, pixels.strides)
      .copy_out(pixels.at(corner(box)), in_place(tensor, tile).at(corner(box)), *transpose_);
}

}  // namespace ranvier::detail::cpu
