// The exact results of a case, and how far from them rounding can take a correct kernel.
#pragma once

#include <string>
#include <vector>

#include "check/data.hpp"

namespace ranvier::check {

struct Answer {
  /// The operand's name, for messages.
  std::string name;
  detail::Array exact;
  /// The error that each element may have.
  std::vector<double> allowed;
  /// What Winograd's method may have instead; empty unless the op is a convolution.
  std::vector<double> allowed_for_winograd;
  /// Whether the op's terms can cancel throughout the tensor, and not just here and there by chance.
  bool may_cancel = false;
};

struct Answers {
  Answers(const Case& problem, const Data& data);

  std::vector<Answer> outputs;
  /// Per input; `exact` is absent unless the op changes it.
  std::vector<Answer> inputs;
};

/// The largest relative error of storing an f32 in this type; 0 if it is at least as wide.
double storage_rounding(DType dtype);

}  // namespace ranvier::check
