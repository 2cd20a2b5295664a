#include "core/support.hpp"

#include <atomic>
#include <cstdlib>
#include <new>
#include <numeric>

#include "core/record.hpp"

namespace ranvier::test {
namespace {

std::atomic<std::size_t> allocations{0};
std::atomic<void (*)()> allocation_hook{nullptr};

void* counted_allocation(std::size_t bytes, std::size_t alignment) {
  ++allocations;
  if (const auto hook = allocation_hook.load()) hook();
  if (void* memory = std::aligned_alloc(alignment, (bytes / alignment + 1) * alignment)) return memory;
  throw std::bad_alloc();
}

}  // namespace

testing::AssertionResult throws(ErrorCode code, std::string_view text, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const bool matches = error.code() == code && std::string_view(error.what()).find(text) != std::string_view::npos;
    return testing::AssertionResult(matches) << "code " << static_cast<int>(error.code()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

Tensor counting(const Dims& shape, const Engine& engine) {
  Floats values(static_cast<std::size_t>(detail::element_count(shape)));
  std::iota(values.begin(), values.end(), 0.0F);
  return Tensor::from_values(values, shape, engine);
}

Tensor noise(const Dims& shape, const Engine& engine) {
  Floats values(static_cast<std::size_t>(detail::element_count(shape)));
  detail::Random random(values.size());
  for (float& value : values) value = static_cast<float>(random.real(-1, 1));
  return Tensor::from_values(values, shape, engine);
}

std::size_t allocations_so_far() { return allocations; }
void before_each_allocation(void (*hook)()) { allocation_hook = hook; }

}  // namespace ranvier::test

// A sanitizer brings its own of every form that is not replaced, and those would not match ours.
void* operator new(std::size_t bytes) { return ranvier::test::counted_allocation(bytes, alignof(std::max_align_t)); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return ranvier::test::counted_allocation(bytes, static_cast<std::size_t>(alignment));
}
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept try {
  return operator new(bytes);
} catch (const std::bad_alloc&) {
  return nullptr;
}
void* operator new[](std::size_t bytes) { return operator new(bytes); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
