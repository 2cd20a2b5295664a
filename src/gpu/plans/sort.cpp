#include "gpu/plans/sort.hpp"

#include <algorithm>
#include <bit>

#include "base/format.hpp"

namespace ranvier::detail::gpu {
namespace {

/// Two pairs for each thread, in 8 KiB, which leaves room for all the groups that a multiprocessor can run.
constexpr Index sort_tile_size = 1024;
/// What a thread merges after one search: two sectors of a cache line.
constexpr Index merged_piece_length = 8;

/// Enough for the numbers below `count`.
int bits_to_count(Index count) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(std::max<Index>(count, 2) - 1)));
}

}  // namespace

SortedKeys sorted_keys(Recipe& recipe, const Operand& keys, Index limit, Index kept) {
  const Index length = keys.size(-1);
  const int shift = bits_to_count(length);
  if (bits_to_count(limit) + shift > 62) {
    fail(ErrorCode::unsupported, "{} keys of up to {} are too many to sort on a GPU", length, limit);
  }
  Dims shape = keys.shape();
  shape[shape.size() - 1] = kept;
  if (element_count(shape) == 0) return {recipe.temporary(DType::i64, shape), shift};

  const Index lines = keys.count() / length;
  const int width_bits = std::min(shift, bits_to_count(sort_tile_size));
  const Index width = Index{1} << width_bits;
  Index runs = ceil_div(length, width);
  Index run_length = std::min(width, kept);
  const auto halve = [&](Index& count, Index& each) {
    count = ceil_div(count, 2);
    each = std::min(2 * each, kept);
  };
  Index room = runs * run_length;
  for (Index count = runs, each = run_length; count > 1;) {
    halve(count, each);
    room = std::max(room, count * each);
  }
  Operand sorted = recipe.temporary(DType::i64, lines * room);
  Operand spare = runs > 1 ? recipe.temporary(DType::i64, lines * room) : Operand();

  recipe.launch({"sort.cl", "sort_tiles"}, {ceil_div(lines * runs, sort_tile_size / width)},
                {in(keys.as_strided(keys.count(), 1)), length, shift, out(sorted), lines * runs, runs, width_bits,
                 run_length, fixed(sort_tile_size), shared(sort_tile_size, "long")});
  while (runs > 1) {
    const Index old_runs = runs;
    const Index old_length = run_length;
    halve(runs, run_length);
    const Index pieces = ceil_div(run_length, merged_piece_length);
    recipe.launch(
        {"sort.cl", "merge_runs"}, Grid::covering(lines * runs * pieces),
        {in(sorted), old_runs, old_length, out(spare), run_length, merged_piece_length, pieces, lines * runs * pieces});
    std::swap(sorted, spare);
  }
  return {sorted.as_strided(shape, strides_for(shape)), shift};
}

SortedKeys numbered_by_first(Recipe& recipe, const SortedKeys& sorted) {
  const Index count = sorted.joined.count();
  const Operand numbered = recipe.temporary(DType::i64, count);
  recipe.launch({"sort.cl", "number_by_first"}, Grid::covering(count),
                {in(sorted.joined), sorted.shift, out(numbered), count});
  return {numbered, sorted.shift};
}

}  // namespace ranvier::detail::gpu
