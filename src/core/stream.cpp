#include <ranvier/stream.hpp>

#include "core/queue.hpp"
#include "core/recorder.hpp"

namespace ranvier {
namespace {

thread_local const Stream* innermost_stream = nullptr;

}  // namespace

const Stream* detail::scoped_stream() { return innermost_stream; }

Engine::Engine() : Engine(innermost_stream ? innermost_stream->engine() : detail::default_engine()) {}

bool Event::done() const { return !impl_ || impl_->reached(ticket_); }

void Event::wait() const {
  if (impl_) impl_->wait(ticket_);
}

Stream::Stream(const Engine& engine) : engine_(engine), impl_(detail::Queue::start(engine)) {}

Stream Stream::default_for(const Engine& engine) { return {engine, nullptr}; }

Stream Stream::current() { return innermost_stream ? *innermost_stream : default_for(detail::default_engine()); }

void Stream::submit(std::function<void()> function) const {
  detail::require(function != nullptr, "stream: the function to submit is empty");
  detail::require(!detail::current_recorder(), "stream: a function cannot be submitted inside a trace");
  if (detail::Queue* queue = detail::queue_of(*this)) return queue->push(std::move(function));
  const StreamScope scope(default_for(engine_));
  function();
}

Event Stream::record() const {
  detail::Queue* queue = detail::queue_of(*this);
  return queue ? queue->last_event() : Event();
}

void Stream::wait_for(const Event& event) const {
  submit([event] { event.wait(); });
}

void Stream::wait() const { record().wait(); }

StreamScope::StreamScope(Stream stream) noexcept
    : stream_(std::move(stream)), outer_(std::exchange(innermost_stream, &stream_)) {}

StreamScope::~StreamScope() { innermost_stream = outer_; }

}  // namespace ranvier
