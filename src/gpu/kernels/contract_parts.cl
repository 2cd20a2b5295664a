#include "lanes.cl"

/// The second stage of a contraction whose sums were cut up. `partial` is [parts,count], in the order of the walk.
FUNCTION void sum_parts(Tensor partial, Tensor bias, Tensor output, Sizes shape, bool biased, long count, long parts,
                        int lanes, SHARED float* shared) {
  const int lane = thread_id() & (lanes - 1);
  const long item = group_id() * (THREADS / lanes) + thread_id() / lanes;
  float sum = 0.0f;
  for (long part = lane; part < parts && item < count; part += lanes) sum += load(partial, part * count + item);
  sum = sum_of_lanes(sum, lanes, shared);
  if (item >= count || lane != 0) return;
  const Sizes index = index_of(item, shape);
  store(output, offset_at(output, index), sum + (biased ? load(bias, offset_at(bias, index)) : 0.0f));
}
