#pragma once

#include <atomic>
#include <memory>

namespace ranvier::detail {

/// What the lambda `make` returns, made on first use and never destroyed, so that a host's static objects and threads
/// can use it while the process exits. Unlike a static variable it has no lock for a fork to leave held: threads that
/// come at once each make a value, and all get the first.
template <class Make>
const auto& lasting_value(const Make& make) {
  using Made = decltype(make());
  static constinit std::atomic<const Made*> kept{nullptr};
  const Made* value = kept.load(std::memory_order_acquire);
  if (value) return *value;
  auto fresh = std::make_unique<const Made>(make());
  return kept.compare_exchange_strong(value, fresh.get()) ? *fresh.release() : *value;
}

}  // namespace ranvier::detail
