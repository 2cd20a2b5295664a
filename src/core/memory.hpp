// An engine's memory. Freed blocks are kept by size class, so that a steady loop never reaches the allocator, and never
// pays for the page faults of fresh memory.
#pragma once

#include <array>
#include <cstddef>
#include <ranvier/engine.hpp>
#include <utility>
#include <vector>

#include "base/math.hpp"
#include "base/mutex.hpp"

namespace ranvier::detail {

class MemoryPool;

/// Memory that starts on a cache line and goes back to its pool, which must outlive it.
class Block {
 public:
  Block() = default;
  Block(Block&& other) noexcept { *this = std::move(other); }
  Block& operator=(Block&& other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(data_, other.data_);
    std::swap(size_class_, other.size_class_);
    std::swap(bypasses_cache_, other.bypasses_cache_);
    return *this;
  }
  ~Block();

  std::byte* data() const { return data_; }
  /// At least what was asked for.
  Index capacity() const;
  /// For memory whose size will not be asked for again: when it is freed, it goes straight back to the allocator.
  void bypass_cache() { bypasses_cache_ = true; }
  /// Frees it now, in that way.
  void discard() {
    bypass_cache();
    *this = Block();
  }

 private:
  friend class MemoryPool;
  MemoryPool* pool_ = nullptr;
  std::byte* data_ = nullptr;
  std::size_t size_class_ = 0;
  bool bypasses_cache_ = false;
};

class MemoryPool {
 public:
  MemoryPool(Allocator allocator, std::size_t limit) : allocator_(std::move(allocator)), limit_(limit) {}
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;
  ~MemoryPool() { release_cached(); }

  /// Throws `out_of_memory` rather than pass the limit. No bytes give a block with null data.
  Block allocate(Index bytes);
  MemoryUsage usage() const;
  void release_cached();

 private:
  friend class Block;
  /// Eight classes per doubling waste at most an eighth of a block.
  static constexpr std::size_t classes_per_doubling = 8;
  static std::size_t class_of(std::size_t bytes);
  static std::size_t bytes_of_class(std::size_t size_class);

  void give_back(std::byte* data, std::size_t size_class, bool bypass_cache) noexcept;
  void* obtain(std::size_t bytes);
  void shrink_cache_to(std::size_t bytes);

  Allocator allocator_;
  std::size_t limit_;
  mutable BriefMutex mutex_;
  MemoryUsage usage_;
  std::array<std::vector<std::byte*>, 64 * classes_per_doubling> cached_;
};

}  // namespace ranvier::detail
