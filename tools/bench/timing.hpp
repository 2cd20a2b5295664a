// Timing on a machine whose speed drifts.
//
// The sides take turns in short blocks, so that the two blocks of a pair meet the same machine. A block starts with
// untimed calls, which wake its threads and refill its caches, and ends by letting those threads fall asleep.
#pragma once

#include <functional>

namespace ranvier::tools {

struct Side {
  std::function<void()> run;
  /// Returns when the side's threads have stopped spinning.
  std::function<void()> rest;
};

/// Medians over the blocks. `speedup` is the median of the pairs' ratios.
struct Comparison {
  double seconds = 0;
  double peer_seconds = 0;
  double speedup = 0;
};

/// On a steady clock.
double now_seconds();

/// The median time of a call in one block, which has at least one untimed call and one timed.
double time_block(const std::function<void()>& run, double warm_up_seconds, double timed_seconds);

/// These take about `budget_seconds`, or as long as three blocks a side if that is longer.
double time_alone(const std::function<void()>& run, double budget_seconds);
Comparison time_in_turns(const Side& ours, const Side& peer, double budget_seconds);

}  // namespace ranvier::tools
