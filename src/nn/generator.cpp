#include <deque>
#include <memory>
#include <ranvier/nn/module.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/random.hpp>

#include "base/lasting.hpp"
#include "base/mutex.hpp"
#include "core/accelerator.hpp"
#include "core/placement.hpp"
#include "core/recorder.hpp"

namespace ranvier::nn {

using namespace detail;

namespace {

const Tensor& host_generator() {
  return lasting_value([] {
    const RecorderScope untraced(nullptr);  // The first use may be inside a trace.
    return random_state(0, host_for(Engine()));
  });
}

/// A tensor would keep its engine for good. So each state is bare memory, which is never given back and ends with it.
class GpuGenerators {
 public:
  static GpuGenerators& all() {
    return *lasting_value([] { return std::make_unique<GpuGenerators>(); });
  }

  Tensor on(const Engine& engine) {
    const std::lock_guard lock(mutex_);
    for (const Entry& entry : entries_) {
      if (!entry.device.owner_before(Access::impl(engine)) && !Access::impl(engine).owner_before(entry.device))
        return tensor_in(entry.memory, engine);
    }
    Device& device = device_of(engine);
    Block memory = device.memory().allocate(bytes);
    device.accelerator()->upload(current_queue(engine), memory.data(), host_generator().data<const void>(), bytes);
    return tensor_in(entries_.emplace_back(Entry{Access::impl(engine), std::move(memory)}).memory, engine);
  }

  std::vector<Engine> engines() {
    std::vector<Engine> living;
    const std::lock_guard lock(mutex_);
    for (const Entry& entry : entries_) {
      if (auto device = entry.device.lock()) living.push_back(Access::make<Engine>(std::move(device)));
    }
    return living;
  }

 private:
  static constexpr Index bytes = 2 * sizeof(std::int64_t);

  struct Entry {
    std::weak_ptr<Device> device;
    Block memory;
  };

  static Tensor tensor_in(const Block& memory, const Engine& engine) {
    auto storage = std::make_shared<Storage>(engine, memory.data(), bytes, nullptr);
    return Access::make<Tensor>(
        std::make_shared<TensorState>(std::move(storage), memory.data(), TensorSpec{DType::i64, 2, 1}, false));
  }

  LongMutex mutex_;
  std::deque<Entry> entries_;
};

}  // namespace

Tensor generator() {
  const Stream* stream = scoped_stream();
  return stream && is_gpu(stream->engine()) ? GpuGenerators::all().on(stream->engine()) : host_generator();
}

void seed(std::int64_t value) {
  if (current_recorder()) return copy_into(generator(), random_state(value));
  std::vector<Engine> engines = GpuGenerators::all().engines();
  engines.push_back(host_for(Engine()));
  for (const Engine& engine : engines) {
    const EngineScope scope(engine);
    copy_into(generator(), random_state(value));
  }
}

}  // namespace ranvier::nn
