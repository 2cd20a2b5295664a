#pragma once

#include <ranvier/export.h>

#include <concepts>
#include <cstdint>
#include <optional>

namespace ranvier {

/// Arithmetic on the sizes of traced tensors.
///
/// Inside `Graph::trace`, an open size reads as a negative number that stands for it. That number may be passed to a
/// view, to `Tensor::full` or in an op's options as it is. To compute with it, wrap it first:
/// `x.reshape({Size(x.size(0)) * x.size(1), -1})`. On known sizes this is ordinary arithmetic, so one function serves
/// with and without tracing. Division rounds down, as Python's does.
class RANVIER_API Size {
 public:
  explicit constexpr Size(std::int64_t value = 0) noexcept : value_(value) {}
  /// The number, or what stands for it.
  constexpr operator std::int64_t() const noexcept { return value_; }
  /// The number, unless it is open.
  std::optional<std::int64_t> known() const noexcept;

  friend RANVIER_API Size operator+(Size a, Size b);
  friend RANVIER_API Size operator-(Size a, Size b);
  friend RANVIER_API Size operator*(Size a, Size b);
  friend RANVIER_API Size operator/(Size a, Size b);
  friend Size operator%(Size a, Size b) { return a - a / b * b; }
  friend RANVIER_API Size minimum(Size a, Size b);
  friend RANVIER_API Size maximum(Size a, Size b);

  friend Size operator+(Size a, std::integral auto b) { return a + Size(b); }
  friend Size operator-(Size a, std::integral auto b) { return a - Size(b); }
  friend Size operator*(Size a, std::integral auto b) { return a * Size(b); }
  friend Size operator/(Size a, std::integral auto b) { return a / Size(b); }
  friend Size operator%(Size a, std::integral auto b) { return a % Size(b); }
  friend Size operator+(std::integral auto a, Size b) { return Size(a) + b; }
  friend Size operator-(std::integral auto a, Size b) { return Size(a) - b; }
  friend Size operator*(std::integral auto a, Size b) { return Size(a) * b; }
  friend Size operator/(std::integral auto a, Size b) { return Size(a) / b; }
  friend Size operator%(std::integral auto a, Size b) { return Size(a) % b; }
  friend Size operator-(Size a) { return 0 - a; }

 private:
  std::int64_t value_;
};

RANVIER_API Size minimum(Size a, Size b);
RANVIER_API Size maximum(Size a, Size b);

}  // namespace ranvier
