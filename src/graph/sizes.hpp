// The open sizes of a graph. Each is the length of some value's axis, or is computed from others.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "base/function_ref.hpp"
#include "base/open_size.hpp"

namespace ranvier::detail {

/// `broadcast` is whichever operand is not 1. `quotient` rounds down.
enum class SizeOp { length, sum, difference, product, quotient, minimum, maximum, broadcast };

struct SizeExpression {
  SizeOp op;
  /// Numbers or tokens. For a `length`, the value and the axis.
  Index a;
  Index b;
  bool never_negative;
};

/// On numbers. Throws if the result does not fit, or on a division by 0.
Index compute_size(SizeOp op, Index a, Index b);

/// Equal expressions get one token, so two sizes with the same token are equal. Others may be, too.
class SizeTable {
 public:
  SizeTable();

  Index length_of(int value, int axis);
  /// A number, if the operands or a simple identity give one.
  Index apply(SizeOp op, Index a, Index b);
  Index product(const Dims& sizes);
  /// product(above) / product(below), if every factor below cancels.
  std::optional<Index> exact_ratio(const Dims& above, const Dims& below);

  std::size_t count() const { return expressions_.size(); }
  /// Throws if the token is not one of this table's.
  std::size_t number_of(Index token) const;
  const SizeExpression& operator[](Index token) const { return expressions_[number_of(token)]; }
  bool never_negative(Index size) const { return is_token(size) ? (*this)[size].never_negative : size >= 0; }
  /// Visits the token of each length that `size` is computed from, once.
  void for_each_length(Index size, FunctionRef<void(Index)> visit) const;

 private:
  Index token_of(std::size_t number) const;
  Index intern(const SizeExpression& expression);
  std::optional<Index> simplified(SizeOp op, Index a, Index b);
  /// Appends the open factors of `size`, and returns the product of the known ones.
  Index factorize(Index size, std::vector<Index>& factors) const;
  bool absorbs(Index broadcast, Index size) const;

  Index serial_;  // Tells this table's tokens from those of the traces around it.
  std::vector<SizeExpression> expressions_;
  std::vector<int> depths_;
  std::map<std::tuple<SizeOp, Index, Index>, Index> tokens_;
};

}  // namespace ranvier::detail
