// A merge sort of lines of keys. Each key is first joined to its position, as key * 2^shift + position, so no two are
// equal and the sort is stable. A line is a row of sorted runs of one length, which LONG_MAX fills up.

/// Makes the first runs with a bitonic network. A group's `tile` holds one or more pieces of 2^width_bits keys,
/// and the first `kept` of each become a run.
FUNCTION void sort_tiles(Tensor keys, long length, int shift, Tensor runs, long run_count, long runs_in_line,
                         int width_bits, int kept, int tile_size, SHARED long* tile) {
  const int width = 1 << width_bits;
  const long first_run = group_id() * (tile_size >> width_bits);
  for (int i = thread_id(); i < tile_size; i += THREADS) {
    const long run = first_run + (i >> width_bits);
    long line = run;
    const long position = take_digit(&line, runs_in_line) * width + (i & (width - 1));
    const bool inside = run < run_count && position < length;
    tile[i] = inside ? load_integer(keys, line * length + position) * (1L << shift) + position : LONG_MAX;
  }
  sync_group();

  // To merge two halves, each key meets its mirror image, and then others at ever shorter distances.
  int half_size = 1;
  int distance = 1;
  for (int stage = width_bits * (width_bits + 1) / 2; stage > 0; --stage) {
    for (int pair = thread_id(); pair < tile_size / 2; pair += THREADS) {
      const int low = 2 * pair - (pair & (distance - 1));
      const int high = low ^ (distance == half_size ? 2 * distance - 1 : distance);
      const long a = tile[low];
      const long b = tile[high];
      tile[low] = min(a, b);
      tile[high] = max(a, b);
    }
    half_size = distance == 1 ? 2 * half_size : half_size;
    distance = distance == 1 ? half_size : distance / 2;
    sync_group();
  }

  for (int i = thread_id(); i < tile_size; i += THREADS) {
    const long run = first_run + (i >> width_bits);
    const int place = i & (width - 1);
    if (run < run_count && place < kept) store_integer(runs, run * kept + place, tile[i]);
  }
}

FUNCTION long key_in_run(Tensor runs, long start, long length, long i) {
  return i < length ? load_integer(runs, start + i) : LONG_MAX;
}

/// Merges the runs of each line in pairs, and keeps the first `kept` of each pair. A thread writes one of the `pieces`
/// of a new run, having searched for how many keys of each old one come before it.
FUNCTION void merge_runs(Tensor runs, long runs_in_line, long length, Tensor merged, long kept, long piece_length,
                         long pieces, long count) {
  FOR_EACH(item, count) {
    long new_run = item;
    const long begin = take_digit(&new_run, pieces) * piece_length;
    long line = new_run;
    const long left_run = 2 * take_digit(&line, (runs_in_line + 1) >> 1);
    const long left = (line * runs_in_line + left_run) * length;
    const long right = left + length;
    const long right_length = left_run + 1 < runs_in_line ? length : 0;

    long from_left = max(begin - length, 0L);
    for (long most = min(begin, length); from_left < most;) {
      const long middle = (from_left + most) >> 1;
      if (load_integer(runs, left + middle) <= key_in_run(runs, right, right_length, begin - 1 - middle)) {
        from_left = middle + 1;
      } else {
        most = middle;
      }
    }
    for (long i = begin; i < min(begin + piece_length, kept); ++i) {
      const long a = key_in_run(runs, left, length, from_left);
      const long b = key_in_run(runs, right, right_length, i - from_left);
      store_integer(merged, new_run * kept + i, min(a, b));
      from_left += a <= b;
    }
  }
}

/// Replaces each key of one sorted line with the place at which its equals start.
FUNCTION void number_by_first(Tensor sorted, int shift, Tensor numbered, long count) {
  FOR_EACH(item, count) {
    const long joined = load_integer(sorted, item);
    long first = 0;
    for (long most = item; first < most;) {
      const long middle = (first + most) >> 1;
      if (load_integer(sorted, middle) >> shift < joined >> shift) {
        first = middle + 1;
      } else {
        most = middle;
      }
    }
    store_integer(numbered, item, (first << shift) + (joined & ((1L << shift) - 1)));
  }
}
