// An element-wise kernel is a function object on vectors and a row in the table below. If it needs its op's options, it
// has a constructor that takes them.
#include "cpu/kernels/elementwise.hpp"

#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <type_traits>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

struct ReluFunction {
  HWY_INLINE Vector operator()(Vector x) const { return hn::IfThenZeroElse(hn::Lt(x, zero()), x); }
};

struct ReluBackwardFunction {
  HWY_INLINE Vector operator()(Vector dy, Vector y) const { return hn::IfThenZeroElse(hn::Le(y, zero()), dy); }
};

struct AddFunction {
  HWY_INLINE Vector operator()(Vector a, Vector b) const { return hn::Add(a, b); }
};

struct MultiplyFunction {
  HWY_INLINE Vector operator()(Vector a, Vector b) const { return hn::Mul(a, b); }
};

struct ScaleFunction {
  // Adding -0 changes nothing, not even the sign of a zero.
  HWY_INLINE explicit ScaleFunction(const Scale& options)
      : scale(splat(static_cast<float>(options.scale))),
        before(splat(options.bias_after_scale ? -0.0F : static_cast<float>(options.bias))),
        after(splat(options.bias_after_scale ? static_cast<float>(options.bias) : -0.0F)) {}
  HWY_INLINE Vector operator()(Vector x, Vector factor) const { return hn::MulAdd(factor, hn::Add(x, before), after); }
  HWY_INLINE Vector operator()(Vector x) const { return (*this)(x, scale); }
  Vector scale, before, after;
};

template <class Function, class Options>
HWY_INLINE Function make_function(const Options& options) {
  if constexpr (std::is_empty_v<Function>) {
    return {};
  } else {
    return Function(options);
  }
}

template <class Options, class Function, int Inputs>
void map_rows(const Rows& rows, const void* options) {
  const auto function = make_function<Function>(*static_cast<const Options*>(options));
  for_each_vector<1 + Inputs>(rows, [&](const auto& part, float* const* at) HWY_ATTR {
    if constexpr (Inputs == 1) {
      part.store(function(part.load(at[1])), at[0]);
    } else if constexpr (Inputs == 2) {
      part.store(function(part.load(at[1]), part.load(at[2])), at[0]);
    } else {
      part.store(function(part.load(at[1]), part.load(at[2]), part.load(at[3])), at[0]);
    }
  });
}

struct Entry {
  std::string_view op;
  RowKernel kernel;
};

template <class Options, class Function, int Inputs>
constexpr Entry entry{Options::op_name, {.run = map_rows<Options, Function, Inputs>, .operands = 1 + Inputs}};

constexpr Entry entries[] = {
    entry<Add, AddFunction, 2>,                    //
    entry<Multiply, MultiplyFunction, 2>,          //
    entry<Relu, ReluFunction, 1>,                  //
    entry<ReluBackward, ReluBackwardFunction, 2>,  //
    entry<Scale, ScaleFunction, 1>,                //
    entry<Scale, ScaleFunction, 2>,                //
};

}  // namespace

const RowKernel* find_kernel(std::string_view op, int inputs) {
  for (const Entry& candidate : entries) {
    if (candidate.kernel.operands == 1 + inputs && candidate.op == op) return &candidate.kernel;
  }
  return nullptr;
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {

const RowKernel* find_elementwise_kernel(Isa isa, std::string_view op, int inputs) {
  return (RANVIER_FOR_ISA(isa, find_kernel))(op, inputs);
}

}  // namespace ranvier::detail::cpu
#endif
