#pragma once

namespace ranvier::detail::cpu {

/// How results are stored, which never changes their bits.
enum class StoreMode {
  plain,
  /// For an op that overflows L2: lines are fetched ahead of the stores.
  prefetched,
  /// For one that overflows all caches: aligned rows go straight to memory, and are not read from it first.
  streamed,
};

}  // namespace ranvier::detail::cpu
