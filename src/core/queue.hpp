// The inside of a stream whose work does not run at once.
#pragma once

#include <functional>
#include <memory>

#include "core/launch.hpp"

namespace ranvier::detail {

class Queue : public std::enable_shared_from_this<Queue> {
 public:
  Queue() = default;
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  virtual ~Queue() = default;

  /// The queue whose work this thread is running, or null.
  static const Queue* running_here();

  /// The plan and the tensors may be dropped as soon as this returns.
  virtual void push(const Launch& launch, std::shared_ptr<const Plan> plan) = 0;
  /// These are `Stream`'s, and are given the stream that has this queue.
  virtual void submit(const Stream& stream, std::function<void()> function) = 0;
  virtual void wait_for(const Stream& stream, const Event& event) = 0;
  virtual void* native_handle() const { return nullptr; }

  /// Work is numbered from 1, and a ticket is reached when the work of that number is done.
  virtual Event last_event() = 0;
  virtual bool reached(std::uint64_t ticket) = 0;
  virtual void wait(std::uint64_t ticket) = 0;
  /// The same for another stream, which is given the error but does not take it from the next `wait`.
  virtual void wait_as_stream(std::uint64_t ticket) { wait(ticket); }

  // For an accelerator's queue alone.

  /// Waits for all its work, as timing needs, and leaves any error to the next `wait`.
  virtual void finish() {}
  /// Notes a tensor that the latest work is the first to write, and so has no values if an error comes before it.
  virtual void note_new(const Tensor& /*tensor*/) {}
};

/// The queue that work for this stream goes into, or null if it is to run at once.
inline Queue* queue_of(const Stream& stream) {
  Queue* queue = Access::impl(stream).get();
  return queue && queue != Queue::running_here() ? queue : nullptr;
}

/// The stream of this thread's innermost StreamScope, or null.
const Stream* scoped_stream();

}  // namespace ranvier::detail
