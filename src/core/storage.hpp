// The inside of a Tensor.
#pragma once

#include <atomic>
#include <memory>
#include <ranvier/stream.hpp>
#include <ranvier/tensor.hpp>
#include <vector>

#include "base/mutex.hpp"
#include "core/access.hpp"
#include "core/memory.hpp"

namespace ranvier::detail {

/// The memory that a tensor and its views share.
class Storage {
 public:
  /// New memory of the engine's.
  Storage(const Engine& engine, Index bytes);
  /// The caller's memory.
  Storage(Engine engine, std::byte* begin, Index bytes, std::shared_ptr<const void> owner)
      : engine_(std::move(engine)), owner_(std::move(owner)), begin_(begin), bytes_(bytes) {}

  const Engine& engine() const { return engine_; }
  std::byte* begin() const { return begin_; }
  Index bytes() const { return bytes_; }
  /// As `Block::bypass_cache`.
  void bypass_cache() { block_.bypass_cache(); }

  /// Whether the memory is the engine's, and not the caller's.
  bool is_own() const { return block_.data() != nullptr; }
  /// Counts the calls that have written it in place, by which autograd knows that a saved tensor has changed.
  std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  void count_write() { version_.store(version() + 1, std::memory_order_relaxed); }

  /// Whether it holds a leaf, a gradient or a module's buffer. Those change between runs, so a trace does not copy it.
  bool is_trained() const { return trained_.load(std::memory_order_relaxed); }
  void set_trained() { trained_.store(true, std::memory_order_relaxed); }

  /// Notes the queued work that will write this memory.
  void set_writer(Event event);
  /// Notes that the work which was to give this memory its first values failed or was skipped, or that it has them now.
  void set_unwritten(bool unwritten) { unwritten_.store(unwritten, std::memory_order_relaxed); }
  /// Waits for each stream's last writer, and throws that stream's error if nobody has seen that yet.
  void wait_for_writer() {
    if (has_writer_.load(std::memory_order_acquire)) wait_for_queued_writer();
  }
  /// Throws if the memory never got the values that it was allocated for.
  void require_written() const;

 private:
  struct Writer {
    Event event;
    /// The queue whose function queued this work, or null if the host did.
    const Queue* queued_from = nullptr;
  };

  void wait_for_queued_writer();

  Engine engine_;  // Before the block, whose pool it keeps alive.
  Block block_;
  std::shared_ptr<const void> owner_;
  std::byte* begin_;
  Index bytes_;

  std::atomic<std::uint64_t> version_{0};
  std::atomic<bool> has_writer_{false};
  std::atomic<bool> unwritten_{false};
  std::atomic<bool> trained_{false};
  LongMutex mutex_;
  Writer writer_;
  std::vector<Writer> other_writers_;  // The last of each other stream, which may be writing another view.
};

struct History;

struct TensorState {
  TensorState(std::shared_ptr<Storage> memory, std::byte* first, const TensorSpec& layout, bool constant)
      : storage(std::move(memory)), data(first), spec(layout), read_only(constant) {}

  std::shared_ptr<Storage> storage;
  std::byte* data;
  TensorSpec spec;
  bool read_only;
  /// For a traced tensor, whose storage has no bytes: its number among the values of the graph, and which graph.
  int traced_value = -1;
  std::uint64_t trace = 0;
  /// For a view, the first tensor that it was taken from.
  std::shared_ptr<TensorState> base;
  /// Null unless autograd has met it.
  std::shared_ptr<History> history;

  bool traced() const { return traced_value >= 0; }
};

/// Throws if the tensor is absent.
const TensorState& state_of(const Tensor& tensor);

/// Whether it stands for a value of some graph, and so has neither elements nor strides.
inline bool is_traced(const Tensor& tensor) noexcept { return tensor.defined() && Access::impl(tensor)->traced(); }

/// A copy on `engine`, made at once. What is broadcast is copied once, and stays broadcast.
Tensor snapshot_of(const Tensor& tensor, const Engine& engine);

/// Whether the host can reach its memory.
bool is_on_host(const Tensor& tensor);
/// The tensor itself if so, and otherwise a copy on the default engine. It is for those who are asked to read values.
Tensor on_host(const Tensor& tensor);

/// The first element, without waiting for any writer; null if the tensor is absent.
inline void* raw_data(const Tensor& tensor) { return tensor.defined() ? Access::impl(tensor)->data : nullptr; }

}  // namespace ranvier::detail
