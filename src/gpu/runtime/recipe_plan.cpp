#include "gpu/runtime/recipe_plan.hpp"

#include "gpu/runtime/device_queue.hpp"

namespace ranvier::detail::gpu {
namespace {

class RecipePlan final : public Plan {
 public:
  RecipePlan(Recipe recipe, Context& context)
      : recipe_(std::move(recipe)), context_(context), kernels_(recipe_.steps().size()) {}

  /// Every kernel is compiled before the first is queued, so that a failure writes nothing.
  void prepare() const override {
    std::call_once(compiled_, [&] {
      context_.lock().unlock();
      for (std::size_t i = 0; i < kernels_.size(); ++i) {
        if (const Step& step = recipe_.steps()[i]; !step.library_call)
          kernels_[i] = context_.kernels().find(step.entry);
      }
    });
  }

  void run(const Arguments& arguments) const override {
    prepare();
    auto& queue = static_cast<DeviceQueue&>(*arguments.queue);
    const auto held = context_.lock();
    // The same goes for the error of another queue that this one must follow.
    SmallVector<Address, 16> addresses;
    for (const Step& step : recipe_.steps()) {
      for (const Step::Buffer& buffer : step.buffers) addresses.push_back(address_of(buffer, arguments, queue));
    }
    std::span<const Address> rest = addresses;
    for (std::size_t i = 0; i < kernels_.size(); ++i) {
      const Step& step = recipe_.steps()[i];
      const std::span<const Address> own =
          std::exchange(rest, rest.subspan(step.buffers.size())).first(step.buffers.size());
      if (step.library_call) {
        step.library_call(queue.native_handle(), own);
      } else {
        launch(step, kernels_[i], own, queue);
      }
    }
  }

  std::string kernel() const override { return recipe_.name(); }
  Index scratch_bytes() const override { return recipe_.scratch_bytes(); }
  bool reads_before_writing(std::size_t /*input*/) const override {
    return recipe_.steps().size() == 1 && recipe_.is_chain();
  }

 private:
  Address address_of(const Step::Buffer& buffer, const Arguments& arguments, DeviceQueue& queue) const {
    const Place& place = buffer.place;
    if (place.base == Place::Base::nowhere) return {};
    const void* base = place.base == Place::Base::input    ? arguments.inputs[place.index]
                       : place.base == Place::Base::output ? arguments.outputs[place.index]
                                                           : arguments.scratch;
    return context_.prepare(queue, static_cast<const std::byte*>(base) + place.offset,
                            buffer.written ? Use::write : Use::read);
  }

  void launch(const Step& step, void* kernel, std::span<const Address> addresses, DeviceQueue& queue) const {
    SmallVector<void*, 16> buffers;
    SmallVector<Index, 128> numbers(step.numbers);
    for (std::size_t i = 0; i < addresses.size(); ++i) {
      buffers.push_back(addresses[i].buffer);
      numbers[step.buffers[i].offset_number] = addresses[i].offset;
    }
    for (const Step::FaultCode& code : step.faults)
      numbers[code.number] = queue.code_for({recipe_.op_name(), code.pattern});
    if (step.uses_status) buffers.push_back(queue.status());
    context_.driver().launch(queue.native_handle(), kernel, step.grid.groups, step.grid.threads, buffers, numbers);
  }

  Recipe recipe_;
  Context& context_;
  mutable std::once_flag compiled_;
  mutable std::vector<void*> kernels_;
};

}  // namespace

std::unique_ptr<Plan> plan_of(Recipe recipe, Context& context) {
  return std::make_unique<RecipePlan>(std::move(recipe), context);
}

}  // namespace ranvier::detail::gpu
