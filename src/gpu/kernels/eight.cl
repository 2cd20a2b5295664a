// Eight floats that move together. A GPU loads them in two instructions, and a CPU holds them in one register.
// Their addresses are multiples of 16 bytes.

#ifdef __OPENCL_VERSION__

typedef float8 Eight;

FUNCTION Eight eight_of(const float* v) { return (Eight)(v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]); }
FUNCTION Eight shared_eight(SHARED const float* from) {
  return (Eight)(((SHARED const float4*)from)[0], ((SHARED const float4*)from)[1]);
}
FUNCTION Eight global_eight(GLOBAL const float* from) {
  return (Eight)(((GLOBAL const float4*)from)[0], ((GLOBAL const float4*)from)[1]);
}
FUNCTION void share_eight(SHARED float* to, Eight value) {
  ((SHARED float4*)to)[0] = value.lo;
  ((SHARED float4*)to)[1] = value.hi;
}
FUNCTION Eight fma_eights(Eight a, Eight b, Eight c) { return fma(a, b, c); }
FUNCTION Eight eight_copies(float value) { return (Eight)(value); }

#else

typedef struct {
  float4 lo, hi;
} Eight;

FUNCTION Eight eight_of(const float* v) { return {{v[0], v[1], v[2], v[3]}, {v[4], v[5], v[6], v[7]}}; }
FUNCTION Eight eight_copies(float v) { return {{v, v, v, v}, {v, v, v, v}}; }
FUNCTION Eight shared_eight(const float* from) { return *(const Eight*)from; }
FUNCTION Eight global_eight(const float* from) { return *(const Eight*)from; }
FUNCTION void share_eight(float* to, Eight value) { *(Eight*)to = value; }
FUNCTION float4 fma_fours(float4 a, float4 b, float4 c) {
  return {fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y), fmaf(a.z, b.z, c.z), fmaf(a.w, b.w, c.w)};
}
FUNCTION Eight fma_eights(Eight a, Eight b, Eight c) {
  return {fma_fours(a.lo, b.lo, c.lo), fma_fours(a.hi, b.hi, c.hi)};
}

#endif

FUNCTION float sum_of_eight(Eight v) {
  return ((v.lo.x + v.lo.y) + (v.lo.z + v.lo.w)) + ((v.hi.x + v.hi.y) + (v.hi.z + v.hi.w));
}
