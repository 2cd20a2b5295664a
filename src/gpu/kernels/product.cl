// A product of floats that neither drifts, nor overflows on the way to a result that is in range.

/// (value + low) · 2^exponent.
typedef struct {
  float value;
  float low;
  int exponent;
} Product;

FUNCTION Product product_of(float factor) {
  Product product = {0.0f, 0.0f, 0};
  int exponent;
  product.value = frexp(factor, &exponent);
  product.exponent = exponent;
  return product;
}

FUNCTION Product multiplied(Product a, Product b) {
  const float rounded = a.value * b.value;
  const float lost = fma(a.value, b.value, -rounded) + (a.value * b.low + a.low * b.value);
  // What was lost joins the value, or it would grow until a.low · b.low mattered. A 0 keeps its sign.
  const float high = isfinite(rounded) && rounded != 0.0f ? rounded + lost : rounded;
  Product result = product_of(high);
  // Both factors are from 1/2 to 1, so the exponent is from -2 to 1.
  const float unit = result.exponent < -1 ? 4.0f : result.exponent < 0 ? 2.0f : result.exponent > 0 ? 0.5f : 1.0f;
  result.low = (lost - (high - rounded)) * unit;
  result.exponent = clamp(a.exponent + b.exponent + result.exponent, -1000000000, 1000000000);
  return result;
}

FUNCTION float value_of_product(Product product) {
  const bool ordinary = isfinite(product.value) && product.value != 0.0f;
  return ordinary ? ldexp(product.value, clamp(product.exponent, -200, 200)) : product.value;
}
