/// All the tensors have the output's shape. `input` stays at the start of the indexed axis, along which its stride is
/// `step`. `positions` numbers the indices, for the error.
FUNCTION void gather(Tensor input, Tensor indices, Tensor positions, Tensor output, Sizes shape, long count, long size,
                     long step, Fault fault) {
  FOR_EACH(item, count) {
    const Sizes place = index_of(item, shape);
    const long index = load_integer(indices, offset_at(indices, place));
    if (index >= 0 && index < size) {
      store_integer(output, offset_at(output, place), load_integer(input, offset_at(input, place) + index * step));
    } else {
      report(fault, offset_at(positions, place), index, size);
    }
  }
}
