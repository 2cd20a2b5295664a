// Connectionist temporal classification of one sample.
//
// The usual recursion works in logarithms, at three exponentials and a logarithm for each state, and in f32 it loses
// digits as they grow. Here a probability is a double with an exponent of its own, which is another double. Sums and
// products are then a few plain operations, nothing underflows, and the length of a sequence costs no accuracy.
//
// The gradient needs no second recursion of that kind. The forward pass records what share of each sum came from which
// term, and the backward pass deals the whole probability back along those shares.
#pragma once

#include "base/math.hpp"
#include "cpu/kernels/transpose.hpp"

namespace ranvier::detail::cpu {

struct CtcSample {
  /// A row for each frame, and a column for each class.
  AnyMatrix input;
  Index frames;
  const Index* labels;
  Index length;
  Index blank;
  /// `ctc_work_rows` rows, each of `ctc_row_size(length)`, starting on a cache line.
  double* work;
  /// Two such rows for each frame and one more; or null, if no gradient will be asked for.
  double* shares;
  /// For a narrow gradient: a float for each class, in which a frame's terms are summed.
  float* class_sums;
};

constexpr Index ctc_work_rows = 6;
/// A place for each label and one more, and then a spare cache line for the neighbours of those at the ends.
constexpr Index ctc_row_size(Index length) {
  constexpr Index line = cache_line_bytes / sizeof(double);
  return round_up(length + 1, line) + line;
}

struct CtcKernels {
  double (*loss)(const CtcSample& sample);
  /// After `loss`, if that was finite: puts `factor` times the probability of each class at each frame in `gradient`,
  /// which has been cleared.
  void (*add_occupancy)(const CtcSample& sample, double factor, const AnyMatrix& gradient);
};

const CtcKernels& ctc_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
