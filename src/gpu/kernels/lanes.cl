// Reductions over the *lanes* of a work-group: each run of that many neighbouring threads, a power of two, has its own.
// All of the group's threads must call, and each gets its run's result. `shared` has room for THREADS floats.

enum { LANE_SUM, LANE_MAX };

FUNCTION float reduce_lanes(int how, float value, int lanes, SHARED float* shared) {
  const int thread = thread_id();
  const int lane = thread & (lanes - 1);
  shared[thread] = value;
  sync_group();
  for (int half_way = lanes / 2; half_way > 0; half_way /= 2) {
    if (lane < half_way) {
      const float other = shared[thread + half_way];
      value = how == LANE_SUM ? value + other : fmax(value, other);
      shared[thread] = value;
    }
    sync_group();
  }
  value = shared[thread - lane];
  sync_group();
  return value;
}

FUNCTION float sum_of_lanes(float value, int lanes, SHARED float* shared) {
  return reduce_lanes(LANE_SUM, value, lanes, shared);
}

/// It passes over NaN.
FUNCTION float max_of_lanes(float value, int lanes, SHARED float* shared) {
  return reduce_lanes(LANE_MAX, value, lanes, shared);
}
