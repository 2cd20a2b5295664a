// Element-wise kernels on contiguous arrays, for whatever is not f32 throughout.
#pragma once

#include <ranvier/dtype.hpp>
#include <string_view>

#include "base/math.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// The result may be an input of its own type. Any byte but 0 is a true boolean.
using ArrayKernel = void (*)(void* result, const void* const* inputs, Index count);

/// The type in which kernels compute on this one: f32 for narrow floats, and i32 for narrow integers and booleans.
constexpr DType widened(DType dtype) {
  if (dtype == DType::f16 || dtype == DType::bf16) return DType::f32;
  return dtype == DType::f32 || dtype == DType::f64 || dtype == DType::i64 ? dtype : DType::i32;
}

/// A cast between two types that differ. It is one step if either is the other widened.
struct Conversion {
  /// Null if there is one step. Its result is no wider than the wider of the input and an f32.
  ArrayKernel first;
  ArrayKernel last;
};

/// What a core is sent during the latency of memory, with a margin.
constexpr Index bytes_fetched_ahead = 2048;
/// A shorter row that starts or ends within a cache line has too few whole ones to gain by streaming them.
constexpr Index least_streamed_bytes = 1024;
/// A task that streams ends by waiting for memory, so it is this many times as long.
constexpr Index streamed_task_factor = 4;

struct ArrayKernels {
  /// The kernel of an op on inputs of this type, or null. Comparisons take floats, i32 and i64, arithmetic those
  /// integers and f64, rounding and roots f64, and logic booleans. Integers have "divide", toward 0, and
  /// "floor_divide".
  ArrayKernel (*find)(std::string_view op, DType dtype);
  /// For values of this many bytes.
  ArrayKernel (*where)(Index width);
  Conversion (*conversion)(DType from, DType to);

  /// Copies around the caches, which saves reading the lines that are overwritten. Other threads may not see the bytes
  /// until this one has called `finish_streaming`.
  void (*stream)(const void* from, void* to, Index bytes);
  /// The same from a source that is not in cache, which is fetched ahead, on into the one at `next`. That may be any
  /// address.
  void (*stream_uncached)(const void* from, void* to, Index bytes, const void* next);
  void (*finish_streaming)();
};

const ArrayKernels& array_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
