#pragma once

#include "base/math.hpp"
#include "cpu/runtime/isa.hpp"
#include "cpu/runtime/thread_pool.hpp"

namespace ranvier::detail::cpu {

/// What a planner knows of the CPU. It outlives every plan.
///
/// The thread count may decide how independent results are dealt into tasks, but never the algorithm or the order of a
/// sum, so that results have the same bits on any number of threads.
struct Machine {
  Isa isa;
  DotProducts dots;
  /// The data caches of one core.
  Index l1_bytes;
  Index l2_bytes;
  ThreadPool pool;

  int threads() const { return pool.threads(); }
};

/// The machine of a CPU engine.
const Machine& machine_of(const Engine& engine);

}  // namespace ranvier::detail::cpu
