#include "core/constants.hpp"

#include "core/device.hpp"

namespace ranvier::detail {

const std::byte* Constants::Packed::get(Index bytes, FunctionRef<void(std::byte*)> pack) {
  if (!ready_.load(std::memory_order_acquire)) {
    const std::lock_guard lock(mutex_);
    if (!ready_.load(std::memory_order_relaxed)) {
      block_ = memory_.allocate(bytes);
      pack(block_.data());
      ready_.store(true, std::memory_order_release);
    }
  }
  return block_.data();
}

Constants::Packed& Constants::packed(std::string_view format, const Dims& parameters) {
  const std::lock_guard lock(mutex_);
  for (Packed& form : packed_) {
    if (form.format_ == format && form.parameters_ == parameters) return form;
  }
  return packed_.emplace_back(device_of(engine_).memory(), format, parameters);
}

}  // namespace ranvier::detail
