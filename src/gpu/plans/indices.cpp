#include "gpu/plans/indices.hpp"

#include "gpu/plans/stand_in.hpp"

namespace ranvier::detail::gpu {
namespace {

/// An index becomes `origin + index * step` plus its offset in `bases`.
Operand checked_and_scaled(Recipe& recipe, Operand indices, const IndexCheck& check, Operand bases, Index origin,
                           Index step) {
  const Operand checked = recipe.temporary(DType::i64, indices.count());
  const char* error = check.error ? check.error : index_error(indices);
  Operand order = positions_in(indices.shape());
  align_for_short_walk(recipe, {&order, &indices, &bases}, 2);
  recipe.launch(
      {"indices.cl", "check_indices"}, Grid::covering(checked.count()),
      {in(indices), in(bases), in(or_stand_in(check.owners, DType::i64)), out(checked), order.shape(), checked.count(),
       check.size, check.ignored, origin, step, fault(error), check.reports_last ? check.size - 1 : check.size});
  return checked;
}

}  // namespace

const char* index_error(const Operand& indices) {
  return indices.rank() == 1 ? "indices[{}] is {}, but must be at least 0 and below {}"
                             : "element {} of indices is {}, but must be at least 0 and below {}";
}

Operand checked_indices(Recipe& recipe, const Operand& indices, const IndexCheck& check) {
  return checked_and_scaled(recipe, indices, check, stand_in(DType::i64, indices.shape()), 0, 1);
}

Operand checked_elements(Recipe& recipe, const Operand& indices, const Operand& target, int axis) {
  const Operand bases{{DType::i64, indices.shape(), start_of_axis(target, axis, indices.shape()).strides()}};
  return checked_and_scaled(recipe, indices, {.size = target.size(axis)}, bases, -offset_range(target.spec).begin,
                            target.stride(axis));
}

Operand checked_bounds(Recipe& recipe, const Operand& offsets, Index ranges, Index entries, const char* error) {
  const Operand bounds = recipe.temporary(DType::i64, ranges + 1);
  recipe.launch({"indices.cl", "check_offsets"}, Grid::covering(ranges + 1),
                {in(or_stand_in(offsets, DType::i64)), offsets.defined() ? offsets.count() : 0, out(bounds), ranges + 1,
                 ranges > 0 ? entries / ranges : 0, entries, fault(error)});
  return bounds;
}

Operand owners_of(Recipe& recipe, const Operand& bounds, Index entries) {
  const Operand owners = recipe.temporary(DType::i64, entries);
  recipe.launch({"indices.cl", "find_owners"}, Grid::covering(entries),
                {in(bounds), bounds.count() - 1, out(owners), entries});
  return owners;
}

}  // namespace ranvier::detail::gpu
