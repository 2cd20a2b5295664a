#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

#include "cpu/runtime/thread_pool.hpp"

namespace ranvier::detail::cpu {

/// Puts this thread in the floating-point mode that kernels expect, for as long as it lives.
class FloatMode {
 public:
  explicit FloatMode(Denormals denormals) : saved_(read()) {
    const Control wanted = denormals == Denormals::flush ? standard | flush_bits : standard;
    changed_ = (saved_ & ~status_bits) != wanted;
    if (changed_) write(wanted | (saved_ & status_bits));
  }
  ~FloatMode() {
    if (changed_) write(saved_);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
#if defined(__x86_64__)
  using Control = unsigned;  // MXCSR
  static constexpr Control standard = 0x1f80;
  static constexpr Control flush_bits = 0x8040;
  static constexpr Control status_bits = 0x3f;
  static Control read() { return _mm_getcsr(); }
  static void write(Control control) { _mm_setcsr(control); }
#elif defined(__aarch64__)
  using Control = std::uint64_t;  // FPCR
  static constexpr Control standard = 0;
  static constexpr Control flush_bits = 1 << 24;
  static constexpr Control status_bits = 0;
  static Control read() {
    Control control = 0;
    asm volatile("mrs %0, fpcr" : "=r"(control));
    return control;
  }
  static void write(Control control) { asm volatile("msr fpcr, %0" : : "r"(control) : "memory"); }
#else
  using Control = int;  // Standard C++ reaches only the rounding direction.
  static constexpr Control standard = FE_TONEAREST;
  static constexpr Control flush_bits = 0;
  static constexpr Control status_bits = 0;
  static Control read() { return std::fegetround(); }
  static void write(Control control) { std::fesetround(control); }
#endif

  Control saved_;
  bool changed_;
};

}  // namespace ranvier::detail::cpu
