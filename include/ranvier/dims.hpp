#pragma once

#include <ranvier/export.h>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <span>
#include <string>

namespace ranvier {

/// The most dimensions that a tensor can have.
inline constexpr int max_rank = 8;

/// A size that is not known yet. Shape rules accept it and pass it on; a tensor with data never has it.
inline constexpr std::int64_t open_dim = -1;

/// Up to `max_rank` integers, held inline: a shape, strides, axes, or an option with a value per spatial axis.
/// A single integer converts to a list of one, so that `.stride = 2` reads well.
class RANVIER_API Dims {
 public:
  using value_type = std::int64_t;

  constexpr Dims() noexcept = default;
  template <std::integral Integer>
  constexpr Dims(Integer value) noexcept : values_{static_cast<std::int64_t>(value)}, size_(1) {}
  Dims(std::initializer_list<std::int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const std::int64_t> values) {
    for (const std::int64_t value : values) push_back(value);
  }
  static Dims filled(int count, std::int64_t value) {
    Dims dims;
    for (int i = 0; i < count; ++i) dims.push_back(value);
    return dims;
  }

  constexpr int size() const noexcept { return size_; }
  constexpr bool empty() const noexcept { return size_ == 0; }
  constexpr std::int64_t& operator[](int i) noexcept { return values_[static_cast<std::size_t>(i)]; }
  constexpr std::int64_t operator[](int i) const noexcept { return values_[static_cast<std::size_t>(i)]; }
  constexpr std::int64_t back() const noexcept { return (*this)[size_ - 1]; }
  constexpr std::int64_t* begin() noexcept { return values_.data(); }
  constexpr std::int64_t* end() noexcept { return values_.data() + size_; }
  constexpr const std::int64_t* begin() const noexcept { return values_.data(); }
  constexpr const std::int64_t* end() const noexcept { return values_.data() + size_; }

  /// Throws if the list is full.
  void push_back(std::int64_t value) {
    if (size_ == max_rank) throw_too_long();
    (*this)[size_++] = value;
  }

  friend constexpr bool operator==(const Dims& a, const Dims& b) noexcept {
    if (a.size_ != b.size_) return false;
    for (int i = 0; i < a.size_; ++i) {
      if (a[i] != b[i]) return false;
    }
    return true;
  }

 private:
  [[noreturn]] static void throw_too_long();

  std::array<std::int64_t, max_rank> values_{};
  int size_ = 0;
};

/// Such as "[1,3,224,224]".
RANVIER_API std::string to_string(const Dims& dims);
RANVIER_API std::ostream& operator<<(std::ostream& out, const Dims& dims);

}  // namespace ranvier
