#include "core/memory.hpp"

#include <algorithm>
#include <bit>
#include <new>

#include "base/format.hpp"

namespace ranvier::detail {
namespace {

/// The cache may hold as much as was ever in use at once, or this if it is more. So changing shapes cannot grow it.
constexpr std::size_t least_cache_bytes = 16 << 20;

}  // namespace

Block::~Block() {
  if (data_) pool_->give_back(data_, size_class_, bypasses_cache_);
}

Index Block::capacity() const { return data_ ? static_cast<Index>(MemoryPool::bytes_of_class(size_class_)) : 0; }

// A class is a small floating-point number of cache lines, rounded up.
std::size_t MemoryPool::class_of(std::size_t bytes) {
  const std::size_t last_line = (bytes - 1) / cache_line_bytes;
  const auto shift = static_cast<std::size_t>(std::bit_width(last_line / (2 * classes_per_doubling)));
  return shift * classes_per_doubling + (last_line >> shift);
}

std::size_t MemoryPool::bytes_of_class(std::size_t size_class) {
  const std::size_t shift = std::max<std::size_t>(size_class / classes_per_doubling, 1) - 1;
  return ((size_class - shift * classes_per_doubling + 1) << shift) * cache_line_bytes;
}

// The allocator is never called with the lock held, because it may come back: to ask for the usage, or to free tensors
// as a garbage collector does when memory runs short.
Block MemoryPool::allocate(Index bytes) {
  Block block;
  if (bytes == 0) return block;
  if (bytes < 0) fail(ErrorCode::out_of_memory, "the bytes to allocate do not fit in 64 bits");
  block.pool_ = this;
  block.size_class_ = class_of(static_cast<std::size_t>(bytes));
  const std::size_t size = bytes_of_class(block.size_class_);

  std::unique_lock lock(mutex_);
  if (limit_ != 0 && size > limit_ - usage_.in_use) {
    fail(ErrorCode::out_of_memory, "{} more bytes would pass the engine's memory limit of {}, with {} in use", size,
         limit_, usage_.in_use);
  }
  usage_.in_use += size;  // Before the memory exists, so that two threads cannot both take the last of the limit.
  if (std::vector<std::byte*>& spare = cached_[block.size_class_]; !spare.empty()) {
    block.data_ = spare.back();
    spare.pop_back();
    usage_.cached -= size;
  } else {
    std::size_t most_cached = std::max(usage_.peak, least_cache_bytes);
    if (limit_ != 0) most_cached = std::min(most_cached, limit_ - usage_.in_use);
    lock.unlock();
    try {
      shrink_cache_to(most_cached);
      block.data_ = static_cast<std::byte*>(obtain(size));
    } catch (...) {
      lock.lock();
      usage_.in_use -= size;
      throw;
    }
    lock.lock();
  }
  usage_.peak = std::max(usage_.peak, usage_.in_use);
  return block;
}

void* MemoryPool::obtain(std::size_t bytes) {
  const auto attempt = [&]() -> void* {
    try {
      return allocator_.allocate(bytes, cache_line_bytes);
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
  };
  void* memory = attempt();
  if (!memory && usage().cached > 0) {
    shrink_cache_to(0);
    memory = attempt();
  }
  if (!memory) {
    fail(ErrorCode::out_of_memory, "could not allocate {} bytes, with {} in use", bytes, usage().in_use - bytes);
  }
  if (reinterpret_cast<std::uintptr_t>(memory) % cache_line_bytes != 0) {
    allocator_.deallocate(memory, bytes);
    fail(ErrorCode::invalid_argument, "the engine's allocator returned memory that is not aligned to {} bytes",
         cache_line_bytes);
  }
  return memory;
}

void MemoryPool::give_back(std::byte* data, std::size_t size_class, bool bypass_cache) noexcept {
  const std::size_t size = bytes_of_class(size_class);
  std::unique_lock lock(mutex_);
  usage_.in_use -= size;
  try {
    if (!bypass_cache) {
      cached_[size_class].push_back(data);
      usage_.cached += size;
    }
  } catch (const std::bad_alloc&) {
    bypass_cache = true;
  }
  lock.unlock();
  if (bypass_cache) allocator_.deallocate(data, size);
}

void MemoryPool::shrink_cache_to(std::size_t bytes) {
  std::unique_lock lock(mutex_);
  for (std::size_t size_class = cached_.size(); usage_.cached > bytes && size_class-- > 0;) {
    for (std::vector<std::byte*>& spare = cached_[size_class]; !spare.empty() && usage_.cached > bytes;) {
      std::byte* data = spare.back();
      spare.pop_back();
      usage_.cached -= bytes_of_class(size_class);
      lock.unlock();
      allocator_.deallocate(data, bytes_of_class(size_class));
      lock.lock();
    }
  }
}

MemoryUsage MemoryPool::usage() const {
  const std::lock_guard lock(mutex_);
  return usage_;
}

void MemoryPool::release_cached() { shrink_cache_to(0); }

}  // namespace ranvier::detail
