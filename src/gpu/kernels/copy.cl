FUNCTION void copy_elements(Tensor from, Tensor to, Sizes shape, long count) {
  FOR_EACH(item, count) {
    const Sizes index = index_of(item, shape);
    store_integer(to, offset_at(to, index), load_integer(from, offset_at(from, index)));
  }
}
