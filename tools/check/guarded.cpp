#include "check/guarded.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "check/runs.hpp"

namespace ranvier::check {

using namespace detail;

namespace {

Index page_bytes() {
  static const Index bytes = sysconf(_SC_PAGESIZE);
  return bytes;
}

/// Whole pages, between two that cannot be touched.
std::shared_ptr<std::byte> map_guarded(Index bytes) {
  const auto total = static_cast<std::size_t>(bytes + 2 * page_bytes());
  void* mapping = mmap(nullptr, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail(ErrorCode::out_of_memory, "cannot map {} bytes", total);
  std::shared_ptr<std::byte> pages(static_cast<std::byte*>(mapping) + page_bytes(),
                                   [mapping, total](std::byte*) { munmap(mapping, total); });
  if (bytes > 0 && mprotect(pages.get(), static_cast<std::size_t>(bytes), PROT_READ | PROT_WRITE) != 0) {
    fail(ErrorCode::out_of_memory, "cannot make {} bytes writable", bytes);
  }
  return pages;
}

Index address_of(const void* pointer) { return static_cast<Index>(reinterpret_cast<std::uintptr_t>(pointer)); }

/// Eight bytes, of which any aligned element is poison. The NaNs are signalling, so that arithmetic on a gap changes
/// it, and their payload depends on the address, so that copying one tensor's gap to another's usually does too.
std::uint64_t poison_bits(DType dtype, const void* first) {
  const auto payload = static_cast<std::uint64_t>(1 + address_of(first) / page_bytes() % 7);
  std::uint64_t word = 0xFF80 | payload;
  if (dtype == DType::f16) word = 0xFC00 | payload;
  if (dtype == DType::f64) word = 0xFFF0 | payload;
  if (bytes_of(dtype) == 1) word = 0x0101 * (0xA0 | payload);
  return word * 0x0001'0001'0001'0001;
}

void fill_elements(std::byte* first, const TensorSpec& spec, std::uint64_t bits) {
  for_each_run(spec, [&](Index offset, Index bytes) {
    in_words(bytes, [&](Index at, auto word) { std::memcpy(first + offset + at, &bits, sizeof word); });
  });
}

Tensor poisoned_engine_tensor(const TensorSpec& spec, const Engine& engine) {
  const Range offsets = offset_range(spec);
  const Tensor memory = Tensor::empty(offsets.size(), spec.dtype, Layout::contiguous, engine);
  auto* first = static_cast<std::byte*>(memory.data());
  const Index bytes = offsets.size() * bytes_of(spec.dtype);
  const std::uint64_t bits = poison_bits(spec.dtype, first);
  Index filled = 0;
  for (; filled + 8 <= bytes; filled += 8) std::memcpy(first + filled, &bits, 8);
  if (filled < bytes) std::memcpy(first + filled, &bits, static_cast<std::size_t>(bytes - filled));
  return memory.as_strided(spec.shape, spec.strides, -offsets.begin);
}

}  // namespace

Tensor poisoned_tensor(const TensorSpec& spec, Placement placement, const Engine& engine) {
  if (!spec.defined()) return {};
  if (spec.strides.size() != spec.rank()) return poisoned_tensor(checked_spec(spec), placement, engine);
  if (placement == Placement::engine) return poisoned_engine_tensor(spec, engine);
  const Index width = bytes_of(spec.dtype);
  const Range offsets = offset_range(spec);
  const Index used = offsets.size() * width;
  const Index shift = placement == Placement::unaligned ? width : 0;
  const Index bytes = round_up(shift + used, page_bytes());
  const std::shared_ptr<std::byte> pages = map_guarded(bytes);
  std::byte* first =
      pages.get() + (placement == Placement::before_guard ? bytes - used : shift) - offsets.begin * width;

  const std::uint64_t bits = poison_bits(spec.dtype, first);
  for (Index i = 0; i < bytes; i += 8) std::memcpy(pages.get() + i, &bits, 8);
  return Tensor::borrow(first, spec, {.owner = pages, .engine = engine});
}

void poison(const Tensor& tensor) {
  auto* first = static_cast<std::byte*>(tensor.data());
  fill_elements(first, tensor.spec(), poison_bits(tensor.dtype(), first));
}

bool surroundings_untouched(const Tensor& tensor, Placement placement) {
  if (!tensor.defined() || tensor.element_count() == 0 || placement == Placement::engine) return true;
  const auto* first = static_cast<const std::byte*>(tensor.data<const void>());
  const Index width = bytes_of(tensor.dtype());
  const Range offsets = offset_range(tensor.spec());
  const Index before = (address_of(first) + offsets.begin * width) % page_bytes() - offsets.begin * width;
  const Index bytes = round_up(before + offsets.end * width, page_bytes());

  // In a copy of the pages whose elements have been poisoned again, nothing else should be left.
  const std::uint64_t bits = poison_bits(tensor.dtype(), first);
  std::vector<std::uint64_t> copy(static_cast<std::size_t>(bytes / 8));
  std::memcpy(copy.data(), first - before, static_cast<std::size_t>(bytes));
  fill_elements(reinterpret_cast<std::byte*>(copy.data()) + before, tensor.spec(), bits);
  return copy == std::vector<std::uint64_t>(copy.size(), bits);
}

}  // namespace ranvier::check
