// A stream on a GPU: one of the driver's queues, which the calling thread fills.
//
// A kernel cannot throw. One that meets an error in the data notes it in the queue's *status*, a few words on the
// device, and goes on within bounds. Later kernels that change an input in place look at the status first, and do
// nothing. The next wait reads it and throws. A queue that has had no such kernel since its last wait pays nothing for
// this.
#pragma once

#include <deque>

#include "core/queue.hpp"
#include "gpu/runtime/context.hpp"

namespace ranvier::detail {
class Storage;
}

namespace ranvier::detail::gpu {

/// An error that a kernel may report. Both are literals, and the pattern has up to three `{}` for the kernel's numbers.
struct Fault {
  std::string_view op;
  std::string_view pattern;
  friend bool operator==(const Fault&, const Fault&) = default;
};

class DeviceQueue final : public Queue {
 public:
  /// The last copy of this pointer waits for the work, though events live on. It must not outlive the device.
  static std::shared_ptr<Queue> start(Device& device, const std::shared_ptr<Context>& context, void* callers);
  DeviceQueue(Device& device, std::shared_ptr<Context> context, void* callers);

  void push(const Launch& launch, std::shared_ptr<const Plan> plan) override;
  void submit(const Stream& stream, std::function<void()> function) override;
  void wait_for(const Stream& stream, const Event& event) override;
  void* native_handle() const override { return queue_.get(); }
  Event last_event() override;
  bool reached(std::uint64_t ticket) override;
  void wait(std::uint64_t ticket) override;
  void finish() override;
  void note_new(const Tensor& tensor) override;

  /// Above 0, and never used again.
  std::uint64_t number() const { return number_; }

  // These need the context's lock.

  /// Holds back later work until all that is now in `other` has run.
  void follow(DeviceQueue& other);
  void* status() const { return status_.get(); }
  /// What a kernel that is about to be queued is to store in the status, if it meets this fault.
  Index code_for(const Fault& fault);
  /// If the work up to `ticket` may have failed, waits to know, and throws its error.
  void check(std::uint64_t ticket = UINT64_MAX);

 private:
  struct Status {
    /// The low half is the flag that kernels contend for.
    Index failed = 0;
    Index code = 0;
    Index numbers[3] = {};
  };
  struct Mark {
    std::uint64_t ticket;
    Handle event;
  };
  struct NewTensor {
    std::uint64_t ticket;
    std::weak_ptr<Storage> storage;
  };

  Handle event_at(std::uint64_t ticket);
  void clear_status();
  void close() noexcept;

  Device& device_;
  std::shared_ptr<Context> context_;
  Driver& driver_;
  Handle queue_;
  Handle status_;
  const std::uint64_t number_;

  std::uint64_t ticket_ = 0;
  /// Those that may not have been reached, in order.
  std::deque<Mark> marks_;
  std::vector<Fault> faults_;
  /// That of the first work since the last check that may have failed, or 0.
  std::uint64_t first_doubtful_ = 0;
  std::vector<NewTensor> doubtful_tensors_;
};

}  // namespace ranvier::detail::gpu
