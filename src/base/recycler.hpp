#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <utility>

namespace ranvier::detail {

/// An allocator of single objects that keeps a few freed ones per thread, so that wrapping a pointer in a Tensor, or
/// taking a view, does not go to the heap on every call.
template <class T>
class Recycler {
 public:
  using value_type = T;

  Recycler() = default;
  template <class Other>
  Recycler(const Recycler<Other>& /*other*/) noexcept {}
  friend bool operator==(Recycler, Recycler) noexcept { return true; }

  T* allocate(std::size_t count) {
    Shelf& mine = shelf();
    return count == 1 && mine.count > 0 ? mine.items[--mine.count] : std::allocator<T>().allocate(count);
  }

  void deallocate(T* item, std::size_t count) noexcept {
    static thread_local const Sweeper sweeper;
    Shelf& mine = shelf();
    if (count != 1 || mine.closed || mine.count == capacity) return std::allocator<T>().deallocate(item, count);
    mine.items[mine.count++] = item;
  }

 private:
  static constexpr int capacity = 64;

  /// Has no destructor, so that tensors which outlive the thread's other variables can still find it, closed.
  struct Shelf {
    T* items[capacity];
    int count;
    bool closed;
  };
  static Shelf& shelf() noexcept {
    static thread_local Shelf mine{};
    return mine;
  }
  struct Sweeper {
    ~Sweeper() {
      Shelf& mine = shelf();
      mine.closed = true;
      while (mine.count > 0) std::allocator<T>().deallocate(mine.items[--mine.count], 1);
    }
  };
};

template <class T, class... Parts>
std::shared_ptr<T> make_recycled(Parts&&... parts) {
  return std::allocate_shared<T>(Recycler<T>(), std::forward<Parts>(parts)...);
}

}  // namespace ranvier::detail
