#include "element.cl"

/// Copies elements of up to 4 bytes between a tensor that runs along axis 1 and one that runs along axis 0. A group
/// takes a square of `side`, which `tile` holds with one more column, against bank conflicts. `tiles` is the shape in
/// squares.
FUNCTION void transpose(Tensor from, Tensor to, Sizes tiles, long size_0, long size_1, int side, SHARED uint* tile) {
  Sizes index = index_of(group_id(), tiles);
  index.at[0] *= side;
  index.at[1] *= side;
  const long left_0 = size_0 - index.at[0];
  const long left_1 = size_1 - index.at[1];
  const int lane = thread_id() % side;
  const int lines_at_once = THREADS / side;

  const long source = offset_at(from, index) + lane * from.stride.at[1];
  UNROLL for (int turn = 0; turn < side / lines_at_once; ++turn) {
    const int line = turn * lines_at_once + thread_id() / side;
    const bool inside = line < left_0 && lane < left_1;
    tile[line * (side + 1) + lane] = inside ? (uint)load_bits(from, source + line * from.stride.at[0]) : 0u;
  }
  sync_group();
  const long target = offset_at(to, index) + lane * to.stride.at[0];
  for (int line = thread_id() / side; line < side; line += lines_at_once) {
    if (line < left_1 && lane < left_0) store_bits(to, target + line * to.stride.at[1], tile[lane * (side + 1) + line]);
  }
}
