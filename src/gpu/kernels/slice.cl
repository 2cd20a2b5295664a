// Windows whose place is read from a tensor.
#include "stream.cl"

/// The shift of a window that would leave its tensor.
#define NO_SHIFT LONG_MIN

/// Turns each row of `offsets` into the elements by which its window moves. Offset i may be from `least` to `most`,
/// and counts `strides` elements.
FUNCTION void find_shifts(Tensor offsets, Tensor shifts, long samples, long axes, Sizes least, Sizes most,
                          Sizes strides, Fault fault) {
  FOR_EACH(sample, samples) {
    long shift = 0;
    UNROLL for (int i = 0; i < MAX_RANK; ++i) {
      if (i >= axes || shift == NO_SHIFT) continue;
      const long offset = load_integer(offsets, sample * offsets.stride.at[0] + i * offsets.stride.at[1]);
      const bool inside = offset >= least.at[i] && offset <= most.at[i];
      if (!inside) report(fault, offset, least.at[i], most.at[i]);
      shift = inside ? shift + offset * strides.at[i] : NO_SHIFT;
    }
    store_integer(shifts, sample, shift);
  }
}

/// A copy in which one side is shifted. A row has one shift.
FUNCTION void copy_window(Tensor from, Tensor to, Tensor shifts, Sizes shape, long runs, long writes_window) {
  FOR_EACH(item, runs) {
    const Cursor cursor = cursor_in_row(item, shape);
    const long shift = load_integer(shifts, offset_at(shifts, cursor.index));
    if (shift == NO_SHIFT) continue;
    const Run run = load_run(shifted(from, writes_window ? 0 : shift), cursor);
    store_run(shifted(to, writes_window ? shift : 0), cursor, run);
  }
}
