// Connectionist temporal classification. A sample's states are its labels, with a blank before and after each.
//
// Logarithms in f32 lose digits as they grow, so a probability is instead a float with an exponent of its own. The
// gradient divides each frame's occupancies by their own sum, which cancels the rounding errors that they share.
#include "loss.cl"

/// digits * 2^exponent. The exponent of 0 is minus infinity.
typedef struct {
  float digits;
  float exponent;
} Chance;

FUNCTION Chance make_chance(float digits, float exponent) {
  const Chance chance = {digits, exponent};
  return chance;
}
FUNCTION Chance no_chance() { return make_chance(0.0f, -INFINITY); }

FUNCTION Chance load_chance(Tensor t, long i) { return make_chance(load(t, 2 * i), load(t, 2 * i + 1)); }
FUNCTION void store_chance(Tensor t, long i, Chance chance) {
  store(t, 2 * i, chance.digits);
  store(t, 2 * i + 1, chance.exponent);
}

/// As a multiple of 2^exponent.
FUNCTION float digits_at(Chance chance, float exponent) {
  const float power = chance.exponent - exponent;
  return power >= -126.0f ? chance.digits * as_float((uint)(fmin(power, 64.0f) + 127.0f) << 23) : 0.0f;
}

FUNCTION Chance sum_of_chances(Chance a, Chance b) {
  const float exponent = fmax(a.exponent, b.exponent);
  return make_chance(digits_at(a, exponent) + digits_at(b, exponent), exponent);
}

/// Its digits are from 1 to 2.
FUNCTION Chance product_of_chances(Chance a, Chance b) {
  const uint bits = as_uint(a.digits * b.digits);
  const float exponent = a.exponent + b.exponent + (float)((int)(bits >> 23) - 127);
  return bits == 0 ? no_chance() : make_chance(as_float((bits & 0x7fffffu) | 0x3f800000u), exponent);
}

FUNCTION Chance chance_of_logarithm(float logarithm) {
  const float exponent = rint(logarithm * 1.44269504f);
  // ln 2 is in two parts. Only a mask such as -1e30 leaves a large rest.
  const float rest = fma(exponent, 1.90465430e-9f, fma(exponent, -0.693147182f, logarithm));
  return isfinite(exponent) ? make_chance(exp(clamp(rest, -1.0f, 1.0f)), exponent) : no_chance();
}

/// One sample, seen from its start or from its end.
typedef struct {
  Tensor labels;
  long first_label;
  long blank;
  long frames;
  long states;
  bool backwards;
} Lattice;

FUNCTION Lattice make_lattice(Tensor frames, Tensor lengths, Tensor labels, long most_labels, long blank, long sample,
                              bool backwards) {
  const Lattice lattice = {labels,
                           sample * most_labels,
                           blank,
                           max(load_integer(frames, sample), 0L),
                           2 * max(load_integer(lengths, sample), 0L) + 1,
                           backwards};
  return lattice;
}

FUNCTION long class_of_state(Lattice lattice, long state) {
  if ((state & 1) == 0) return lattice.blank;
  return load_integer(lattice.labels,
                      lattice.first_label + ((lattice.backwards ? lattice.states - 1 - state : state) >> 1));
}

/// The chance of coming to a state from the row of `reached` that starts at `row`.
FUNCTION Chance arrival(Lattice lattice, Tensor reached, long row, long state) {
  Chance chance = load_chance(reached, row + state);
  if (state > 0) chance = sum_of_chances(chance, load_chance(reached, row + state - 1));
  if (state > 1 && class_of_state(lattice, state) != class_of_state(lattice, state - 2)) {
    chance = sum_of_chances(chance, load_chance(reached, row + state - 2));
  }
  return chance;
}

/// A bad label becomes the blank. If `links` is given, each label gets twice the place of the next that equals it, or
/// 0, plus 1 if there is an earlier one.
FUNCTION void check_transcripts(Tensor targets, Tensor lengths, Tensor labels, Tensor links, long count,
                                long most_labels, long classes, long blank, Fault fault) {
  FOR_EACH(item, count) {
    long sample = item;
    const long place = take_digit(&sample, most_labels);
    const long length = load_integer(lengths, sample);
    if (place >= length) continue;
    const long start = sample * targets.stride.at[0];
    const long label = load_integer(targets, start + place * targets.stride.at[1]);
    const bool valid = label >= 0 && label < classes && label != blank;
    if (!valid) report(fault, sample, place, label);
    store_integer(labels, item, valid ? label : blank);
    if (!given(links)) continue;
    long link = 0;
    for (long other = length - 1; other >= 0; --other) {
      if (other == place || load_integer(targets, start + other * targets.stride.at[1]) != label) continue;
      link = other > place ? 2 * other : link | 1;
    }
    store_integer(links, item, link);
  }
}

