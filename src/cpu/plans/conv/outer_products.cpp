#include "cpu/plans/conv/outer_products.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <utility>

namespace ranvier::detail::cpu {
namespace {

/// Packing slows the first tile, which the next two win back.
constexpr Index least_tiles_to_pack = 3;
/// What it takes to pack one step of a tile, and what any line that comes from L2 adds.
constexpr double packing_cycles = 2;
constexpr double line_cycles = 2;
/// Up to this many columns, the arithmetic is too little to repay a pass that packs the rows.
constexpr Index most_columns_in_place = 80;
/// Addresses this many floats apart share a set of L1.
constexpr Index set_period = 1024;

/// Whether rows of `width` floats, `step` apart, lie badly for being read again and again: across cache lines, or in a
/// few of the sets of L1.
bool lies_badly(const float* data, Index step, Index width, Index lanes) {
  const auto first = static_cast<Index>(reinterpret_cast<std::uintptr_t>(data) / sizeof(float));
  return ((first | step) & (lanes - 1)) != 0 || std::min(step & -step, set_period) > width;
}

/// A box of pixels as segments of the sum, each as many of the inner axes as follow each other evenly in both operands.
class Segments {
 public:
  Segments(const PerAxis& box, const PerAxis& row_steps, const PerAxis& column_steps) : lines_(box) {
    while (inner_ > 0 && box[inner_] == 1) --inner_;
    depth_ = std::exchange(lines_[inner_], 1);
    for (int axis = inner_ - 1; axis >= 0; --axis) {
      const auto continues = [&](const PerAxis& steps) { return steps[axis] == depth_ * steps[inner_]; };
      if (lines_[axis] != 1 && !(continues(row_steps) && continues(column_steps))) break;
      depth_ *= std::exchange(lines_[axis], 1);
    }
    count_ = volume(lines_);
  }

  using Table = std::array<Index, most_outer_pixels>;
  Index count() const { return count_; }
  Index depth() const { return depth_; }
  Index pixels() const { return count_ * depth_; }
  OuterOperand in_place(const Factor& factor, Table& table) const {
    list_pixels(lines_, factor.steps, table.data());
    return {factor.data.as(), table.data(), factor.steps[inner_]};
  }
  OuterOperand packed(const float* data, Index floats, Table& table) const {
    for (Index s = 0; s < count_; ++s) table[static_cast<std::size_t>(s)] = s * depth_ * floats;
    return {data, table.data(), floats};
  }

 private:
  PerAxis lines_;
  int inner_ = width_axis;
  Index depth_;
  Index count_;
};

/// Each run of rows as tiles of the full height, and up to two lower ones of which neither is a stump.
class RowTiles {
 public:
  RowTiles(const Factor& rows, const OuterOperand& in_place, Index height) : rows_(rows), a_(in_place) { cut(height); }

  Index height() const { return height_; }
  Index tall() const { return tall_; }
  Index count() const { return tall_ + (lower_[0] > 0 ? 1 : 0) + (lower_[1] > 0 ? 1 : 0); }

  void cut(Index height) {
    height_ = height;
    tall_ = rows_.runs.length / height;
    const Index rest = rows_.runs.length % height;
    lower_ = {0, rest};
    if (tall_ == 0 || rest == 0 || 3 * rest >= 2 * height) return;
    --tall_;
    lower_ = {(height + rest + 1) / 2, (height + rest) / 2};
  }

  /// Lower tiles are packed as tall ones, of which the last ends with the run. So there must be a tall one.
  void pack(const OuterKernels::Width& kernels, const Segments& segments, float* room, Segments::Table& table) {
    packed_floats_ = height_ * segments.pixels() + line_floats;
    OuterRun run{.a = a_, .a_tile_step = packed_floats_, .segment_count = segments.count(), .depth = segments.depth()};
    const Index leading = count() - (lower_[1] > 0 ? 1 : 0);
    for (Index row_run = 0; row_run < rows_.runs.count; ++row_run) {
      float* const to = room + row_run * count() * packed_floats_;
      const AnyFloats from = rows_.data + rows_.offsets[row_run];
      kernels.pack_rows(run, from, leading, to);
      if (lower_[1] > 0) kernels.pack_rows(run, from + (rows_.runs.length - height_), 1, to + leading * packed_floats_);
    }
    a_ = segments.packed(room, height_, table);
  }

