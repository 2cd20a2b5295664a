// Padding. A *place* is an index of the padded tensor less the padding before it, and `period` is how far circular
// padding reaches back.
#include "stream.cl"

// The numbers of PadMode.
enum { PAD_CONSTANT, PAD_REFLECT, PAD_REPLICATE, PAD_CIRCULAR };

/// The index that a place copies, or -1 if it holds the constant.
FUNCTION long padded_from(long mode, long place, long size, long period) {
  if (place >= 0 && place < size) return place;
  if (mode == PAD_REFLECT) return place < 0 ? -place : 2 * (size - 1) - place;
  if (mode == PAD_REPLICATE) return place < 0 ? 0 : size - 1;
  if (mode == PAD_CIRCULAR) return place < 0 ? place + period : place - period;
  return -1;
}

/// `shape` is that of y, and `sizes` that of x.
FUNCTION void pad(Tensor x, Tensor y, Sizes shape, long runs, Sizes sizes, Sizes before, Sizes period, long mode,
                  long constant_bits) {
  FOR_EACH(item, runs) {
    const Cursor cursor = cursor_in_row(item, shape);
    Cursor source = {sizes, cursor.index, cursor.count};
    bool copies_row = true;
    UNROLL for (int axis = 1; axis < MAX_RANK; ++axis) {
      const long place = cursor.index.at[axis] - before.at[axis];
      source.index.at[axis] = padded_from(mode, place, sizes.at[axis], period.at[axis]);
      copies_row &= source.index.at[axis] >= 0;
    }
    const long first = cursor.index.at[0] - before.at[0];
    Run run = zero_run();
    if (copies_row && first >= 0 && first + cursor.count <= sizes.at[0]) {
      source.index.at[0] = first;
      run = load_run(x, source);
    } else {
      source.index.at[0] = 0;
      const long row = offset_at(x, source.index);
      FOR_RUN(k) {
        const long i = copies_row && k < cursor.count ? padded_from(mode, first + k, sizes.at[0], period.at[0]) : -1;
        put_in(&run, k, make_element(y.type, i < 0 ? (ulong)constant_bits : load_bits(x, row + i * x.stride.at[0])));
      }
    }
    store_run(y, cursor, run);
  }
}

/// The sum over the places from `low` to before `high`, in blocks, which keep a long one accurate.
FUNCTION float sum_of_places(Tensor dy, long origin, long stride, long low, long high) {
  const long block = 256;
  float total = 0.0f;
  for (; low < high; low += block) {
    float sum = 0.0f;
    for (long place = low; place < min(high, low + block); ++place) sum += load(dy, origin + place * stride);
    total += sum;
  }
  return total;
}

/// The gradient of padding one axis by copies. The walk is that of dx, and leaves dy at the start of that axis, along
/// which it has `dy_stride`. `along` counts the index on that axis.
FUNCTION void fold_padding(Tensor dy, Tensor dx, Sizes along, Sizes shape, long count, long dy_stride, long size,
                           long before, long after, long period, long mode) {
  FOR_EACH(item, count) {
    const Sizes index = index_of(item, shape);
    const long i = offset_at(make_tensor(0, false, NONE, along), index);
    const long origin = offset_at(dy, index) + before * dy_stride;
    float sum = 0.0f;
    // The copies in the padding before, the element itself, and the copies after.
    for (int side = -1; side <= 1; ++side) {
      long low = max(side < 0 ? -before : side * size, -before);
      long high = min(side > 0 ? size + after : (side + 1) * size, size + after);
      if (side != 0 && mode == PAD_REPLICATE) {
        if (i != (side < 0 ? 0 : size - 1)) continue;
      } else {
        const long place = side == 0 || mode == PAD_CIRCULAR ? i + side * period : (side + 1) * (size - 1) - i;
        low = max(low, place);
        high = min(high, place + 1);
      }
      sum += sum_of_places(dy, origin, dy_stride, low, high);
    }
    store(dx, offset_at(dx, index), sum);
  }
}
