// softmax, log_softmax and their gradients: one pass for a row's total, and one that applies it.
#include "axis_tiles.cl"

enum { SOFTMAX, LOG_SOFTMAX, SOFTMAX_BACKWARD, LOG_SOFTMAX_BACKWARD };

/// It stands for sum · exp(most). In a gradient, `most` is 0.
typedef struct {
  float most;
  float sum;
} Total;

FUNCTION Total total_of(float most, float sum) {
  const Total total = {most, sum};
  return total;
}

FUNCTION Total merged(Total a, Total b) {
  const float factor = a.most == b.most ? 1.0f : exp(-fabs(a.most - b.most));
  return a.most > b.most ? total_of(a.most, fma(b.sum, factor, a.sum)) : total_of(b.most, fma(a.sum, factor, b.sum));
}

FUNCTION Total total_of_batch(int kind, Tensor x, Tensor forward, Tile tile, Batch batch) {
  float values[BATCH];
  load_batch(x, tile, batch, values);
  Total total = total_of(0.0f, 0.0f);
  if (kind == SOFTMAX || kind == LOG_SOFTMAX) {
    total.most = -INFINITY;
    UNROLL for (int k = 0; k < BATCH; ++k) total.most = fmax(total.most, values[k]);
    // A batch that is all masked adds 0, and not NaN.
    const float origin = total.most == -INFINITY ? 0.0f : total.most;
    UNROLL for (int k = 0; k < BATCH; ++k) values[k] = exp(values[k] - origin);
  } else if (kind == SOFTMAX_BACKWARD) {
    float outputs[BATCH];
    load_batch(forward, tile, batch, outputs);
    UNROLL for (int k = 0; k < BATCH; ++k) values[k] *= outputs[k];
  }
  UNROLL for (int k = 0; k < BATCH; ++k) total.sum += k < batch.count ? values[k] : 0.0f;
  return total;
}

/// In a gradient `x` is that of the output, and `forward` is the output. A launch that only measures writes partial
/// `totals`, and one that only applies reads whole ones.
FUNCTION void softmax(Sizes results, Sizes terms, int kind, int stages, Tensor x, Tensor forward, Tensor y,
                      Tensor totals, SHARED float* shared) {
  const Tile tile = tile_of(results, terms);
  Total total = total_of(-INFINITY, 0.0f);
  if (stages & MEASURES) {
    FOR_EACH_BATCH(number, tile) total = merged(total, total_of_batch(kind, x, forward, tile, batch_at(tile, number)));
  }
  MERGE_LANES(Total, total, other, merged(total, other), tile, shared);
  if (stages == MEASURES && leads(tile)) RECORD(Total, totals, result_offset(totals, tile) + tile.piece) = total;
  if (stages == APPLIES) total = RECORD(Total, totals, result_offset(totals, tile));

  if (stages & APPLIES) {
    const float inverse = 1.0f / total.sum;
    const float logarithm = log(total.sum);
    FOR_EACH_BATCH(number, tile) {
      const Batch batch = batch_at(tile, number);
      float values[BATCH];
      float outputs[BATCH];
      load_batch(x, tile, batch, values);
      load_batch_if(kind >= SOFTMAX_BACKWARD, forward, tile, batch, 0.0f, outputs);
      UNROLL for (int k = 0; k < BATCH; ++k) {
        const float below = values[k] - total.most;
        if (kind == LOG_SOFTMAX) {
          values[k] = below - logarithm;
        } else if (kind == SOFTMAX_BACKWARD) {
          values[k] = outputs[k] * (values[k] - total.sum);
        } else {
          const float power = exp(kind == SOFTMAX ? below : outputs[k]);
          values[k] = kind == SOFTMAX ? power * inverse : fma(-power, total.sum, values[k]);
        }
      }
      store_batch(y, tile, batch, values);
    }
  }
}

FUNCTION void merge_totals(Sizes results, Sizes terms, Tensor partials, Tensor totals, SHARED float* shared) {
  const Tile tile = tile_of(results, terms);
  Total total = total_of(-INFINITY, 0.0f);
  FOR_EACH_BATCH(number, tile) {
    const Batch batch = batch_at(tile, number);
    Total part = total_of(-INFINITY, 0.0f);
    for (int k = 0; k < batch.count; ++k) {
      part = merged(part, RECORD(Total, partials, term_offset(partials, tile, batch, k)));
    }
    total = merged(total, part);
  }
  MERGE_LANES(Total, total, other, merged(total, other), tile, shared);
  if (leads(tile)) RECORD(Total, totals, result_offset(totals, tile)) = total;
}
