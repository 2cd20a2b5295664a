#include <ranvier/size.hpp>

#include "graph/tracer.hpp"

namespace ranvier {
namespace {

using detail::SizeOp;

Size apply(SizeOp op, Size a, Size b) {
  if (a.known() && b.known()) return Size(detail::compute_size(op, a, b));
  return Size(detail::current_tracer().ir().sizes.apply(op, a, b));
}

}  // namespace

std::optional<std::int64_t> Size::known() const noexcept {
  return detail::is_token(value_) ? std::nullopt : std::optional(value_);
}

Size operator+(Size a, Size b) { return apply(SizeOp::sum, a, b); }
Size operator-(Size a, Size b) { return apply(SizeOp::difference, a, b); }
Size operator*(Size a, Size b) { return apply(SizeOp::product, a, b); }
Size operator/(Size a, Size b) { return apply(SizeOp::quotient, a, b); }
Size minimum(Size a, Size b) { return apply(SizeOp::minimum, a, b); }
Size maximum(Size a, Size b) { return apply(SizeOp::maximum, a, b); }

}  // namespace ranvier
