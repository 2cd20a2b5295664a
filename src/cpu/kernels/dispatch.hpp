// How a kernel file is compiled once per instruction set, and how one copy is chosen.
//
// A family of kernels is a struct of function pointers in a header without SIMD, so that plans can include it. Its
// source file fills that struct for each target, between Highway's markers:
//
//   #include "cpu/kernels/example.hpp"
//   #include "cpu/kernels/dispatch.hpp"
//   #undef HWY_TARGET_INCLUDE
//   #define HWY_TARGET_INCLUDE "cpu/kernels/example.cpp"
//   #include <hwy/foreach_target.h>
//   #include "cpu/kernels/simd-inl.hpp"
//
//   HWY_BEFORE_NAMESPACE();
//   namespace ranvier::detail::cpu::HWY_NAMESPACE {
//   namespace { void square(const float* x, float* y, Index count) { ... } }
//   constexpr ExampleKernels example_table{.square = square};
//   }
//   HWY_AFTER_NAMESPACE();
//
//   #if HWY_ONCE
//   namespace ranvier::detail::cpu {
//   const ExampleKernels& example_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, example_table); }
//   }
//   #endif
//
// Only code between the markers gets a target's instructions, so every other header must be included before them: then
// an inline function that all targets share cannot be emitted with AVX-512. The choice is ours, not Highway's, because
// it belongs to an engine and not to the process, and because Highway then needs no library at run time.
#pragma once

#include <array>
#include <cstddef>

#include "cpu/runtime/isa.hpp"

#define RANVIER_FOR_ISA(isa, table)                                                                        \
  *std::array<decltype(HWY_CHOOSE_FALLBACK(table)), 5>{HWY_CHOOSE_FALLBACK(table), HWY_CHOOSE_SSE4(table), \
                                                       HWY_CHOOSE_AVX2(table), HWY_CHOOSE_AVX3(table),     \
                                                       HWY_CHOOSE_NEON(table)}[static_cast<std::size_t>(isa)]
