// Tensors as kernels see them. Floats of every width are computed as `float`, and integers and booleans as `long`.

// The numbers of DType.
enum { NONE = 0, F32 = 1, F16 = 3, BF16 = 4, I8 = 5, U8 = 6, I16 = 7, I32 = 8, I64 = 9, BOOLEAN = 10 };
enum { MAX_RANK = 8 };

/// Past its rank, a shape has 1 and strides have 0, as constants.
typedef struct {
  long at[MAX_RANK];
} Sizes;

/// All but `data` and the strides are constants once the kernel is inlined, so tests of them cost nothing. On a CPU, a
/// float's `type` may not be, and tests of it come after one of `floating`.
typedef struct {
  GLOBAL char* data;
  bool floating;
  int type;
  /// In elements. They may be 0 or negative.
  Sizes stride;
} Tensor;

FUNCTION Sizes make_sizes(long a, long b, long c, long d, long e, long f, long g, long h) {
  const Sizes sizes = {{a, b, c, d, e, f, g, h}};
  return sizes;
}
FUNCTION Tensor make_tensor(GLOBAL char* data, bool floating, int type, Sizes stride) {
  const Tensor tensor = {data, floating, type, stride};
  return tensor;
}
FUNCTION Tensor absent_tensor() { return make_tensor(0, false, NONE, make_sizes(0, 0, 0, 0, 0, 0, 0, 0)); }
FUNCTION bool present(Tensor t) { return t.floating || t.type != NONE; }

FUNCTION float from_bf16(ushort bits) { return as_float((uint)bits << 16); }
/// To nearest even.
FUNCTION ushort to_bf16(float value) {
  const uint bits = as_uint(value);
  return (ushort)((isnan(value) ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}

/// The value as the tensor would hold it.
FUNCTION float rounded(Tensor t, float value) {
  if (!t.floating || t.type == F32) return value;
  return t.type == BF16 ? from_bf16(to_bf16(value)) : from_f16(to_f16(value));
}

// An offset counts elements from the tensor's first.

FUNCTION long load_integer(Tensor t, long offset) {
  if (t.type == I64) return ((GLOBAL const long*)t.data)[offset];
  if (t.type == I32) return ((GLOBAL const int*)t.data)[offset];
  if (t.type == I16) return ((GLOBAL const short*)t.data)[offset];
  if (t.type == I8) return ((GLOBAL const signed char*)t.data)[offset];
  const uchar byte = ((GLOBAL const uchar*)t.data)[offset];
  return t.type == BOOLEAN ? byte != 0 : byte;
}

/// It wraps around.
FUNCTION void store_integer(Tensor t, long offset, long value) {
  if (t.type == I64) {
    ((GLOBAL long*)t.data)[offset] = value;
  } else if (t.type == I32) {
    ((GLOBAL int*)t.data)[offset] = (int)value;
  } else if (t.type == I16) {
    ((GLOBAL short*)t.data)[offset] = (short)value;
  } else {
    ((GLOBAL uchar*)t.data)[offset] = t.type == BOOLEAN ? value != 0 : (uchar)value;
  }
}

/// Of a tensor of any type.
FUNCTION float load(Tensor t, long offset) {
  if (!t.floating) return (float)load_integer(t, offset);
  if (t.type == F32) return ((GLOBAL const float*)t.data)[offset];
  const ushort bits = ((GLOBAL const ushort*)t.data)[offset];
  return t.type == BF16 ? from_bf16(bits) : from_f16(bits);
}

/// Into a float tensor.
FUNCTION void store(Tensor t, long offset, float value) {
  if (t.type == F32) {
    ((GLOBAL float*)t.data)[offset] = value;
  } else {
    ((GLOBAL ushort*)t.data)[offset] = t.type == BF16 ? to_bf16(value) : to_f16(value);
  }
}

/// Of numbers that are not negative. A GPU has no 64-bit divider.
FUNCTION long quotient(long a, long b) { return (a | b) >> 32 == 0 ? (long)((uint)a / (uint)b) : a / b; }

/// Returns `*item % size`, and leaves the quotient in it.
FUNCTION long take_digit(long* item, long size) {
  const long whole = *item;
  *item = quotient(whole, size);
  return whole - *item * size;
}

/// The index of an item in a walk whose axis 0 is innermost. It divides only for the axes that the item has gone past.
FUNCTION Sizes index_of(long item, Sizes shape) {
  Sizes index;
  UNROLL for (int axis = 0; axis < MAX_RANK; ++axis) {
    if (axis == MAX_RANK - 1 || item < shape.at[axis]) {
      index.at[axis] = item;
      item = 0;
    } else {
      index.at[axis] = take_digit(&item, shape.at[axis]);
    }
  }
  return index;
}

FUNCTION long offset_at(Tensor t, Sizes index) {
  long offset = 0;
  UNROLL for (int axis = 0; axis < MAX_RANK; ++axis) offset += index.at[axis] * t.stride.at[axis];
  return offset;
}

/// An error in the data that the stream's next wait is to throw.
typedef struct {
  GLOBAL int* status;
  long code;
} Fault;

FUNCTION Fault make_fault(GLOBAL int* status, long code) {
  const Fault fault = {status, code};
  return fault;
}

/// The first to report is heard. The kernel must then go on without the bad value.
FUNCTION void report(Fault fault, long a, long b, long c) {
  if (atomic_cmpxchg(fault.status, 0, 1) != 0) return;
  GLOBAL long* details = (GLOBAL long*)fault.status;
  details[1] = fault.code;
  details[2] = a;
  details[3] = b;
  details[4] = c;
}
