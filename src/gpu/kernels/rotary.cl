#include "stream.cl"

/// Axis 0 of the walk is the pairs. x and y walk the first feature of each, and the second is `x_apart` and `y_apart`
/// elements further. A position moves the tables by that many of their rows.
FUNCTION void rotate_pairs(Tensor x, Tensor y, Tensor cosines, Tensor sines, Tensor positions, Sizes shape, long runs,
                           long x_apart, long y_apart, long rows, long cosine_row, long sine_row, float direction,
                           Fault fault) {
  FOR_EACH(item, runs) {
    const Cursor cursor = cursor_in_row(item, shape);
    const long position = present(positions) ? load_integer(positions, offset_at(positions, cursor.index)) : 0;
    if (position < 0 || position >= rows) {
      report(fault, position, rows, 0);
      continue;
    }
    const Run firsts = load_run(x, cursor);
    const Run seconds = load_run(shifted(x, x_apart), cursor);
    const Run cosine_run = load_run(shifted(cosines, position * cosine_row), cursor);
    const Run sine_run = load_run(shifted(sines, position * sine_row), cursor);
    Run new_firsts = zero_run();
    Run new_seconds = zero_run();
    FOR_RUN(k) {
      const float a = widened(element_in(firsts, x.type, k));
      const float b = widened(element_in(seconds, x.type, k));
      const float cosine = widened(element_in(cosine_run, cosines.type, k));
      const float sine = direction * widened(element_in(sine_run, sines.type, k));
      put_in(&new_firsts, k, make_element(y.type, narrowed(y.type, fma(a, cosine, -b * sine))));
      put_in(&new_seconds, k, make_element(y.type, narrowed(y.type, fma(a, sine, b * cosine))));
    }
    store_run(y, cursor, new_firsts);
    store_run(shifted(y, y_apart), cursor, new_seconds);
  }
}
