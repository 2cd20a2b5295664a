#include "gpu/runtime/context.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "gpu/runtime/device_queue.hpp"

namespace ranvier::detail::gpu {
namespace {

/// OpenCL's buffers have no addresses, so each is given a range where no host has memory. A stray access then faults.
std::uintptr_t invent_addresses(Index bytes) {
  constexpr Index gap = 4096;
  static std::atomic<std::uintptr_t> next{std::uintptr_t{1} << 54};
  return next.fetch_add(static_cast<std::uintptr_t>(round_up(bytes, gap) + gap));
}

std::byte* as_pointer(std::uintptr_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

Context::Context(std::unique_ptr<Driver> driver, const GpuOptions& options, KernelCache::Log log)
    : driver_(std::move(driver)), log_(std::move(log)), kernels_(*driver_, options.cache_folder, log_) {}

std::unique_lock<std::mutex> Context::lock() {
  require(alive(), "the {} engine was made before this process forked, and its driver does not survive that",
          driver_->facts().kind);
  return std::unique_lock(mutex_);
}

Context::Allocations::iterator Context::add(Handle buffer, Index bytes) {
  const std::uintptr_t address =
      driver_->facts().has_addresses ? reinterpret_cast<std::uintptr_t>(buffer.get()) : invent_addresses(bytes);
  address_of_buffer_[buffer.get()] = address;
  return allocations_.emplace(address, Allocation{std::move(buffer), bytes}).first;
}

Context::Allocations::iterator Context::holding(const void* address) {
  const auto place = reinterpret_cast<std::uintptr_t>(address);
  auto found = allocations_.upper_bound(place);
  if (found != allocations_.begin() &&
      static_cast<Index>(place - std::prev(found)->first) < std::prev(found)->second.bytes) {
    return --found;
  }
  if (!driver_->facts().has_addresses) fail(ErrorCode::internal, "a tensor lies in none of the engine's buffers");
  return allocations_.end();
}

Handle Context::unreference(Allocations::iterator allocation) {
  if (--allocation->second.references > 0) return nullptr;
  Handle buffer = std::move(allocation->second.buffer);
  address_of_buffer_.erase(buffer.get());
  allocations_.erase(allocation);
  return buffer;
}

void* Context::allocate(Index bytes) {
  const auto held = lock();
  Handle buffer = driver_->allocate(bytes);
  return buffer ? as_pointer(add(std::move(buffer), bytes)->first) : nullptr;
}

void Context::release(void* address) noexcept {
  if (!alive()) return;
  Handle buffer;  // Freeing may wait for the device, so it comes after the lock has gone.
  const std::lock_guard held(mutex_);
  buffer = unreference(allocations_.find(reinterpret_cast<std::uintptr_t>(address)));
}

std::byte* Context::borrow(const NativeMemory& memory, Range bytes) {
  const auto held = lock();
  Driver::Foreign foreign = driver_->adopt_buffer(memory.handle);
  const Range reach{checked_add(memory.byte_offset, bytes.begin), checked_add(memory.byte_offset, bytes.end)};
  require(foreign.bytes < 0 || (reach.begin >= 0 && reach.end <= foreign.bytes),
          "borrow: the tensor reaches from byte {} to {}, but the buffer has {}", reach.begin, reach.end,
          foreign.bytes);
  if (driver_->facts().has_addresses) return static_cast<std::byte*>(memory.handle) + memory.byte_offset;
  // A buffer has one address however often it is borrowed, so that overlaps show.
  const auto known = address_of_buffer_.find(memory.handle);
  if (known == address_of_buffer_.end()) {
    return as_pointer(add(std::move(foreign.buffer), foreign.bytes)->first) + memory.byte_offset;
  }
  ++allocations_.at(known->second).references;
  return as_pointer(known->second) + memory.byte_offset;
}

void Context::give_back(void* handle, std::shared_ptr<const void> owner) noexcept try {
  if (!alive()) return;
  Handle buffer;
  const std::lock_guard held(mutex_);
  if (!driver_->facts().has_addresses) buffer = unreference(allocations_.find(address_of_buffer_.at(handle)));
  if (!owner) return;
  Retired retired;
  for (const DeviceQueue* queue : queues_) retired.events.push_back(driver_->record(queue->native_handle()));
  retired.owner = std::move(owner);
  retired_.push_back(std::move(retired));
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a device that fails this runs nothing more.
}

void Context::take_back(const void* address, void* callers) noexcept {
  if (!alive() || !driver_->facts().has_addresses) return;
  const std::lock_guard held(mutex_);
  const auto found = holding(address);
  if (found == allocations_.end()) return;
  std::optional<void*>& visitor = found->second.visitor;
  visitor = visitor.value_or(callers) == callers ? callers : nullptr;
}

void Context::drop_finished_owners() {
  std::vector<Retired> finished;  // An owner's end may call anything, so it comes after the lock has gone.
  const auto held = lock();
  const auto pending = std::ranges::find_if_not(retired_, [&](const Retired& retired) {
    return std::ranges::all_of(retired.events, [&](const Handle& event) { return driver_->is_done(event.get()); });
  });
  finished.assign(std::make_move_iterator(retired_.begin()), std::make_move_iterator(pending));
  retired_.erase(retired_.begin(), pending);
}

NativeMemory Context::native_memory(const void* address) {
  if (driver_->facts().has_addresses) return {const_cast<void*>(address)};
  const auto held = lock();
  const auto& [first, allocation] = *holding(address);
  return {allocation.buffer.get(), static_cast<const std::byte*>(address) - as_pointer(first)};
}

DeviceQueue* Context::queue_numbered(std::uint64_t number) const {
  const auto found = std::ranges::find(queues_, number, &DeviceQueue::number);
  return found == queues_.end() ? nullptr : *found;
}

DeviceQueue* Context::last_writer(const void* address) {
  const auto found = holding(address);
  return found == allocations_.end() ? nullptr : queue_numbered(found->second.writer);
}

Address Context::prepare(DeviceQueue& queue, const void* address, Use use) {
  const auto found = holding(address);
  if (found == allocations_.end()) return {const_cast<void*>(address)};
  Allocation& allocation = found->second;
  const auto follow = [&](std::uint64_t number) {
    if (DeviceQueue* other = number == queue.number() ? nullptr : queue_numbered(number)) queue.follow(*other);
  };
  if (std::ranges::count(allocation.readers, queue.number()) == 0) {
    follow(allocation.writer);
    std::erase_if(allocation.readers, [&](std::uint64_t number) { return !queue_numbered(number); });
    allocation.readers.push_back(queue.number());
  }
  if (use == Use::write) {
    std::ranges::for_each(allocation.readers, follow);
    if (allocation.visitor) driver_->follow_visitor(queue.native_handle(), *allocation.visitor);
    allocation.visitor.reset();
    allocation.writer = queue.number();
    allocation.readers.assign(1, queue.number());
  }
  return {allocation.buffer.get(), static_cast<const std::byte*>(address) - as_pointer(found->first)};
}

}  // namespace ranvier::detail::gpu
