#include "cpu/runtime/thread_pool.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cfenv>
#include <latch>
#include <limits>
#include <stdexcept>
#include <thread>

#include "core/sanitizers.hpp"
#include "core/support.hpp"

namespace ranvier::test {
namespace {

using detail::Index;
using detail::cpu::Denormals;
using detail::cpu::ThreadPool;

/// Whether each task ran once, and no two ran as the same worker at the same time.
bool runs_each_task_once(const ThreadPool& pool, Index count) {
  std::vector<std::atomic<int>> runs(static_cast<std::size_t>(count));
  std::vector<std::atomic<bool>> busy(static_cast<std::size_t>(pool.threads()));
  pool.parallel_for(count, [&](Index task, int worker) {
    std::atomic<bool>& slot = busy.at(static_cast<std::size_t>(worker));
    runs.at(static_cast<std::size_t>(task)) += slot.exchange(true) ? 2 : 1;
    slot = false;
  });
  return std::ranges::all_of(runs, [](int times) { return times == 1; });
}

/// Returns only once every thread of the pool has come to run `body`.
void on_every_thread(const ThreadPool& pool, const std::function<void()>& body, Denormals mode = Denormals::keep) {
  std::latch everyone(pool.threads());
  const auto task = [&](Index, int) {
    everyone.arrive_and_wait();
    body();
  };
  pool.parallel_for(pool.threads(), task, mode);
}

float half_of(float value) {
  const volatile float unknown = value;
  const volatile float half = unknown / 2;
  return half;
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int threads : {1, 2, 3, 8}) {
    const ThreadPool pool(threads, {});
    for (Index round = 0; round < 600; ++round) ASSERT_TRUE(runs_each_task_once(pool, round % 40)) << threads;
    EXPECT_TRUE(runs_each_task_once(pool, 100'000));
  }
}

TEST(ThreadPool, WakesWorkersThatHaveGoneToSleep) {
  const ThreadPool pool(4, {});
  std::atomic<int> arrivals = 0;
  for (int round = 0; round < 3; ++round) {
    on_every_thread(pool, [&] { ++arrivals; });
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  EXPECT_EQ(arrivals, 12);
}

TEST(ThreadPool, TakesNestedLoopsAndLoopsFromSeveralCallers) {
  const ThreadPool pool(3, {});
  const auto nest = [&] {
    for (int round = 0; round < 50; ++round) {
      pool.parallel_for(7, [&](Index, int) { EXPECT_TRUE(runs_each_task_once(pool, 11)); });
    }
  };
  std::thread other(nest);
  nest();
  other.join();
}

TEST(ThreadPool, RethrowsATasksExceptionAndGoesOn) {
  const Executor in_turn = [](int count, const std::function<void(int)>& work) {
    for (int i = 0; i < count; ++i) EXPECT_NO_THROW(work(i));
  };
  for (const Executor& executor : {Executor(), in_turn}) {
    const ThreadPool pool(3, executor);
    const auto failing = [](Index task, int) {
      if (task % 30 == 29) throw std::domain_error("the task's");
    };
    EXPECT_THROW(pool.parallel_for(100, failing), std::domain_error);
    EXPECT_TRUE(runs_each_task_once(pool, 100));
  }
}

TEST(ThreadPool, HasAllItsThreadsAfterAFork) {
  if (thread_sanitizer) GTEST_SKIP() << "the sanitizer allows no threads in the child of a process that has some";
  auto pool = std::make_unique<ThreadPool>(3, Executor());
  on_every_thread(*pool, [] {});
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(60);  // Turns a hang into a failure.
    on_every_thread(*pool, [] {});
    const bool works = runs_each_task_once(*pool, 100);
    pool.reset();
    _exit(works ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(runs_each_task_once(*pool, 100));
}

TEST(ThreadPool, SetsTheFloatingPointModeOfTasksAndRestoresTheCallers) {
  constexpr float least_normal = std::numeric_limits<float>::min();
  constexpr float least = std::numeric_limits<float>::denorm_min();
  for (const int threads : {1, 3}) {
    const ThreadPool pool(threads, {});
    std::fesetround(FE_UPWARD);
    on_every_thread(pool, [&] { EXPECT_TRUE(half_of(least_normal) == 0); }, Denormals::flush);
    on_every_thread(pool, [&] { EXPECT_TRUE(half_of(least_normal) > 0 && half_of(least) == 0); });
    EXPECT_THROW(
        pool.parallel_for(9, [](Index, int) { throw std::domain_error(""); }, Denormals::flush), std::domain_error);
    EXPECT_EQ(half_of(3 * least) + half_of(least), 3 * least);
    std::fesetround(FE_TONEAREST);
  }
}

TEST(FloatingPointMode, OfTheCallerNeverChangesAResult) {
  const Tensor a = noise({9, 70});
  const Tensor b = noise({70, 5});
  const auto results = [&] {
    return std::vector{matmul(a, b).to_vector(), (a * a).to_vector(), layer_norm(a).to_vector(), sum(a).to_vector()};
  };
  const std::vector<Floats> usual = results();
  std::fesetround(FE_DOWNWARD);
  const std::vector<Floats> rounding_down = results();
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(rounding_down, usual);
}

}  // namespace
}  // namespace ranvier::test
