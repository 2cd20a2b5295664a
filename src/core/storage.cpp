#include "core/storage.hpp"

#include "base/format.hpp"
#include "core/device.hpp"
#include "core/queue.hpp"

namespace ranvier::detail {

Storage::Storage(const Engine& engine, Index bytes)
    : engine_(engine), block_(device_of(engine).memory().allocate(bytes)), begin_(block_.data()), bytes_(bytes) {}

void Storage::set_writer(Event writer) {
  const std::lock_guard lock(mutex_);
  writer_ = std::move(writer);
  has_writer_.store(true, std::memory_order_release);
}

void Storage::wait_for_queued_writer() {
  // To a function in a stream, the last writer may be work that is queued behind it.
  if (Queue::running_here()) return;
  std::unique_lock lock(mutex_);
  const Event writer = writer_;
  lock.unlock();
  writer.wait();
  lock.lock();
  if (writer_.done() && Access::ticket(writer_) == Access::ticket(writer)) has_writer_.store(false);
}

void Storage::require_written() const {
  if (unwritten_.load(std::memory_order_relaxed)) {
    fail(ErrorCode::invalid_data,
         "a tensor has no values, because an error in its stream stopped the op that makes it");
  }
}

}  // namespace ranvier::detail
