// Judging a call by its op's reference in double precision.
//
// Integers must be exact. Floating results must have a relative L2 error of at most 1e-5, and each element must be
// within a few roundings of the size of the terms that it is computed from, so that one wrong border pixel fails.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "check/answers.hpp"
#include "check/instance.hpp"

namespace ranvier::check {

struct Verdict {
  /// What is wrong; empty if nothing is.
  std::string failure{};
  std::string kernel{};
  /// The largest relative L2 error of the results.
  double relative_error = 0;
  /// The largest error of an element, as a share of what it is allowed.
  double worst_share = 0;
  /// A hash of the results' bits, to compare with that of a run with the same strides.
  std::uint64_t digest = 0;

  bool passed() const { return failure.empty(); }
};

/// The right answer to a case, which also serves any case that differs in constants or in strides other than 0.
class Expectation {
 public:
  explicit Expectation(const Case& problem);

  const Data& data() const { return data_; }
  /// Compares the outputs of one run on `data()`, and the op's own inputs after it.
  Verdict judge(TensorList operands, TensorList outputs, std::string_view kernel) const;
  /// Runs the case and judges it, and checks that it wrote nowhere else and repeats its bits. An Error is a failure.
  Verdict check(const Case& problem, const Engine& engine, Placement placement) const;

 private:
  Data data_;
  Answers answers_;
};

/// Checks the case against guard pages at each end and unaligned, which must all give the same bits.
Verdict check_case(const Case& problem, const Engine& engine);

}  // namespace ranvier::check
