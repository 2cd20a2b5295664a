#include "bench/timing.hpp"

#include <algorithm>
#include <chrono>
#include <vector>

namespace ranvier::tools {
namespace {

/// A thread that wakes may share its waker's core until the scheduler next balances the load.
constexpr double block_warm_up_seconds = 3e-3;
constexpr double block_seconds = 6e-3;
/// Calls are timed in groups at least this long, beside which reading the clock is nothing.
constexpr double sample_seconds = 20e-6;
constexpr std::size_t fewest_blocks = 3;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

double now_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double time_block(const std::function<void()>& run, double warm_up_seconds, double timed_seconds) {
  const double start = now_seconds();
  double warm_up_calls = 0;
  do {
    run();
    ++warm_up_calls;
  } while (now_seconds() - start < warm_up_seconds);
  const int group = 1 + static_cast<int>(sample_seconds * warm_up_calls / std::max(now_seconds() - start, 1e-9));

  std::vector<double> samples;
  double spent = 0;
  do {
    const double before = now_seconds();
    for (int i = 0; i < group; ++i) run();
    const double elapsed = now_seconds() - before;
    samples.push_back(elapsed / group);
    spent += elapsed;
  } while (spent < timed_seconds);
  return median(std::move(samples));
}

double time_alone(const std::function<void()>& run, double budget_seconds) {
  const double end = now_seconds() + budget_seconds;
  std::vector<double> blocks;
  while (blocks.size() < fewest_blocks || now_seconds() < end) {
    blocks.push_back(time_block(run, block_warm_up_seconds, block_seconds));
  }
  return median(std::move(blocks));
}

Comparison time_in_turns(const Side& ours, const Side& peer, double budget_seconds) {
  const auto turn = [](const Side& side) {
    const double seconds = time_block(side.run, block_warm_up_seconds, block_seconds);
    side.rest();
    return seconds;
  };
  const double end = now_seconds() + budget_seconds;
  std::vector<double> our_blocks;
  std::vector<double> peer_blocks;
  std::vector<double> ratios;
  peer.rest();
  while (ratios.size() < fewest_blocks || now_seconds() < end) {
    our_blocks.push_back(turn(ours));
    peer_blocks.push_back(turn(peer));
    ratios.push_back(peer_blocks.back() / our_blocks.back());
  }
  return {median(our_blocks), median(peer_blocks), median(ratios)};
}

}  // namespace ranvier::tools
