#include "cpu/plans/conv/winograd_tiles.hpp"

#include <algorithm>
#include <limits>

#include "base/format.hpp"
#include "cpu/kernels/narrow_tile.hpp"

namespace ranvier::detail::cpu {
namespace {

/// A plan lists its runs, and has microseconds for that.
constexpr Index most_taps = 256;

/// Less work than this, in cycles, could not repay the weighing of tiles.
constexpr double least_cycles = 20000;

/// Whether two taps ever fall on one lattice, without which no product is saved.
bool has_runs(const ConvAxis& axis) { return axis.kernel > axis.stride || (axis.kernel > 1 && axis.dilation > 1); }

bool suits(const WinogradKernels& kernels, const ConvGeometry& geometry) {
  return (kernels.vertical.taps == 1 || has_runs(geometry.axes[2])) &&
         (kernels.horizontal.taps == 1 || has_runs(geometry.axes[3]));
}

/// The kind with the fewest products for each output. But weights beyond a usual last-level cache come from memory on
/// each call, which only large images repay, so such a form gives way to one of at most two thirds its size.
const WinogradKernels& kind_for_all_sizes(const Machine& machine, const ConvGeometry& geometry, bool transposed) {
  constexpr Index most_cached_floats = 8 << 20;
  const WinogradKernels* best = winograd_kernels(machine.isa).data();
  const auto choose = [&](Index most_products) {
    double fewest = std::numeric_limits<double>::infinity();
    Index products = 0;
    for (const WinogradKernels& kernels : winograd_kernels(machine.isa)) {
      if (!suits(kernels, geometry)) continue;
      const WinogradTiles tiles(machine, kernels, geometry, transposed);
      const double each = static_cast<double>(tiles.products().most) / static_cast<double>(tiles.outputs());
      if (tiles.products().most > most_products || each >= fewest) continue;
      fewest = each;
      products = tiles.products().most;
      best = &kernels;
    }
    return products;
  };
  const Index products = choose(INT64_MAX);
  if (products * geometry.groups * geometry.input_channels * geometry.output_channels > most_cached_floats)
    choose(products * 2 / 3);
  return *best;
}

/// A point is a vector's trip between L1 and L2 and some four operations. A last, partial vector takes longer.
double point_cycles(Index channels, Index lanes) {
  const double vectors = static_cast<double>(ceil_div(channels, lanes)) + (channels % lanes != 0 ? 0.5 : 0);
  return vectors * (3 + 0.125 * static_cast<double>(lanes)) + 2;
}

/// What any kind of tile spends on transforms, since none has fewer than 1.5 points for each pixel.
double least_transform_cycles(const ConvGeometry& geometry, Index lanes) {
  double lattices = 1;
  for (const ConvAxis& axis : geometry.axes) lattices *= static_cast<double>(std::min(axis.kernel, axis.stride));
  return 1.5 * static_cast<double>(geometry.product(&ConvAxis::output)) *
         (lattices * point_cycles(geometry.input_channels, lanes) + point_cycles(geometry.output_channels, lanes));
}

PerAxis place_of(Index index, const PerAxis& sizes) {
  PerAxis place{};
  for (int axis = width_axis; index > 0; --axis) {
    place[axis] = index < sizes[axis] ? index : index % sizes[axis];
    index = index < sizes[axis] ? 0 : index / sizes[axis];
  }
  return place;
}

/// The offsets of a tile's pixels, row by row, from those along each axis.
void join_offsets(Index image, const std::array<WinogradAxis::Offsets, pixel_axes>& offsets, int rows, int columns,
                  PerPoint& found) {
  Index* next = found.data();
  for (int i = 0; i < rows; ++i) {
    const bool inside = offsets[1][0] != no_offset && offsets[2][i] != no_offset;
    for (int j = 0; j < columns; ++j)
      *next++ =
          inside && offsets[3][j] != no_offset ? image + offsets[1][0] + offsets[2][i] + offsets[3][j] : no_offset;
  }
}

/// What a tile's transform reads: f32 pixels where they lie, and narrow ones in a buffer.
struct Sources {
  void find(const PerPoint& offsets, Index points, AnyFloats data, const float* buffer, const float* zeros) {
    widened = 0;
    for (std::size_t i = 0; i < static_cast<std::size_t>(points); ++i) {
      if (offsets[i] == no_offset) {
        pixels[i] = zeros;
      } else if (!data.narrow()) {
        pixels[i] = data.as() + offsets[i];
      } else {
        pixels[i] = buffer + widened * passing_channels;
        narrow_offsets[static_cast<std::size_t>(widened++)] = offsets[i];
      }
    }
  }

