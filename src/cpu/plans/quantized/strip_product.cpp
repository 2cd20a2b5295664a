#include "cpu/plans/quantized/strip_product.hpp"

#include <algorithm>

namespace ranvier::detail::cpu {
namespace {

/// A band's sums take 12 kB of L1. The last band takes up to two tiles more, so that no tile is left very short.
constexpr Index band_tiles = 8;
constexpr Index last_band_tiles = 10;

/// A block of a strip stays in L2 while the rows pass by. Under few rows, a widened one should not leave L1.
constexpr Index most_block_steps = 384;
constexpr Index few_rows = 24;
constexpr Index few_rows_block_steps = 48;

/// Rows as tiles whose heights differ by at most one.
struct Band {
  Range rows;
  Index height = 0;
  Index short_tiles = 0;
  Index tall_tiles = 0;

  static Band starting_at(Index row, Index end, Index most_rows) {
    if (end - row > last_band_tiles * most_rows) return {{row, row + band_tiles * most_rows}, most_rows, band_tiles};
    const Index tiles = ceil_div(end - row, most_rows);
    const Index tall = (end - row) % tiles;
    return {{row, end}, (end - row) / tiles, tiles - tall, tall};
  }
  /// All but the first `done` of the short tiles.
  void multiply(const std::array<ByteKernels::Tiles, ByteKernels::row_limit>& by_height, ByteTiles& run,
                Index done = 0) const {
    if (short_tiles > done) by_height[height - 1](run, short_tiles - done);
    if (tall_tiles > 0) by_height[height](run, tall_tiles);
  }
};

}  // namespace

std::uint8_t StripProduct::flip_for(const Machine& machine, DType dtype) {
  const bool takes_signed = machine.dots.int8 && byte_kernels(machine.isa).dot_takes_signed;
  return takes_signed == (dtype == DType::i8) ? 0 : 0x80;
}

StripProduct::StripProduct(const Machine& machine, DType dtype, Index channels, const ByteWeights& weights, Index rows,
                           Index window_bytes, ScratchLayout& scratch, int workers)
    : kernels_(byte_kernels(machine.isa)),
      has_dot_(machine.dots.int8),
      flip_(flip_for(machine, dtype)),
      shift_(flip_ == 0           ? 0
             : dtype == DType::i8 ? 128
                                  : -128),
      copies_bytes_(flip_ != 0 || channels % step_terms != 0),
      weights_(weights) {
  const Index count = std::max<Index>(std::ssize(weights.steps()), 1);
  block_steps_ = ceil_div(count, ceil_div(count, most_block_steps));
  bytes_ = scratch.add<std::uint8_t>(copies_bytes_ ? window_bytes + step_terms : 0, workers);
  words_ = scratch.add<std::uint16_t>(has_dot_ ? 0 : window_bytes + step_terms, workers);
  wide_panels_ = scratch.add<std::int32_t>(has_dot_ ? 0 : 2 * block_steps_ * strip_columns, workers);
  const Index held = block_steps_ < count ? rows : std::min(rows, last_band_tiles * kernels_.most_rows);
  sums_ = scratch.add<std::int32_t>(held * strip_columns, workers);
  extra_offsets_ = scratch.add<Index>(weights.extra_room(), workers);
}

const void* StripProduct::form_for(ByteMethod method, Rows& rows) const {
  const Index count = std::ssize(rows.window);
  if (method == ByteMethod::words) {
    std::uint16_t* const buffer = words_.in(rows.arguments, rows.worker);
    if (!std::exchange(rows.words, buffer)) kernels_.widen_bytes(rows.window.data(), count, flip_, buffer);
    return buffer;
  }
  if (!copies_bytes_) return rows.window.data();
  std::uint8_t* const buffer = bytes_.in(rows.arguments, rows.worker);
  if (!std::exchange(rows.bytes, buffer)) kernels_.copy_bytes(rows.window.data(), count, flip_, buffer);
  return buffer;
}

void StripProduct::multiply(Rows& rows, const PackedStrip& strip, Index columns, const std::int32_t* start,
                            const void* next, Finish finish) const {
  const ByteMethod method = has_dot_ ? ByteMethod::dot : strip.small ? ByteMethod::pairs : ByteMethod::words;
  const bool widens = method == ByteMethod::words;
  const bool one_tile = rows.count <= kernels_.most_rows;
  const Index panel_width = kernels_.panel_width();
  const std::span<const Index> offsets = weights_.steps();
  const Index steps = std::ssize(offsets);
  const Index block_steps =
      widens && !one_tile && rows.count <= few_rows ? std::min(block_steps_, few_rows_block_steps) : block_steps_;

  ByteTiles run{};
  run.a = form_for(method, rows);
  run.prefetch = static_cast<const char*>(next ? next : &strip);
  if (next)
    run.prefetch_step = std::min(ceil_div(panel_width * step_terms * kernels_.most_rows, rows.count), cache_line_bytes);

  for (Index first_step = 0; first_step == 0 || first_step < steps; first_step += block_steps) {
    const bool last_block = first_step + block_steps >= steps;
    for (Band band; band.rows.end < rows.count;) {
      band = Band::starting_at(band.rows.end, rows.count, kernels_.most_rows);
      std::int32_t* const sums =
          sums_.in(rows.arguments, rows.worker) + (block_steps < steps ? band.rows.begin * strip_columns : 0);
      for (Index column = 0, vectors = kernels_.most_vectors; column < columns; column += panel_width) {
        if (columns - column < panel_width) vectors = ceil_div(columns - column, kernels_.lanes);
        const Index width = vectors * kernels_.lanes;
        const auto aim = [&](const Index* at, Index count, const std::int32_t* b, const std::int32_t* from) {
          run.a_rows = rows.offsets + band.rows.begin;
          run.sums = sums + column;
          run.steps = at;
          run.step_count = count;
          run.b = b;
          run.start = from;
        };
        aim(offsets.data() + first_step, std::min(block_steps, steps - first_step),
            strip.panels() + column * steps + first_step * width, first_step == 0 ? start + column : nullptr);
        const bool widens_now = widens && band.rows.begin == 0;
        if (widens) {
          run.wide_b = wide_panels_.in(rows.arguments, rows.worker) + 2 * column * block_steps;
          run.wide_step = one_tile ? 0 : 2 * width;
          if (widens_now) kernels_.family(ByteMethod::widening)[vectors - 1][band.height - 1](run, 1);
          run.b = run.wide_b;
        }
        band.multiply(kernels_.family(method)[vectors - 1], run, widens_now ? 1 : 0);

        if (!strip.split || !last_block) continue;
        const ExtraSteps extra = weights_.extra_steps(strip, columns, column);
        Index* const repeated = extra_offsets_.in(rows.arguments, rows.worker);
        for (Index i = 0; i < extra.count(); ++i) repeated[i] = offsets[extra.repeated()[i]];
        aim(repeated, extra.count(), extra.weights, nullptr);
        if (extra.count() > 0) band.multiply(kernels_.family(method)[vectors - 1], run);
      }
      if (last_block) finish(band.rows, sums);
    }
  }
}

}  // namespace ranvier::detail::cpu
