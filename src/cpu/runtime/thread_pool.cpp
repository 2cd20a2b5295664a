#include "cpu/runtime/thread_pool.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "base/platform.hpp"
#include "cpu/runtime/float_mode.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Long enough to bridge the gap between two ops of a model, and short enough not to be felt by a host's other threads.
constexpr std::chrono::microseconds spin_time{200};

/// Two lines, since x86 fetches them in pairs.
constexpr std::size_t apart = 128;

void relax() {
#if defined(__x86_64__)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// Whether `ready()` came true within the spinning time.
template <class Ready>
bool spin_until(const Ready& ready) {
  using Clock = std::chrono::steady_clock;
  for (Clock::time_point deadline;;) {
    for (int i = 0; i < 64; ++i) {
      if (ready()) return true;
      relax();
    }
    const Clock::time_point now = Clock::now();
    if (deadline == Clock::time_point()) deadline = now + spin_time;
    if (now > deadline) return false;
  }
}

/// The first exception that a loop's tasks threw.
class Failure {
 public:
  template <class Body>
  void guard(const Body& body) noexcept {
    try {
      body();
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }
  /// Only once all tasks have returned.
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

/// The tasks that one thread has left. Both ends share a word, so that owner and thief can never take the same task.
class alignas(apart) Share {
 public:
  static constexpr Index most_tasks = 0x7fffffff;

  void reset(Range tasks) { ends_.store(tasks.end << 32 | tasks.begin, std::memory_order_relaxed); }
  /// These give -1 if nothing is left.
  Index take_first() {
    const Index ends = ends_.fetch_add(1, std::memory_order_relaxed);
    return begin_of(ends) < end_of(ends) ? begin_of(ends) : -1;
  }
  Index take_last() {
    for (Index ends = ends_.load(std::memory_order_relaxed); begin_of(ends) < end_of(ends);) {
      if (ends_.compare_exchange_weak(ends, ends - (Index{1} << 32), std::memory_order_relaxed))
        return end_of(ends) - 1;
    }
    return -1;
  }

 private:
  static Index begin_of(Index ends) { return ends & 0xffffffff; }
  static Index end_of(Index ends) { return ends >> 32; }
  std::atomic<Index> ends_{0};
};

void deal(Index count, std::span<Share> shares) {
  const auto parts = std::ssize(shares);
  for (Index part = 0; part < parts; ++part)
    shares[static_cast<std::size_t>(part)].reset(even_part(count, parts, part));
}

/// One thread's part in a loop: its own share, and then whatever the others have left.
void work_through(std::span<Share> shares, int worker, ThreadPool::Task task, Denormals denormals, Failure& failure) {
  const auto own = static_cast<std::size_t>(worker);
  const FloatMode mode(denormals);
  failure.guard([&] {
    for (Index i = 0; (i = shares[own].take_first()) >= 0;) task(i, worker);
    for (std::size_t step = 1; step < shares.size(); ++step) {
      Share& victim = shares[(own + step) % shares.size()];
      for (Index i = 0; (i = victim.take_last()) >= 0;) task(i, worker);
    }
  });
}

void run_on_executor(const Executor& executor, int threads, Index count, ThreadPool::Task task, Denormals denormals) {
  // Several loops may be on an executor at once, so each has shares of its own.
  std::array<Share, 16> few;
  const auto parts = static_cast<std::size_t>(std::min<Index>(threads, count));
  std::vector<Share> many(parts > few.size() ? parts : 0);
  const std::span<Share> shares(many.empty() ? few.data() : many.data(), parts);
  deal(count, shares);
  Failure failure;
  const auto work = [&](int worker) { work_through(shares, worker, task, denormals, failure); };
  executor(static_cast<int>(parts), std::cref(work));
  failure.rethrow();
}

}  // namespace

/// The pool's threads, and the loop that they are on.
class ThreadPool::Crew {
 public:
  explicit Crew(int threads) : shares_(static_cast<std::size_t>(threads)) {}

  ~Crew() {
    stopping_ = true;
    publish();
    for (std::thread& worker : workers_) worker.join();
  }

  /// In the child of a fork, the crew's threads are gone and its locks may be held.
  bool alive() const { return generation_ == fork_generation(); }

  /// False if another loop has the crew.
  bool try_run(Index count, const Task& task, Denormals denormals) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    if (!started_) start();
    Failure failure;
    const auto parts = static_cast<int>(std::min<Index>(count, std::ssize(workers_) + 1));
    deal(count, first_shares(parts));
    loop_ = {&task, &failure, parts, denormals};
    publish();
    work(0);

    // Nothing is left to take, so latecomers are shut out and only those at work are waited for.
    const auto idle = [&] { return (state_.load(std::memory_order_acquire) & joined_mask) == 0; };
    state_.fetch_and(~open, std::memory_order_acq_rel);
    while (!spin_until(idle)) std::this_thread::yield();
    busy_.store(false, std::memory_order_release);
    failure.rethrow();
    return true;
  }

 private:
  // The state is the loop's number, whether workers may join it, and how many are in it.
  static constexpr std::uint64_t joined_mask = 0xffff;
  static constexpr std::uint64_t open = 1 << 16;
  static constexpr int number_shift = 17;

  struct Loop {
    const Task* task;
    Failure* failure;
    int parts;
    Denormals denormals;
  };

  std::span<Share> first_shares(int count) { return {shares_.data(), static_cast<std::size_t>(count)}; }

  void start() noexcept {
    started_ = true;
    waker_core_.store(current_core(), std::memory_order_relaxed);
    try {
      for (int worker = 1; worker < std::ssize(shares_); ++worker)
        workers_.emplace_back([this, worker] { serve(worker); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer threads give the same results.
    }
  }

  void publish() {
    state_.store(++loops_ << number_shift | (stopping_ ? 0 : open));
    if (sleepers_.load() == 0) return;
    waker_core_.store(current_core(), std::memory_order_relaxed);
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }

  void work(int worker) {
    const Loop loop = loop_;
    if (worker >= loop.parts) return;
    work_through(first_shares(loop.parts), worker, *loop.task, loop.denormals, *loop.failure);
  }

  /// Linux often starts or wakes a thread on its waker's core, above all in a virtual machine, and can take tens of
  /// milliseconds to part the two.
  void step_aside() const {
    if (const int core = waker_core_.load(std::memory_order_relaxed); core == current_core()) leave_core(core);
  }

  void serve(int worker) {
    step_aside();
    for (std::uint64_t seen = 0;;) {
      std::uint64_t state = 0;
      const auto is_new = [&] { return (state = state_.load()) >> number_shift != seen; };
      if (!spin_until(is_new)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        wake_.wait(lock, is_new);
        --sleepers_;
        lock.unlock();
        step_aside();
      }
      while ((state & open) != 0 && !state_.compare_exchange_weak(state, state + 1, std::memory_order_acquire)) {
      }
      seen = state >> number_shift;
      if ((state & open) != 0) {
        work(worker);
        state_.fetch_sub(1, std::memory_order_release);
      } else if (stopping_) {
        return;
      }
    }
  }

  // What a worker needs to join arrives in one cache line.
  alignas(apart) std::atomic<std::uint64_t> state_{0};
  Loop loop_{};

  alignas(apart) std::vector<Share> shares_;
  const unsigned generation_ = fork_generation();
  std::atomic<bool> stopping_{false};
  std::atomic<int> sleepers_{0};
  std::atomic<int> waker_core_{-1};

  alignas(apart) std::atomic<bool> busy_{false};
  std::uint64_t loops_ = 0;
  bool started_ = false;
  std::vector<std::thread> workers_;
  std::mutex mutex_;
  std::condition_variable wake_;
};

ThreadPool::ThreadPool(int threads, Executor executor) : threads_(threads), executor_(std::move(executor)) {}

ThreadPool::~ThreadPool() {
  if (const Crew* last = crew_.load(); last && last->alive()) delete last;
}

ThreadPool::Crew* ThreadPool::crew() const {
  Crew* current = crew_.load(std::memory_order_acquire);
  if (current && current->alive()) return current;
  auto fresh = std::make_unique<Crew>(threads_);
  return crew_.compare_exchange_strong(current, fresh.get()) ? fresh.release() : current;
}

void ThreadPool::parallel_for(Index count, Task task, Denormals denormals) const {
  if (count > 1 && threads_ > 1 && count <= Share::most_tasks) {
    if (executor_) return run_on_executor(executor_, threads_, count, task, denormals);
    if (crew()->try_run(count, task, denormals)) return;
  }
  const FloatMode mode(denormals);
  for (Index i = 0; i < count; ++i) task(i, 0);
}

}  // namespace ranvier::detail::cpu
