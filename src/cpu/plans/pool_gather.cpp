#include "cpu/plans/pool_gather.hpp"

#include <algorithm>
#include <cstdint>
#include <numeric>

namespace ranvier::detail::cpu {

bool PoolGather::takes_quads(const Pooling& pooling) {
  const auto fits = [](const PoolAxis& axis) {
    return axis.kernel == 3 && axis.stride == 2 && axis.dilation == 1 && !axis.uneven;
  };
  const PoolAxes& axes = pooling.axes;
  return pooling.takes_max && std::max({axes[0].input, axes[0].output, axes[0].kernel}) == 1 && fits(axes[1]) &&
         fits(axes[2]);
}

PoolGather::PoolGather(const Pooling& pooling, const PoolTiling& tiling, ScratchLayout& scratch, const Machine& machine)
    : pooling_(pooling), kernels_(&pool_kernels(machine.isa)) {
  if (takes_quads(pooling)) return;
  const int slots = tiling.tasks().slots();
  for (int i = 0; i < 3; ++i) covers_[i] = scratch.add<Cover>(tiling.input_extent()[i], slots);
  sources_ = scratch.add<CoveredRow::Source>(tiling.window_extent()[0] * tiling.window_extent()[1], slots);
}

Index PoolGather::run(const PoolTile& tile, const PoolPixels<const float>& gradients, const WinnerPixels& winners,
                      const PoolPixels<float>& grad_input, StoreMode mode, const Arguments& arguments, int slot) const {
  if (takes_quads(pooling_)) return run_quads(tile, gradients, winners, grad_input, mode);
  run_covers(tile, gradients, winners.tile.read_only(), grad_input, mode, arguments, slot);
  return 0;
}

void PoolGather::find_covers(const PoolTile& tile, int i, Cover* covers) const {
  const PoolAxis& axis = pooling_.axes[i];
  const Range owned = tile.owned[i];
  const Index number_stride = number_strides(pooling_.axes, pooling_.indices)[i];
  std::fill_n(covers, owned.size(), Cover{});
  for (Index window = tile.windows[i].begin; window < tile.windows[i].end; ++window) {
    const Index start = axis.start(window);
    const Index end = std::min(axis.end(window), owned.end);
    Index tap = start < owned.begin ? ceil_div(owned.begin - start, axis.dilation) : 0;
    for (Index place = start + tap * axis.dilation; place < end; place += axis.dilation, ++tap) {
      Cover& cover = covers[place - owned.begin];
      if (cover.count++ > 0) continue;
      cover.first_window = window;
      cover.first_number =
          static_cast<std::uint32_t>((pooling_.indices == PoolIndices::taps ? tap : place) * number_stride);
    }
  }
}

void PoolGather::run_covers(const PoolTile& tile, const PoolPixels<const float>& gradients,
                            const PoolPixels<const float>& winners, const PoolPixels<float>& grad_input, StoreMode mode,
                            const Arguments& arguments, int slot) const {
  std::array<Cover*, 3> covers{};
  Extent window_steps{};
  std::array<std::uint32_t, 3> number_steps{};
  for (int i = 0; i < 3; ++i) {
    const PoolAxis& axis = pooling_.axes[i];
    const Index common = std::gcd(axis.stride, axis.dilation);
    window_steps[i] = axis.dilation / common;
    number_steps[i] =
        static_cast<std::uint32_t>(pooling_.indices == PoolIndices::taps
                                       ? -axis.stride / common * number_strides(pooling_.axes, pooling_.indices)[i]
                                       : 0);
    covers[i] = covers_[i].in(arguments, slot);
    find_covers(tile, i, covers[i]);
  }
  const PixelBox& owned = tile.owned;
  CoveredRow::Source* sources = sources_.in(arguments, slot);
  for (Index depth = owned[0].begin; depth < owned[0].end; ++depth) {
    for (Index height = owned[1].begin; height < owned[1].end; ++height) {
      const Cover& deep = covers[0][depth - owned[0].begin];
      const Cover& high = covers[1][height - owned[1].begin];
      CoveredRow::Source* next = sources;
      for (std::uint32_t d = 0; d < deep.count; ++d) {
        for (std::uint32_t h = 0; h < high.count; ++h) {
          const Extent window{deep.first_window + d * window_steps[0], high.first_window + h * window_steps[1], 0};
          *next++ = {gradients.offset(window), winners.offset(window),
                     deep.first_number + d * number_steps[0] + high.first_number + h * number_steps[1]};
        }
      }
      const CoveredRow row{.sources = {sources, next},
                           .covers = {covers[2], covers[2] + owned[2].size()},
                           .window_step = window_steps[2],
                           .number_step = number_steps[2],
                           .channels = tile.channels.size(),
                           .mode = mode};
      kernels_->gather(row, {gradients.data, gradients.strides[2]}, {winners.data, winners.strides[2]},
                       grad_input.row({depth, height, owned[2].begin}));
    }
  }
}

Index PoolGather::run_quads(const PoolTile& tile, const PoolPixels<const float>& gradients, const WinnerPixels& winners,
                            const PoolPixels<float>& grad_input, StoreMode mode) const {
  // One more quad takes the last window's last taps.
  const auto quads_along = [&](int i) {
    return Range{tile.first_own[i], tile.windows[i].end + (tile.windows[i].end == pooling_.axes[i].output ? 1 : 0)};
  };
  const auto place_in = [](const auto& pixels, Index row) {
    return QuadRow::Place{pixels.offset({0, row, 0}), pixels.strides[1], pixels.strides[2]};
  };
  const auto owns = [&](Index row) { return row >= tile.owned[1].begin && row < tile.owned[1].end; };
  Index largest = 0;
  for (Index quad = quads_along(1).begin; quad < quads_along(1).end; ++quad) {
    const Index top = pooling_.axes[1].start(quad);
    const QuadRow row{
        .quads = quads_along(2),
        .windows = tile.windows[2],
        .has_windows = {quad > tile.windows[1].begin, quad < tile.windows[1].end},
        .first_input = pooling_.axes[2].start(tile.first_own[2]),
        .inputs = tile.owned[2],
        .has_inputs = {owns(top), owns(top + 1)},
        .channels = tile.channels.size(),
        .mode = mode,
        .gradients = place_in(gradients, quad - 1),
        .winners = winners.tile.data ? place_in(winners.tile, quad - 1) : place_in(winners.bytes, quad - 1),
        .grad_input = place_in(grad_input, top)};
    largest = std::max(largest, kernels_->gather_quads(row, gradients.data, {winners.tile.data, winners.bytes.data, 0},
                                                       grad_input.data));
  }
  return largest;
}

}  // namespace ranvier::detail::cpu
