// Element-wise ops as expressions of the kernels' language, from which chains are generated.
#pragma once

#include <ranvier/op.hpp>
#include <span>
#include <string_view>

#include "base/math.hpp"

namespace ranvier::detail::gpu {

/// A formula's options, which are run-time numbers: four floats and a long.
struct FormulaNumbers {
  double p = 0;
  double q = 0;
  double r = 0;
  double s = 0;
  Index n = 0;
};

/// The expressions are of the numbers and of the inputs `a`, `b` and `c`, and their value is cast to the result's type.
/// Among floats, an absent `b` is `p` and an absent `c` is 0.
struct Formula {
  std::string_view name;
  /// With the inputs as floats.
  std::string_view real;
  /// With the inputs as longs. If there is one, it serves where no input is a float.
  std::string_view integer{};
  FormulaNumbers (*numbers)(const Op& op) = nullptr;
};

/// Those of the element-wise ops, by their names, and a few that other planners use.
std::span<const Formula> formulas();
/// Null if there is none.
const Formula* find_formula(std::string_view name);

}  // namespace ranvier::detail::gpu
