#include "graph/sizes.hpp"

#include <algorithm>
#include <atomic>
#include <set>

#include "base/format.hpp"

namespace ranvier::detail {
namespace {

// Below `first_token`, a token has 8 bits for its table, 24 for its number, and 20 that are a hash of that number.
constexpr int check_bits = 20;
constexpr int number_bits = 24;
constexpr Index serials = 256;
/// Sizes are evaluated by recursion.
constexpr int deepest_expression = 2000;

bool commutes(SizeOp op) { return op != SizeOp::difference && op != SizeOp::quotient; }

}  // namespace

Index compute_size(SizeOp op, Index a, Index b) {
  switch (op) {
    case SizeOp::sum: return checked_add(a, b);
    case SizeOp::difference: return checked_add(a, checked_multiply(b, -1));
    case SizeOp::product: return checked_multiply(a, b);
    case SizeOp::quotient:
      require(b != 0, "a size of {} is divided by 0", a);
      if (b == -1) return checked_multiply(a, b);
      return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
    case SizeOp::minimum: return std::min(a, b);
    case SizeOp::maximum: return std::max(a, b);
    case SizeOp::broadcast:
    case SizeOp::length: break;
  }
  return a == 1 ? b : a;
}

SizeTable::SizeTable() {
  static std::atomic<Index> tables{0};
  serial_ = tables++ % serials;
}

Index SizeTable::token_of(std::size_t number) const {
  const auto check = static_cast<Index>((number + 1) * 0x9E37'79B9'7F4A'7C15 >> (64 - check_bits));
  return first_token - ((serial_ << number_bits | static_cast<Index>(number)) << check_bits | check);
}

std::size_t SizeTable::number_of(Index token) const {
  const auto number = static_cast<std::size_t>((first_token - token) >> check_bits) % (1U << number_bits);
  require(number < count() && token_of(number) == token,
          "a size comes from another trace, or from plain arithmetic on an open size, which needs ranvier::Size");
  return number;
}

Index SizeTable::intern(const SizeExpression& expression) {
  const auto key = std::tuple(expression.op, expression.a, expression.b);
  if (const auto found = tokens_.find(key); found != tokens_.end()) return found->second;
  const auto depth_of = [&](Index size) { return is_token(size) ? depths_[number_of(size)] : 0; };
  const int depth = 1 + std::max(depth_of(expression.a), depth_of(expression.b));
  require(depth <= deepest_expression && count() < 1U << number_bits,
          "the arithmetic on open sizes is more than {} steps deep, or too long", deepest_expression);
  depths_.push_back(depth);
  expressions_.push_back(expression);
  return tokens_[key] = token_of(count() - 1);
}

Index SizeTable::length_of(int value, int axis) { return intern({SizeOp::length, value, axis, true}); }

bool SizeTable::absorbs(Index broadcast, Index size) const {
  // A size that was cut to a length can be broadcast with its original only if they are equal, or it is 1.
  if (is_token(size)) {
    const SizeExpression& cut = (*this)[size];
    if (cut.op == SizeOp::minimum && cut.a == broadcast && !is_token(cut.b) && cut.b >= 1) return true;
  }
  // Along the newer operand alone, so that the search is linear.
  while (broadcast != size && is_token(broadcast) && (*this)[broadcast].op == SizeOp::broadcast) {
    const SizeExpression& parts = (*this)[broadcast];
    if (parts.a == size || parts.b == size) return true;
    broadcast = std::min(parts.a, parts.b);
  }
  return broadcast == size;
}

/// Where the op commutes, `a` is a token.
std::optional<Index> SizeTable::simplified(SizeOp op, Index a, Index b) {
  const std::optional<SizeExpression> left = is_token(a) ? std::optional((*this)[a]) : std::nullopt;
  const bool left_is_sum = left && left->op == SizeOp::sum;
  switch (op) {
    case SizeOp::sum:
      if (b == 0) return a;
      if (left_is_sum && !is_token(b) && !is_token(left->b)) return apply(op, left->a, checked_add(left->b, b));
      break;
    case SizeOp::difference:
      if (a == b) return 0;
      if (!is_token(b)) return apply(SizeOp::sum, a, checked_multiply(b, -1));
      if (left_is_sum && (left->a == b || left->b == b)) return left->a == b ? left->b : left->a;
      break;
    case SizeOp::product:
      if (b == 0 || b == 1) return b == 0 ? 0 : a;
      break;
    case SizeOp::quotient: require(b != 0, "an open size is divided by 0"); return exact_ratio(a, b);
    case SizeOp::minimum:
    case SizeOp::maximum:
      if (a == b) return a;
      if (!is_token(b) && b <= 0 && never_negative(a)) return op == SizeOp::minimum ? b : a;
      break;
    case SizeOp::broadcast:
      if (!is_token(b)) return b == 1 ? a : b;
      if (absorbs(a, b)) return a;
      if (absorbs(b, a)) return b;
      break;
    case SizeOp::length: break;
  }
  return std::nullopt;
}

Index SizeTable::apply(SizeOp op, Index a, Index b) {
  if (!is_token(a) && !is_token(b)) {
    const Index result = compute_size(op, a, b);
    require(!is_token(result), "a size of {} is too far below 0", result);
    return result;
  }
  if (commutes(op) && (!is_token(a) || (is_token(b) && b < a))) std::swap(a, b);
  const bool signs[] = {never_negative(a), never_negative(b)};
  if (const std::optional<Index> simple = simplified(op, a, b)) return *simple;
  return intern(
      {op, a, b, op == SizeOp::maximum ? signs[0] || signs[1] : op != SizeOp::difference && signs[0] && signs[1]});
}

Index SizeTable::product(const Dims& sizes) {
  Index result = 1;
  for (const Index size : sizes) result = apply(SizeOp::product, result, size);
  return result;
}

Index SizeTable::factorize(Index size, std::vector<Index>& factors) const {
  constexpr std::size_t most_factors = 64;
  if (!is_token(size)) return size;
  const SizeExpression& expression = (*this)[size];
  if (expression.op != SizeOp::product || factors.size() >= most_factors) {
    factors.push_back(size);
    return 1;
  }
  const Index left = factorize(expression.a, factors);
  return checked_multiply(left, factorize(expression.b, factors));
}

std::optional<Index> SizeTable::exact_ratio(const Dims& above, const Dims& below) {
  std::vector<Index> factors;
  std::vector<Index> divisors;
  Index number = 1;
  Index divisor = 1;
  for (const Index size : above) number = checked_multiply(number, factorize(size, factors));
  for (const Index size : below) divisor = checked_multiply(divisor, factorize(size, divisors));
  if (divisor <= 0 || number % divisor != 0) return std::nullopt;
  for (const Index size : divisors) {
    const auto found = std::ranges::find(factors, size);
    if (found == factors.end()) return std::nullopt;
    factors.erase(found);
  }
  Index result = 1;
  for (const Index size : factors) result = apply(SizeOp::product, result, size);
  return apply(SizeOp::product, result, number / divisor);
}

void SizeTable::for_each_length(Index size, FunctionRef<void(Index)> visit) const {
  std::set<Index> seen;
  for (std::vector<Index> waiting{size}; !waiting.empty();) {
    const Index next = waiting.back();
    waiting.pop_back();
    if (!is_token(next) || !seen.insert(next).second) continue;
    const SizeExpression& expression = (*this)[next];
    if (expression.op == SizeOp::length) {
      visit(next);
    } else {
      waiting.insert(waiting.end(), {expression.a, expression.b});
    }
  }
}

}  // namespace ranvier::detail
