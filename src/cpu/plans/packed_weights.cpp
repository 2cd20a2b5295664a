#include "cpu/plans/packed_weights.hpp"

namespace ranvier::detail::cpu {

PackedWeights::PackedWeights(const Problem& problem, ScratchLayout& scratch, std::string_view format,
                             const Dims& parameters, Index floats)
    : dtype_(problem.inputs[input].dtype), bytes_(checked_multiply(floats, sizeof(float))) {
  if (constant(problem)) {
    kept_ = &problem.constants->packed(format, parameters);
    constants_ = problem.constants;
  } else {
    piece_ = scratch.add(floats);
  }
}

const float* PackedWeights::get(const Arguments& arguments, Pack pack) const {
  if (kept_) {
    const auto pack_source = [&](std::byte* to) {
      const Tensor source = constants_->source(input);
      pack({source.data<const void>(), dtype_}, reinterpret_cast<float*>(to));
    };
    return reinterpret_cast<const float*>(kept_->get(bytes_, pack_source));
  }
  pack({arguments.inputs[input], dtype_}, piece_.in(arguments));
  return piece_.in(arguments);
}

}  // namespace ranvier::detail::cpu
