#include <ranvier/nn/module.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/random.hpp>

namespace ranvier::nn {

Tensor generator() {
  static const auto* const state = new Tensor(random_state(0));
  return *state;
}

void seed(std::int64_t value) { copy_into(generator(), random_state(value)); }

}  // namespace ranvier::nn
