#include "cpu/plans/conv/outer_products.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <utility>

namespace ranvier::detail::cpu {
namespace {

/// Packing slows the first tile, which the next two win back.
constexpr Index least_tiles_to_pack = 3;
/// What a step takes longer when it reads its rows from where they lie.
constexpr double first_panel_cycles = 3;
/// Rows up to this many floats apart stream from L2 as well as packed ones.
constexpr Index compact_step = 32;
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
  OuterOperand in_place(const Factor& factor, Table& table) const {
    list_pixels(lines_, factor.steps, table.data());
    return {factor.data, table.data(), factor.steps[inner_]};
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

/// A run of rows as tiles of the full height, and up to two lower ones of which neither is a stump.
struct Tiles {
  Tiles(Index rows, Index height) : tall(rows / height), rest{rows % height, 0} {
    if (tall == 0 || rest[0] == 0 || 3 * rest[0] >= 2 * height) return;
    --tall;
    rest = {(height + rest[0] + 1) / 2, (height + rest[0]) / 2};
  }
  Index tall;
  std::array<Index, 2> rest;
};

}  // namespace

void PrefetchList::add(const float* data, const PerAxis& sizes, const PerAxis& strides, Index channels,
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

  Index floats = 1;
  auto* axis = axes.begin();
  for (; axis != axes.end() && (axis->size == 1 || axis->stride < floats + line_floats); ++axis)
    floats += (axis->size - 1) * axis->stride;

  const Index first = count_;
  const Index room = std::ssize(room_);
  if (first == room) return;
  PrefetchCursor::Stretch* const list = room_.data();
  const auto line_of = [](const float* at) {
    return reinterpret_cast<const char*>(at) - reinterpret_cast<std::uintptr_t>(at) % cache_line_bytes;
  };
  list[first] = {line_of(data), line_of(data + floats - 1) + cache_line_bytes - 1};
  Index end = first + 1;
  for (; axis != axes.end(); ++axis) {
    if (axis->size == 1) continue;
    const Index inner = end - first;
    const Index bytes = axis->stride * Index{sizeof(float)};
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

OuterProducts::Cut OuterProducts::panels_of(Index length) const {
  const Index vectors = ceil_div(length, lanes());
  return {vectors, std::max(vectors / kernels_->best_vectors, ceil_div(vectors, kernels_->most_vectors))};
}

bool OuterProducts::packs_rows(Index row_step, Runs columns) const {
  // The lines that a tile reads in place serve the next tile too, unless they crowd into a few sets of L1.
  const bool crowded = row_step % (set_period / 8) == 0;
  return std::abs(row_step) > compact_step && columns.count * panels_of(columns.length).parts > (crowded ? 1 : 2);
}

Index OuterProducts::best_pixels(Index row_step, Runs columns) const {
  // With nothing of the rows to keep in L1, the panel may as well stream too.
  if (std::abs(row_step) <= compact_step) return most_outer_pixels;
  const Cut panels = panels_of(columns.length);
  const Index floats = (panels.size + (panels.larger > 0 ? 1 : 0)) * lanes();
  return std::min(l1_floats_ * 7 / 8 / (floats + (packs_rows(row_step, columns) ? 0 : line_floats)), most_outer_pixels);
}

double OuterProducts::cycles(Runs rows, Runs columns) const {
  const Cut panels = panels_of(columns.length);
  const Index tiles = ceil_div(rows.length, width(panels.size).most_rows);
  const auto vectors = static_cast<double>(ceil_div(columns.length, lanes())) / static_cast<double>(panels.parts);
  const auto height = static_cast<double>(rows.length) / static_cast<double>(tiles);
  // Two multiply-adds or two loads a cycle, and four cycles before a sum can be added to again. Loads are never quite
  // hidden.
  const double loads = (height + vectors) / 2;
  const double each = std::max({height * vectors / 2, loads, 4.0}) + loads / 8;
  // The first tile waits for the panel to come from L2.
  const double first = vectors * static_cast<double>(lanes()) / line_floats;
  // So does the first panel for the rows.
  return (each * static_cast<double>(rows.count * tiles) + first) * static_cast<double>(columns.count * panels.parts) +
         first_panel_cycles * static_cast<double>(rows.count * tiles);
}

void OuterProducts::multiply(const Factor& rows, const Factor& columns, const PerAxis& box, const ProductSums& addend,
                             const ProductSums& result, const PrefetchList& upcoming, PackingRoom room) const {
  const Segments segments(box, rows.steps, columns.steps);
  const Index pixels = segments.count() * segments.depth();
  std::array<Segments::Table, 4> tables;
  const OuterOperand a = segments.in_place(rows, tables[0]);
  const OuterOperand b = segments.in_place(columns, tables[1]);
  Index last_pixel = 0;
  for (int axis = 0; axis < pixel_axes; ++axis) last_pixel += std::max<Index>((box[axis] - 1) * columns.steps[axis], 0);

  const Cut panels = panels_of(columns.runs.length);
  const OuterKernels::Width& usual = width(panels.size);
  const Index tile_count = rows.runs.count * ceil_div(rows.runs.length, usual.most_rows);
  const Index steps =
      columns.runs.count * panels.parts * tile_count * (pixels - segments.count() * (segments.depth() % 2));
  OuterRun run{.c_pitch = result.pitch,
               .addend_pitch = addend.pitch,
               .prefetch = upcoming.spread_over(steps),
               .packed_b = room.panel};
  // With both operands packed, the sum is one segment.
  const auto set_segments = [&](bool joined) {
    run.segment_count = joined ? 1 : segments.count();
    run.depth = joined ? pixels : segments.depth();
  };

  Index column = 0;
  for (const auto& [vectors, count] :
       {std::pair{panels.size + 1, panels.larger}, {panels.size, panels.parts - panels.larger}}) {
    if (count == 0) continue;
    const Index floats = vectors * lanes();
    const OuterKernels::Width& kernels = width(vectors);
    const Index height = kernels.most_rows;
    const Tiles tiles(rows.runs.length, height);
    const OuterOperand packed_a = segments.packed(room.rows, height, tables[2]);
    const OuterOperand packed_b = segments.packed(room.panel, floats, tables[3]);
    // The first panel of a width packs the tall tiles for the others.
    const bool uses_packed_a = room.rows && count * columns.runs.count > 1;

    for (Index panel = 0; panel < count; ++panel, column += floats) {
      run.columns = std::min(floats, columns.runs.length - column);
      for (Index column_run = 0; column_run < columns.runs.count; ++column_run) {
        const bool packs_a = uses_packed_a && panel == 0 && column_run == 0;
        const bool reads_packed_a = uses_packed_a && !packs_a;
        run.packed_a = room.rows;
        run.b = {b.data + columns.offsets[column_run] + column, b.segments, b.step};
        if (run.columns < floats &&
            !(columns.readable_end && last_pixel + floats <= columns.readable_end - run.b.data)) {
          set_segments(false);
          kernels.pack(run);
          run.b = packed_b;
        }
        bool packs_b = tile_count >= least_tiles_to_pack && run.b.data != room.panel &&
                       ((uses_packed_a && (run.b.step != floats || segments.count() > 1)) ||
                        lies_badly(run.b.data, run.b.step, floats, lanes()));

        for (Index row_run = 0; row_run < rows.runs.count; ++row_run) {
          const OuterOperand in_place{a.data + rows.offsets[row_run], a.segments, a.step};
          run.a = reads_packed_a ? packed_a : in_place;
          run.a_tile_step = reads_packed_a ? height * pixels : height;
          if (reads_packed_a) run.a.data += row_run * tiles.tall * run.a_tile_step;
          run.c = result.at(row_run, column_run, column);
          run.addend = addend.at(row_run, column_run, column);
          Index tall = tiles.tall;
          if (tall > 0 && std::exchange(packs_b, false)) {
            set_segments(false);
            kernels.tallest[packs_a][1](run, 1);
            run.b = packed_b;
            --tall;
          }
          set_segments(reads_packed_a && run.b.data == room.panel);
          if (tall > 0) kernels.tallest[packs_a][0](run, tall);

          set_segments(false);
          run.a = {in_place.data + tiles.tall * height, a.segments, a.step};
          for (const Index lower : tiles.rest) {
            run.a_tile_step = lower;
            if (lower > 0) kernels.multiply[static_cast<std::size_t>(lower - 1)](run, 1);
          }
        }
      }
    }
  }
}

}  // namespace ranvier::detail::cpu
