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

}  // namespace

std::uint8_t StripProduct::flip_for(const Machine& machine, DType dtype) {
  const bool takes_signed = machine.dots.int8 && byte_kernels(machine.isa).dot_takes_signed;
  return takes_signed == (dtype == DType::i8) ? 0 : 0x80;
}

StripProduct::StripProduct(const Machine& machine, DType dtype, Index channels, std::span<const Index> steps,
                           Index rows, Index window_bytes, ScratchLayout& scratch, int workers)
    : kernels_(byte_kernels(machine.isa)),
      has_dot_(machine.dots.int8),
      flip_(flip_for(machine, dtype)),
      shift_(flip_ == 0           ? 0
             : dtype == DType::i8 ? 128
                                  : -128),
      copies_bytes_(flip_ != 0 || channels % step_terms != 0),
      steps_(steps) {
  const Index count = std::max<Index>(std::ssize(steps), 1);
  block_steps_ = ceil_div(count, ceil_div(count, most_block_steps));
  bytes_ = scratch.add<std::uint8_t>(copies_bytes_ ? window_bytes + step_terms : 0, workers);
  words_ = scratch.add<std::uint16_t>(has_dot_ ? 0 : window_bytes + step_terms, workers);
  wide_panels_ = scratch.add<std::int32_t>(has_dot_ ? 0 : 2 * block_steps_ * strip_columns, workers);
  const Index held = block_steps_ < count ? rows : std::min(rows, last_band_tiles * kernels_.most_rows);
  sums_ = scratch.add<std::int32_t>(held * strip_columns, workers);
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
  const ByteKernels::Family& family = kernels_.family(method);
  const Index lanes = kernels_.lanes;
  const Index most_rows = kernels_.most_rows;
  const Index panel_width = lanes * kernels_.most_vectors;
  const Index padded = round_up(columns, lanes);
  const Index steps = std::ssize(steps_);
  const Index block_steps = widens && rows.count > most_rows && rows.count <= few_rows
                                ? std::min(block_steps_, few_rows_block_steps)
                                : block_steps_;
  std::int32_t* const all_sums = sums_.in(rows.arguments, rows.worker);
  std::int32_t* const wide = wide_panels_.in(rows.arguments, rows.worker);

  ByteTiles run{};
  run.a = form_for(method, rows);
  run.prefetch = static_cast<const char*>(next ? next : &strip);
  if (next) run.prefetch_step = std::min(ceil_div(panel_width * step_terms * most_rows, rows.count), cache_line_bytes);

  for (Index first_step = 0; first_step == 0 || first_step < steps; first_step += block_steps) {
    run.steps = steps_.data() + first_step;
    run.step_count = std::min(block_steps, steps - first_step);
    for (Range band; band.end < rows.count;) {
      const bool last = rows.count - band.end <= last_band_tiles * most_rows;
      band = {band.end, last ? rows.count : band.end + band_tiles * most_rows};
      const Index tiles = last ? ceil_div(band.size(), most_rows) : band_tiles;
      const Index height = last ? band.size() / tiles : most_rows;
      const Index taller = band.size() - height * tiles;
      std::int32_t* const sums = all_sums + (block_steps < steps ? band.begin * strip_columns : 0);

      for (Index column = 0, vectors = kernels_.most_vectors; column < padded; column += panel_width) {
        if (padded - column < panel_width) vectors = (padded - column) / lanes;
        run.b = strip.panels() + column * steps + first_step * vectors * lanes;
        run.a_rows = rows.offsets + band.begin;
        run.sums = sums + column;
        run.start = first_step == 0 ? start + column : nullptr;
        Index short_tiles = tiles - taller;
        if (widens) {
          run.wide_b = wide + 2 * column * block_steps;
          run.wide_step = rows.count > most_rows ? 2 * vectors * lanes : 0;
          if (band.begin == 0) {
            kernels_.family(ByteMethod::widening)[vectors - 1][height - 1](run, 1);
            --short_tiles;
          }
          run.b = run.wide_b;
        }
        if (taller > 0) family[vectors - 1][height](run, taller);
        if (short_tiles > 0) family[vectors - 1][height - 1](run, short_tiles);
      }
      if (first_step + block_steps >= steps) finish(band, sums);
    }
  }
}

}  // namespace ranvier::detail::cpu
