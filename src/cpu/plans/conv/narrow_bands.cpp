#include "cpu/plans/conv/narrow_bands.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Beside more columns than these, widening a row costs little wherever it goes, and a ragged end wastes few lanes.
constexpr Index most_thin_columns = 256;
constexpr Index most_joined_columns = 128;
/// These repay the calls for a band, and the reading of each panel from L2 if there are several.
constexpr Index least_band_tiles(Index panels) { return 4 * std::min<Index>(panels, 4); }

}  // namespace

NarrowBands::NarrowBands(const Machine& machine, const Contraction& contraction, const Shape& shape)
    : shape_(shape),
      input_kernels_(&narrow_tile_kernels(machine.isa, shape.input)),
      output_kernels_(&narrow_tile_kernels(machine.isa, shape.output)),
      one_panel_(contraction.panel_count() == 1),
      pitch_(!widens()           ? 0
             : shape.dense_input ? shape.depth
                                 : round_up(shape.depth, contraction.lanes())),
      band_rows_(shape.rows) {
  const Index band_floats = machine.l1_bytes / 3 / Index{sizeof(float)};
  // Each band reads all the weights again, so those must stay in L2.
  const bool divisible = shape.packed && shape.depth * shape.columns * Index{sizeof(float)} <= machine.l2_bytes / 3;
  // Rounding is cheapest for two whole vectors at a time.
  const Index pair = 2 * contraction.lanes();
  const bool ragged = contraction.panel_width() % pair != 0 || shape.columns % pair != 0;
  joins_ = is_narrow_float(shape.output) && shape.dense_output && !contraction.rounds_in_registers(shape.rows) &&
           (shape.rows * shape.columns <= band_floats || (divisible && ragged && shape.columns <= most_joined_columns));
  const bool thin = widens() && shape.columns <= most_thin_columns;
  if (divisible && (thin || joins_ || shape.streams_output)) {
    const Index fitting = band_floats / (pitch_ + (joins_ || !widens() ? shape.columns : 0) + 1);
    band_rows_ = std::min(std::max(fitting / contraction.tile_rows(), least_band_tiles(contraction.panel_count())) *
                              contraction.tile_rows(),
                          shape.rows);
  }
  input_floats_ = round_up(band_rows_ * pitch_, line_floats);
  rows_.resize(static_cast<std::size_t>(widens() || joins_ ? 2 * band_rows_ : 0));
  for (std::size_t row = 0, half = rows_.size() / 2; row < half; ++row) {
    rows_[row] = static_cast<Index>(row) * pitch_;
    rows_[half + row] = static_cast<Index>(row) * shape.columns;
  }
}

void NarrowBands::run(Product& product, float* buffer, FunctionRef<void(const Product&)> multiply) const {
  const AnyFloats input(product.a, shape_.input);
  const Index* const input_rows = product.a_rows;
  const Index* const sum_rows = product.c_rows;
  const Index rows = product.rows;
  const NarrowResults results = product.narrow;
  const AnyFloats output = results.c ? results.c : product.c;
  const Upcoming upcoming = product.upcoming;
  const Index upcoming_pitch = upcoming.floats > 0 ? upcoming.floats / rows : 0;
  const bool relu = product.finish.relu;
  if (rows > band_rows_) product.b_next = nullptr;
  if (widens()) {
    product.a = buffer;
    product.a_rows = rows_.data();
  }
  if (joins_) {
    product.c = buffer + input_floats_;
    product.c_rows = rows_.data() + band_rows_;
    product.finish.relu = relu && !results.addend;
    product.narrow = {};
  }

  for (Index row = 0, band = 0; row < rows; row += band_rows_, ++band) {
    product.rows = std::min(band_rows_, rows - row);
    const Index end = row + product.rows;
    if (!widens()) {
      product.a_rows = input_rows + row;
      product.upcoming = {upcoming.data + row * upcoming_pitch, product.rows * upcoming_pitch};
    } else if (shape_.dense_input) {
      input_kernels_->widen((input + row * pitch_).as<void>(), 0, buffer, 0, 1, product.rows * pitch_);
      // From memory, the end of the very next band would come too late.
      const Index ahead = end + (shape_.streams_output ? band_rows_ : 0);
      if (band_rows_ < shape_.rows) product.upcoming = upcoming_floats(input + ahead * pitch_, band_rows_ * pitch_);
    } else {
      input_kernels_->widen_listed(input.as<void>(), input_rows + row, buffer, pitch_, product.rows, shape_.depth);
    }
    if (shape_.streams_output) {
      product.later = upcoming_floats(output + end * shape_.columns, band_rows_ * shape_.columns);
      // A panel prefetches one run, so the input and the output take turns, unless the input needs all the time.
      if (one_panel_ && pitch_ <= 2 * shape_.columns) {
        if (band % 2 != 0) product.upcoming = product.later;
        product.upcoming.floats *= 2;
      }
    }
    if (!joins_) {
      product.c_rows = sum_rows + row;
      if (results.c) product.narrow.c_rows = results.c_rows + row;
    }
    multiply(product);
    if (joins_) {
      output_kernels_->round({product.c, one_segment.data(), results.c.as<void>(), results.addend.as<void>(),
                              results.c_rows + row, product.rows * shape_.columns, relu && results.addend},
                             1);
    }
  }
}

}  // namespace ranvier::detail::cpu
