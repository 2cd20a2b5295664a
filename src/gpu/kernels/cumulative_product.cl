// Running products along a single axis of terms.
#include "axis_tiles.cl"
#include "product.cl"

/// The bits of a `Product`, or the halves of an integer.
typedef struct {
  uint high;
  uint low;
  int exponent;
} Running;

FUNCTION Running from_product(Product product) {
  const Running total = {as_uint(product.value), as_uint(product.low), product.exponent};
  return total;
}
FUNCTION Product to_product(Running total) {
  const Product product = {as_float(total.high), as_float(total.low), total.exponent};
  return product;
}
FUNCTION Running from_integer(ulong integer) {
  const Running total = {(uint)(integer >> 32), (uint)integer, 0};
  return total;
}
FUNCTION ulong to_integer(Running total) { return (ulong)total.high << 32 | total.low; }

FUNCTION Running no_terms(bool floats) {
  if (floats) return from_product(product_of(1.0f));
  return from_integer(1);
}

FUNCTION Running combined(bool floats, Running a, Running b) {
  if (floats) return from_product(multiplied(to_product(a), to_product(b)));
  return from_integer(to_integer(a) * to_integer(b));
}

FUNCTION Running load_term(Tensor x, long offset) {
  if (x.floating) return from_product(product_of(load(x, offset)));
  return from_integer((ulong)load_integer(x, offset));
}

FUNCTION void store_total(Tensor y, long offset, Running total) {
  if (y.floating) store(y, offset, value_of_product(to_product(total)));
  if (!y.floating) store_integer(y, offset, (long)to_integer(total));
}

#include "scan.cl"