/// Group n walks sample n forwards, and group `batch + n`, if there is one, backwards. `reached` is [groups, rows,
/// states]: the chance of each state after each number of frames, of which two rows keep only the latest. The walk
/// forwards gives the chance of the whole sample, whose digits are NaN if an input is bad, and its loss.
FUNCTION void walk_lattices(Tensor input, Tensor frames, Tensor lengths, Tensor labels, long most_labels, long blank,
                            long batch, Tensor reached, long rows, Tensor wholes, Tensor losses, bool per_label,
                            bool zero_infinity, SHARED float* shared) {
  const bool backwards = group_id() >= batch;
  const long sample = backwards ? group_id() - batch : group_id();
  const Lattice lattice = make_lattice(frames, lengths, labels, most_labels, blank, sample, backwards);
  const long width = 2 * most_labels + 1;
  const long first_row = group_id() * rows * width;
  for (long state = thread_id(); state < lattice.states; state += THREADS) {
    store_chance(reached, first_row + state, state == 0 ? make_chance(1.0f, 0.0f) : no_chance());
  }
  sync_group();

  long row = first_row;
  float bad = 0.0f;
  for (long step = 0; step < lattice.frames; ++step) {
    const long frame = backwards ? lattice.frames - 1 - step : step;
    const long start = frame * input.stride.at[0] + sample * input.stride.at[1];
    const long next_row = row + width < first_row + rows * width ? row + width : first_row;
    for (long state = thread_id(); state < lattice.states; state += THREADS) {
      const float logarithm = load(input, start + class_of_state(lattice, state) * input.stride.at[2]);
      if (!(logarithm < INFINITY)) bad = 1.0f;
      store_chance(reached, next_row + state,
                   product_of_chances(arrival(lattice, reached, row, state), chance_of_logarithm(logarithm)));
    }
    row = next_row;
    sync_group();
  }

  bad = max_of_lanes(bad, THREADS, shared);
  if (thread_id() == 0 && !backwards) {
    Chance whole = arrival(lattice, reached, row, lattice.states - 1);
    if (bad != 0.0f) whole.digits = NAN;
    store_chance(wholes, sample, whole);
    const float loss = 0.0f - fma(whole.exponent, 0.693147182f, log(whole.digits));
    const float divisor = per_label ? (float)max(lattice.states >> 1, 1L) : 1.0f;
    if (given(losses))
      store(losses, sample * losses.stride.at[0], zero_infinity && isinf(loss) ? 0.0f : loss / divisor);
  }
}

/// The chance of the alignments that are in a state at a frame, as a multiple of 2^exponent. `before` is the row of the
/// walk forwards that includes the frame, and `after` that of the walk backwards that does not.
FUNCTION float occupancy(Lattice backwards, Tensor reached, long before, long after, long state, float exponent) {
  const Chance rest = arrival(backwards, reached, after, backwards.states - 1 - state);
  return digits_at(product_of_chances(load_chance(reached, before + state), rest), exponent);
}

/// A group takes one frame of one sample. The first of equal labels sums them all.
FUNCTION void ctc_gradient(Tensor grad_output, Tensor frames, Tensor lengths, Tensor labels, Tensor links,
                           long most_labels, long blank, long batch, Tensor reached, long rows, Tensor wholes,
                           Tensor grad_input, long classes, bool per_label, bool zero_infinity, float divisor,
                           SHARED float* shared) {
  long frame = group_id();
  const long sample = take_digit(&frame, batch);
  const Lattice lattice = make_lattice(frames, lengths, labels, most_labels, blank, sample, true);
  const Chance whole = load_chance(wholes, sample);
  const bool counts = frame < lattice.frames && !(zero_infinity && whole.digits == 0.0f);
  const long states = counts && whole.digits > 0.0f ? lattice.states : 0;
  const long width = 2 * most_labels + 1;
  const long before = (sample * rows + frame + 1) * width;
  const long after = ((batch + sample) * rows + lattice.frames - 1 - frame) * width;
  const long start = frame * grad_input.stride.at[0] + sample * grad_input.stride.at[1];
  const long step = grad_input.stride.at[2];

  for (long c = thread_id(); c < classes; c += THREADS) {
    store(grad_input, start + c * step, counts && states == 0 ? NAN : 0.0f);
  }
  // THREADS is even, so a thread meets only blanks or only labels.
  float own = 0.0f;
  for (long state = thread_id(); state < states; state += THREADS) {
    own += occupancy(lattice, reached, before, after, state, whole.exponent);
  }
  const float all = sum_of_lanes(own, THREADS, shared);
  const float blanks = sum_of_lanes((thread_id() & 1) == 0 ? own : 0.0f, THREADS, shared);

  const float gradient = given(grad_output) ? load(grad_output, sample * grad_output.stride.at[0]) : 1.0f;
  const float factor = -gradient / (all * divisor * (per_label ? (float)max(states >> 1, 1L) : 1.0f));
  if (thread_id() == 0 && states > 0) store(grad_input, start + blank * step, factor * blanks);
  for (long place = thread_id(); place < states >> 1; place += THREADS) {
    const long label = load_integer(labels, lattice.first_label + place);
    if ((load_integer(links, lattice.first_label + place) & 1) != 0 || label == blank) continue;
    Total total = no_total();
    long equal = place;
    do {
      add_to_total(&total, occupancy(lattice, reached, before, after, 2 * equal + 1, whole.exponent));
      equal = load_integer(links, lattice.first_label + equal) >> 1;
    } while (equal != 0);
    store(grad_input, start + label * step, factor * value_of_total(total));
  }
}
