#include "gpu/plans/contraction.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace ranvier::detail::gpu {
namespace contraction {
namespace {

// As in the kernels.
constexpr int index_digits = 4;
constexpr int batch_digits = 3;
constexpr int tile_threads = 128;
constexpr Index tile_rows = 128;
constexpr Index tile_columns = 64;
constexpr Index tile_step = 16;
constexpr Index tile_floats = tile_rows / 2 * (tile_columns + 4);
constexpr Index direct_run = 4;

constexpr Index warp = 32;
/// Floats in the least that a GPU reads from memory.
constexpr Index sector = 8;
constexpr Index groups_per_unit = 4;
/// 256 MB. Rather than take more, running sums get longer.
constexpr Index most_partial_sums = Index{1} << 26;

using Member = Index Digit::*;
constexpr Member all_steps[] = {&Digit::a, &Digit::b, &Digit::output, &Digit::bias, &Digit::position};

Index count_of(const Digits& digits) {
  Index count = 1;
  for (const Digit& digit : digits) count *= digit.size;
  return count;
}

/// Innermost first, by their steps in one tensor. Those that continue each other are joined, and those of size 1 go.
Digits ordered(Digits digits, Member by) {
  std::erase_if(digits, [](const Digit& digit) { return digit.size == 1; });
  std::ranges::stable_sort(digits, {}, [&](const Digit& digit) { return digit.*by ? std::abs(digit.*by) : INT64_MAX; });
  Digits joined;
  for (const Digit& digit : digits) {
    const auto continues = [&](Member step) { return digit.*step == joined.back().*step * joined.back().size; };
    if (!joined.empty() && std::ranges::all_of(all_steps, continues)) {
      joined.back().size *= digit.size;
    } else {
      joined.push_back(digit);
    }
  }
  return joined;
}

Dims listed(Digits digits, Member member, int count) {
  digits.resize(static_cast<std::size_t>(count));
  Dims values;
  for (const Digit& digit : digits) values.push_back(digit.*member);
  return values;
}

Operand stepping(const Operand& operand, const Digits& digits, Member step, int count) {
  return operand.as_strided(Dims::filled(count, operand.count() > 0 ? 1 : 0), listed(digits, step, count));
}

/// Without a bias the kernel is given the output, which it does not read, so that it is not compiled again.
Argument bias_argument(const Contraction& sum, const Digits& digits, int count) {
  return in(stepping(sum.bias.defined() ? sum.bias : sum.output, digits, &Digit::bias, count));
}

/// How much is read for each element that is wanted, when neighbouring threads follow this digit.
Index waste(const Digit& digit, Member step) {
  const Index apart = std::clamp<Index>(std::abs(digit.*step), 1, sector);
  return std::min(apart * ceil_div(sector, digit.size), sector);
}

Digit innermost(const Digits& digits) { return digits.empty() ? Digit() : digits[0]; }

Digits joined(Digits first, const Digits& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Digits output_digits(const Contraction& sum) { return joined(joined({sum.columns}, sum.rows), sum.batches); }

/// The terms, cut into parts that different work-groups sum.
struct Parts {
  Index depth;
  Index part_depth;
  Index count;
  /// From one part's sums to the next's.
  Index step = 0;
};

/// The kernel has `groups` for each part, and `lanes` running sums for each output.
Parts parts_for(const Recipe& recipe, const Contraction& sum, Index depth, Index groups, Index lanes) {
  constexpr Index least_terms = 256;
  const Index to_fill = std::min(recipe.target().facts.compute_units * groups_per_unit / groups, depth / least_terms);
  const Index wanted = std::max(to_fill, ceil_div(depth, longest_running_sum * lanes));
  const Index count = std::max<Index>(std::min(wanted, most_partial_sums / count_of(output_digits(sum))), 1);
  const Index part_depth = std::max(round_up(ceil_div(depth, count), tile_step), tile_step);
  return {depth, part_depth, std::max<Index>(ceil_div(depth, part_depth), 1)};
}

/// The arguments that both kernels begin with. The tensors move by `digits`.
std::vector<Argument> common_arguments(const Contraction& sum, const Parts& parts, const Digits& digits, int count) {
  return {in(stepping(sum.a, digits, &Digit::a, count)),
          in(stepping(sum.b, digits, &Digit::b, count)),
          bias_argument(sum, digits, count),
          out(stepping(sum.output, digits, &Digit::output, count)),
          listed(digits, &Digit::size, count),
          sum.bias.defined(),
          sum.a_start,
          sum.first_position,
          sum.guards,
          sum.limits,
          parts.depth,
          parts.part_depth,
          listed(sum.terms, &Digit::size, index_digits),
          listed(sum.terms, &Digit::a, index_digits),
          listed(sum.terms, &Digit::b, index_digits),
          listed(sum.terms, &Digit::position, index_digits)};
}

Digits tiles_of(const Contraction& sum) {
  return {{ceil_div(sum.columns.size, tile_columns)}, {ceil_div(count_of(sum.rows), tile_rows)}};
}

void launch_tiles(Recipe& recipe, const Contraction& sum, const Parts& parts) {
  const Digits grid = joined(joined(tiles_of(sum), {{.size = parts.count, .output = parts.step}}), sum.batches);
  const Digit row = innermost(sum.rows);
  const Digit term = innermost(sum.terms);
  const auto of_rows = [&](Member member) { return listed(sum.rows, member, index_digits); };
  std::vector<Argument> arguments = common_arguments(sum, parts, grid, 3 + batch_digits);
  arguments.insert(
      arguments.end(),
      {count_of(sum.rows), of_rows(&Digit::size), of_rows(&Digit::a), of_rows(&Digit::position),
       of_rows(&Digit::output), of_rows(&Digit::bias), sum.columns.size, sum.columns.b, sum.columns.output,
       sum.columns.bias, waste(term, &Digit::a) < waste(row, &Digit::a),
       waste(term, &Digit::b) < waste(sum.columns, &Digit::b), std::abs(row.output) < std::abs(sum.columns.output),
       shared(tile_floats), shared(Index{10} * tile_threads, "long")});
  recipe.launch({"contract_tiles.cl", "contract_tiles"}, {count_of(grid), tile_threads}, arguments);
}

/// How the direct kernel deals out the outputs.
struct DirectWalk {
  /// Digit 1 counts runs of outputs, though its steps are those of one. It is the columns, if there are several.
  Digits digits;
  Index run_end;
  Index lanes = 1;

  DirectWalk(const Contraction& sum, Index depth) : digits(ordered(joined(sum.rows, sum.batches), &Digit::a)) {
    digits.resize(std::max<std::size_t>(digits.size(), 1));
    if (sum.columns.size > 1 || digits.size() == 1) digits.insert(digits.begin() + 1, sum.columns);
    run_end = std::exchange(digits[1].size, ceil_div(digits[1].size, direct_run));
    if (depth >= 2 * warp && waste(innermost(sum.terms), &Digit::a) < waste(digits[0], &Digit::a)) lanes = warp;
  }
  Index groups() const { return ceil_div(count_of(digits), most_threads / lanes); }
};

void launch_direct(Recipe& recipe, const Contraction& sum, const Parts& parts) {
  const DirectWalk walk(sum, parts.depth);
  std::vector<Argument> arguments = common_arguments(sum, parts, walk.digits, max_rank);
  arguments.insert(arguments.end(), {listed(walk.digits, &Digit::position, max_rank), count_of(walk.digits),
                                     walk.run_end, walk.groups(), parts.step, walk.lanes,
                                     shared(direct_run * most_threads), shared(Index{4} * most_threads, "long")});
  recipe.launch({"contract_direct.cl", "contract_direct"}, {walk.groups() * parts.count}, arguments);
}

/// The first stage: no bias, and an output [parts,count] that has no gaps and is in the order of the real one.
Contraction into_partial_sums(Contraction sum, const Operand& partial) {
  std::vector<Digit*> digits{&sum.columns};
  for (Digits* list : {&sum.rows, &sum.batches}) {
    for (Digit& digit : *list) digits.push_back(&digit);
  }
  std::ranges::stable_sort(digits, {}, [](const Digit* digit) { return std::abs(digit->output); });
  for (Index step = 1; Digit * digit : digits) digit->output = std::exchange(step, step * digit->size);
  sum.bias = {};
  sum.output = partial;
  return sum;
}

void add_parts(Recipe& recipe, const Contraction& sum, const Operand& partial) {
  constexpr Index parts_per_lane = 16;
  const Index parts = partial.size(0);
  const Index count = partial.size(1);
  const auto wanted = static_cast<std::size_t>(ceil_div(parts, parts_per_lane));
  const auto lanes = static_cast<Index>(std::bit_ceil(std::min<std::size_t>(wanted, most_threads)));
  const Digits digits = ordered(output_digits(sum), &Digit::output);
  recipe.launch(
      {"contract_parts.cl", "sum_parts"}, {ceil_div(count, most_threads / lanes)},
      {in(partial), bias_argument(sum, digits, max_rank), out(stepping(sum.output, digits, &Digit::output, max_rank)),
       listed(digits, &Digit::size, max_rank), sum.bias.defined(), count, parts, lanes, shared(most_threads)});
}

void add_stages(Recipe& recipe, const Contraction& sum, Index depth) {
  const bool direct = sum.columns.size <= most_direct_columns;
  const DirectWalk walk(sum, depth);
  Parts parts = direct ? parts_for(recipe, sum, depth, walk.groups(), walk.lanes)
                       : parts_for(recipe, sum, depth, count_of(tiles_of(sum)) * count_of(sum.batches), 1);
  if (parts.count == 1) return (direct ? launch_direct : launch_tiles)(recipe, sum, parts);
  parts.step = count_of(output_digits(sum));
  const Operand partial = recipe.temporary(DType::f32, {parts.count, parts.step});
  (direct ? launch_direct : launch_tiles)(recipe, into_partial_sums(sum, partial), parts);
  add_parts(recipe, sum, partial);
}

/// The smallest batch digits that the kernels have no room for take a launch for each of their values.
void add_batches(Recipe& recipe, Contraction sum, Index depth) {
  if (std::ssize(sum.batches) <= batch_digits) return add_stages(recipe, sum, depth);
  const auto smallest = std::ranges::min_element(sum.batches, {}, &Digit::size);
  const Digit digit = *smallest;
  sum.batches.erase(smallest);
  const auto advance = [](Operand& operand, Index step) {
    operand = operand.as_strided(operand.shape(), operand.strides(), step);
  };
  for (Index i = 0; i < digit.size; ++i) {
    add_batches(recipe, sum, depth);
    advance(sum.a, digit.a);
    advance(sum.b, digit.b);
    advance(sum.bias, digit.bias);
    advance(sum.output, digit.output);
  }
}

}  // namespace
}  // namespace contraction

void add_contraction(Recipe& recipe, Contraction sum) {
  const Index depth = contraction::count_of(sum.terms);
  sum.terms = depth == 0 ? Digits() : contraction::ordered(sum.terms, &Digit::a);
  sum.rows = contraction::ordered(sum.rows, &Digit::a);
  sum.batches = contraction::ordered(sum.batches, &Digit::a);
  contraction::add_batches(recipe, std::move(sum), depth);
}

}  // namespace ranvier::detail::gpu
