// A primitive's constant inputs, and the packed forms of them that its plans share.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <ranvier/tensor.hpp>
#include <string_view>
#include <vector>

#include "base/function_ref.hpp"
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
    std::atomic<bool> ready_{false};
    std::mutex mutex_;
    Block block_;
  };

  /// `tensors` has a place for each of the op's first inputs, absent where that is not constant. They are not shared.
  Constants(Engine engine, std::vector<Tensor> tensors) : engine_(std::move(engine)), tensors_(std::move(tensors)) {}

  std::span<const Tensor> tensors() const { return tensors_; }
  bool has(std::size_t input) const { return input < tensors_.size() && tensors_[input].defined(); }

  /// The form with this name, a literal, and these parameters. Neither may depend on the sizes of other inputs, so that
  /// one form serves them all.
  Packed& packed(std::string_view format, const Dims& parameters);

 private:
  Engine engine_;
  std::vector<Tensor> tensors_;
  std::mutex mutex_;
  std::deque<Packed> packed_;
};

}  // namespace ranvier::detail
