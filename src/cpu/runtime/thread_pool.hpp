// The one way that work is spread over threads.
//
// A loop's tasks are dealt out in contiguous shares, so that a thread meets the same data call after call. A thread
// that finishes its share steals from the far end of another's. The caller works too, and waits only for workers that
// have joined: one that is asleep or descheduled delays nobody. Idle workers spin for a bounded time and then sleep.
#pragma once

#include <atomic>
#include <memory>
#include <ranvier/engine.hpp>

#include "base/function_ref.hpp"
#include "base/math.hpp"

namespace ranvier::detail::cpu {

/// Every task rounds to nearest with exceptions masked, whatever the caller's mode, which is restored afterwards.
/// Contractions also flush denormals to zero, since these can cost a hundred times as much.
enum class Denormals { keep, flush };

class ThreadPool {
 public:
  /// `worker` is below `threads()`, and differs between tasks of one loop that run at the same time.
  using Task = FunctionRef<void(Index task, int worker)>;

  /// Starts no thread until one is needed, and none at all if there is an executor.
  ThreadPool(int threads, Executor executor);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int threads() const { return threads_; }

  /// Runs tasks 0 to `count` − 1, and rethrows an exception from one of them. A single task runs inline, as do the
  /// tasks of a loop that starts while another has the pool, which includes any nested loop.
  void parallel_for(Index count, Task task, Denormals denormals = Denormals::keep) const;

 private:
  class Crew;
  Crew* crew() const;

  int threads_;
  Executor executor_;
  mutable std::atomic<Crew*> crew_{nullptr};
};

}  // namespace ranvier::detail::cpu
