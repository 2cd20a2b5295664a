// Running sums along a single axis of terms.
//
// A sum is 64 bits: an integer, or two floats that together have nearly the precision of a double.
#include "axis_tiles.cl"

typedef long Running;

FUNCTION long pair_of(float high, float low) { return (long)((ulong)as_uint(low) << 32 | as_uint(high)); }
FUNCTION float high_of(long pair) { return as_float((uint)pair); }
FUNCTION float low_of(long pair) { return as_float((uint)((ulong)pair >> 32)); }

FUNCTION Running no_terms(bool floats) { return 0; }

FUNCTION Running combined(bool floats, Running a, Running b) {
  if (!floats) return (long)((ulong)a + (ulong)b);
  const float sum = high_of(a) + high_of(b);
  const float low = rounding_of_sum(high_of(a), high_of(b), sum) + (low_of(a) + low_of(b));
  const float high = sum + low;
  return isfinite(high) ? pair_of(high, low - (high - sum)) : pair_of(sum, 0.0f);
}

FUNCTION Running load_term(Tensor x, long offset) {
  return x.floating ? pair_of(load(x, offset), 0.0f) : load_integer(x, offset);
}

FUNCTION void store_total(Tensor y, long offset, Running total) {
  if (y.floating) store(y, offset, high_of(total));
  if (!y.floating) store_integer(y, offset, total);
}

#include "scan.cl"
