#include "check/mirror.hpp"

#include <unistd.h>

#include <algorithm>

#include "core/accelerator.hpp"
#include "core/device.hpp"
#include "core/storage.hpp"

namespace ranvier::check {

using namespace detail;

Tensor Mirror::twin_of(const Tensor& tensor) {
  if (!tensor.defined() || !device_of(engine_).accelerator()) return tensor;
  if (tensor.element_count() == 0) return Tensor::from_spec(tensor.spec(), engine_);
  const TensorState& state = state_of(tensor);
  const Index unit = placement_ == Placement::engine ? 1 : sysconf(_SC_PAGESIZE);
  const Index before = static_cast<Index>(reinterpret_cast<std::uintptr_t>(state.storage->begin())) % unit;
  std::byte* const host = state.storage->begin() - before;

  auto region = std::ranges::find(regions_, host, &Region::host);
  if (region == regions_.end()) {
    const TensorSpec bytes{DType::u8, round_up(before + state.storage->bytes(), unit)};
    region = regions_.insert(region, {host, Tensor::from_spec(bytes, engine_)});
    upload(*region);
  }
  const TensorState& twin = state_of(region->bytes);
  return Access::make<Tensor>(
      std::make_shared<TensorState>(twin.storage, twin.data + (state.data - host), state.spec, false));
}

void Mirror::upload(const Region& region) const {
  device_of(engine_).accelerator()->upload(current_queue(engine_), raw_data(region.bytes), region.host,
                                           region.bytes.element_count());
}

void Mirror::upload() const {
  for (const Region& region : regions_) upload(region);
}

void Mirror::download() const {
  for (const Region& region : regions_) {
    device_of(engine_).accelerator()->download(region.host, raw_data(region.bytes), region.bytes.element_count());
  }
}

}  // namespace ranvier::check
