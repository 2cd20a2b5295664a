// The reductions that round: sums, norms and products of floats.
#include "axis_tiles.cl"
#include "product.cl"

enum { SUM, ABS_SUM, COUNT, SQUARES, POWERS, PRODUCT };

/// Powers and products keep their size apart, so that nothing overflows on the way to a result that is in range.
typedef struct {
  float value;
  /// A sum of powers is value · scale^order.
  float scale;
  /// The rest of a `Product`.
  float low;
  int exponent;
} Partial;

FUNCTION Partial partial_of(float value, float scale) {
  const Partial partial = {value, scale, 0.0f, 0};
  return partial;
}

FUNCTION Partial no_terms(int kind, float order) {
  return partial_of(kind == PRODUCT ? 1.0f : 0.0f, order < 0.0f ? FLT_MAX : FLT_MIN);
}

FUNCTION Partial from_product(Product product) {
  const Partial partial = {product.value, 1.0f, product.low, product.exponent};
  return partial;
}
FUNCTION Product to_product(Partial partial) {
  const Product product = {partial.value, partial.low, partial.exponent};
  return product;
}

FUNCTION Partial merged(int kind, float order, Partial a, Partial b) {
  if (kind == PRODUCT) return from_product(multiplied(to_product(a), to_product(b)));
  if (kind != SQUARES && kind != POWERS) return partial_of(a.value + b.value, 1.0f);
  const bool keeps_a = (a.scale > b.scale) == (order > 0.0f);
  const float scale = keeps_a ? a.scale : b.scale;
  const float ratio = (keeps_a ? b.scale : a.scale) / scale;
  const float factor = kind == SQUARES ? ratio * ratio : pow(ratio, order);
  return partial_of(fma(keeps_a ? b.value : a.value, factor, keeps_a ? a.value : b.value), scale);
}

/// For POWERS and PRODUCT.
FUNCTION Partial partial_of_term(int kind, float order, float term) {
  if (kind == PRODUCT) return from_product(product_of(term));
  // A low power cannot overflow, and a ratio that underflowed would be missed.
  const float scale = fabs(order) <= 0.5f ? 1.0f : fmin(fmax(fabs(term), FLT_MIN), FLT_MAX);
  return partial_of(pow(fabs(term) / scale, order), scale);
}

/// For the other kinds, which keep up with the memory.
FUNCTION Partial partial_of_batch(int kind, Tensor x, Tile tile, Batch batch) {
  float terms[BATCH];
  load_batch(x, tile, batch, terms);
  float scale = FLT_MIN;
  UNROLL for (int k = 0; k < BATCH; ++k) scale = fmax(scale, fabs(terms[k]));
  scale = fmin(scale, 1e30f);  // Its inverse must be a normal number.
  const float inverse = 1.0f / scale;
  float sum = 0.0f;
  UNROLL for (int k = 0; k < BATCH; ++k) {
    const float term = k < batch.count ? terms[k] : 0.0f;
    const float ratio = term * inverse;
    sum += kind == SUM ? term : kind == ABS_SUM ? fabs(term) : kind == SQUARES ? ratio * ratio : (float)(term != 0.0f);
  }
  return partial_of(sum, scale);
}

FUNCTION float value_of(int kind, float order, bool root, Partial total) {
  if (kind == PRODUCT) return value_of_product(to_product(total));
  if (kind == SQUARES) return total.scale * (root ? sqrt(total.value) : total.value * total.scale);
  if (kind != POWERS) return total.value;
  return (root ? total.scale : total.value) * pow(root ? total.value : total.scale, root ? 1.0f / order : order);
}

/// Reduces `x`, or merges `earlier` partials, into `partials` if they are given and else into `y`. A sum gets the term
/// `added` · `added_scale`^order, and a result is divided by `divisor` and then kept from `least` to `most`.
FUNCTION void reduce_floats(Sizes results, Sizes terms, int kind, Tensor x, Tensor earlier, Tensor partials, Tensor y,
                            float order, bool root, float added, float added_scale, float divisor, float least,
                            float most, SHARED float* shared) {
  const Tile tile = tile_of(results, terms);
  Partial total = no_terms(kind, order);
  FOR_EACH_BATCH(number, tile) {
    const Batch batch = batch_at(tile, number);
    Partial part = no_terms(kind, order);
    if (given(earlier) || kind == POWERS || kind == PRODUCT) {
      for (int k = 0; k < batch.count; ++k) {
        Partial term;
        if (given(earlier)) {
          term = RECORD(Partial, earlier, term_offset(earlier, tile, batch, k));
        } else {
          term = partial_of_term(kind, order, load(x, term_offset(x, tile, batch, k)));
        }
        part = merged(kind, order, part, term);
      }
    } else {
      part = partial_of_batch(kind, x, tile, batch);
    }
    total = merged(kind, order, total, part);
  }
  MERGE_LANES(Partial, total, other, merged(kind, order, total, other), tile, shared);

  if (leads(tile) && given(partials)) {
    RECORD(Partial, partials, result_offset(partials, tile) + tile.piece) = total;
  } else if (leads(tile)) {
    if (added != 0.0f) total = merged(kind, order, total, partial_of(added, added_scale));
    const float value = value_of(kind, order, root, total) / divisor;
    store_result(y, tile, value < least ? least : value > most ? most : value);
  }
}
