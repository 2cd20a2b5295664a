#include "cpu/plans/contraction.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "cpu/kernels/dot_tile.hpp"
#include "cpu/kernels/rounding_tile.hpp"

namespace ranvier::detail::cpu {
namespace {

/// For the counts within one product. Many CPUs take 90 cycles over a division in 64 bits, as long as a small tile.
Index quotient(Index a, Index b) {
  return ((a | b) >> 32) == 0 ? Index{static_cast<std::uint32_t>(a) / static_cast<std::uint32_t>(b)} : a / b;
}
Index quotient_up(Index a, Index b) { return quotient(a + b - 1, b); }

/// Up to this many tiles each widen a panel for themselves. Of more, the first leaves a copy for the others.
constexpr Index most_widening_tiles = 3;
/// Enough to repay the calls, and few enough for the store buffer.
constexpr Index tiles_together = 4;
/// What a band of widened rows may take of L1, beside a panel.
constexpr Index widened_band_floats = 2048;
constexpr Index widest_panel = most_tile_vectors * line_floats;
constexpr auto rounded_rows = [] {
  std::array<Index, tiles_together * most_tile_rows> rows{};
  for (std::size_t row = 0; row < rows.size(); ++row) rows[row] = static_cast<Index>(row) * widest_panel;
  return rows;
}();

NarrowResults shifted(const NarrowResults& results, Index columns) {
  if (!results.c) return {};
  return {results.c + columns, results.c_rows, results.addend ? results.addend + columns : AnyFloats{}};
}

}  // namespace

Contraction::Contraction(const Machine& machine, Index columns, Index run)
    : isa_(machine.isa),
      kernels_(&tile_kernels(machine.isa)),
      copies_(&transpose_kernels(machine.isa)),
      columns_(columns) {
  const Index vectors = std::max<Index>(ceil_div(columns, lanes()), 1);
  padded_columns_ = vectors * lanes();
  // Even widths, since 3 + 3 + 3 vectors run faster than 4 + 4 + 1.
  panel_count_ = vectors <= kernels_->most_vectors ? 1 : ceil_div(vectors, kernels_->best_vectors);
  width_ = ceil_div(vectors, panel_count_) * lanes();
  // A pass over C costs about as much as 10 steps of the sum. Wide panels stream from L2, with room left for the next
  // one and for A, while narrow ones can stay in L1.
  const Index best_bytes = kernels_->best_vectors * lanes() * Index{sizeof(float)};
  const auto depth_in = [&](Index bytes) { return std::clamp<Index>(bytes / best_bytes, 256, 768); };
  most_depth_ = depth_in(best_bytes > cache_line_bytes ? machine.l2_bytes / 6 : machine.l1_bytes * 3 / 4);
  prepacked_depth_ = lanes() >= 8 ? depth_in(machine.l2_bytes / 6) : most_depth_;

  // In multiply-adds per row. Clearing and adding up the pairs costs about eight, and a plain tile of one vector runs
  // at two thirds of the peak.
  const Index halves = ceil_div(2 * columns, lanes());
  if (halves > 0 && halves <= most_paired_halves) {
    const TileKernels::Family& family = kernels_->paired[static_cast<std::size_t>(halves - 1)];
    const Index plain_cost = vectors == 1 ? run * 3 / 2 : run * vectors;
    if (family.most_rows > 0 && run / 2 * halves + run % 2 * vectors + 8 < plain_cost) paired_ = &family;
  }
}

bool Contraction::better_narrow(const Machine& machine, Index depth, Index rows) const {
  if (paired_ || width_ != kernels_->best_vectors * lanes()) return false;
  if (narrow_tile_kernels(isa_, DType::bf16).widening.most_rows == 0) return false;
  // Widening takes the multipliers' time, so the more rows there are, the further away the panels must be to repay it.
  // Large ones stay narrow for any number, so that they are packed only once.
  constexpr Index many_rows = 16;
  const Index least_bytes = std::max(machine.l1_bytes, machine.l2_bytes / 4 * std::min(rows - 1, many_rows));
  return depth * padded_columns_ > least_bytes / Index{sizeof(float)};
}

void Contraction::use_dot_products() {
  stored_ = DType::bf16;
  dots_ = true;
  kernels_ = &dot_tile_kernels(isa_);
  paired_ = nullptr;
}

Index Contraction::block_depth(Index depth) const {
  return depth <= most_depth_ ? depth : round_up(ceil_div(depth, ceil_div(depth, most_depth_)), line_floats);
}

double Contraction::cycles_per_element(Index rows) const {
  // Two multiply-adds a cycle, but a tile of fewer than about four rows waits for its loads.
  return static_cast<double>(std::max(rows, 4 * ceil_div(rows, tile_rows()))) / static_cast<double>(2 * lanes());
}

void Contraction::clear_padding(Index depth, Index panel, float* to) const {
  const Index width = width_of(panel);
  if (columns_of({panel, panel + 1}).size() != width)
    std::memset(to, 0, static_cast<std::size_t>(packed_floats(depth, width)) * sizeof(float));
}

void Contraction::pack(const AnyMatrix& from, Index depth, Index panel, float* to) const {
  const Index width = width_of(panel);
  const Index columns = columns_of({panel, panel + 1}).size();
  clear_padding(depth, panel, to);
  if (stored_ == DType::f32) {
    stage_rows(isa_, from, to, width, depth, columns);
    return seal(1, depth, to);
  }
  if (dots_ && depth % 2 != 0) std::fill_n(to + depth / 2 * width, width, 0.0F);
  copies_->copy_matrix(from, {{to, stored_}, width, 1}, depth, columns);
  seal_narrow(depth, panel, to);
}

void Contraction::seal_narrow(Index depth, Index panel, float* rows) const {
  const Index width = width_of(panel);
  const auto pair = dots_             ? family_of(width).pair_rows
                    : width == width_ ? narrow_tile_kernels(isa_, stored_).widening.pair_rows
                                      : nullptr;
  for (Index step = 0; pair && step < steps(depth); ++step) pair(rows + step * row_floats(width));
}

void Contraction::seal(Index segments, Index depth, float* panel) const {
  for (Index segment = 0; paired_ && segment < segments; ++segment) {
    for (Index k = 0; k + 1 < depth; k += 2) paired_->pair_rows(panel + (segment * depth + k) * width_);
  }
}

void Contraction::multiply_packing(Product product, float* buffer,
                                   FunctionRef<void(Index panel, float* to)> pack) const {
  const Range panels = product.panels;
  product.b = buffer;
  for (Index panel = panels.begin; panel < panels.end; ++panel) {
    pack(panel, buffer);
    product.panels = {panel, panel + 1};
    multiply(product);
    product.upcoming = {};
    if (product.c) product.c += width_;
    product.narrow = shifted(product.narrow, width_);
    product.finish = product.finish.shifted(width_, width_);
  }
}

void Contraction::multiply_in_bands(Product product) const {
  constexpr Index band_floats = 16384;  // Two bands are small beside L2, and one repays bringing each panel into L1.
  const Index rows = product.rows;
  const Index bands = ceil_div(rows, round_up(ceil_div(band_floats, columns_), tile_rows()));
  const Index band_rows = round_up(ceil_div(rows, bands), tile_rows());
  const Index a_pitch = product.upcoming.floats / rows;
  product.b_next = nullptr;
  for (Index row = 0; row < rows; row += band_rows) {
    product.rows = std::min(band_rows, rows - row);
    product.upcoming.floats = product.rows * a_pitch;
    product.later = {product.c + (row + product.rows) * columns_, band_rows * columns_};
    multiply(product);
    product.a_rows += band_rows;
    product.c_rows += band_rows;
    product.upcoming.data += product.upcoming.floats;
  }
}

bool Contraction::rounds_in_registers(Index rows) const {
  if (!has_plain_panels() || columns_ != padded_columns_ || rows == 0 || columns_ == 0) return false;
  const auto lowest = static_cast<std::size_t>(rows / ceil_div(rows, tile_rows()));
  return rounding_tiles(isa_)[vectors_in(width_) - 1][lowest - 1] != nullptr;
}

void Contraction::run_lone_row(TileRun& run, Index panel_floats, const NarrowResults& results) const {
  const auto kernel = widens() ? narrow_tile_kernels(isa_, stored_).row_by_panels : kernels_->row_by_panels;
  if (!results.c) return kernel(run, panel_floats);
  alignas(cache_line_bytes) float passing[row_panels * widest_panel];
  if (!run.finish.addend) {
    run.c = passing;
    run.c_rows = rounded_rows.data();
  }
  const bool relu = std::exchange(run.finish.relu, false);
  kernel(run, panel_floats);
  narrow_tile_kernels(isa_, results.c.dtype())
      .round({run.c, run.c_rows, results.c.as<void>(), results.addend.as<void>(), results.c_rows, row_panels * width_,
              relu},
             1);
}

void Contraction::run_narrow(TileRun& run, Index width, const TileCut& cut, const Product& product, Index column,
                             bool last) const {
  float* const widened = product.widened;
  const TileKernels::Family* family = &family_of(width);
  const auto read_widened = [&] {
    family = &family_of(width);
    run.b = widened;
    run.b_step = width;
    run.b_copy = nullptr;
  };
  if (widens() && width == width_) {
    family = &narrow_tile_kernels(isa_, stored_).widening;
    if (cut.tiles > most_widening_tiles) run.b_copy = widened;
  } else if (widens()) {
    stage_rows(isa_, {{run.b, stored_}, width, 1}, widened, width, run.segment_count * run.depth, width);
    read_widened();
  }

  const NarrowResults results = last ? shifted(product.narrow, column) : NarrowResults{};
  // Sums that start and end in this block never leave L1.
  alignas(cache_line_bytes) float passing[rounded_rows.size() * widest_panel];
  const bool passes = results.c && !run.finish.addend;
  if (passes) run.c = passing;
  Rounding rounding{run.c,          nullptr,     results.c.as<void>(), results.addend.as<void>(),
                    results.c_rows, run.columns, run.finish.relu};
  const auto round = results.c ? narrow_tile_kernels(isa_, results.c.dtype()).round : nullptr;

  const NarrowRows& a = product.narrow_a;
  const Index band_tiles =
      a.band ? std::clamp<Index>(quotient(widened_band_floats, cut.rows * run.depth + 1), 1, tiles_together)
             : cut.tiles;
  const auto& rounding_kernels = rounding_tiles(isa_)[vectors_in(width) - 1];
  for (Index tile = 0, row = 0; tile < cut.tiles;) {
    const bool tall = tile < cut.taller;
    const Index rows = cut.rows + (tall ? 1 : 0);
    const auto height = static_cast<std::size_t>(rows - 1);
    const bool plain = !paired_ && !dots_ && family == &family_of(width);
    const RoundingTile rounding_tile = passes && plain && run.columns == width ? rounding_kernels[height] : nullptr;
    const Index together = round && !rounding_tile ? std::min(band_tiles, tiles_together) : band_tiles;
    const Index count = std::min((tall ? cut.taller : cut.tiles) - tile, run.b_copy ? 1 : together);
    if (a.band) {
      stage_rows(isa_, a.from.from(row, 0), a.band, a.pitch, count * rows, run.depth);
      run.a_rows = product.a_rows;
    }
    if (round) {
      rounding.c_rows = results.c_rows + row;
      run.finish.relu = rounding_tile && rounding.relu;
    }
    if (rounding_tile) {
      run.c_rows = rounding.c_rows;
      rounding_tile(run, count, results.c, results.addend);
    } else {
      if (passes) run.c_rows = rounded_rows.data();
      rounding.sum_rows = run.c_rows;
      family->kernels[height](run, count);
      if (round) round(rounding, count * rows);
    }
    if (run.b_copy) read_widened();
    tile += count;
    row += count * rows;
  }
}

void Contraction::multiply(const Product& product) const {
  // A block of the sum is several whole segments, or a piece of one.
  const Index segments = std::ssize(product.segments);
  const Index total = segments * product.depth;
  const Index piece = block_depth(product.depth);
  const Index together = total <= most_depth_    ? segments
                         : piece < product.depth ? 1
                                                 : ceil_div(segments, ceil_div(segments, most_depth_ / piece));
  const Index panel_floats = row_floats(width_) * (product.b_depth > 0 ? product.b_depth : total);
  const auto start_of = [&](Index panel) {
    if (product.b_step != 0) return product.b + (panel - product.panels.begin) * width_;
    return product.b + (panel - product.panels.begin) * panel_floats + product.first_step * row_floats(width_of(panel));
  };

  const bool lone_row = product.rows == 1 && segments == 1 && product.b_step == 0 && !paired_ && !dots_ &&
                        width_ == kernels_->best_vectors * lanes() && !product.narrow_a.band;
  const Index end_of_whole = lone_row ? std::min(product.panels.end, columns_ / width_) : 0;

  Index known_width = 0;
  const TileKernels::Kernel* kernels = nullptr;
  Index tiles = 0;
  Index tile_rows = 0;
  for (Index panel = product.panels.begin; panel < product.panels.end; ++panel) {
    const Index width = width_of(panel);
    if (width != known_width) {
      // Tiles differ by at most one row, so that none is left too short to keep the multipliers busy.
      const TileKernels::Family& family = family_of(width);
      kernels = family.kernels.data();
      tiles = quotient_up(product.rows, family.most_rows);
      tile_rows = quotient(product.rows, tiles);
      known_width = width;
    }
    const Index taller = product.rows - tiles * tile_rows;
    const Index column = (panel - product.panels.begin) * width_;
    const Finish finish = product.finish.shifted(column, column);
    const float* b = start_of(panel);
    const Index b_step = product.b_step != 0 ? product.b_step : row_floats(width);
    float* const c = product.c ? product.c + column : nullptr;
    const bool side_by_side = panel + row_panels <= end_of_whole;

    for (Index segment = 0, k = 0, done = 0; segment < segments;) {
      const Index count = std::min(together, segments - segment);
      const Index depth = std::min(piece, product.depth - k);
      const bool first = done == 0;
      done += count * depth;
      const bool last = done == total;
      const float* next = !last                            ? b + count * depth * b_step
                          : panel + 1 < product.panels.end ? start_of(panel + 1)
                                                           : product.b_next;
      TileRun run{.a = product.a + k * product.a_step,
                  .a_rows = product.a_rows,
                  .a_step = product.a_step,
                  .segments = product.segments.data() + segment,
                  .segment_count = count,
                  .depth = depth,
                  .b = b,
                  .b_step = b_step,
                  .c = c,
                  .c_rows = product.c_rows,
                  .columns = std::min(width, columns_ - panel * width_),
                  .finish = {first ? finish.bias : nullptr, first ? finish.addend : c, last && finish.relu,
                             last ? finish.ramp : nullptr},
                  .prefetch = reinterpret_cast<const char*>(b),
                  .prefetch_step = 0};
      constexpr Index float_bytes = sizeof(float);
      const auto prefetch = [&](const float* data, Index floats) {
        run.prefetch = reinterpret_cast<const char*>(data);
        run.prefetch_step = std::min(
            quotient_up(floats * float_bytes, std::max<Index>(tiles * count * (depth & -2), 1)), cache_line_bytes);
      };
      const Index place = panel - product.panels.begin - (product.upcoming.floats > 0 ? 1 : 0);
      if (place < 0 && first && (last || !product.b_next)) {
        prefetch(product.upcoming.data, product.upcoming.floats);
      } else if (place >= 0 && first && product.later.floats > 0) {
        const Index share = product.later.floats / (place + product.panels.end - panel);
        prefetch(product.later.data + place * share, share);
      } else if (product.b_next) {
        run.prefetch = reinterpret_cast<const char*>(next);
        // Few tiles cannot ask for every line. Spread over the whole panel, they draw the hardware's prefetcher along.
        run.prefetch_step = quotient_up(row_floats(width) * float_bytes, tiles);
      }
      if (side_by_side) {
        run_lone_row(run, panel_floats, last ? shifted(product.narrow, column) : NarrowResults{});
      } else if (widens() || product.narrow_a.band || (last && product.narrow.c)) {
        run_narrow(run, width, {tiles, tile_rows, taller}, product, column, last);
      } else {
        if (taller > 0) kernels[tile_rows](run, taller);
        kernels[tile_rows - 1](run, tiles - taller);
      }
      b += count * depth * b_step;
      k += depth;
      if (k == product.depth) {
        k = 0;
        segment += count;
      }
    }
    if (side_by_side) panel += row_panels - 1;
  }
}

}  // namespace ranvier::detail::cpu
