#pragma once

#include <ranvier/export.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <ranvier/engine.hpp>

namespace ranvier {

namespace detail {
class Queue;
}

/// A point in a stream. A default-constructed event has already been reached.
class RANVIER_API Event {
 public:
  Event() noexcept = default;
  /// Whether all the work before the event has run or been skipped.
  bool done() const;
  /// Blocks until then, and throws the error of that work, unless a wait that ended before this one began has thrown
  /// it.
  void wait() const;

 private:
  friend struct detail::Access;
  Event(std::shared_ptr<detail::Queue> impl, std::uint64_t ticket) noexcept : impl_(std::move(impl)), ticket_(ticket) {}
  std::shared_ptr<detail::Queue> impl_;
  std::uint64_t ticket_ = 0;
};

/// An in-order queue of work on an engine. Copies refer to the same stream, and any thread may use it.
///
/// Wrong shapes, types and options throw at the call. When queued work fails, on a label out of range or in a function
/// of the caller's, everything queued after it is skipped until a wait has thrown the error; then the stream goes on.
/// Reading a tensor on the host waits for its last writer. Any other use of a tensor across streams needs an event.
///
/// On a GPU a stream is one of the device's queues, and the default stream is asynchronous too. After an error in the
/// data, only the ops that change an input in place, such as an optimiser's step, are skipped.
class RANVIER_API Stream {
 public:
  /// A new stream, which runs its work in the background. Destroying its last copy waits for that work.
  explicit Stream(const Engine& engine);
  /// The engine's default stream. On the CPU it runs work at once, on the calling thread.
  static Stream default_for(const Engine& engine);
  /// A stream on the caller's in-order `cl_command_queue` or `CUstream`, which has the GPU engine's context.
  static Stream borrow(const Engine& engine, void* queue);
  /// The stream that this thread's calls go to: that of the innermost StreamScope, else the default engine's default.
  static Stream current();

  const Engine& engine() const noexcept { return engine_; }
  /// The `cl_command_queue` or `CUstream`, on which the caller may queue work of its own. Null on the CPU.
  void* native_handle() const noexcept;
  /// Runs the caller's own function in its turn. It sees the results of earlier work; ops that it calls run at once.
  /// On a GPU it is called now, with this stream current, and what it queues takes its turn.
  void submit(std::function<void()> function) const;
  /// The point after everything submitted so far.
  Event record() const;
  /// Holds back the work submitted from now on until `event` is reached. An error before the event becomes this
  /// stream's too.
  void wait_for(const Event& event) const;
  /// The same as `record().wait()`.
  void wait() const;

  friend bool operator==(const Stream&, const Stream&) noexcept = default;

 private:
  friend struct detail::Access;
  Stream(Engine engine, std::shared_ptr<detail::Queue> impl) noexcept
      : engine_(std::move(engine)), impl_(std::move(impl)) {}
  Engine engine_;
  std::shared_ptr<detail::Queue> impl_;
};

/// Makes a stream current on this thread for as long as the scope lives. Outside any scope, a call goes to the default
/// stream of its first input's engine.
class RANVIER_API StreamScope {
 public:
  explicit StreamScope(Stream stream) noexcept;
  ~StreamScope();
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;

 private:
  Stream stream_;
  const Stream* outer_;
};

}  // namespace ranvier
