// What lets one source be both OpenCL C 1.2 and CUDA C++.
//
// Kernels are written in the C that the two share, with OpenCL's names for types and built-in functions. `long` has 64
// bits. Real literals end in `f`, since a device may have no doubles. A multiply and an add are fused only by `fma`.
// Private arrays are indexed only by constants, in loops marked UNROLL, so that they stay in registers. Every thread of
// a work-group must reach each `sync_group`, so none may return early or loop longer around one.

#ifdef __OPENCL_VERSION__

#pragma OPENCL FP_CONTRACT OFF
#define KERNEL __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define SHARED __local
#define SHARED_ARRAY(type, name, count) __local type name[count] __attribute__((aligned(16)))

FUNCTION int thread_id() { return (int)get_local_id(0); }
FUNCTION long group_id() { return (long)get_group_id(0); }
FUNCTION long group_count() { return (long)get_num_groups(0); }
/// What the group's threads wrote before it, to shared or global memory, they all see after it.
FUNCTION void sync_group() { barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); }

FUNCTION float from_f16(ushort bits) { return vload_half(0, (const half*)&bits); }
FUNCTION ushort to_f16(float value) {
  ushort bits;
  vstore_half_rte(value, 0, (half*)&bits);
  return bits;
}

#else

#define KERNEL extern "C" __global__ __launch_bounds__(THREADS)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define SHARED
#define SHARED_ARRAY(type, name, count) __shared__ __align__(16) type name[count]

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

FUNCTION int thread_id() { return (int)threadIdx.x; }
FUNCTION long group_id() { return (long)blockIdx.x; }
FUNCTION long group_count() { return (long)gridDim.x; }
FUNCTION void sync_group() { __syncthreads(); }

FUNCTION float as_float(uint bits) { return __uint_as_float(bits); }
FUNCTION uint as_uint(float value) { return __float_as_uint(value); }
FUNCTION uint mul_hi(uint a, uint b) { return __umulhi(a, b); }
FUNCTION int atomic_cmpxchg(int* place, int expected, int value) { return atomicCAS(place, expected, value); }
template <class T>
FUNCTION T clamp(T value, T low, T high) {
  return min(max(value, low), high);
}
#define INFINITY as_float(0x7f800000u)
#define NAN as_float(0x7fc00000u)
#define FLT_MAX 3.40282347e38f
#define FLT_MIN 1.17549435e-38f
#define LONG_MAX 0x7fffffffffffffffL
#define LONG_MIN (-LONG_MAX - 1)

FUNCTION float from_f16(ushort bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
FUNCTION ushort to_f16(float value) {
  ushort bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

#endif

#define UNROLL _Pragma("unroll")

/// Deals the items from 0 to `count` out to the grid's threads, neighbours to neighbours.
#define FOR_EACH(item, count) \
  for (long item = group_id() * THREADS + thread_id(); item < (count); item += group_count() * THREADS)
