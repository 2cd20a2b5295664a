// A primitive's constant inputs, and the packed forms of them that its plans share.
//
// A program's step holds its weights once: a large *source* is freed as soon as there is a packed form that it can be
// rebuilt from. It is rebuilt for a moment if another input size needs another form, and for good if a plan reads it in
// place.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <ranvier/tensor.hpp>
#include <string_view>
#include <vector>

#include "base/function_ref.hpp"
#include "base/mutex.hpp"
#include "core/memory.hpp"

namespace ranvier::detail {

class Constants {
 public:
  /// One packed form, made by whichever call needs it first.
  class Packed {
   public:
    Packed(MemoryPool& memory, std::string_view format, const Dims& parameters)
        : memory_(memory), format_(format), parameters_(parameters) {}
    const std::byte* get(Index bytes, FunctionRef<void(std::byte*)> pack);

   private:
    friend class Constants;
    MemoryPool& memory_;
    std::string_view format_;
    Dims parameters_;
    bool bypasses_cache_ = false;
    std::atomic<bool> ready_{false};
    LongMutex mutex_;
    Block block_;
    Index bytes_ = 0;
  };

  /// `tensors` has a place for each of the op's first inputs, absent where that is not constant. Nobody writes them.
  Constants(Engine engine, std::vector<Tensor> tensors);

  /// Before any planning. From then on `tensors()` gives only specs, and elements are found by `data`.
  void release_sources_once_packed();
  /// Before any planning too: the other inputs will come in many sizes, and memory should not grow with their number.
  void expect_many_sizes() { many_sizes_ = true; }
  bool expects_many_sizes() const { return many_sizes_; }

  std::span<const Tensor> tensors() const { return tensors_; }
  bool has(std::size_t input) const { return input < tensors_.size() && tensors_[input].defined(); }
  /// What to give a plan for this input, asked after it was planned. It may be null if no plan reads it in place.
  void* data(std::size_t input) const {
    return input < sources_.size() ? sources_[input].data.load(std::memory_order_acquire) : nullptr;
  }
  /// What is held now, packed or not.
  std::size_t bytes() const;

  /// The form with this name, a literal, and these parameters. Neither may depend on the sizes of other inputs, so that
  /// one form serves them all.
  Packed& packed(std::string_view format, const Dims& parameters);

  /// The elements of an input, which from now on stay where they are.
  const void* keep(std::size_t input);
  /// The same for as long as the result lives.
  Tensor source(std::size_t input);
  bool releases_sources() const { return releases_; }
  /// Writes every element of a source, given its first.
  using Rebuild = std::function<void(void* source)>;
  /// Frees a source if that is allowed. `rebuild` reads a packed form, and refers to no plan.
  void release(std::size_t input, Rebuild rebuild);

 private:
  struct Source {
    mutable LongMutex mutex;
    Tensor tensor;
    std::atomic<void*> data{nullptr};
    bool kept = true;
    Rebuild rebuild;
  };
  Tensor present_or_rebuilt(std::size_t input) const;

  Engine engine_;
  std::vector<Tensor> tensors_;
  std::vector<Source> sources_;
  bool releases_ = false;
  bool many_sizes_ = false;
  mutable BriefMutex mutex_;
  std::deque<Packed> packed_;
};

}  // namespace ranvier::detail
