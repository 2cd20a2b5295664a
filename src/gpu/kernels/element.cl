// Elements as their bits, and the conversions between all types, by the rules of `cast`.

typedef struct {
  int type;
  /// Those above the type's width mean nothing.
  ulong bits;
} Element;

FUNCTION Element make_element(int type, ulong bits) {
  const Element element = {type, bits};
  return element;
}

FUNCTION bool is_float_type(int type) { return type == F32 || type == F16 || type == BF16; }

/// In bytes.
FUNCTION int width_of(int type) {
  if (type == F32 || type == I32) return 4;
  if (type == F16 || type == BF16 || type == I16) return 2;
  return type == I64 ? 8 : 1;
}

FUNCTION ulong load_bits(Tensor t, long offset) {
  const int width = width_of(t.type);
  if (width == 4) return ((GLOBAL const uint*)t.data)[offset];
  if (width == 2) return ((GLOBAL const ushort*)t.data)[offset];
  if (width == 1) return ((GLOBAL const uchar*)t.data)[offset];
  return ((GLOBAL const ulong*)t.data)[offset];
}

FUNCTION void store_bits(Tensor t, long offset, ulong bits) {
  const int width = width_of(t.type);
  if (width == 4) {
    ((GLOBAL uint*)t.data)[offset] = (uint)bits;
  } else if (width == 2) {
    ((GLOBAL ushort*)t.data)[offset] = (ushort)bits;
  } else if (width == 1) {
    ((GLOBAL uchar*)t.data)[offset] = (uchar)bits;
  } else {
    ((GLOBAL ulong*)t.data)[offset] = bits;
  }
}

/// Of an integer or a boolean.
FUNCTION long integer_of(Element e) {
  if (e.type == I64) return (long)e.bits;
  if (e.type == I32) return (int)e.bits;
  if (e.type == I16) return (short)e.bits;
  if (e.type == I8) return (signed char)e.bits;
  return e.type == BOOLEAN ? (uchar)e.bits != 0 : (uchar)e.bits;
}

/// Of a float.
FUNCTION float widened(Element e) {
  if (e.type == F32) return as_float((uint)e.bits);
  return e.type == BF16 ? from_bf16((ushort)e.bits) : from_f16((ushort)e.bits);
}

FUNCTION float real_of(Element e) { return is_float_type(e.type) ? widened(e) : (float)integer_of(e); }

/// Into a float type.
FUNCTION ulong narrowed(int type, float value) {
  return type == F32 ? as_uint(value) : type == BF16 ? to_bf16(value) : to_f16(value);
}

FUNCTION Element from_real(int type, float value) {
  if (is_float_type(type)) return make_element(type, narrowed(type, value));
  if (type == BOOLEAN) return make_element(type, value != 0.0f);
  const long most = type == U8 ? 255 : LONG_MAX >> (64 - 8 * width_of(type));
  const long least = type == U8 ? 0 : -most - 1;
  const long whole = isnan(value) ? 0 : value >= (float)most ? most : value <= (float)least ? least : (long)value;
  return make_element(type, (ulong)whole);
}

FUNCTION Element from_integer(int type, long value) {
  if (!is_float_type(type)) return make_element(type, type == BOOLEAN ? value != 0 : (ulong)value);
  float real = (float)value;
  // A second rounding must not meet a tie that the first one made, so the first goes to the odd neighbour.
  if (type != F32 && fabs(real) < 0x1p63f && (long)real != value && (as_uint(real) & 1u) == 0) {
    real = as_float(((long)real < value) == (value > 0) ? as_uint(real) + 1u : as_uint(real) - 1u);
  }
  return make_element(type, narrowed(type, real));
}
