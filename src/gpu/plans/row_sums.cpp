#include "gpu/plans/row_sums.hpp"

#include <algorithm>
#include <bit>
#include "base/element.hpp"

#include "gpu/plans/stand_in.hpp"

namespace ranvier::detail::gpu {
namespace {

/// A few times the threads that the largest GPUs run at once.
constexpr Index threads_for_row_sums = 1 << 20;
/// A chunk leaves two terms to the next level. The longest is still summed accurately in one f32.
constexpr Index shortest_chunk = 16;
constexpr Index longest_chunk = 256;

Dims without_first(const Dims& dims) { return Dims(std::span(dims.begin() + 1, dims.end())); }

/// It may have no rows.
Operand first_row_of(const Operand& rows) {
  const Dims shape = without_first(rows.shape());
  return rows.count() > 0 ? rows.as_strided(shape, without_first(rows.strides())) : stand_in(rows.dtype(), shape);
}

/// For rows with the shape of a walk, whose axis 0 is innermost.
Dims strides_along_walk(const Dims& shape) {
  Dims strides;
  for (Index stride = 1; const Index size : shape) strides.push_back(std::exchange(stride, stride * size));
  return strides;
}

}  // namespace

void start_row_sums(Recipe& recipe, const Operand& start, const Operand& target) {
  Operand to = target.bits();
  Operand from = or_stand_in(start.bits(), to.dtype(), to.shape());
  align_for_short_walk(recipe, {&to, &from}, 1);
  // The grid is bounded, so that in place the time does not depend on the size.
  recipe.launch({"row_sums.cl", "start_sums"}, Grid::covering(std::min(to.count(), threads_for_row_sums)),
                {in(from), out(to), to.shape(), to.count(), earlier_faults()});
}

void add_row_sums(Recipe& recipe, const RowSums& sums) {
  if (sums.terms.joined.count() == 0 || sums.target.count() == 0) return;
  Operand source = first_row_of(sums.source);
  Operand target = first_row_of(sums.target);
  align_for_short_walk(recipe, {&source, &target}, 2);
  const Index columns = target.count();
  const bool floating = is_floating(source.dtype());
  const DType open_type = floating ? DType::f32 : source.dtype();
  const Index whole_factor = floating ? 1 : static_cast<Index>(sums.factor);

  SortedKeys terms = sums.terms;
  Operand rows = or_stand_in(sums.rows, DType::i64);
  Operand weights = or_stand_in(sums.weights, DType::f32);
  for (Index source_step = sums.source.stride(0);; source_step = columns) {
    const Index count = terms.joined.count();
    const Index length = std::clamp(count * columns / threads_for_row_sums, shortest_chunk, longest_chunk);
    const Index chunks = ceil_div(count, length);
    const Operand open_keys = chunks > 1 ? recipe.temporary(DType::i64, 2 * chunks) : stand_in(DType::i64);
    const Operand open_sums = chunks > 1 ? recipe.temporary(open_type, 2 * chunks * columns) : stand_in(open_type);
    recipe.launch({"row_sums.cl", "sum_chunks"}, Grid::covering(chunks * columns),
                  {in(terms.joined), count, terms.shift, length, in(rows), in(weights), in(source), source_step,
                   out(target), sums.target.stride(0), out(open_keys), out(open_sums), target.shape(), columns,
                   chunks * columns, sums.adds, sums.factor, whole_factor, earlier_faults()});
    if (chunks == 1) return;
    terms = {open_keys};
    rows = stand_in(DType::i64);
    weights = stand_in(DType::f32);
    source = open_sums.as_strided(target.shape(), strides_along_walk(target.shape()));
  }
}

void add_row_products(Recipe& recipe, const Operand& a, const Operand& a_rows, const Operand& b, const Operand& b_rows,
                      const Operand& products) {
  constexpr Index columns_per_lane = 4;
  const Index columns = a.size(1);
  const auto lanes = static_cast<Index>(
      std::bit_ceil(static_cast<std::uint64_t>(std::min<Index>(ceil_div(columns, columns_per_lane), most_threads))));
  recipe.launch(
      {"row_sums.cl", "dot_rows"}, {ceil_div(products.count(), most_threads / lanes)},
      {in(a), in(a_rows), in(b), in(b_rows), out(products), products.count(), columns, lanes, shared(most_threads)});
}

}  // namespace ranvier::detail::gpu
