#include "cpu/plans/quantized/strip_product.hpp"

#include <algorithm>

#include "cpu/plans/worker_buffers.hpp"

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
class Tiling {
 public:
  Tiling(Index rows, Index most_rows) : height_(rows) {
    if (rows <= most_rows) return;
    const Index tiles = ceil_div(rows, most_rows);
    height_ = rows / tiles;
    tall_tiles_ = rows % tiles;
    short_tiles_ = tiles - tall_tiles_;
  }

  void multiply(const std::array<ByteKernels::Tiles, ByteKernels::row_limit>& by_height, ByteTiles& run) const {
    by_height[height_ - 1](run, short_tiles_);
    if (tall_tiles_ > 0) by_height[height_](run, tall_tiles_);
  }

 private:
  Index height_;
  Index short_tiles_ = 1;
  Index tall_tiles_ = 0;
};

/// The rows of a first tile, of up to `most`, that is followed by as few as can be of up to `height`.
Index first_tile_of(Index rows, Index most, Index height) {
  if (rows <= most) return rows;
  const Index later = ceil_div(rows - most, height);
  return std::max(rows - later * height, std::min(height, rows / (later + 1)));
}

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
  bytes_ = add_worker_buffers<std::uint8_t>(scratch, copies_bytes_ ? window_bytes + step_terms : 0, workers);
  words_ = add_worker_buffers<std::uint16_t>(scratch, has_dot_ ? 0 : window_bytes + step_terms, workers);
  wide_panels_ = add_worker_buffers<std::int32_t>(scratch, has_dot_ ? 0 : 2 * block_steps_ * strip_columns, workers);
  const Index held = block_steps_ < count ? rows : std::min(rows, last_band_tiles * kernels_.most_rows);
  sums_ = add_worker_buffers<std::int32_t>(scratch, held * strip_columns, workers);
  extra_offsets_ = add_worker_buffers<Index>(scratch, weights.extra_room(), workers);
}

ByteMethod StripProduct::method_for(const Rows& rows, const PackedStrip& strip) const {
  if (has_dot_) return ByteMethod::dot;
  if (strip.small) return ByteMethod::pairs;
  return rows.count == 1 && kernels_.has(ByteMethod::singles) ? ByteMethod::singles : ByteMethod::words;
}

const void* StripProduct::form_for(ByteMethod method, Rows& rows) const {
  Forms& forms = rows.forms;
  const Index count = std::ssize(forms.window);
  if (method == ByteMethod::words) {
    std::uint16_t* const buffer = words_.in(rows.arguments, rows.worker);
    if (!std::exchange(forms.words, buffer)) kernels_.widen_bytes(forms.window.data(), count, flip_, buffer);
    return buffer;
  }
  if (!copies_bytes_) return forms.window.data();
  std::uint8_t* const buffer = bytes_.in(rows.arguments, rows.worker);
  if (!std::exchange(forms.bytes, buffer)) kernels_.copy_bytes(forms.window.data(), count, flip_, buffer);
  return buffer;
}

void StripProduct::multiply(Rows& rows, const PackedStrip& strip, Index columns, const std::int32_t* start,
                            const void* next, Finish finish) const {
  const ByteMethod method = method_for(rows, strip);
  const bool widens = method == ByteMethod::words;
  const Index steps = std::ssize(weights_.steps());
  const bool few = rows.count > kernels_.most_rows && rows.count <= few_rows;
  const Index block_steps = widens && few ? std::min(block_steps_, few_rows_block_steps) : block_steps_;

  ByteTiles run{};
  run.a = form_for(method, rows);
  run.prefetch = static_cast<const char*>(next ? next : &strip);
  if (next) {
    run.prefetch_step =
        std::min(ceil_div(kernels_.panel_width() * step_terms * kernels_.most_rows, rows.count), cache_line_bytes);
  }

  for (Index first_step = 0; first_step == 0 || first_step < steps; first_step += block_steps) {
    Block block{rows,
                strip,
                columns,
                {first_step, std::min(first_step + block_steps, steps)},
                first_step == 0 ? start : nullptr};
    while (block.band.end < rows.count) {
      const Index first_row = block.band.end;
      const bool last = rows.count - first_row <= last_band_tiles * kernels_.most_rows;
      block.band = {first_row, last ? rows.count : first_row + band_tiles * kernels_.most_rows};
      block.sums = sums_.in(rows.arguments, rows.worker) + (block_steps < steps ? first_row * strip_columns : 0);
      if (widens) {
        multiply_words(block, run);
      } else {
        multiply_bytes(block, kernels_.family(method), run);
      }
      if (block.steps.end == steps) finish(block.band, block.sums);
    }
  }
}

