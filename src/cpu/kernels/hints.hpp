// What kernels ask of the compiler. No result depends on it.
//
// Under a sanitizer nothing is asked. Vectors cannot stay in registers there, and a file whose loops are all inlined
// and unrolled would take minutes to compile.
#pragma once

#include <hwy/base.h>

#if HWY_IS_ASAN || HWY_IS_TSAN || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)

#undef HWY_INLINE
#define HWY_INLINE inline
#undef HWY_FLATTEN
#define HWY_FLATTEN
#define RANVIER_INLINED HWY_ATTR
#define RANVIER_UNROLL
#define RANVIER_INDEPENDENT

#else

/// For a large lambda in a hot loop. GCC may leave one out of line, even under HWY_FLATTEN, and pass its vectors in
/// memory.
#define RANVIER_INLINED __attribute__((always_inline)) HWY_ATTR

/// Unrolls the next loop completely, so that arrays of vectors indexed by it can live in registers.
#define RANVIER_UNROLL _Pragma("GCC unroll 64")

/// Promises that no turn of the next loop reads what another writes.
#ifdef __clang__
#define RANVIER_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define RANVIER_INDEPENDENT _Pragma("GCC ivdep")
#endif

#endif

#define RANVIER_KEEP_ROLLED _Pragma("GCC unroll 1")
