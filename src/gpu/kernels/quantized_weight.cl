// Reading weights of 8 or 4 bits. Tensors of them are given as u8, whatever their sign.

enum { NO_ZERO_POINT, ONE_ZERO_POINT, ZERO_POINT_PER_GROUP };

typedef struct {
  /// Each is [rows,...], with strides of 0 where it has one value for all.
  Tensor values, scale, zero_point;
  int bits;
  /// The bit that counts against a value, or 0 if they are unsigned.
  int sign;
  int zero_points;
} Weight;

/// The value in the low bits of `word`.
FUNCTION int low_value(Weight weight, uint word) {
  return ((int)(word & ((1u << weight.bits) - 1u)) ^ weight.sign) - weight.sign;
}

FUNCTION int value_at(Weight weight, Tensor packed, long row, long place) {
  const long byte = weight.bits == 8 ? place : place >> 1;
  const uint word = (uint)load_integer(packed, row * packed.stride.at[0] + byte * packed.stride.at[1]);
  return low_value(weight, weight.bits == 4 && (place & 1) != 0 ? word >> 4 : word);
}

FUNCTION int zero_point_of(Weight weight, long row, long group) {
  if (weight.zero_points == NO_ZERO_POINT) return 0;
  return value_at(weight, weight.zero_point, row, weight.zero_points == ONE_ZERO_POINT ? 0 : group);
}

FUNCTION float scale_of(Weight weight, long row, long group) {
  return load(weight.scale, row * weight.scale.stride.at[0] + group * weight.scale.stride.at[1]);
}

FUNCTION void dequantize_weight(Tensor values, Tensor scale, Tensor zero_point, int bits, int sign, int zero_points,
                                long depth, long span, Tensor output, long count) {
  const Weight weight = {values, scale, zero_point, bits, sign, zero_points};
  FOR_EACH(item, count) {
    long row = item;
    const long place = take_digit(&row, depth);
    const long group = quotient(place, span);
    const int steps = value_at(weight, values, row, place) - zero_point_of(weight, row, group);
    store(output, row * output.stride.at[0] + place * output.stride.at[1], scale_of(weight, row, group) * (float)steps);
  }
}