void StripProduct::aim(const Block& block, Index row, Index column, ByteTiles& run) const {
  run.a_rows = block.rows.offsets + block.band.begin + row;
  run.sums = block.sums + row * strip_columns + column;
  run.steps = weights_.steps().data() + block.steps.begin;
  run.step_count = block.steps.size();
  run.start = block.start ? block.start + column : nullptr;
}

Index StripProduct::vectors_from(const Block& block, Index column, Index most) const {
  return block.columns - column >= most * kernels_.lanes ? most : ceil_div(block.columns - column, kernels_.lanes);
}

const std::int32_t* StripProduct::panel_at(const Block& block, Index column, Index vectors) const {
  return block.strip.panels() + column * std::ssize(weights_.steps()) + block.steps.begin * vectors * kernels_.lanes;
}

void StripProduct::multiply_bytes(const Block& block, const ByteKernels::Family& family, ByteTiles& run) const {
  const Tiling tiling(block.band.size(), kernels_.most_rows);
  for (Index column = 0; column < block.columns; column += kernels_.panel_width()) {
    const Index vectors = vectors_from(block, column, kernels_.most_vectors);
    aim(block, 0, column, run);
    run.b = panel_at(block, column, vectors);
    tiling.multiply(family[vectors - 1], run);

    if (!block.strip.split || block.steps.end < std::ssize(weights_.steps())) continue;
    const ExtraSteps extra = weights_.extra_steps(block.strip, block.columns, column);
    Index* const repeated = extra_offsets_.in(block.rows.arguments, block.rows.worker);
    for (Index i = 0; i < extra.count(); ++i) repeated[i] = weights_.steps()[extra.repeated()[i]];
    aim(block, 0, column, run);
    run.steps = repeated;
    run.step_count = extra.count();
    run.b = extra.weights;
    run.start = nullptr;
    if (extra.count() > 0) tiling.multiply(family[vectors - 1], run);
  }
}

void StripProduct::multiply_words(const Block& block, ByteTiles& run) const {
  const Index rows = block.band.size();
  const Index widest = Index{kernels_.lanes} * kernels_.most_word_vectors;
  for (Index first = 0; first < block.columns; first += widest) {
    const Index vectors = vectors_from(block, first, kernels_.most_word_vectors);
    const Index width = vectors * kernels_.lanes;
    // Panels that no later band reads take the place of those before, which is in L1.
    std::int32_t* const wide = wide_panels_.in(block.rows.arguments, block.rows.worker) +
                               (rows < block.rows.count ? 2 * first * block_steps_ : 0);
    const Index height = kernels_.rows_beside(vectors);
    const Index widening_rows = block.band.begin > 0 ? 0 : first_tile_of(rows, kernels_.most_rows, height);
    for (Index column = 0; widening_rows > 0 && column < width; column += kernels_.panel_width()) {
      const Index part = vectors_from(block, first + column, kernels_.most_vectors);
      aim(block, 0, first + column, run);
      run.b = panel_at(block, first + column, part);
      run.wide_b = wide + column;
      run.wide_step = widening_rows < block.rows.count ? width : 0;
      kernels_.family(ByteMethod::widening)[part - 1][widening_rows - 1](run, 1);
    }
    if (widening_rows == rows) continue;
    aim(block, widening_rows, first, run);
    run.b = wide;
    Tiling(rows - widening_rows, height).multiply(kernels_.family(ByteMethod::words)[vectors - 1], run);
  }
}

}  // namespace ranvier::detail::cpu
