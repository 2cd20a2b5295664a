/// Keys of 32 bits that ascend as the values do, or as they descend. NaN is above all, and the two zeros are equal.
FUNCTION void keys_of_values(Tensor input, Tensor keys, Sizes shape, long count, bool descending) {
  FOR_EACH(item, count) {
    const Sizes place = index_of(item, shape);
    const uint bits = as_uint(load(input, offset_at(input, place)));
    const long size = bits & 0x7fffffffu;
    const long key = size > 0x7f800000 ? 0x7fffffff : bits >> 31 != 0 ? -size : size;
    store_integer(keys, offset_at(keys, place), descending ? -key : key);
  }
}

/// `input` stays at the start of the sorted axis, along which its stride is `step`.
FUNCTION void take_sorted(Tensor sorted, int shift, Tensor input, long step, Tensor values, Tensor indices, Sizes shape,
                          long count) {
  FOR_EACH(item, count) {
    const Sizes place = index_of(item, shape);
    const long position = load_integer(sorted, offset_at(sorted, place)) & ((1L << shift) - 1);
    store_integer(indices, offset_at(indices, place), position);
    store_integer(values, offset_at(values, place), load_integer(input, offset_at(input, place) + position * step));
  }
}
