#include "cpu/plans/store_mode.hpp"

#include <algorithm>

#include "base/lasting.hpp"
#include "base/platform.hpp"
#include "base/shape.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Half of the last level is left to the rest of the model. A few cores of a large processor report all of its cache,
/// but share it with their neighbours, and cannot count on more than a desktop's.
Index most_cached_bytes(const Machine& machine) {
  constexpr Index desktop_bytes = Index{32} << 20;
  constexpr Index last_level_per_l2 = 8;
  const Index last_level = lasting_value([] { return cache_bytes(3); });
  return std::min(last_level / 2, std::max(desktop_bytes, last_level_per_l2 * machine.l2_bytes * machine.threads()));
}

}  // namespace

StoreMode store_mode_for(Index floats, const Machine& machine) {
  const Index bytes = floats * Index{sizeof(float)};
  if (bytes <= machine.l2_bytes * machine.threads()) return StoreMode::plain;
  return bytes <= most_cached_bytes(machine) ? StoreMode::prefetched : StoreMode::streamed;
}

StoreMode store_mode_for(const TensorSpec& output, const Machine& machine) {
  return store_mode_for(2 * element_count(output.shape) * bytes_of(output.dtype) / Index{sizeof(float)}, machine);
}

bool is_worth_streaming(const TensorSpec& output, const Machine& machine) {
  return store_mode_for(output, machine) == StoreMode::streamed;
}

Index least_per_task(Index items, StoreMode mode, const Machine& machine) {
  return mode == StoreMode::plain ? std::max<Index>(items / machine.threads(), 1) : 1;
}

}  // namespace ranvier::detail::cpu
