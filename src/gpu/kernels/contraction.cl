// What the kernels of a contraction share. src/gpu/plans/contraction.hpp explains digits and positions.

enum { DIGITS = 4 };
/// A running sum joins its total after this many terms. Equal terms all round one way, so a long one would drift.
enum { SUM_LENGTH = 64 };

/// A GPU needs many loads in flight. A CPU would only take longer to compile them.
#if defined(__x86_64__) || defined(__aarch64__)
#define UNROLL_ON_GPU(count)
#else
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_ON_GPU(count) PRAGMA(unroll count)
#endif

/// The position of what is past the end of an axis. Its sum with any other is negative.
#define NOWHERE (-(1L << 61))

/// Whether each field of the position has its guard bit, and loses it when the axis's size is taken away.
FUNCTION bool is_inside(long position, long guards, long limits) {
  return position >= 0 && ((~position | (position - limits)) & guards) == 0;
}

FUNCTION long stepped(Sizes index, Sizes steps, int digits) {
  long sum = 0;
  UNROLL for (int digit = 0; digit < MAX_RANK; ++digit) sum += digit < digits ? index.at[digit] * steps.at[digit] : 0;
  return sum;
}

/// The terms that one work-group sums.
typedef struct {
  Sizes shape, a, b, position;
  long end;
} Terms;

/// Each thread describes one of the terms from `first` on, as an offset and a position for each factor.
FUNCTION void list_terms(Terms terms, long first, SHARED long* of_a, SHARED long* of_b) {
  const int thread = thread_id();
  const bool exists = first + thread < terms.end;
  const Sizes index = index_of(exists ? first + thread : 0, terms.shape);
  of_a[2 * thread] = stepped(index, terms.a, DIGITS);
  of_a[2 * thread + 1] = exists ? stepped(index, terms.position, DIGITS) : NOWHERE;
  of_b[2 * thread] = stepped(index, terms.b, DIGITS);
  of_b[2 * thread + 1] = exists ? 0 : NOWHERE;
}