  std::array<const float*, most_tile_points> pixels;
  PerPoint narrow_offsets;
  Index widened;
};

}  // namespace

PerPoint PointSet::places(Index stride) const {
  PerPoint result;
  for (Index point = 0; point < most_tile_points; ++point)
    result[static_cast<std::size_t>(point)] = has(point) ? point * stride : no_offset;
  return result;
}

const char* WinogradTiles::obstacle(const ConvGeometry& geometry, bool transposed, ConvAlgorithm algorithm) {
  if (algorithm == ConvAlgorithm::direct) return "the direct algorithm was asked for";
  if (!has_runs(geometry.axes[2]) && !has_runs(geometry.axes[3])) return "it needs windows that overlap";
  if (geometry.taps() > most_taps) return "it takes up to 256 taps";
  for (const ConvAxis& axis : geometry.axes) {
    if (axis.input == 0 || axis.output == 0) return "there is nothing to sum";
    if (!transposed) continue;
    if (axis.padded() && geometry.border != Border::zeros) return "a gradient needs a border of zeros";
    if (axis.stride > 1 && (axis.dilation > 1 || axis.kernel < axis.stride))
      return "a strided gradient needs dense taps that cover the stride";
  }
  return geometry.input_channels == 0 || geometry.output_channels == 0 ? "there is nothing to sum" : nullptr;
}

WinogradTiles::WinogradTiles(const Machine& machine, const WinogradKernels& kernels, const ConvGeometry& geometry,
                             bool transposed)
    : kernels_(&kernels),
      axes_{WinogradAxis(geometry.axes[0], geometry.border, transposed, {}),
            WinogradAxis(geometry.axes[1], geometry.border, transposed, {}),
            WinogradAxis(geometry.axes[2], geometry.border, transposed, kernels.vertical),
            WinogradAxis(geometry.axes[3], geometry.border, transposed, kernels.horizontal)},
      isa_(machine.isa),
      lanes_(tile_kernels(machine.isa).lanes) {
  for (const WinogradAxis::Products& along : per_axis(&WinogradAxis::products))
    products_ = {products_.most * along.most, products_.mean * along.mean};
}

std::string WinogradTiles::name() const {
  const WinogradForm& down = kernels_->vertical;
  const WinogradForm& across = kernels_->horizontal;
  return formatted("winograd F({}x{},{}x{})", down.outputs, across.outputs, down.taps, across.taps);
}

double WinogradTiles::transform_cycles(Index channels) const {
  return static_cast<double>(points()) * point_cycles(channels, lanes_) + 40;
}

PointSet WinogradTiles::points_of(Range depth_slots, Range vertical_slots, Range horizontal_slots) const {
  PointSet set;
  if (depth_slots.empty()) return set;
  const Range rows = axes_[2].points_of(vertical_slots);
  const Range columns = axes_[3].points_of(horizontal_slots);
  const std::uint64_t one_row = (std::uint64_t{1} << columns.end) - (std::uint64_t{1} << columns.begin);
  for (Index row = rows.begin; row < rows.end; ++row) set.bits |= one_row << (row * kernels_->horizontal.points());
  return set;
}

WinogradTiles::Window WinogradTiles::window(Index index) const {
  const auto axes = per_axis(&WinogradAxis::window, place_of(index, per_axis(&WinogradAxis::windows)));
  return {axes, points_of(axes[1].slots, axes[2].slots, axes[3].slots)};
}

WinogradTiles::Run WinogradTiles::run(Index phase, Index window) const {
  const auto axes = per_axis(&WinogradAxis::run, place_of(phase, per_axis(&WinogradAxis::phases)),
                             place_of(window, per_axis(&WinogradAxis::windows)));
  return {axes, points_of(axes[1].slots, axes[2].slots, axes[3].slots)};
}

WinogradTiles::Taps WinogradTiles::taps_of(const Run& run, const Filter& filter) const {
  Taps taps{filter, {1, 1, 1, 1}, {}};
  for (int axis = 1; axis < pixel_axes; ++axis) {
    const WinogradAxis::Run& along = run.axes[axis];
    taps.counts[axis] = along.slots.size();
    taps.filter.first +=
        std::min(along.tap(along.slots.begin), along.tap(along.slots.end - 1)) * filter.tap_strides[axis];
    taps.filter.tap_strides[axis] *= std::abs(along.tap_step);
  }
  // They keep the weight's order, in which they are copied fastest.
  const auto number = [](const WinogradAxis::Run& along, Index slot) {
    return along.tap_step > 0 ? slot - along.slots.begin : along.slots.end - 1 - slot;
  };
  taps.in_slot.fill(no_offset);
  for (Index i = run.axes[2].slots.begin; i < run.axes[2].slots.end; ++i) {
    for (Index j = run.axes[3].slots.begin; j < run.axes[3].slots.end; ++j) {
      taps.in_slot[static_cast<std::size_t>(i * kernels_->horizontal.taps + j)] =
          number(run.axes[2], i) * taps.counts[3] + number(run.axes[3], j);
    }
  }
  return taps;
}

TileList WinogradTiles::list(const Box& tiles) const {
  TileList list;
  const auto add = [&](bool last_row, bool last_column) {
    for (Index n = tiles[0].begin; n < tiles[0].end; ++n) {
      for (Index d = tiles[1].begin; d < tiles[1].end; ++d) {
        for (Index h = tiles[2].begin; h < tiles[2].end; ++h) {
          const WinogradAxis::Tile down = axes_[2].tile(h);
          if ((down.steps == kernels_->vertical.outputs) != last_row) continue;
          for (Index w = tiles[3].begin; w < tiles[3].end; ++w) {
            const WinogradAxis::Tile across = axes_[3].tile(w);
            if ((across.steps == kernels_->horizontal.outputs) == last_column)
              list.all[static_cast<std::size_t>(list.count++)] = {{{n, 1}, {d, 1}, down, across}};
          }
        }
      }
    }
    return list.count;
  };
  const Index first_with_column = add(true, false);
  const Index end_with_row = add(true, true);
  const Index end_with_column = add(false, true);
  add(false, false);

  Range* needing = list.needing.data();
  for (int rows = kernels_->vertical.points(); rows > 0; --rows) {
    const Index end = rows == 1 ? end_with_row : list.count;
    needing = std::fill_n(needing, kernels_->horizontal.points() - 1, Range{0, end});
    *needing++ = {first_with_column, std::min(end, end_with_column)};
  }
  return list;
}

void WinogradTiles::find_inputs(const TileList::Tile& tile, const Window& window, const PerAxis& strides,
                                const Box& region, PerPoint& found) const {
  std::array<WinogradAxis::Offsets, pixel_axes> offsets;
  for (int axis = 1; axis < pixel_axes; ++axis)
    axes_[axis].find_inputs(tile[axis], window.axes[axis], region[axis].begin, strides[axis], offsets[axis]);
  join_offsets((tile[0].first - region[0].begin) * strides[0], offsets, kernels_->vertical.points(),
               kernels_->horizontal.points(), found);
}

void WinogradTiles::transform_inputs(const TileList& list, const Window& window, const AnyPixels& pixels,
                                     const Box& region, Index channels, const float* zeros, float* points, Index pitch,
                                     const PerPoint& places) const {
  alignas(cache_line_bytes) std::array<float, most_tile_points * passing_channels> buffer;
  const auto widen = narrow_tile_kernels(isa_, pixels.data.dtype()).widen_listed;
  Sources inner;
  Sources outer;
  std::optional<Index> inner_start;
  for (Index number = 0; number < list.count; ++number, points += pitch) {
    const TileList::Tile& tile = list[number];
    bool whole = true;
    Index start = tile[0].first * pixels.strides[0];
    for (int axis = 1; axis < pixel_axes; ++axis) {
      whole = whole && axes_[axis].has_inputs(tile[axis], window.axes[axis]);
      start += tile[axis].first * axes_[axis].stride() * pixels.strides[axis];
    }
    Sources& sources = whole ? inner : outer;
    if (!whole || !inner_start) {
      PerPoint offsets;
      find_inputs(tile, window, pixels.strides, region, offsets);
      sources.find(offsets, this->points(), pixels.data, buffer.data(), zeros);
    }
    if (whole && !inner_start) inner_start = start;
    const Index shift = whole ? start - *inner_start : 0;
    if (!pixels.data.narrow()) {
      kernels_->input(sources.pixels.data(), shift, channels, points, places.data());
      continue;
    }
    for (Index first = 0; first < channels; first += passing_channels) {
      const Index count = std::min(passing_channels, channels - first);
      widen((pixels.data + (shift + first)).as<void>(), sources.narrow_offsets.data(), buffer.data(), passing_channels,
            sources.widened, count);
      kernels_->input(sources.pixels.data(), 0, count, points + first, places.data());
    }
  }
}

void WinogradTiles::find_outputs(const TileList::Tile& tile, const PerAxis& phase, const PerAxis& strides,
                                 const Box& region, PerPoint& found) const {
  std::array<WinogradAxis::Offsets, pixel_axes> offsets;
  for (int axis = 1; axis < pixel_axes; ++axis)
    axes_[axis].find_outputs(tile[axis], phase[axis], region[axis].begin, strides[axis], offsets[axis]);
  join_offsets((tile[0].first - region[0].begin) * strides[0], offsets, kernels_->vertical.outputs,
               kernels_->horizontal.outputs, found);
}

void WinogradTiles::find_outputs(const TileList& list, Index phase, const PerAxis& strides, const Box& region,
                                 Visit visit) const {
  const PerAxis phases = place_of(phase, per_axis(&WinogradAxis::phases));
  PerPoint inner;
  PerPoint outer;
  std::optional<Index> inner_start;
  for (Index number = 0; number < list.count; ++number) {
    const TileList::Tile& tile = list[number];
    bool whole = true;
    Index start = tile[0].first * strides[0];
    for (int axis = 1; axis < pixel_axes; ++axis) {
      whole = whole && axes_[axis].has_outputs(tile[axis], phases[axis]);
      start += tile[axis].first * axes_[axis].phases() * strides[axis];
    }
    if (!whole || !inner_start) find_outputs(tile, phases, strides, region, whole ? inner : outer);
    if (whole && !inner_start) inner_start = start;
    visit(number, whole ? inner : outer, whole ? start - *inner_start : 0);
  }
}

std::optional<WinogradTiles> cheapest_tiles(const Machine& machine, const ConvGeometry& geometry, bool transposed,
                                            double limit, double product_cycles,
                                            FunctionRef<double(const WinogradTiles&)> cycles, bool one_kind) {
  std::optional<WinogradTiles> best;
  if (limit * static_cast<double>(geometry.groups) < least_cycles) return best;
  const double transforms = least_transform_cycles(geometry, tile_kernels(machine.isa).lanes);
  if (transforms >= limit) return best;
  std::span<const WinogradKernels> kinds = winograd_kernels(machine.isa);
  if (one_kind) kinds = {&kind_for_all_sizes(machine, geometry, transposed), 1};
  for (const WinogradKernels& kernels : kinds) {
    if (!suits(kernels, geometry)) continue;
    const WinogradTiles tiles(machine, kernels, geometry, transposed);
    if (tiles.products().mean * static_cast<double>(volume(tiles.counts())) * product_cycles + transforms >= limit)
      continue;
    const double estimate = cycles(tiles);
    if (estimate >= limit) continue;
    limit = estimate;
    best = tiles;
  }
  return best;
}

}  // namespace ranvier::detail::cpu
