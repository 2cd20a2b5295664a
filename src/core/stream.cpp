#include <ranvier/stream.hpp>

#include "core/accelerator.hpp"
#include "core/background_queue.hpp"
#include "core/recorder.hpp"

namespace ranvier {
namespace {

thread_local const Stream* innermost_stream = nullptr;

}  // namespace

const Stream* detail::scoped_stream() { return innermost_stream; }

detail::Queue& detail::current_queue(const Engine& engine) {
  if (innermost_stream && innermost_stream->engine() == engine) return *Access::impl(*innermost_stream);
  return *device_of(engine).accelerator()->default_queue();
}

Engine::Engine() : Engine(innermost_stream ? innermost_stream->engine() : detail::default_engine()) {}

bool Event::done() const { return !impl_ || impl_->reached(ticket_); }

void Event::wait() const {
  if (impl_) impl_->wait(ticket_);
}

Stream::Stream(const Engine& engine) : engine_(engine) {
  detail::Accelerator* accelerator = detail::device_of(engine).accelerator();
  impl_ = accelerator ? accelerator->make_queue(nullptr) : detail::BackgroundQueue::start(engine);
}

Stream Stream::default_for(const Engine& engine) {
  const detail::Accelerator* accelerator = detail::device_of(engine).accelerator();
  return {engine, accelerator ? accelerator->default_queue() : nullptr};
}

Stream Stream::borrow(const Engine& engine, void* queue) {
  detail::Accelerator* accelerator = detail::device_of(engine).accelerator();
  detail::require(accelerator != nullptr, "stream: the cpu engine has no queues to borrow");
  detail::require(queue != nullptr, "stream: the queue to borrow is null");
  return {engine, accelerator->make_queue(queue)};
}

void* Stream::native_handle() const noexcept { return impl_ ? impl_->native_handle() : nullptr; }

Stream Stream::current() { return innermost_stream ? *innermost_stream : default_for(detail::default_engine()); }

void Stream::submit(std::function<void()> function) const {
  detail::require(function != nullptr, "stream: the function to submit is empty");
  detail::require(!detail::current_recorder(), "stream: a function cannot be submitted inside a trace");
  if (detail::Queue* queue = detail::queue_of(*this)) return queue->submit(*this, std::move(function));
  const StreamScope scope(default_for(engine_));
  function();
}

Event Stream::record() const {
  detail::Queue* queue = detail::queue_of(*this);
  return queue ? queue->last_event() : Event();
}

void Stream::wait_for(const Event& event) const {
  detail::require(!detail::current_recorder(), "stream: it cannot wait for an event inside a trace");
  if (detail::Queue* queue = detail::queue_of(*this)) return queue->wait_for(*this, event);
  event.wait();
}

void Stream::wait() const { record().wait(); }

StreamScope::StreamScope(Stream stream) noexcept
    : stream_(std::move(stream)), outer_(std::exchange(innermost_stream, &stream_)) {}

StreamScope::~StreamScope() { innermost_stream = outer_; }

}  // namespace ranvier