  void point_at_tall(Index row_run, OuterRun& run) const {
    run.a = a_;
    run.a.data += packed_floats_ > 0 ? row_run * count() * packed_floats_ : rows_.offsets[row_run];
    run.a_tile_step = packed_floats_ > 0 ? packed_floats_ : height_;
  }
  /// For the tile that comes next after the tall ones. Gives its height.
  Index point_at_lower(Index index, OuterRun& run) const {
    const bool last = tall_ + index + 1 == count();
    const Index rows = lower_[last ? 1 : 0];
    if (packed_floats_ == 0) run.a_tile_step = rows;
    if (packed_floats_ > 0 && last) run.a.data += height_ - rows;
    return rows;
  }

 private:
  const Factor& rows_;
  OuterOperand a_;
  Index height_;
  Index tall_;
  std::array<Index, 2> lower_;
  /// What each tile takes, once they are packed.
  Index packed_floats_ = 0;
};

}  // namespace

void PrefetchList::add(AnyFloats data, const PerAxis& sizes, const PerAxis& strides, Index channels,
                       Index channel_stride) {
  struct Axis {
    Index size;
    Index stride;
  };
  // From inner to outer.
  std::array<Axis, pixel_axes + 1> axes{{{channels, channel_stride},
                                         {sizes[3], strides[3]},
                                         {sizes[2], strides[2]},
                                         {sizes[1], strides[1]},
                                         {sizes[0], strides[0]}}};
  if (channel_stride != 1) std::rotate(axes.begin(), axes.begin() + 1, axes.end() - 1);
  if (std::ranges::any_of(axes, [](const Axis& axis) { return axis.size <= 0 || axis.stride < 0; })) return;

  const Index line_elements = data.narrow() ? 2 * line_floats : line_floats;
  Index floats = 1;
  auto* axis = axes.begin();
  for (; axis != axes.end() && (axis->size == 1 || axis->stride < floats + line_elements); ++axis)
    floats += (axis->size - 1) * axis->stride;

  const Index first = count_;
  const Index room = std::ssize(room_);
  if (first == room) return;
  PrefetchCursor::Stretch* const list = room_.data();
  const auto line_of = [](AnyFloats at) {
    return at.as<const char>() - reinterpret_cast<std::uintptr_t>(at.as<char>()) % cache_line_bytes;
  };
  list[first] = {line_of(data), line_of(data + floats - 1) + cache_line_bytes - 1};
  Index end = first + 1;
  for (; axis != axes.end(); ++axis) {
    if (axis->size == 1) continue;
    const Index inner = end - first;
    const Index bytes = axis->stride * data.element_bytes();
    const Index copies = std::min(axis->size, (room - first) / inner);
    for (Index i = first; i < end; ++i) {
      const PrefetchCursor::Stretch original = list[i];
      for (Index copy = 1; copy < copies; ++copy)
        list[i + copy * inner] = {original.begin + copy * bytes, original.end + copy * bytes};
    }
    end = first + copies * inner;
  }
  count_ = end;
  lines_ += (end - first) * ceil_div(list[first].end - list[first].begin, cache_line_bytes);
}

PrefetchCursor PrefetchList::spread_over(Index steps) const {
  // A request for an address that is not mapped walks the page tables each time.
  const auto* const mapped = reinterpret_cast<const char*>(this);
  if (lines_ == 0 || steps == 0) return {{mapped, mapped}};
  // Requests in a burst would hold all the buffers through which the kernel's own loads come.
  return {room_[0], room_.data() + 1, room_.data() + count_,
          std::min(ceil_div(lines_ * cache_line_bytes, steps), cache_line_bytes)};
}

OuterProducts::Panels OuterProducts::panels_of(Index length) const {
  const Index vectors = (length + lanes() - 1) >> std::countr_zero(static_cast<unsigned>(lanes()));
  if (vectors <= kernels_->most_vectors) return {1, vectors, vectors};
  const Index best = kernels_->best_vectors;
  for (const Index each : {best, best - 1, best + 1}) {
    if (each > 1 && each <= kernels_->most_vectors && vectors % each == 0) return {vectors / each, each, each};
  }
  return {vectors / best + 1, best, vectors % best};
}

bool OuterProducts::compact(Index row_step) const { return std::abs(row_step) <= std::max(3 * lanes(), line_floats); }

bool OuterProducts::packs_rows(Index row_step, Runs columns) const {
  return !compact(row_step) && columns.count * columns.length > most_columns_in_place;
}

Index OuterProducts::best_pixels(Index row_step, Runs columns, bool narrow_columns) const {
  // With nothing of the rows to keep in L1, the panel may as well stream too, unless it has to be written first.
  const Index panel = panels_of(columns.length).vectors * lanes();
  if (compact(row_step)) return narrow_columns ? std::min(l1_floats_ / panel, most_outer_pixels) : most_outer_pixels;
  // Rows that are read in place often straddle two lines.
  const Index floats = panel + (packs_rows(row_step, columns) ? 0 : 2 * line_floats);
  return std::min(l1_floats_ * 7 / 8 / floats, most_outer_pixels);
}

double OuterProducts::cycles(Runs rows, Runs columns) const {
  const Panels panels = panels_of(columns.length);
  const Index tiles = ceil_div(rows.length, width(panels.vectors).most_rows);
  const auto height = static_cast<double>(rows.length) / static_cast<double>(tiles);
  const auto step_cycles = [&](Index vectors) {
    // Two multiply-adds or two loads a cycle, and four cycles before a sum can be added to again. Loads are never
    // quite hidden.
    const double loads = (height + static_cast<double>(vectors)) / 2;
    return std::max({height * static_cast<double>(vectors) / 2, loads, 4.0}) + loads / 8;
  };
  const double run =
      static_cast<double>(panels.count - 1) * step_cycles(panels.vectors) + step_cycles(panels.last_vectors);
  const double tile = static_cast<double>(columns.count) * run +
                      (columns.count * columns.length > most_columns_in_place ? packing_cycles : 0);
  const Index floats = rows.count * rows.length + columns.count * columns.length;
  return static_cast<double>(rows.count * tiles) * tile + line_cycles * static_cast<double>(floats) / line_floats;
}

void OuterProducts::multiply_through_l1(OuterKernels::Width::Multiply kernel, OuterRun& run, Index tiles,
                                        Index height) const {
  // The sums of a tile are no more than the registers.
  constexpr Index most_tiles = 4;
  alignas(cache_line_bytes) float sums[most_tiles * 32 * line_floats];
  AnyMatrix to{run.c, run.c_pitch, 1};
  run.c_pitch = (run.columns + lanes() - 1) & -lanes();
  for (; tiles > 0; tiles -= most_tiles) {
    const Index count = std::min(tiles, most_tiles);
    run.c = sums;
    kernel(run, count);
    copies_->copy_matrix({sums, run.c_pitch, 1}, to, count * height, run.columns);
    to = to.from(count * height, 0);
  }
  run.c = to.data;
  run.c_pitch = to.row_stride;
}

void OuterProducts::multiply(const Factor& rows, const Factor& columns, const PerAxis& box, const ProductSums& addend,
                             const ProductSums& result, const PrefetchList& upcoming, PackingRoom room) const {
  const Segments segments(box, rows.steps, columns.steps);
  std::array<Segments::Table, 4> tables;
  const OuterOperand b = segments.in_place(columns, tables[0]);
  Index last_pixel = 0;
  for (int axis = 0; axis < pixel_axes; ++axis) last_pixel += std::max<Index>((box[axis] - 1) * columns.steps[axis], 0);

  const Panels panels = panels_of(columns.runs.length);
  RowTiles tiles(rows, segments.in_place(rows, tables[1]), width(panels.vectors).most_rows);
  const bool packed_rows = room.rows && tiles.tall() > 0;
  if (packed_rows) tiles.pack(width(panels.vectors), segments, room.rows, tables[2]);
  const Index tile_count = rows.runs.count * tiles.count();
  const Index steps = columns.runs.count * panels.count * tile_count * segments.count() * (segments.depth() & -2);
  OuterRun run{.c_pitch = result.pitch,
               .addend_pitch = addend.pitch,
               .prefetch = upcoming.spread_over(steps),
               .panel = room.panel};

  for (Index panel = 0, column = 0; panel < panels.count; ++panel, column += run.columns) {
    const Index vectors = panel + 1 < panels.count ? panels.vectors : panels.last_vectors;
    const Index floats = vectors * lanes();
    const OuterKernels::Width& kernels = width(vectors);
    if (!packed_rows && vectors != panels.vectors) tiles.cut(kernels.most_rows);
    const bool tallest = tiles.tall() > 0 && tiles.height() == kernels.most_rows;
    const OuterOperand packed_b = segments.packed(room.panel, floats, tables[3]);
    run.columns = std::min(floats, columns.runs.length - column);
    const bool narrows = result.data.narrow() && tallest && kernels.multiply_narrowing &&
                         (kernels_->narrows_any_columns || run.columns == floats);

    for (Index column_run = 0; column_run < columns.runs.count; ++column_run) {
      const AnyFloats first = columns.data + (columns.offsets[column_run] + column);
      run.b = {first.as(), b.segments, b.step};
      run.segment_count = segments.count();
      run.depth = segments.depth();
      const auto join_segments = [&] {
        if (!packed_rows) return;
        run.segment_count = 1;
        run.depth = segments.pixels();
      };
      const bool overreads =
          run.columns < floats && !(columns.readable_end && (last_pixel + floats) * first.element_bytes() <=
                                                                columns.readable_end - first.as<const char>());
      const bool dense = b.step == floats && segments.count() == 1;
      bool packs = first.narrow() || (tile_count >= least_tiles_to_pack &&
                                      ((packed_rows && !dense) || lies_badly(run.b.data, b.step, floats, lanes())));
      const OuterKernels::Width::Multiply multiply_packing = kernels.multiply_packing[first.dtype()];
      if (overreads || (packs && !(tallest && multiply_packing))) {
        kernels.pack_panel(run, first);
        run.b = packed_b;
        join_segments();
        packs = false;
      }

      for (Index row_run = 0; row_run < rows.runs.count; ++row_run) {
        run.c = result.at(row_run, column_run, column);
        run.addend = addend.at(row_run, column_run, column).as();
        const auto run_tiles = [&](OuterKernels::Width::Multiply kernel, Index count, Index height) {
          if (!run.c.narrow() || kernel == kernels.multiply_narrowing) return kernel(run, count);
          multiply_through_l1(kernel, run, count, height);
        };
        Index tall = tiles.tall();
        tiles.point_at_tall(row_run, run);
        if (std::exchange(packs, false)) {
          run_tiles(multiply_packing, 1, tiles.height());
          run.b = packed_b;
          join_segments();
          --tall;
        }
        const auto kernel_of = [&](Index height) { return kernels.multiply[static_cast<std::size_t>(height - 1)]; };
        const bool both_packed = packed_rows && tallest && run.b.step == floats && run.segment_count == 1;
        if (tall > 0)
          run_tiles(narrows       ? kernels.multiply_narrowing
                    : both_packed ? kernels.multiply_packed
                                  : kernel_of(tiles.height()),
                    tall, tiles.height());
        for (Index i = 0; i < tiles.count() - tiles.tall(); ++i) {
          const Index height = tiles.point_at_lower(i, run);
          run_tiles(kernel_of(height), 1, height);
        }
      }
    }
  }
}

}  // namespace ranvier::detail::cpu
