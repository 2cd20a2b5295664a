#include "cpu/plans/sparse/bands.hpp"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

namespace ranvier::detail::cpu {

BandedRows::BandedRows(Index rows, Index columns, Index entries, Index band_columns)
    : rows_(rows),
      band_columns_(band_columns),
      bands_(ceil_div(columns, band_columns)),
      starts_(memory_.add<Index>(bands_ * rows + 1)),
      targets_(memory_.add<std::uint8_t>(bands_ * rows)),
      columns_(memory_.add<std::int32_t>(entries)),
      values_(memory_.add(entries)) {}

void BandedRows::build(const CompressedRows& whole, std::byte* memory) const {
  const Arguments here{.scratch = memory};
  Index* starts = starts_.in(here);
  std::uint8_t* targets = targets_.in(here);
  Index total = 0;
  for (Index first = 0; first < rows_; first += block_rows) {
    const Index rows = std::min(block_rows, rows_ - first);
    // For each band and row, its length and then where its next entry goes.
    std::vector<Index> places(static_cast<std::size_t>(bands_ * rows));
    const auto for_each_entry = [&](const auto& visit) {
      for (Index row = 0; row < rows; ++row) {
        for (Index e = whole.starts[first + row]; e < whole.starts[first + row + 1]; ++e) {
          visit(places[static_cast<std::size_t>(whole.columns[e] / band_columns_ * rows + row)], e);
        }
      }
    };
    for_each_entry([](Index& length, Index /*entry*/) { ++length; });
    for (Index band = 0; band < bands_; ++band, targets += rows) {
      Index* lengths = places.data() + band * rows;
      std::iota(targets, targets + rows, 0);
      std::sort(targets, targets + rows,
                [&](int a, int b) { return std::pair(lengths[a], a) < std::pair(lengths[b], b); });
      for (Index i = 0; i < rows; ++i) {
        *starts++ = total;
        total += std::exchange(lengths[targets[i]], total);
      }
    }
    for_each_entry([&](Index& place, Index entry) {
      columns_.in(here)[place] = whole.columns[entry];
      values_.in(here)[place++] = whole.values[entry];
    });
  }
  *starts = total;
}

CompressedRows BandedRows::part(std::byte* memory, Index first_row, Index band) const {
  const Arguments here{.scratch = memory};
  const Index offset = first_row * bands_ + band * std::min(block_rows, rows_ - first_row);
  return {starts_.in(here) + offset, columns_.in(here), values_.in(here), targets_.in(here) + offset};
}

}  // namespace ranvier::detail::cpu
