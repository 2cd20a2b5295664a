#include "cpu/plans/quantized/split_pairs.hpp"

#include <cstdlib>
#include <utility>

#include "cpu/kernels/byte_tile.hpp"

namespace ranvier::detail::cpu {
namespace {

bool is_large(const unsigned char* pair) {
  return std::abs(static_cast<std::int8_t>(pair[0]) + static_cast<std::int8_t>(pair[1])) > largest_small_pair;
}

}  // namespace

bool find_large_pairs(const std::int32_t* panel, Index steps, const ExtraSteps& extra) {
  extra.count() = 0;
  for (Index step = 0; step < steps; ++step) {
    const auto* weights = reinterpret_cast<const unsigned char*>(panel + step * extra.width);
    bool large = false;
    for (Index i = 0; i < extra.width * step_terms; i += 2) large |= is_large(weights + i);
    if (!large) continue;
    if (extra.count() == extra.room) return false;
    extra.repeated()[extra.count()++] = static_cast<std::int32_t>(step);
  }
  return true;
}

void split_large_pairs(std::int32_t* panel, const ExtraSteps& extra) {
  for (Index step = 0; step < extra.count(); ++step) {
    auto* from = reinterpret_cast<unsigned char*>(panel + extra.repeated()[step] * extra.width);
    auto* to = reinterpret_cast<unsigned char*>(extra.weights + step * extra.width);
    for (Index i = 0; i < extra.width * step_terms; i += 2) {
      to[i] = to[i + 1] = 0;
      if (is_large(from + i)) std::swap(from[i + 1], to[i + 1]);
    }
  }
}

void join_large_pairs(std::int32_t* panel, const ExtraSteps& extra) {
  // Of a weight's two places, one holds 0.
  for (Index step = 0; step < extra.count(); ++step) {
    for (Index i = 0; i < extra.width; ++i)
      panel[extra.repeated()[step] * extra.width + i] |= extra.weights[step * extra.width + i];
  }
}

}  // namespace ranvier::detail::cpu
