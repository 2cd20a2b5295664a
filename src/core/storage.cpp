#include "core/storage.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "core/device.hpp"
#include "core/nowhere.hpp"
#include "core/queue.hpp"

namespace ranvier::detail {

Storage::Storage(const Engine& engine, Index bytes)
    : engine_(engine),
      block_(device_of(engine).memory().allocate(bytes)),
      begin_(bytes == 0 && !device_of(engine).accelerator() ? or_nowhere(nullptr) : block_.data()),
      bytes_(bytes) {}

void Storage::set_writer(Event event) {
  const std::lock_guard lock(mutex_);
  Writer writer{std::move(event), Queue::running_here()};
  const auto in_same_queue = [&](const Writer& other) {
    return Access::impl(other.event) == Access::impl(writer.event);
  };
  if (in_same_queue(writer_)) {
    // Two threads may get here in the opposite order to their work's.
    if (Access::ticket(writer_.event) < Access::ticket(writer.event)) writer_ = std::move(writer);
  } else {
    std::erase_if(other_writers_, [&](const Writer& other) { return in_same_queue(other) || other.event.done(); });
    if (!writer_.event.done()) other_writers_.push_back(std::move(writer_));
    writer_ = std::move(writer);
  }
  has_writer_.store(true, std::memory_order_release);
}

void Storage::wait_for_queued_writer() {
  // Work in a stream waits only for what that stream's own functions queued. Any other writer may be behind it.
  const Queue* const here = Queue::running_here();
  const auto wait_for = [here](const Writer& writer) {
    if (!here || writer.queued_from == here) writer.event.wait();
  };
  std::unique_lock lock(mutex_);
  const Writer last = writer_;
  const std::vector<Writer> others = other_writers_;
  lock.unlock();
  std::ranges::for_each(others, wait_for);
  wait_for(last);
  if (here) return;

  lock.lock();
  if (Access::impl(writer_.event) == Access::impl(last.event) &&
      Access::ticket(writer_.event) == Access::ticket(last.event)) {
    other_writers_.clear();
    has_writer_.store(false);
  }
}

void Storage::require_written() const {
  if (unwritten_.load(std::memory_order_relaxed)) {
    fail(ErrorCode::invalid_data,
         "a tensor has no values, because an error in its stream stopped the op that makes it");
  }
}

}  // namespace ranvier::detail
