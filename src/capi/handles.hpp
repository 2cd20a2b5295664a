// What the C interface's handles hold.
#pragma once

#include <memory>
#include <ranvier/primitive.hpp>
#include <string>
#include <utility>
#include <vector>

#include "base/recycler.hpp"
#include "base/small_vector.hpp"
#include "capi/boundary.hpp"

// NOLINTBEGIN(readability-identifier-naming)
struct rv_engine {
  ranvier::Engine value;
};
struct rv_engine_options {
  ranvier::EngineOptions value;
  /// Those that `value` lacks.
  ranvier::GpuOptions gpu{};
};
struct rv_stream {
  ranvier::Stream value;
};
struct rv_event {
  ranvier::Event value;
};
struct rv_spec {
  ranvier::TensorSpec value;
};
struct rv_tensor {
  ranvier::Tensor value;
};
struct rv_op {
  ranvier::Op value;
};
struct rv_primitive {
  ranvier::Primitive value;
};
struct rv_primitive_options {
  ranvier::PrimitiveOptions value;
  /// By name, until there is an op to give them places.
  std::vector<std::pair<std::string, ranvier::Tensor>> constants{};
};
// NOLINTEND(readability-identifier-naming)

namespace ranvier::detail::capi {

/// Handles are recycled, so that a host which wraps its pointers anew for each call stays off the heap.
template <class Handle>
Handle* new_handle(decltype(Handle::value) value) {
  return ::new (static_cast<void*>(Recycler<Handle>().allocate(1))) Handle{std::move(value)};
}

template <class Handle>
void destroy(Handle* handle) noexcept {
  if (!handle) return;
  handle->~Handle();
  Recycler<Handle>().deallocate(handle, 1);
}

/// Stores a new handle, made from `value_at(i)`, in each of `places` that `wanted(i)` picks; on failure, in none.
template <class Handle, class Wanted, class ValueAt>
void store_handles(std::span<Handle*> places, const Wanted& wanted, const ValueAt& value_at) {
  SmallVector<Handle*, 8> made;
  try {
    for (std::size_t i = 0; i < places.size(); ++i) {
      made.push_back(nullptr);
      if (wanted(i)) made.back() = new_handle<Handle>(value_at(i));
    }
  } catch (...) {
    for (Handle* handle : made) destroy(handle);
    throw;
  }
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (made[i]) places[i] = made[i];
  }
}

/// The tensors behind an array of handles, side by side as a TensorList wants them. A null handle is an absent tensor.
class GatheredTensors {
 public:
  explicit GatheredTensors(std::span<rv_tensor* const> handles) {
    // All the slots come first, since growing moves them as plain bytes.
    while (slots_.size() < handles.size()) slots_.push_back({});
    for (std::size_t i = 0; i < handles.size(); ++i)
      ::new (&slots_[i]) Tensor(handles[i] ? handles[i]->value : Tensor());
  }
  ~GatheredTensors() { std::destroy_n(reinterpret_cast<Tensor*>(slots_.data()), slots_.size()); }
  GatheredTensors(const GatheredTensors&) = delete;
  GatheredTensors& operator=(const GatheredTensors&) = delete;

  TensorList list() const noexcept { return std::span(reinterpret_cast<const Tensor*>(slots_.data()), slots_.size()); }

 private:
  struct Slot {
    alignas(Tensor) std::byte bytes[sizeof(Tensor)];
  };
  SmallVector<Slot, 32> slots_;
};

}  // namespace ranvier::detail::capi
