// A function of tensors, run directly and as a program.
#pragma once

#include <gtest/gtest.h>

#include <ranvier/ranvier.hpp>
#include <string>
#include <vector>

#include "core/support.hpp"

namespace ranvier::test {

constexpr std::int64_t open = open_dim;

using Tensors = std::vector<Tensor>;
using Function = std::function<Tensors(TensorList)>;

/// Values from -1 to 1, different at each call.
Tensor random(const Dims& shape);
Tensor number(double value);

testing::AssertionResult near(const Tensor& found, const Tensor& expected, double relative_error = 1e-5);

/// The ops of one run, without their options, such as "conv+add+relu max_pool".
std::string steps_of(const Program& program, TensorList inputs);

/// Checks on each set of inputs that the program gives what the function gives, with all passes, with none, and
/// without each in turn, on a strict engine. Returns its steps on the first set.
std::string check(const std::vector<Port>& ports, const Function& function, const std::vector<Tensors>& input_sets,
                  double relative_error = 1e-5);
/// For a function of one f32 tensor.
std::string check(const Dims& port, const std::function<Tensor(const Tensor&)>& function,
                  const std::vector<Dims>& shapes, double relative_error = 1e-5);

}  // namespace ranvier::test
