// embedding_bag, and the gradients of it and of embedding, which is as many bags of one.
#include <algorithm>
#include <bit>
#include <ranvier/ops/indexing.hpp>

#include "gpu/plans/indices.hpp"
#include "gpu/plans/row_sums.hpp"
#include "gpu/plans/stand_in.hpp"
#include "ops/indexing.hpp"

namespace ranvier::detail::gpu {
namespace {

/// The forward op's inputs, with the lookups as a vector.
struct Lookups {
  Operand table;
  /// Checked, with −1 for padding.
  Operand indices;
  /// The rest is for bags.
  Operand bounds{};
  Operand weights{};
  BagMode mode = BagMode::sum;

  Index count() const { return indices.count(); }
};

Lookups lookups_of(Recipe& recipe, const Embedding& options, std::span<const Operand> inputs, Index /*bags*/) {
  const Index rows = inputs[1].size(0);
  return {inputs[1],
          checked_indices(recipe, inputs[0], {.size = rows, .ignored = padding_row(options.padding_index, rows)})};
}

Lookups lookups_of(Recipe& recipe, const EmbeddingBag& options, std::span<const Operand> inputs, Index bags) {
  Lookups lookups = lookups_of(recipe, Embedding{options.padding_index}, inputs, bags);
  lookups.bounds =
      checked_bounds(recipe, inputs[2], bags, lookups.count(),
                     "offsets[{}] is {}, but offsets must ascend from 0 to at most {}, the number of indices");
  lookups.weights = recipe.reshaped(inputs[3], lookups.count());
  lookups.mode = options.mode;
  return lookups;
}

/// Writes `output` or `notes`, which are [bags, columns]. Without the table, a mean's notes are still its sizes.
void reduce_bags(Recipe& recipe, const Lookups& lookups, const Operand& table, const Operand& output,
                 const Operand& notes) {
  constexpr Index lookups_per_thread = 8;
  const Dims& shape = output.defined() ? output.shape() : notes.shape();
  const Index items = element_count(shape);
  if (items == 0) return;
  // The threads of a column leave room in their group for a sector's worth of neighbouring columns.
  const Index most_sharers = most_threads / std::min<Index>(shape[1], 8);
  const Index sharers = std::clamp<Index>(lookups.count() / shape[0] / lookups_per_thread, 1, most_sharers);
  const Index width = most_threads / static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(sharers)));
  const DType dtype = lookups.table.dtype();
  recipe.launch({"embedding.cl", "reduce_bags"}, {ceil_div(items, width)},
                {in(lookups.indices), in(lookups.bounds), in(or_stand_in(table, dtype, shape)),
                 in(or_stand_in(lookups.weights, DType::f32)), out(or_stand_in(output, dtype, shape)),
                 out(or_stand_in(notes, DType::i64, shape)), items, shape[1], static_cast<Index>(lookups.mode), width,
                 shared(most_threads), shared(most_threads, "long")});
}

Declined plan_embedding_bag(Recipe& recipe, const Call& call) {
  const Operand& output = call.outputs[0];
  const Lookups lookups = lookups_of(recipe, call.options<EmbeddingBag>(), call.inputs, output.size(0));
  reduce_bags(recipe, lookups, lookups.table, output, {});
  return accepted;
}

/// Where the gradient of each lookup comes from. All but `grad_output` may be absent.
struct LookupSources {
  /// [bags, columns].
  Operand grad_output;
  Operand bags{};
  Operand shares{};
  /// For each element of a maximum, the lookup that gave it.
  Operand winners{};
};

LookupSources sources_of(Recipe& recipe, const Lookups& lookups, const Operand& grad_output) {
  if (!lookups.bounds.defined()) return {recipe.reshaped(grad_output, {lookups.count(), lookups.table.size(1)})};
  LookupSources sources{grad_output, owners_of(recipe, lookups.bounds, lookups.count()), lookups.weights};
  if (lookups.mode == BagMode::max) {
    sources.winners = recipe.temporary(DType::i64, grad_output.shape());
    reduce_bags(recipe, lookups, lookups.table, {}, sources.winners);
  } else if (lookups.mode == BagMode::mean) {
    const Operand sizes = recipe.temporary(DType::i64, {grad_output.size(0), 1});
    reduce_bags(recipe, lookups, {}, {}, sizes);
    sources.shares = recipe.temporary(DType::f32, lookups.count());
    recipe.launch({"embedding.cl", "share_bags"}, Grid::covering(lookups.count()),
                  {in(sources.bags), in(sizes), out(sources.shares), lookups.count()});
  }
  return sources;
}

void write_lookup_gradients(Recipe& recipe, const Lookups& lookups, const LookupSources& sources, const Operand& rows) {
  recipe.launch({"embedding.cl", "spread_bags"}, Grid::covering(rows.count()),
                {in(sources.grad_output), in(lookups.indices), in(or_stand_in(sources.bags, DType::i64)),
                 in(or_stand_in(sources.shares, DType::f32)), in(or_stand_in(sources.winners, DType::i64, {1, 1})),
                 out(rows), rows.count(), rows.size(1)});
}

void write_table_gradient(Recipe& recipe, const Lookups& lookups, LookupSources sources, const Operand& grad_table) {
  if (sources.winners.defined()) {
    const Operand rows = recipe.temporary(grad_table.dtype(), {lookups.count(), grad_table.size(1)});
    write_lookup_gradients(recipe, lookups, sources, rows);
    sources = {rows};
  }
  start_row_sums(recipe, {}, grad_table);
  add_row_sums(recipe, {.terms = sorted_keys(recipe, lookups.indices, grad_table.size(0)),
                        .source = sources.grad_output,
                        .target = grad_table,
                        .rows = sources.bags,
                        .weights = sources.shares,
                        .adds = false});
}

template <class Options, bool RowSparse>
Declined plan_lookup_backward(Recipe& recipe, const Call& call) {
  const Operand& grad_output = call.inputs[0];
  const Operand& indices = call.inputs[1];
  const Lookups lookups =
      lookups_of(recipe, call.options<Options>().forward, call.inputs.subspan(1), grad_output.size(0));
  const LookupSources sources = sources_of(recipe, lookups, grad_output);
  if (RowSparse) {
    recipe.copy(indices, call.outputs[0].view(indices.shape()).value());
    write_lookup_gradients(recipe, lookups, sources, call.outputs[1]);
  } else {
    write_table_gradient(recipe, lookups, sources, call.outputs[0]);
  }
  if (lookups.weights.defined() && lookups.count() > 0) {
    const Operand& grad_weights = call.outputs.back();
    const std::optional<Operand> view = grad_weights.view(lookups.count());
    const Operand products = view ? *view : recipe.temporary(grad_weights.dtype(), lookups.count());
    add_row_products(recipe, grad_output, sources.bags, lookups.table, lookups.indices, products);
    if (!view) recipe.copy(products.view(grad_weights.shape()).value(), grad_weights);
  }
  return accepted;
}

}  // namespace

std::span<const Planner> embedding_planners() {
  static constexpr Planner planners[] = {
      {"embedding_backward", "sorted_sums", plan_lookup_backward<EmbeddingBackward, false>},
      {"embedding_backward_sparse", "rows", plan_lookup_backward<EmbeddingBackwardSparse, true>},
      {"embedding_bag", "bags", plan_embedding_bag},
      {"embedding_bag_backward", "sorted_sums", plan_lookup_backward<EmbeddingBagBackward, false>},
      {"embedding_bag_backward_sparse", "rows", plan_lookup_backward<EmbeddingBagBackwardSparse, true>}};
  return planners;
}

}  // namespace ranvier::detail::gpu
