// A call for each family of kernels, with one size left to choose, and inputs that are cheap to make at any size.
#pragma once

#include <ranvier/ranvier.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "check/case.hpp"

namespace ranvier::test {

using detail::Index;

struct Family {
  /// A case's text, with N for the size. An input with `range=0:0` is zeros, except at the end of that axis.
  std::string_view text;
  /// Of the inputs with four axes.
  Layout layout = Layout::contiguous;

  check::Case at(Index size) const;
  /// A size at which the largest input or output has a little over so many elements.
  Index size_for(Index elements) const;
};
std::ostream& operator<<(std::ostream& out, const Family& family);

/// Those in which either end of the results follows from that end of the inputs, along the axis of size N.
std::vector<Family> local_families();
std::vector<Family> other_families();

/// How much of the axis makes an end.
constexpr Index end_length = 64;

class InputMaker {
 public:
  /// For inputs of up to so many elements.
  explicit InputMaker(Index elements);
  /// Those of bf16, i8 and u8 are views of one block, and must not be written.
  std::vector<Tensor> inputs_for(const check::Case& problem, Index size) const;

 private:
  Tensor shared(const TensorSpec& spec, std::size_t number) const;

  Tensor block_;
};

/// Seeded values that repeat, with a period that no power of two is a multiple of.
Tensor periodic(const check::Operand& operand);

/// Zeros that take no memory until they are written.
Tensor untouched_zeros(const TensorSpec& spec);

}  // namespace ranvier::test
