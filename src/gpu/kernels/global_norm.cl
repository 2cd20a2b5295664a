// The second half of clip_by_global_norm.

/// Gradients whose norm is small enough are not touched.
FUNCTION void clip_gradient(Tensor gradient, Sizes shape, long count, Tensor norm, float max_norm) {
  const float factor = max_norm / (load(norm, 0) + 1e-6f);
  if (factor >= 1.0f) return;
  FOR_EACH(item, count) {
    const long offset = offset_at(gradient, index_of(item, shape));
    store(gradient, offset, load(gradient, offset) * factor);
  }
}
