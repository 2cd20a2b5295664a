#include "core/constants.hpp"

#include "base/shape.hpp"
#include "core/device.hpp"
#include "core/nowhere.hpp"
#include "core/storage.hpp"

namespace ranvier::detail {
namespace {

/// Less than a page frees nothing.
constexpr Index least_released_bytes = 4096;

Index bytes_spanned(const TensorSpec& spec) { return offset_range(spec).size() * bytes_of(spec.dtype); }

/// A tensor with a spec and no elements.
Tensor hollow(const TensorSpec& spec, const Engine& engine) {
  auto storage = std::make_shared<Storage>(engine, nullptr, 0, nullptr);
  storage->set_unwritten(true);
  return Access::make<Tensor>(std::make_shared<TensorState>(std::move(storage), nullptr, spec, true));
}

}  // namespace

const std::byte* Constants::Packed::get(Index bytes, FunctionRef<void(std::byte*)> pack) {
  if (!ready_.load(std::memory_order_acquire)) {
    const std::lock_guard lock(mutex_);
    if (!ready_.load(std::memory_order_relaxed)) {
      // A packing that a fork cut short may have freed the source already, which is then rebuilt from this block.
      if (!block_.data()) {
        Block block = memory_.allocate(bytes);
        if (bypasses_cache_) block.bypass_cache();
        const NoForkScope whole;
        block_ = std::move(block);
        bytes_ = bytes;
      }
      pack(or_nowhere(block_.data()));
      ready_.store(true, std::memory_order_release);
    }
  }
  return or_nowhere(block_.data());
}

Constants::Constants(Engine engine, std::vector<Tensor> tensors)
    : engine_(std::move(engine)), tensors_(std::move(tensors)), sources_(tensors_.size()) {
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    sources_[i].tensor = tensors_[i];
    sources_[i].data = raw_data(tensors_[i]);
  }
}

void Constants::release_sources_once_packed() {
  releases_ = true;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (!has(i) || bytes_spanned(tensors_[i].spec()) < least_released_bytes) continue;
    state_of(tensors_[i]).storage->bypass_cache();
    sources_[i].kept = false;
    tensors_[i] = hollow(tensors_[i].spec(), engine_);
  }
}

std::size_t Constants::bytes() const {
  Index total = 0;
  for (const Source& source : sources_) {
    const std::lock_guard lock(source.mutex);
    if (source.tensor.defined()) total += bytes_spanned(source.tensor.spec());
  }
  const std::lock_guard lock(mutex_);
  for (const Packed& form : packed_) total += form.ready_.load(std::memory_order_acquire) ? form.bytes_ : 0;
  return static_cast<std::size_t>(total);
}

Constants::Packed& Constants::packed(std::string_view format, const Dims& parameters) {
  const std::lock_guard lock(mutex_);
  for (Packed& form : packed_) {
    if (form.format_ == format && form.parameters_ == parameters) return form;
  }
  Packed& form = packed_.emplace_back(device_of(engine_).memory(), format, parameters);
  form.bypasses_cache_ = releases_;
  return form;
}

Tensor Constants::present_or_rebuilt(std::size_t input) const {
  if (sources_[input].tensor.defined()) return sources_[input].tensor;
  Tensor tensor = Tensor::from_spec(tensors_[input].spec(), engine_);
  state_of(tensor).storage->bypass_cache();
  sources_[input].rebuild(raw_data(tensor));
  return tensor;
}

const void* Constants::keep(std::size_t input) {
  Source& source = sources_[input];
  const std::lock_guard lock(source.mutex);
  if (!source.kept) {
    const Tensor tensor = present_or_rebuilt(input);
    const NoForkScope whole;
    source.tensor = tensor;
    source.data.store(raw_data(source.tensor), std::memory_order_release);
    source.kept = true;
  }
  return raw_data(source.tensor);
}

Tensor Constants::source(std::size_t input) {
  const std::lock_guard lock(sources_[input].mutex);
  return present_or_rebuilt(input);
}

void Constants::release(std::size_t input, Rebuild rebuild) {
  Source& source = sources_[input];
  Tensor freed;  // After the lock has gone.
  const std::lock_guard lock(source.mutex);
  if (source.kept || source.rebuild) return;
  const NoForkScope whole;
  source.rebuild = std::move(rebuild);
  source.data.store(nullptr, std::memory_order_release);
  std::swap(freed, source.tensor);
}

}  // namespace ranvier::detail
