#include "lanes.cl"

/// `x` and `y` walk the first elements of the rows, each of which has a run of lanes.
FUNCTION void softmax(Tensor x, Tensor y, Sizes shape, long rows, long length, long x_step, long y_step, int lanes,
                      SHARED float* shared) {
  const long row = group_id() * (THREADS / lanes) + thread_id() / lanes;
  const int lane = thread_id() % lanes;
  const long end = row < rows ? length : 0;
  const Sizes index = index_of(row, shape);
  const long from = offset_at(x, index);
  const long to = offset_at(y, index);

  float most = -INFINITY;
  for (long i = lane; i < end; i += lanes) most = fmax(most, load(x, from + i * x_step));
  most = max_of_lanes(most, lanes, shared);
  float sum = 0.0f;
  for (long i = lane; i < end; i += lanes) sum += exp(load(x, from + i * x_step) - most);
  sum = sum_of_lanes(sum, lanes, shared);
  for (long i = lane; i < end; i += lanes) store(y, to + i * y_step, exp(load(x, from + i * x_step) - most) / sum);
}
