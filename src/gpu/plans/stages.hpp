// The kernel of a chain, which is generated: formulas applied one after another to runs of elements in registers.
#pragma once

#include <array>

#include "gpu/plans/formulas.hpp"
#include "gpu/plans/recipe.hpp"

namespace ranvier::detail::gpu {

struct Stage {
  const Formula* formula;
  /// After the first stage, the result so far stands for the first of these. They are broadcast to the output.
  std::array<Operand, 3> inputs{};
  FormulaNumbers numbers{};
  /// Whether its result is rounded to the output's type. Otherwise floats pass from stage to stage as f32.
  bool rounds = false;
};

/// One launch, unless the stages need more parameters than a kernel can have. Any input may be the output.
void add_stages(Recipe& recipe, std::span<const Stage> stages, const Operand& output);
inline void add_stage(Recipe& recipe, const Stage& stage, const Operand& output) {
  add_stages(recipe, {&stage, 1}, output);
}

}  // namespace ranvier::detail::gpu
