#include "gpu/plans/stream.hpp"

#include "base/element.hpp"
#include "base/format.hpp"
#include "gpu/plans/walk.hpp"

namespace ranvier::detail::gpu {
namespace {

/// The most that a GPU's thread moves with one instruction.
constexpr Index widest_access = 16;
/// Enough for a broadcast of any kind in the usual layouts, and for attention's heads. More axes cost registers.
constexpr int usual_walk_rank = 4;

}  // namespace

Streaming::Streaming(const Recipe& recipe, Index widest)
    : is_cpu_(recipe.target().facts.is_cpu), run_(widest_access / (is_cpu_ ? bytes_of(DType::f32) : widest)) {}

void Streaming::align(std::span<Operand* const> operands) const {
  if (is_cpu_ || !align_for_walk(operands, usual_walk_rank)) align_for_walk(operands);
}

Kernel Streaming::kernel(std::string_view file, std::string_view function, std::string_view generated) const {
  return {"element.cl", function,
          formatted("#define RUN {}\n#define UNROLL_RUN {}\n#include \"stream.cl\"\n#include \"{}\"\n{}", run_,
                    is_cpu_ ? "_Pragma(\"nounroll\")" : "UNROLL", file, generated)};
}

Argument Streaming::in(const Operand& operand) const {
  Argument argument = gpu::in(operand);
  argument.any_type = is_cpu_;
  return argument;
}

Argument Streaming::out(const Operand& operand) const {
  Argument argument = in(operand);
  argument.written = true;
  return argument;
}

Index element_bits(DType dtype, double value) {
  Index bits = 0;
  store_element(&bits, dtype, 0, value);
  return bits;
}

}  // namespace ranvier::detail::gpu
