// The library's way into its public handles.
#pragma once

#include <ranvier/engine.hpp>
#include <ranvier/op.hpp>
#include <ranvier/stream.hpp>
#include <ranvier/tensor.hpp>
#include <utility>

namespace ranvier::detail {

struct Access {
  template <class Handle>
  static const auto& impl(const Handle& handle) noexcept {
    return handle.impl_;
  }
  template <class Handle, class... Parts>
  static Handle make(Parts&&... parts) {
    return Handle(std::forward<Parts>(parts)...);
  }
  static std::uint64_t ticket(const Event& event) noexcept { return event.ticket_; }
  static const OpRecord& record(const Op& op) noexcept { return *op.record_; }
  static const void* options(const Op& op) noexcept { return op.options_.get(); }
};

inline Device& device_of(const Engine& engine) noexcept { return *Access::impl(engine); }
inline const OpRecord& record_of(const Op& op) noexcept { return Access::record(op); }

template <OpOptions Options>
bool is(const Op& op) noexcept {
  return op.name() == Options::op_name;
}

/// The options of an op that is known to be of this kind.
template <OpOptions Options>
const Options& options_of(const Op& op) noexcept {
  return *static_cast<const Options*>(Access::options(op));
}

}  // namespace ranvier::detail
