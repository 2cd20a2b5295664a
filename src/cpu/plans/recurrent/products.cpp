#include "cpu/plans/recurrent/products.hpp"

#include <array>
#include <ranvier/ops/matmul.hpp>

#include "base/format.hpp"
#include "base/lasting.hpp"
#include "cpu/kernels/any_floats.hpp"

namespace ranvier::detail::cpu {

void* MatrixPlace::in(const Arguments& arguments) const {
  static float one = 1;  // Never written.
  if (memory == Memory::ones) return &one;
  const void* const first =
      memory == Memory::scratch
          ? arguments.scratch + which
          : (memory == Memory::input ? arguments.inputs : arguments.outputs)[static_cast<std::size_t>(which)];
  return (AnyFloats(first, dtype) + offset).as<void>();
}

MatrixProduct::MatrixProduct(const Machine& machine, ScratchLayout& scratch, const Sizes& sizes, const MatrixPlace& a,
                             const MatrixPlace& b, const MatrixPlace& c, bool accumulates)
    : a_(a), b_(b), c_(c) {
  if (sizes.m == 0 || sizes.n == 0) return;
  const Op& matmul = lasting_value([] { return Op(Matmul{}); });
  const auto spec = [](const MatrixPlace& place, Index rows, Index columns) {
    return TensorSpec{place.dtype, {rows, columns}, {place.row_stride, place.column_stride}};
  };
  const std::array inputs{spec(a, sizes.m, sizes.k), spec(b, sizes.k, sizes.n), TensorSpec{}};
  const std::array outputs{spec(c, sizes.m, sizes.n)};
  for (const Planner& planner : planners()) {
    if (planner.op == Matmul::op_name) plan_ = planner.plan({matmul, inputs, outputs, {}, accumulates}, machine).plan;
    if (!plan_) continue;
    scratch_ = scratch.add<std::byte>(plan_->scratch_bytes());
    return;
  }
  fail(ErrorCode::internal, "no kernel accepts the product of {}", describe(inputs));
}

void MatrixProduct::run(const Arguments& arguments) const {
  if (!plan_) return;
  const std::array<void*, 3> inputs{a_.in(arguments), b_.in(arguments), nullptr};
  const std::array<void*, 1> outputs{c_.in(arguments)};
  plan_->run({inputs, outputs, scratch_.in(arguments)});
}

}  // namespace ranvier::detail::cpu
