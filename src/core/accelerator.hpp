// What the core needs of an engine whose memory is not the host's.
//
// Its tensors have pointers like any others, so views, arenas and the tests for overlap need not know of it. The host
// must never follow one: it is the device's address, or stands for a place in a buffer.
#pragma once

#include <memory>
#include <ranvier/tensor.hpp>

#include "base/math.hpp"

namespace ranvier::detail {

class Queue;

class Accelerator {
 public:
  Accelerator() = default;
  Accelerator(const Accelerator&) = delete;
  Accelerator& operator=(const Accelerator&) = delete;
  virtual ~Accelerator() = default;

  virtual const std::shared_ptr<Queue>& default_queue() const = 0;
  /// A new queue, or one on the caller's.
  virtual std::shared_ptr<Queue> make_queue(void* native_handle) = 0;

  /// Returns when `from` may change.
  virtual void upload(Queue& queue, void* to, const void* from, Index bytes) = 0;
  virtual void copy(Queue& queue, void* to, const void* from, Index bytes) = 0;
  /// Waits for the last writer, and throws its stream's error if nobody has seen that yet.
  virtual void download(void* to, const void* from, Index bytes) = 0;

  struct Borrowed {
    std::byte* first;
    /// It keeps the owner until the work that is queued when it ends has run.
    std::shared_ptr<const void> keeper;
  };
  /// `bytes` are those that the tensor reaches, counted from `memory`.
  virtual Borrowed borrow(const NativeMemory& memory, Range bytes, std::shared_ptr<const void> owner) = 0;
  virtual NativeMemory native_memory(const void* address) = 0;
  /// Holds back `queue`, and the caller's own if that is not null, until the work so far on this memory has run.
  virtual void hand_over(Queue& queue, const void* address, void* callers) = 0;
  /// The caller has let go of what was handed over, though work in its queue may still use it.
  virtual void take_back(const void* address, void* callers) noexcept = 0;
  virtual int device_number() const = 0;
};

/// Where this thread's work for an accelerator's engine goes: to the current stream if that is the engine's, else to
/// the default one.
Queue& current_queue(const Engine& engine);

}  // namespace ranvier::detail
