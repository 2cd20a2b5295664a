// What all losses share. A sum over samples is left in parts by one kernel, and finished by `sum_losses`.
#include "lanes.cl"
#include "stand_in.cl"
#include "total.cl"

/// weight * value, where 0 times infinity is 0.
FUNCTION float weighted(float weight, float value) { return weight == 0.0f && isinf(value) ? 0.0f : weight * value; }

/// Each group writes the sum of its terms, over the divisor, which is the tensor if that is given.
FUNCTION void sum_losses(Tensor terms, long count, Tensor sums, Tensor found_divisor, float divisor,
                         SHARED float* shared) {
  Total total = no_total();
  FOR_EACH(item, count) add_to_total(&total, load(terms, item));
  const float sum = sum_of_lanes(value_of_total(total), THREADS, shared);
  if (thread_id() == 0) store(sums, group_id(), sum / (given(found_divisor) ? load(found_divisor, 0) : divisor));
}
