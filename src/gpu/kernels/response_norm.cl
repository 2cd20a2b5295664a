// local_response_norm and its gradient. A window is summed one axis at a time, and the last pass uses the sum.

enum { KEEPS_SUM, NORMALISES, BEGINS_GRADIENT, ENDS_GRADIENT };

/// Sums `terms`, or their squares, from `before` elements back to `after` on along an axis of this `length` and
/// `stride`. `places` are strides that give an element's place on it. With base = k + alpha · sum, `result` gets:
///   KEEPS_SUM        the sum;
///   NORMALISES       x · base^−beta;
///   BEGINS_GRADIENT  what the element passes back to its window, while `direct` gets dy · base^−beta;
///   ENDS_GRADIENT    direct + x · sum.
FUNCTION void window_sums(int use, Tensor terms, Tensor x, Tensor dy, Tensor direct, Tensor result, Tensor places,
                          Sizes shape, long count, long length, long stride, long before, long after, bool squares,
                          float k, float alpha, float beta) {
  FOR_EACH(item, count) {
    const Sizes index = index_of(item, shape);
    const long place = offset_at(places, index);
    const long centre = offset_at(terms, index);
    const long last = min(after, length - 1 - place);
    float value = 0.0f;
    for (long i = -min(before, place); i <= last; ++i) {
      const float term = load(terms, centre + i * stride);
      value = fma(term, squares ? term : 1.0f, value);
    }
    if (use == ENDS_GRADIENT) {
      value = fma(load(x, offset_at(x, index)), value, load(direct, offset_at(direct, index)));
    } else if (use != KEEPS_SUM) {
      const float base = fma(alpha, value, k);
      value = pow(base, -beta);
      if (use == BEGINS_GRADIENT) {
        value *= load(dy, offset_at(dy, index));
        store(direct, offset_at(direct, index), value);
        value *= -2.0f * alpha * beta / base;
      }
      value *= load(x, offset_at(x, index));
    }
    store(result, offset_at(result, index), value);
  }
}
