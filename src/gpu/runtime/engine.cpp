// A GPU engine: a context, a default queue, and each op's planners.
#include "base/settings.hpp"
#include "gpu/runtime/device_queue.hpp"
#include "gpu/runtime/recipe_plan.hpp"

namespace ranvier::detail::gpu {
namespace {

class GpuDevice final : public Accelerator, public Device {
 public:
  GpuDevice(std::shared_ptr<Context> context, const EngineOptions& common, const GpuOptions& options)
      : Device(common, this),
        context_(std::move(context)),
        target_(context_->driver().facts(), options.tf32, options.libraries ? &context_->driver() : nullptr),
        default_queue_(make_queue(options.queue)) {}

  std::string_view kind() const noexcept override { return target_.facts.kind; }
  std::string_view isa() const noexcept override { return target_.facts.name; }
  int threads() const noexcept override { return target_.facts.compute_units; }

  const std::shared_ptr<Queue>& default_queue() const override { return default_queue_; }
  std::shared_ptr<Queue> make_queue(void* callers) override { return DeviceQueue::start(*this, context_, callers); }

  void upload(Queue& queue, void* to, const void* from, Index bytes) override {
    if (bytes == 0) return;
    auto held = context_->lock();
    const Address target = context_->prepare(static_cast<DeviceQueue&>(queue), to, Use::write);
    held.unlock();
    context_->driver().upload(queue.native_handle(), target, from, bytes);
  }

  void copy(Queue& queue, void* to, const void* from, Index bytes) override {
    const auto held = context_->lock();
    const Address source = context_->prepare(static_cast<DeviceQueue&>(queue), from, Use::read);
    const Address target = context_->prepare(static_cast<DeviceQueue&>(queue), to, Use::write);
    context_->driver().copy(queue.native_handle(), target, source, bytes);
  }

  void download(void* to, const void* from, Index bytes) override {
    auto held = context_->lock();
    DeviceQueue* writer = context_->last_writer(from);
    DeviceQueue& queue = writer ? *writer : static_cast<DeviceQueue&>(*default_queue_);
    const std::shared_ptr<Queue> kept = queue.shared_from_this();
    const Address source = context_->prepare(queue, from, Use::read);
    held.unlock();
    context_->driver().download(queue.native_handle(), to, source, bytes);
    context_->drop_finished_owners();
    held.lock();
    queue.check();
  }

  Borrowed borrow(const NativeMemory& memory, Range bytes, std::shared_ptr<const void> owner) override {
    context_->drop_finished_owners();
    std::byte* first = context_->borrow(memory, bytes);
    const auto give_back = [context = context_, owner = std::move(owner)](void* handle) mutable {
      context->give_back(handle, std::move(owner));
    };
    return {first, {memory.handle, give_back}};
  }

  NativeMemory native_memory(const void* address) override { return context_->native_memory(address); }

  void hand_over(Queue& queue, const void* address, void* callers) override {
    const auto held = context_->lock();
    auto& own = static_cast<DeviceQueue&>(queue);
    context_->prepare(own, address, Use::write);
    own.check();
    Driver& driver = context_->driver();
    if (callers) driver.hold_until(callers, driver.record(own.native_handle()).get());
  }

  void take_back(const void* address, void* callers) noexcept override { context_->take_back(address, callers); }

  int device_number() const override { return target_.facts.number; }

 private:
  std::unique_ptr<Plan> plan_kernel(const Problem& problem, DeclinedList* declined) const override {
    std::optional<Recipe> recipe = Recipe::make(problem, target_, declined);
    return recipe ? plan_of(*std::move(recipe), *context_) : nullptr;
  }

  std::shared_ptr<Context> context_;
  Target target_;
  std::shared_ptr<Queue> default_queue_;
};

}  // namespace

Engine make_engine(std::unique_ptr<Driver> driver, const GpuOptions& options) {
  EngineOptions common =
      resolve_options({.verbose = options.verbose, .memory_limit = options.memory_limit, .log = options.log});
  // A driver may promise memory that it has not got, and fail only when a kernel runs.
  const auto device_bytes = static_cast<std::size_t>(driver->facts().memory_bytes);
  if (common.memory_limit == 0 || common.memory_limit > device_bytes) common.memory_limit = device_bytes;
  auto context = std::make_shared<Context>(std::move(driver), options, common.log);
  common.allocator = {
      [context](std::size_t bytes, std::size_t /*alignment*/) { return context->allocate(static_cast<Index>(bytes)); },
      [context](void* memory, std::size_t /*bytes*/) { context->release(memory); }};
  return Access::make<Engine>(std::make_shared<GpuDevice>(std::move(context), common, options));
}

}  // namespace ranvier::detail::gpu
