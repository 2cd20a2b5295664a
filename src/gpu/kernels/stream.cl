// Streaming: each thread has a *run* of RUN elements that follow each other in a walk, and moves them with one access
// of up to 16 bytes wherever a tensor's strides and address allow. src/gpu/plans/stream.hpp defines RUN and UNROLL_RUN.
#include "element.cl"

#define FOR_RUN(k) UNROLL_RUN for (int k = 0; k < RUN; ++k)

/// The elements side by side, as in memory. They are unpacked only when used, so that all of a thread's loads are under
/// way at once.
typedef struct {
  uint word[8];
} Run;

FUNCTION Run zero_run() {
  const Run run = {{0, 0, 0, 0, 0, 0, 0, 0}};
  return run;
}

FUNCTION Element element_in(Run run, int type, int k) {
  const int width = width_of(type);
  const int first = k * width / 4;
  if (width == 8) return make_element(type, run.word[first] | (ulong)run.word[first + 1] << 32);
  return make_element(type, run.word[first] >> (k * width % 4 * 8));
}

/// Into a place that holds 0.
FUNCTION void put_in(Run* run, int k, Element element) {
  const int width = width_of(element.type);
  const int first = k * width / 4;
  const uint mask = width >= 4 ? 0xffffffffu : (1u << 8 * width) - 1u;
  run->word[first] |= ((uint)element.bits & mask) << (k * width % 4 * 8);
  if (width == 8) run->word[first + 1] = (uint)(element.bits >> 32);
}

/// Where a run begins in a walk, and how many of its elements exist.
typedef struct {
  Sizes shape;
  Sizes index;
  int count;
} Cursor;

/// For a walk of `elements` that is cut into runs with no regard to its rows.
FUNCTION Cursor cursor_at(long run, Sizes shape, long elements) {
  const long left = elements - run * RUN;
  const Cursor cursor = {shape, index_of(run * RUN, shape), left < RUN ? (int)left : RUN};
  return cursor;
}

/// For a walk in which each row, along axis 0, begins a new run.
FUNCTION Cursor cursor_in_row(long run, Sizes shape) {
  Sizes runs = shape;
  runs.at[0] = (shape.at[0] + RUN - 1) / RUN;
  Sizes index = index_of(run, runs);
  index.at[0] *= RUN;
  const long left = shape.at[0] - index.at[0];
  const Cursor cursor = {shape, index, left < RUN ? (int)left : RUN};
  return cursor;
}

/// Moves the cursor on from the element at `offset`, and returns the offset of the next.
FUNCTION long next_offset(Tensor t, Cursor* cursor, long offset) {
  if (++cursor->index.at[0] < cursor->shape.at[0]) return offset + t.stride.at[0];
  cursor->index.at[0] = 0;
  bool carries = true;
  UNROLL for (int axis = 1; axis < MAX_RANK; ++axis) {
    const long next = cursor->index.at[axis] + carries;
    carries = next == cursor->shape.at[axis];
    cursor->index.at[axis] = carries ? 0 : next;
  }
  return offset_at(t, cursor->index);
}

FUNCTION bool stays_in_row(Cursor cursor) { return cursor.index.at[0] + cursor.count <= cursor.shape.at[0]; }

FUNCTION bool has_no_gaps(Tensor t, Sizes shape) {
  long stride = 1;
  bool dense = true;
  UNROLL for (int axis = 0; axis < MAX_RANK; ++axis) {
    dense &= shape.at[axis] == 1 || t.stride.at[axis] == stride;
    stride *= shape.at[axis];
  }
  return dense;
}

/// The size of the one access that moves the run at this address, or 0 if there is none.
FUNCTION int whole_run_bytes(Tensor t, Cursor cursor, GLOBAL const char* address) {
  const int bytes = RUN * width_of(t.type);
  if (cursor.count < RUN || t.stride.at[0] != 1 || ((ulong)address & (ulong)(bytes - 1)) != 0) return 0;
  return stays_in_row(cursor) || has_no_gaps(t, cursor.shape) ? bytes : 0;
}

/// An absent tensor gives zeros.
FUNCTION Run load_run(Tensor t, Cursor cursor) {
  Run run = zero_run();
  if (!present(t)) return run;
  long offset = offset_at(t, cursor.index);
  GLOBAL const char* address = t.data + offset * width_of(t.type);
  const int bytes = whole_run_bytes(t, cursor, address);
  if (bytes == 16) {
    const uint4 words = *(GLOBAL const uint4*)address;
    run.word[0] = words.x;
    run.word[1] = words.y;
    run.word[2] = words.z;
    run.word[3] = words.w;
  } else if (bytes == 8) {
    const uint2 words = *(GLOBAL const uint2*)address;
    run.word[0] = words.x;
    run.word[1] = words.y;
  } else if (bytes == 4) {
    run.word[0] = *(GLOBAL const uint*)address;
  } else if (t.stride.at[0] == 0 && stays_in_row(cursor)) {
    const Element element = make_element(t.type, load_bits(t, offset));
    FOR_RUN(k) put_in(&run, k, element);
  } else {
    ulong bits[RUN];
    FOR_RUN(k) {
      bits[k] = k < cursor.count ? load_bits(t, offset) : 0;
      offset = next_offset(t, &cursor, offset);
    }
    FOR_RUN(k) put_in(&run, k, make_element(t.type, bits[k]));
  }
  return run;
}

FUNCTION void store_run(Tensor t, Cursor cursor, Run run) {
  long offset = offset_at(t, cursor.index);
  GLOBAL char* address = t.data + offset * width_of(t.type);
  const int bytes = whole_run_bytes(t, cursor, address);
  if (bytes == 16) {
    uint4 words;
    words.x = run.word[0];
    words.y = run.word[1];
    words.z = run.word[2];
    words.w = run.word[3];
    *(GLOBAL uint4*)address = words;
  } else if (bytes == 8) {
    uint2 words;
    words.x = run.word[0];
    words.y = run.word[1];
    *(GLOBAL uint2*)address = words;
  } else if (bytes == 4) {
    *(GLOBAL uint*)address = run.word[0];
  } else {
    FOR_RUN(k) {
      if (k < cursor.count) store_bits(t, offset, element_in(run, t.type, k).bits);
      offset = next_offset(t, &cursor, offset);
    }
  }
}

/// The tensor that begins so many elements later.
FUNCTION Tensor shifted(Tensor t, long offset) {
  t.data += offset * width_of(t.type);
  return t;
}
