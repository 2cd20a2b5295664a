// What an engine's queues share: the driver, the kernels, and who has used which memory.
//
// Memory is ordered by use. Each allocation remembers the queue that last wrote it and those that have read it since,
// and a queue that comes to it waits, on the device, for those it must. So the pool can hand out a freed block at once,
// while work on it is still queued, and one queue alone never waits for anything.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "base/platform.hpp"
#include "core/accelerator.hpp"
#include "gpu/runtime/driver.hpp"
#include "gpu/runtime/kernel_cache.hpp"

namespace ranvier::detail::gpu {

class DeviceQueue;

enum class Use { read, write };

class Context {
 public:
  Context(std::unique_ptr<Driver> driver, const GpuOptions& options, KernelCache::Log log);

  Driver& driver() const { return *driver_; }
  KernelCache& kernels() { return kernels_; }
  void log(LogLevel level, std::string_view line) const { log_(level, line); }
  /// Drivers do not survive a fork.
  bool alive() const { return generation_ == fork_generation(); }
  /// Held while work is put in any queue. It throws in a forked child.
  std::unique_lock<std::mutex> lock();

  // These take the lock.

  /// Null if the memory is exhausted.
  void* allocate(Index bytes);
  void release(void* address) noexcept;
  /// The address for the caller's memory. It is valid until `give_back`, which keeps `owner` until queued work has run.
  std::byte* borrow(const NativeMemory& memory, Range bytes);
  void give_back(void* handle, std::shared_ptr<const void> owner) noexcept;
  /// The next write is to wait for this queue of the caller's.
  void take_back(const void* address, void* callers) noexcept;
  /// Drops the owners whose work has run.
  void drop_finished_owners();
  NativeMemory native_memory(const void* address);

  // These need it.

  void add_queue(DeviceQueue& queue) { queues_.push_back(&queue); }
  void remove_queue(DeviceQueue& queue) { std::erase(queues_, &queue); }
  /// Makes `queue` wait for whatever must come before this use.
  Address prepare(DeviceQueue& queue, const void* address, Use use);
  /// Null if there is none, or it has ended.
  DeviceQueue* last_writer(const void* address);

 private:
  struct Allocation {
    Handle buffer;
    Index bytes = 0;
    /// The engine's own ownership, and each borrowing.
    int references = 1;
    /// By their numbers, since they may have ended. The readers have waited for the writer.
    std::uint64_t writer = 0;
    std::vector<std::uint64_t> readers{};
    /// Whether a queue of the caller's may still be using it, and which: null if there are several.
    std::optional<void*> visitor{};
  };
  using Allocations = std::map<std::uintptr_t, Allocation>;
  struct Retired {
    std::vector<Handle> events;
    std::shared_ptr<const void> owner;
  };

  Allocations::iterator add(Handle buffer, Index bytes);
  Allocations::iterator holding(const void* address);
  Handle unreference(Allocations::iterator allocation);
  DeviceQueue* queue_numbered(std::uint64_t number) const;

  std::unique_ptr<Driver> driver_;
  KernelCache::Log log_;
  KernelCache kernels_;
  const unsigned generation_ = fork_generation();

  std::mutex mutex_;
  /// By their first addresses. With CUDA, what is borrowed is not among them, and its order is the caller's concern.
  Allocations allocations_;
  std::map<void*, std::uintptr_t> address_of_buffer_;
  std::vector<DeviceQueue*> queues_;
  std::vector<Retired> retired_;
};

}  // namespace ranvier::detail::gpu
