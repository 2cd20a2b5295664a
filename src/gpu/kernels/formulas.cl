// What the formulas of element-wise ops are written with; src/gpu/plans/formulas.cpp has the table. Activations are
// arranged as the CPU's are, so that nothing cancels, and their polynomials are from scripts/fit_polynomials.py.

FUNCTION long wrapping_sum(long a, long b) { return (long)((ulong)a + (ulong)b); }
FUNCTION long wrapping_product(long a, long b) { return (long)((ulong)a * (ulong)b); }
FUNCTION long wrapping_difference(long a, long b) { return (long)((ulong)a - (ulong)b); }

FUNCTION long integer_quotient(long a, long b, bool floors) {
  if (b == 0 || b == -1) return wrapping_product(a, b);
  const long truncated = a / b;
  return floors && truncated * b != a && (a < 0) != (b < 0) ? truncated - 1 : truncated;
}

// Unlike fmax, fmin and clamp, these keep a NaN x.

FUNCTION float at_least(float x, float low) { return x < low ? low : x; }
FUNCTION float at_most(float x, float high) { return x > high ? high : x; }
FUNCTION float limited(float x, float low, float high) { return at_most(at_least(x, low), high); }

/// A gate that has closed wins over any x.
FUNCTION float gated(float x, float gate) { return gate == 0.0f ? 0.0f : x * gate; }

FUNCTION float logistic(float x) {
  const float e = exp(-fabs(x));
  return (x < 0.0f ? e : 1.0f) / (1.0f + e);
}

/// x·sigmoid(u).
FUNCTION float times_logistic(float x, float u) { return u < -88.0f ? 0.0f : x / (1.0f + exp(-u)); }

/// The slope of x·sigmoid(u), given x times the slope of u.
FUNCTION float times_logistic_slope(float u, float stretch) {
  const float e = exp(-fabs(u));
  const float larger = 1.0f / (1.0f + e);
  const float smaller = e * larger;
  return u > 0.0f ? larger * fma(stretch, smaller, 1.0f) : smaller * fma(stretch, larger, 1.0f);
}

FUNCTION float swish_slope(float u) {
  u = limited(u, -128.0f, 128.0f);
  return times_logistic_slope(u, u);
}

/// From here on GELU is within 1e-8 of ReLU, and its slope within 4e-8.
#define GELU_JOINS_RELU 6.0f

/// ReLU less |x| times the normal distribution's tail beyond |x|, whose logarithm is nearly a parabola.
FUNCTION float exact_gelu(float x) {
  const float a = fabs(x) < GELU_JOINS_RELU ? fabs(x) : 0.0f;
  float sum = fma(a, -1.1798717e-06f, 1.932199e-05f);
  sum = fma(a, fma(a, fma(a, sum, -8.945598e-05f), -0.00037541857f), 0.007384544f);
  sum = fma(a, fma(a, fma(a, fma(a, sum, -0.05272948f), -0.45912415f), -1.1511173f), -0.99999964f);
  return fma(-a, exp2(sum), at_least(x, 0.0f));
}

/// Its zero is taken out, in two parts, so that it keeps its relative accuracy there too.
FUNCTION float exact_gelu_slope(float x) {
  const float a = at_most(fabs(x), GELU_JOINS_RELU);
  float sum = fma(a, fma(a, -1.0867304e-07f, 3.706e-06f), -5.6798133e-05f);
  sum = fma(a, fma(a, fma(a, sum, 0.0005235324f), -0.0032932465f), 0.015276592f);
  sum = fma(a, fma(a, fma(a, fma(a, sum, -0.055178214f), -0.5605649f), -0.38320205f), -0.58840454f);
  const float on_left = a == GELU_JOINS_RELU ? 0.0f : exp2(sum) * (0.75179154f - a - 1.211445e-08f);
  return x > 0.0f ? 1.0f - on_left : on_left;
}

// The approximation is x·sigmoid(linear·x + cubic·x³), since (1 + tanh u) / 2 is the sigmoid of 2u.
#define GELU_LINEAR 1.59576912f
#define GELU_CUBIC 0.0713548163f

FUNCTION float tanh_gelu(float x) { return times_logistic(x, x * fma(x * x, GELU_CUBIC, GELU_LINEAR)); }

FUNCTION float tanh_gelu_slope(float x) {
  x = limited(x, -20.0f, 20.0f);
  return times_logistic_slope(x * fma(x * x, GELU_CUBIC, GELU_LINEAR), x * fma(x * x, 3.0f * GELU_CUBIC, GELU_LINEAR));
}

FUNCTION float hard_gate(float x, float alpha, float beta) { return limited(fma(alpha, x, beta), 0.0f, 1.0f); }

/// The ramp lies between `left` and `right`.
FUNCTION float hard_swish_slope(float x, float alpha, float beta, float left, float right) {
  const float rise = fma(alpha, x, beta);
  if ((x > left && x < right) || isnan(x)) return fma(alpha, x, rise);
  return rise < 0.5f ? 0.0f : 1.0f;
}

// With e = exp(x) and n = e² + 2e, tanh(softplus(x)) is n / (n + 2). Within these limits no power of e overflows.

FUNCTION float mish(float x) {
  const float e = exp(at_most(x, 20.0f));
  const float n = fma(e, e, e + e);
  return gated(x, n / (n + 2.0f));
}

FUNCTION float mish_slope(float x) {
  x = limited(x, -128.0f, 20.0f);
  const float e = exp(x);
  const float n = fma(e, e, e + e);
  const float inverse = 1.0f / (n + 2.0f);
  return fma(4.0f * x * fma(e, e, e), inverse, n) * inverse;
}

/// The straight part is x itself, since beta·x may overflow.
FUNCTION float softplus(float x, float beta, float inverse_beta) {
  const float t = beta * x;
  return fma(log1p(exp(-fabs(t))), inverse_beta, t > 0.0f ? x : 0.0f);
}

/// x to the power of `exponent + rest`, where the rest is what a float cannot hold. If there is one, `parity` is the
/// whole exponent modulo 2.
FUNCTION float power(float x, float exponent, float rest, float parity) {
  if (rest == 0.0f && exponent == 2.0f) return x * x;
  if (rest == 0.0f && exponent == 3.0f) return x * x * x;
  const float rough = pow(rest == 0.0f ? x : fabs(x), exponent);
  if (rest == 0.0f) return rough;
  const bool finite = x != 0.0f && !isinf(x);
  const float size = finite && !isinf(rough) ? fma(rough, rest * log(fabs(x)), rough) : rough;
  if (parity == 1.0f) return copysign(size, x);
  return parity != 0.0f && finite && x < 0.0f ? NAN : size;
}

FUNCTION float whole_steps(float steps) { return isnan(steps) ? 0.0f : rint(steps); }
