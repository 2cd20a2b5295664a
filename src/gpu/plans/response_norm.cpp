// local_response_norm and its gradient.
#include <cmath>
#include <ranvier/ops/norm.hpp>

#include "gpu/plans/recipe.hpp"
#include "gpu/plans/walk.hpp"

namespace ranvier::detail::gpu {
namespace {

/// As in response_norm.cl.
enum class WindowUse { keeps_sum, normalises, begins_gradient, ends_gradient };
/// The window's axis, and those inside and outside it, which is all that a tensor without gaps has.
constexpr int dense_window_rank = 3;

/// The kernel's tensors. The input stands in for those that a use does not touch.
struct WindowOperands {
  Operand terms;
  Operand x;
  Operand dy;
  Operand direct;
  Operand result;
};

/// A pass for each of the window's axes. The gradient's last sum is over the windows that hold an element.
void add_window_sums(Recipe& recipe, const LocalResponseNorm& options, WindowUse use, const WindowOperands& operands) {
  const Dims& shape = operands.x.shape();
  const Index count = operands.x.count();
  const int first = options.within_channel ? 2 : 1;
  const int last = options.within_channel ? shape.size() - 1 : 1;
  const bool mirrored = use == WindowUse::ends_gradient;
  const Index before = mirrored ? (options.size - 1) / 2 : options.size / 2;
  const double alpha = options.alpha / std::pow(static_cast<double>(options.size), last - first + 1);
  Operand terms = operands.terms;
  for (int axis = first; axis <= last; ++axis) {
    const Operand result = axis == last ? operands.result : recipe.temporary_like(operands.x, DType::f32);
    WindowOperands pass{terms, operands.x, operands.dy, operands.direct, result};
    Operand places{{DType::u8, shape, Dims::filled(shape.size(), 0)}};
    places.spec.strides[axis] = 1;
    const std::initializer_list<Operand*> all{&pass.result, &pass.terms, &pass.x, &pass.dy, &pass.direct, &places};
    if (!align_for_walk(all, dense_window_rank)) align_for_walk(all);
    recipe.launch({"response_norm.cl", "window_sums"}, Grid::covering(count),
                  {static_cast<Index>(axis == last ? use : WindowUse::keeps_sum), in(pass.terms), in(pass.x),
                   in(pass.dy), use == WindowUse::begins_gradient ? out(pass.direct) : in(pass.direct),
                   out(pass.result), in(places), pass.result.shape(), count, shape[axis], terms.stride(axis), before,
                   options.size - 1 - before, axis == first && !mirrored, options.k, alpha, options.beta});
    terms = result;
  }
}

Declined plan_response_norm(Recipe& recipe, const Call& call) {
  const Operand& x = call.inputs[0];
  add_window_sums(recipe, call.options<LocalResponseNorm>(), WindowUse::normalises, {x, x, x, x, call.outputs[0]});
  return accepted;
}

Declined plan_response_norm_backward(Recipe& recipe, const Call& call) {
  const LocalResponseNorm& options = call.options<LocalResponseNormBackward>().forward;
  const Operand& x = call.inputs[1];
  const Operand direct = recipe.temporary_like(x, DType::f32);
  const Operand passed_back = recipe.temporary_like(x, DType::f32);
  add_window_sums(recipe, options, WindowUse::begins_gradient, {x, x, call.inputs[0], direct, passed_back});
  add_window_sums(recipe, options, WindowUse::ends_gradient, {passed_back, x, x, direct, call.outputs[0]});
  return accepted;
}

}  // namespace

std::span<const Planner> response_norm_planners() {
  static constexpr Planner planners[] = {{"local_response_norm", "window_sums", plan_response_norm},
                                         {"local_response_norm_backward", "window_sums", plan_response_norm_backward}};
  return planners;
}

}  // namespace ranvier::detail::gpu
