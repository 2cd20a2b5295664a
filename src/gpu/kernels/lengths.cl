// The lengths of sequences, for attention and recurrent layers.
#include "stand_in.cl"

/// `lengths` is from `checked_lengths`.
FUNCTION long length_of(Tensor lengths, long sample, long most) {
  return given(lengths) ? min(load_integer(lengths, sample), most) : most;
}

/// A length that is refused becomes 0.
FUNCTION void check_lengths(Tensor lengths, Tensor checked, long samples, long most, Fault fault) {
  FOR_EACH(sample, samples) {
    const long found = load_integer(lengths, sample * lengths.stride.at[0]);
    const bool valid = found >= 0 && found <= most;
    if (!valid) report(fault, sample, found, most);
    store_integer(checked, sample, valid ? found : 0);
  }
}
