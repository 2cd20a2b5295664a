#include <ostream>
#include <ranvier/dims.hpp>

#include "base/format.hpp"
#include "base/math.hpp"
#include "base/open_size.hpp"

namespace ranvier {

void Dims::throw_too_long() {
  detail::fail(ErrorCode::invalid_argument, "a shape or a list of axes can have at most {} entries", max_rank);
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (const std::int64_t value : dims) {
    if (text.size() > 1) text += ',';
    text += detail::is_token(value) ? "?" : std::to_string(value);
  }
  return text + ']';
}

std::ostream& operator<<(std::ostream& out, const Dims& dims) { return out << to_string(dims); }

namespace detail {

Index checked_multiply(Index a, Index b) {
  Index product = 0;
  require(!__builtin_mul_overflow(a, b, &product), "a size of {} times {} does not fit in 64 bits", a, b);
  return product;
}

Index checked_add(Index a, Index b) {
  Index sum = 0;
  require(!__builtin_add_overflow(a, b, &sum), "a size of {} plus {} does not fit in 64 bits", a, b);
  return sum;
}

}  // namespace detail
}  // namespace ranvier
