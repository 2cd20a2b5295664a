// A call to check or to time, described completely: the op, every tensor's layout, and the seed of its data.
//
// Its text form is one shell word, made of parts that `/` separates:
//
//   conv,stride=2,padding=1x0         the op, with the options that are not at their defaults
//   f32:1x3x8x8,strides=192x1x24x3    an input; `f32:` has rank 0, and `none` is absent
//   f32:4x3x3x3,range=0:2,const       one with values from 0 to 2 instead of -1 to 1, which is a constant
//   f32:8x8,output                    one that is the first output itself
//   then:scale,bias=1                 an op of the epilogue; if it has an operand, that is the next part
//   out:0,strides=64x1x16x4           the strides of an output, where they are not the library's choice
//   accumulate
//   seed:7
#pragma once

#include <cstdint>
#include <ranvier/primitive.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "core/record.hpp"

namespace ranvier::check {

/// An input, with values uniform between `low` and `high`; integers include both ends. By default it is absent.
struct Operand {
  /// Empty strides mean contiguous.
  TensorSpec spec{};
  double low = -1;
  double high = 1;
  /// Its values ascend, in contiguous order.
  bool sorted = false;
  /// It is given to the Primitive when that is made. The first input cannot be.
  bool constant = false;
  /// It is the first output, which therefore has its strides: the op runs in place, or an epilogue reads the output.
  bool is_output = false;
};

struct EpilogueOp {
  Op op;
  /// Absent unless the op takes a second tensor.
  Operand operand{};
};

struct Case {
  Op op;
  std::vector<Operand> inputs{};
  std::vector<EpilogueOp> epilogue{};
  bool accumulate = false;
  /// Per output; those that are empty or left off the end are the library's choice.
  std::vector<Dims> output_strides{};
  std::uint64_t seed = 0;
};

/// A record's sample, with contiguous inputs.
Case case_of(const detail::Sample& sample);

std::string to_string(const Case& problem);
/// Throws an Error that names the part at fault.
Case parse_case(std::string_view text);

/// The inputs and the operands of the epilogue that are marked `is_output`.
std::vector<const Operand*> operands_that_are_output(const Case& problem);
/// The op's own inputs, with their strides filled in and the optional ones that were left off the end.
std::vector<TensorSpec> input_specs(const Case& problem);
/// Throws if the op rejects the inputs.
std::vector<TensorSpec> output_specs(const Case& problem);

}  // namespace ranvier::check
