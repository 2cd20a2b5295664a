#include "cpu/kernels/optimizer.hpp"

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/optimizer.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

template <bool HasVelocity>
void sgd_rows(const Rows& rows, const void* parameters) {
  constexpr int operands = HasVelocity ? 3 : 2;
  const auto& given = *static_cast<const SgdParameters*>(parameters);
  const Vector rate = splat(given.learning_rate);
  const Vector momentum = splat(given.momentum);
  const Vector decay = splat(given.weight_decay);
  const bool decays = given.weight_decay != 0;  // Otherwise an infinite parameter would become NaN.
  for_each_vector<operands>(rows, [&](const auto& part, float* const* at) HWY_ATTR {
    const Vector parameter = part.load(at[0]);
    Vector step = part.load(at[operands - 1]);
    if (decays) step = hn::MulAdd(decay, parameter, step);
    if constexpr (HasVelocity) {
      step = hn::MulAdd(momentum, part.load(at[1]), step);
      part.store(step, at[1]);
    }
    part.store(hn::NegMulAdd(rate, step, parameter), at[0]);
  });
}

}  // namespace

constexpr OptimizerKernels optimizer_table{
    .sgd = {.run = sgd_rows<false>, .operands = 2, .written = 1, .updates = true},
    .sgd_with_velocity = {.run = sgd_rows<true>, .operands = 3, .written = 2, .updates = true},
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {

const OptimizerKernels& optimizer_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, optimizer_table); }

}  // namespace ranvier::detail::cpu
#endif
