#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <type_traits>

#include "base/recycler.hpp"

namespace ranvier::detail {

/// A vector of plain values for the lists that each call makes. Beyond `Inline` of them it moves to a recycled chunk,
/// so that a warm call with a long list, such as an optimiser's, still stays off the heap.
template <class T, std::size_t Inline>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<T> && std::is_trivially_destructible_v<T>);

 public:
  SmallVector() noexcept {}  // NOLINT(modernize-use-equals-default): `= default` lets `{}` zero the inline bytes.
  explicit SmallVector(std::span<const T> values) { append(values); }
  SmallVector(const SmallVector& other) { append(other); }
  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      clear();
      append(other);
    }
    return *this;
  }
  ~SmallVector() { release(); }

  std::size_t size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }
  T* data() noexcept { return data_; }
  const T* data() const noexcept { return data_; }
  T* begin() noexcept { return data_; }
  T* end() noexcept { return data_ + size_; }
  const T* begin() const noexcept { return data_; }
  const T* end() const noexcept { return data_ + size_; }
  T& operator[](std::size_t i) noexcept { return data_[i]; }
  const T& operator[](std::size_t i) const noexcept { return data_[i]; }
  T& back() noexcept { return data_[size_ - 1]; }

  void clear() noexcept { size_ = 0; }
  void pop_back() noexcept { --size_; }
  /// `value` must not be an element of this vector.
  void push_back(const T& value) {
    if (size_ == capacity_) grow();
    ::new (static_cast<void*>(data_ + size_++)) T(value);
  }
  void append(std::span<const T> values) {
    for (const T& value : values) push_back(value);
  }

 private:
  static constexpr std::size_t chunk_capacity = 32 * Inline;
  struct Chunk {
    alignas(T) std::byte bytes[sizeof(T[chunk_capacity])];
  };

  void grow() {
    const std::size_t capacity = std::max(chunk_capacity, 2 * capacity_);
    auto* larger = reinterpret_cast<T*>(Recycler<Chunk>().allocate(capacity / chunk_capacity));
    std::uninitialized_copy_n(data_, size_, larger);
    release();
    data_ = larger;
    capacity_ = capacity;
  }
  void release() noexcept {
    if (capacity_ != Inline) Recycler<Chunk>().deallocate(reinterpret_cast<Chunk*>(data_), capacity_ / chunk_capacity);
  }

  alignas(T) std::byte inline_[sizeof(T[Inline])];
  T* data_ = reinterpret_cast<T*>(inline_);
  std::size_t size_ = 0;
  std::size_t capacity_ = Inline;
};

}  // namespace ranvier::detail
