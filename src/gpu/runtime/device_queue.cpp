#include "gpu/runtime/device_queue.hpp"

#include <algorithm>

#include "core/storage.hpp"

namespace ranvier::detail::gpu {
namespace {

std::atomic<std::uint64_t> queues_made{0};

/// A code is a ticket, and below it a place among the queue's faults.
constexpr int fault_bits = 16;

}  // namespace

std::shared_ptr<Queue> DeviceQueue::start(Device& device, const std::shared_ptr<Context>& context, void* callers) {
  const auto held = context->lock();
  const auto queue = std::make_shared<DeviceQueue>(device, context, callers);
  std::shared_ptr<Queue> handle(queue.get(), [owner = queue](Queue* /*same*/) mutable {
    // A forked child must not call the driver, even to free.
    if (!owner->context_->alive()) new std::shared_ptr(owner);  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)
    std::exchange(owner, nullptr)->close();
  });
  context->add_queue(*queue);
  return handle;
}

DeviceQueue::DeviceQueue(Device& device, std::shared_ptr<Context> context, void* callers)
    : device_(device),
      context_(std::move(context)),
      driver_(context_->driver()),
      queue_(driver_.make_queue(callers)),
      status_(driver_.allocate(sizeof(Status))),
      number_(++queues_made) {
  if (!status_) fail(ErrorCode::out_of_memory, "stream: the device has no memory left");
  clear_status();
}

void DeviceQueue::close() noexcept {
  if (!context_->alive()) return;
  try {
    try {
      last_event().wait();
    } catch (const Error& error) {
      context_->log(LogLevel::warning,
                    formatted("a stream ended with an error that nobody waited for: {}", error.what()));
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): the log threw, and a destructor has nobody to tell.
  }
  const auto held = context_->lock();
  context_->remove_queue(*this);
}

void DeviceQueue::push(const Launch& launch, std::shared_ptr<const Plan> /*plan*/) {
  execute(device_, launch, this);
  for (const std::size_t i : launch.new_outputs) note_new(launch.outputs[i]);
}

void DeviceQueue::note_new(const Tensor& tensor) {
  const auto held = context_->lock();
  if (first_doubtful_ == 0) return;
  if (doubtful_tensors_.size() == doubtful_tensors_.capacity()) {
    std::erase_if(doubtful_tensors_, [](const NewTensor& old) { return old.storage.expired(); });
    doubtful_tensors_.reserve(2 * doubtful_tensors_.size());
  }
  doubtful_tensors_.push_back({ticket_, state_of(tensor).storage});
}

void DeviceQueue::submit(const Stream& stream, std::function<void()> function) {
  const StreamScope scope(stream);
  function();
}

void DeviceQueue::wait_for(const Stream& /*stream*/, const Event& event) {
  auto* other = dynamic_cast<DeviceQueue*>(Access::impl(event).get());
  if (!other || other->context_ != context_) return event.wait();
  const auto held = context_->lock();
  other->check(Access::ticket(event));
  if (const Handle mark = other->event_at(Access::ticket(event))) driver_.hold_until(queue_.get(), mark.get());
}

void DeviceQueue::follow(DeviceQueue& other) {
  other.check();  // Our kernels do not see its status.
  driver_.hold_until(queue_.get(), driver_.record(other.queue_.get()).get());
}

Event DeviceQueue::last_event() {
  const auto held = context_->lock();
  while (!marks_.empty() && driver_.is_done(marks_.front().event.get())) marks_.pop_front();
  marks_.push_back({ticket_ + 1, driver_.record(queue_.get())});
  return Access::make<Event>(shared_from_this(), ++ticket_);
}

Handle DeviceQueue::event_at(std::uint64_t ticket) {
  const auto found = std::ranges::lower_bound(marks_, ticket, {}, &Mark::ticket);
  return found != marks_.end() && found->ticket == ticket ? found->event : nullptr;
}

bool DeviceQueue::reached(std::uint64_t ticket) {
  const auto held = context_->lock();
  const Handle event = event_at(ticket);
  return !event || driver_.is_done(event.get());
}

void DeviceQueue::wait(std::uint64_t ticket) {
  auto held = context_->lock();
  const Handle event = event_at(ticket);
  held.unlock();
  if (event) driver_.wait(event.get());
  context_->drop_finished_owners();
  held.lock();
  check(ticket);
}

void DeviceQueue::finish() {
  auto held = context_->lock();
  const Handle event = driver_.record(queue_.get());
  held.unlock();
  driver_.wait(event.get());
}

Index DeviceQueue::code_for(const Fault& fault) {
  auto found = std::ranges::find(faults_, fault);
  if (found == faults_.end()) found = faults_.insert(found, fault);
  ++ticket_;
  if (first_doubtful_ == 0) first_doubtful_ = ticket_;
  return static_cast<Index>(ticket_ << fault_bits) + (found - faults_.begin());
}

void DeviceQueue::clear_status() {
  const Status clear;
  driver_.upload(queue_.get(), {status_.get()}, &clear, sizeof clear);
}

void DeviceQueue::check(std::uint64_t ticket) {
  if (first_doubtful_ == 0 || first_doubtful_ > ticket) return;
  Status status;
  driver_.download(queue_.get(), &status, {status_.get()}, sizeof status);
  const auto failed_ticket = static_cast<std::uint64_t>(status.code) >> fault_bits;
  if (status.failed != 0 && failed_ticket > ticket) return;
  first_doubtful_ = 0;
  const std::vector<NewTensor> tensors = std::exchange(doubtful_tensors_, {});
  if (status.failed == 0) return;

  clear_status();
  for (const NewTensor& tensor : tensors) {
    if (const auto storage = tensor.storage.lock(); storage && tensor.ticket >= failed_ticket) {
      storage->set_unwritten(true);
    }
  }
  const Fault& fault = faults_.at(static_cast<std::size_t>(status.code) % (1U << fault_bits));
  fail(ErrorCode::invalid_data, "{}: {}", fault.op,
       formatted(fault.pattern, status.numbers[0], status.numbers[1], status.numbers[2]));
}

}  // namespace ranvier::detail::gpu
