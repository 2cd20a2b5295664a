#include <ranvier/nn/module.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/random.hpp>

#include "core/recorder.hpp"

namespace ranvier::nn {

Tensor generator() {
  static const auto* const state = [] {
    const detail::RecorderScope untraced(nullptr);  // The first use may be inside a trace.
    return new Tensor(random_state(0));
  }();
  return *state;
}

void seed(std::int64_t value) { copy_into(generator(), random_state(value)); }

}  // namespace ranvier::nn
