// Copying a tensor from one engine to another.
#include <cstring>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "core/accelerator.hpp"
#include "core/device.hpp"
#include "core/recorder.hpp"
#include "core/storage.hpp"
#include "core/tape.hpp"

namespace ranvier {

using namespace detail;

namespace {

/// The tensor if its elements fill a range of memory upwards from the first, and otherwise such a copy on its engine.
Tensor without_gaps(const Tensor& tensor) {
  const TensorSpec dense = spec_like(tensor.spec());
  for (int axis = 0; axis < dense.rank(); ++axis) {
    if (dense.shape[axis] == 1 || dense.strides[axis] == tensor.strides()[axis]) continue;
    const StreamScope scope(Engine() == tensor.engine() ? Stream::current() : Stream::default_for(tensor.engine()));
    return call(Op("copy"), {tensor}, {Tensor::from_spec(dense, tensor.engine())})[0];
  }
  return tensor;
}

}  // namespace

bool detail::is_on_host(const Tensor& tensor) { return !device_of(state_of(tensor).storage->engine()).accelerator(); }

Tensor detail::on_host(const Tensor& tensor) {
  return is_on_host(tensor) ? tensor : tensor.detach().to(default_engine());
}

Tensor Tensor::to(const Engine& target) const {
  require(defined(), "to: the tensor is absent");
  require(!is_traced(*this), "to: {} is being traced, and a graph runs on one engine", spec());
  if (engine() == target) return *this;
  if (is_on_tape(*this)) {
    require(!current_recorder(), "to: {} requires a gradient, but a graph runs on one engine", spec());
    Tensor moved = detach().to(target);
    remember_transfer(moved, *this);
    return moved;
  }
  const RecorderScope unrecorded(nullptr);
  Accelerator* const from = device_of(engine()).accelerator();
  Accelerator* const into = device_of(target).accelerator();
  if (from && into) return to(default_engine()).to(target);

  Tensor result = from_spec(spec_like(spec()), target);
  const Index bytes = result.impl_->storage->bytes();
  if (bytes == 0) return result;
  const Tensor source = without_gaps(*this);
  if (from) {
    from->download(raw_data(result), raw_data(source), bytes);
    source.impl_->storage->require_written();
  } else if (into) {
    into->upload(current_queue(target), raw_data(result), source.data<const void>(), bytes);
  } else {
    std::memcpy(raw_data(result), source.data<const void>(), static_cast<std::size_t>(bytes));
  }
  return result;
}

}  // namespace ranvier
