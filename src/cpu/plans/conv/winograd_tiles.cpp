#include "cpu/plans/conv/winograd_tiles.hpp"

#include <algorithm>

namespace ranvier::detail::cpu {

const char* WinogradTiles::obstacle(const ConvGeometry& geometry, ConvAlgorithm algorithm) {
  if (algorithm == ConvAlgorithm::direct) return "the direct algorithm was asked for";
  for (const int axis : {2, 3}) {
    if (geometry.axes[axis].kernel != 3 || geometry.axes[axis].stride != 1) return "it needs 3×3 taps at stride 1";
  }
  return geometry.input_channels == 0 || geometry.axes[0].input == 0 ? "there is nothing to sum" : nullptr;
}

WinogradTiles::WinogradTiles(const Machine& machine, const ConvGeometry& geometry, int outputs)
    : kernels_(&winograd_kernels(machine.isa, outputs)),
      geometry_(geometry),
      outputs_(outputs),
      lanes_(tile_kernels(machine.isa).lanes),
      counts_(sizes_of(geometry, &ConvAxis::output)) {
  for (const int axis : {2, 3}) {
    const Index dilation = geometry.axes[axis].dilation;
    const Index band = dilation * outputs;
    counts_[axis] = counts_[axis] / band * dilation + std::min(counts_[axis] % band, dilation);
  }
}

double WinogradTiles::transform_cycles() const {
  // Each point is a vector's trip between L1 and L2, and some four operations.
  return static_cast<double>(points()) * (2.5 / static_cast<double>(lanes_) + 0.15);
}

Box WinogradTiles::outputs_of(const Box& tiles) const {
  Box box = tiles;
  for (const int axis : {2, 3}) {
    const ConvAxis& along = geometry_.axes[axis];
    box[axis] = {first_output(axis, tiles[axis].begin),
                 std::min(first_output(axis, tiles[axis].end - 1) + (outputs_ - 1) * along.dilation + 1, along.output)};
  }
  return box;
}

Box WinogradTiles::inputs_of(const Box& tiles) const {
  Box box = outputs_of(tiles);
  for (int axis = 0; axis < pixel_axes; ++axis)
    box[axis] = inputs_reached(geometry_.axes[axis], box[axis], geometry_.border);
  return box;
}

PerAxis WinogradTiles::most_outputs(const PerAxis& tiles) const {
  PerAxis sizes = tiles;
  for (const int axis : {2, 3}) {
    const ConvAxis& along = geometry_.axes[axis];
    sizes[axis] = std::min((tiles[axis] + 2 * (along.dilation - 1)) * outputs_, along.output);
  }
  return sizes;
}

PerAxis WinogradTiles::most_inputs(const PerAxis& tiles) const {
  PerAxis sizes = most_outputs(tiles);
  for (int axis = 0; axis < pixel_axes; ++axis)
    sizes[axis] = most_inputs_reached(geometry_.axes[axis], sizes[axis], geometry_.border);
  return sizes;
}

void WinogradTiles::find_inputs(const PerAxis& tile, Index depth_tap, const Pixels& pixels, const Box& region,
                                const float* zeros, const float** found) const {
  const Index side = outputs_ + 2;
  const auto offset_of = [&](int axis, Index position) {
    const Index source = border_source(position, geometry_.axes[axis].input, geometry_.border);
    return source < 0 ? no_offset : (source - region[axis].begin) * pixels.strides[axis];
  };
  std::array<std::array<Index, 6>, 2> offsets;
  for (const int axis : {2, 3}) {
    const ConvAxis& along = geometry_.axes[axis];
    const Index first = first_output(axis, tile[axis]);
    // What only outputs beyond the image would read is zero too.
    const Index end = along.output + 2 * along.dilation;
    for (Index i = 0, place = first; i < side; ++i, place += along.dilation) {
      offsets[axis - 2][i] = place < end ? offset_of(axis, place - along.padding) : no_offset;
    }
  }
  const Index plane = offset_of(1, geometry_.axes[1].position(tile[1], depth_tap));
  for (Index i = 0; i < side; ++i, found += side) {
    if (plane == no_offset || offsets[0][i] == no_offset) {
      std::fill_n(found, side, zeros);
      continue;
    }
    const Index row = (tile[0] - region[0].begin) * pixels.strides[0] + plane + offsets[0][i];
    for (Index j = 0; j < side; ++j) found[j] = offsets[1][j] == no_offset ? zeros : pixels.data + row + offsets[1][j];
  }
}

void WinogradTiles::find_outputs(const PerAxis& tile, const PerAxis& strides, const Box& region, Index* offsets) const {
  const ConvAxis& height = geometry_.axes[2];
  const ConvAxis& width = geometry_.axes[3];
  const Index plane = (tile[0] - region[0].begin) * strides[0] + (tile[1] - region[1].begin) * strides[1];
  const Index first_column = first_output(3, tile[3]);
  for (Index i = 0, h = first_output(2, tile[2]); i < outputs_; ++i, h += height.dilation) {
    for (Index j = 0, w = first_column; j < outputs_; ++j, w += width.dilation) {
      *offsets++ = h < height.output && w < width.output
                       ? plane + (h - region[2].begin) * strides[2] + (w - region[3].begin) * strides[3]
                       : no_offset;
    }
  }
}

}  // namespace ranvier::detail::cpu
