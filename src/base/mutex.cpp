#include "base/mutex.hpp"

#include <array>
#include <memory>

#include "base/platform.hpp"

namespace ranvier::detail {
namespace {

/// A thread holds its gate whenever it holds a BriefMutex, and a fork takes all the gates. They lie two cache lines
/// apart, so that threads which share no object seldom share anything.
struct alignas(2 * cache_line_bytes) Gate {
  std::mutex mutex;
};
/// The thread sanitizer follows at most 64 locks of one thread.
constinit std::array<Gate, 32> gates;
constinit std::atomic<std::size_t> gates_dealt{0};

struct GateOfThread {
  Gate* gate = nullptr;
  int depth = 0;
};
constinit thread_local GateOfThread own_gate;

void hold_forks() {
  GateOfThread& own = own_gate;
  if (own.depth++ > 0) return;
  if (!own.gate) own.gate = &gates[gates_dealt.fetch_add(1, std::memory_order_relaxed) % gates.size()];
  own.gate->mutex.lock();
}

void allow_forks() {
  if (GateOfThread& own = own_gate; --own.depth == 0) own.gate->mutex.unlock();
}

void close_gates() {
  for (Gate& gate : gates) gate.mutex.lock();
}

void open_gates() {
  for (Gate& gate : gates) gate.mutex.unlock();
}

[[maybe_unused]] const bool gates_registered = call_around_forks(close_gates, open_gates);

constinit BriefMutex renewal;

}  // namespace

void BriefMutex::lock() {
  hold_forks();
  mutex_.lock();
}

void BriefMutex::unlock() {
  mutex_.unlock();
  allow_forks();
}

NoForkScope::NoForkScope() { hold_forks(); }
NoForkScope::~NoForkScope() { allow_forks(); }

void LongMutex::lock() {
  if (const unsigned now = fork_generation(); generation_.load(std::memory_order_acquire) != now) {
    const std::lock_guard lock(renewal);
    if (generation_.load(std::memory_order_relaxed) != now) std::construct_at(&mutex_);
    generation_.store(now, std::memory_order_release);
  }
  mutex_.lock();
}

}  // namespace ranvier::detail
