// Making tensors, and reading them on the host.
#include <algorithm>
#include <cstring>
#include <ranvier/tensor.hpp>

#include "base/element.hpp"
#include "base/format.hpp"
#include "base/function_ref.hpp"
#include "base/open_size.hpp"
#include "base/recycler.hpp"
#include "base/shape.hpp"
#include "core/accelerator.hpp"
#include "core/device.hpp"
#include "core/nowhere.hpp"
#include "core/queue.hpp"
#include "core/recorder.hpp"
#include "core/storage.hpp"
#include "core/validate.hpp"

namespace ranvier {

using namespace detail;

namespace {

/// Whether a new tensor of this shape is made by each run of a graph, and not now.
bool is_made_by_graph(const Dims& shape) {
  const Recorder* recorder = current_recorder();
  return recorder && (recorder->records_writes() || has_token(shape));
}

/// A traced copy, broadcast to `shape`, of the real tensor that `make` returns.
Tensor traced_copy(FunctionRef<Tensor()> make, const Dims& shape, Layout layout) {
  const Tensor source = [&] {
    const RecorderScope at_once(nullptr);
    return make();
  }();
  const Op copy = Op("copy").set("layout", layout == Layout::contiguous ? "contiguous" : "channels_last");
  return needed_recorder().record(copy, {source.broadcast_to(shape)})[0];
}

}  // namespace

const TensorState& detail::state_of(const Tensor& tensor) {
  require(tensor.defined(), "the tensor is absent: it was default-constructed, or moved from");
  return *Access::impl(tensor);
}

Tensor detail::snapshot_of(const Tensor& tensor, const Engine& engine) {
  const StreamScope at_once(Stream::default_for(engine));
  const RecorderScope unrecorded(nullptr);
  Tensor distinct = tensor.detach();
  for (int axis = 0; axis < distinct.rank(); ++axis) {
    if (distinct.strides()[axis] == 0) distinct = distinct.slice(axis, 0, 1);
  }
  const Tensor copy = is_usable_on(engine, tensor) ? call(Op("copy"), {distinct})[0] : distinct.to(engine);
  return copy.broadcast_to(tensor.shape());
}

Tensor Tensor::from_spec(const TensorSpec& spec, const Engine& engine) {
  if (is_made_by_graph(spec.shape)) return zeros(spec.shape, spec.dtype, Layout::contiguous, engine);
  const TensorSpec checked = checked_spec(spec);
  const Range offsets = offset_range(checked);
  const Index width = bytes_of(spec.dtype);
  auto storage = make_recycled<Storage>(engine, offsets.size() * width);
  std::byte* first = storage->begin() - offsets.begin * width;
  return Tensor(make_recycled<TensorState>(std::move(storage), first, checked, false));
}

Tensor Tensor::empty(const Dims& shape, DType dtype, Layout layout, const Engine& engine) {
  if (is_made_by_graph(shape)) return zeros(shape, dtype, layout, engine);
  return from_spec(spec_in(layout, dtype, checked_spec({dtype, shape}).shape), engine);
}

Tensor Tensor::full(const Dims& shape, double value, DType dtype, Layout layout, const Engine& engine) {
  if (is_made_by_graph(shape))
    return traced_copy([&] { return full({}, value, dtype, layout, engine); }, shape, layout);
  if (shape.empty() && device_of(engine).accelerator())
    return full({}, value, dtype, layout, default_engine()).to(engine);
  Tensor tensor = empty(shape, dtype, layout, engine);
  const Index bytes = tensor.impl_->storage->bytes();
  if (bytes == 0) return tensor;
  if (!is_on_host(tensor)) {
    const StreamScope scope(Engine() == engine ? Stream::current() : Stream::default_for(engine));
    const RecorderScope unrecorded(nullptr);
    call(Op("copy"), {full({}, value, dtype, layout, engine).broadcast_to(shape)}, {tensor});
    return tensor;
  }
  std::byte* data = tensor.impl_->data;
  store_element(data, dtype, 0, value);
  constexpr Index largest_copy = 16 << 10;  // So that the source stays in L1.
  for (Index done = bytes_of(dtype); done < bytes;) {
    const Index step = std::min({done, bytes - done, largest_copy});
    std::memcpy(data + done, data, static_cast<std::size_t>(step));
    done += step;
  }
  return tensor;
}

Tensor Tensor::from_memory(const void* values, std::size_t count, const TensorSpec& spec, const Engine& engine) {
  if (is_made_by_graph(spec.shape)) {
    return traced_copy([&] { return from_memory(values, count, spec, engine); }, spec.shape, Layout::contiguous);
  }
  const Index expected = detail::element_count(checked_spec(spec).shape);
  require(static_cast<Index>(count) == expected, "from_values: shape {} has {} elements, but {} values were given",
          spec.shape, expected, count);
  Tensor tensor = from_spec(spec, engine);
  const Index bytes = tensor.impl_->storage->bytes();
  if (Accelerator* accelerator = device_of(engine).accelerator()) {
    accelerator->upload(current_queue(engine), tensor.impl_->data, values, bytes);
  } else if (count > 0) {
    std::memcpy(tensor.impl_->data, values, static_cast<std::size_t>(bytes));
  }
  return tensor;
}

Tensor Tensor::borrow(void* data, const TensorSpec& spec, BorrowOptions options) {
  const TensorSpec checked = checked_spec(spec);
  const Range offsets = offset_range(checked);
  const Index width = bytes_of(spec.dtype);
  require(data || offsets.empty(), "borrow: the pointer is null, but shape {} has elements", spec.shape);
  Engine engine = options.engine ? *std::move(options.engine) : Engine();
  if (!options.engine && device_of(engine).accelerator()) engine = default_engine();
  Accelerator* const accelerator = device_of(engine).accelerator();
  std::byte* first = data != nullptr ? static_cast<std::byte*>(data) + options.byte_offset : nullptr;
  if (!accelerator) {
    first = or_nowhere(first);
  } else if (!offsets.empty()) {
    auto borrowed = accelerator->borrow({data, options.byte_offset}, {offsets.begin * width, offsets.end * width},
                                        std::move(options.owner));
    first = borrowed.first;
    options.owner = std::move(borrowed.keeper);
  }
  require(offsets.empty() || reinterpret_cast<std::uintptr_t>(first) % static_cast<std::uintptr_t>(width) == 0,
          "borrow: {} data must be aligned to {} bytes", spec.dtype, width);
  auto storage = make_recycled<Storage>(std::move(engine), first + offsets.begin * width, offsets.size() * width,
                                        std::move(options.owner));
  return Tensor(make_recycled<TensorState>(std::move(storage), first, checked, options.read_only));
}

const TensorSpec& Tensor::spec() const noexcept {
  static constexpr TensorSpec absent;
  return impl_ ? impl_->spec : absent;
}

std::int64_t Tensor::size(int axis) const { return shape()[checked_axis(axis, rank())]; }
std::int64_t Tensor::element_count() const noexcept {
  if (!is_traced(*this) || !has_token(shape())) return impl_ ? detail::element_count(shape()) : 0;
  try {
    return needed_recorder().element_count(shape());
  } catch (const std::exception&) {
    return open_dim;
  }
}
bool Tensor::has_layout(Layout layout) const noexcept { return detail::has_layout(spec(), layout); }
bool Tensor::read_only() const noexcept { return impl_ && impl_->read_only; }
Engine Tensor::engine() const { return state_of(*this).storage->engine(); }

void Tensor::require_elements() const {
  require(!state_of(*this).traced(), "{} is being traced, so it has no elements to read or write on the host", spec());
}

NativeMemory Tensor::native_memory() const {
  require_elements();
  Accelerator* accelerator = device_of(impl_->storage->engine()).accelerator();
  if (!accelerator) return {impl_->data};
  return element_count() == 0 ? NativeMemory() : accelerator->native_memory(impl_->data);
}

void* Tensor::host_data(DType expected, bool writable) const {
  require_elements();
  const TensorState& state = *impl_;
  require(is_on_host(*this), "{} is on the {} engine, so the host cannot reach it; copy it with to(engine)", spec(),
          state.storage->engine().kind());
  if (expected != DType::none && expected != dtype()) {
    fail(ErrorCode::invalid_type, "data: the tensor holds {}, not {}", dtype(), expected);
  }
  require(!writable || !state.read_only, "data: the tensor is read-only, so ask for a pointer to const");
  state.storage->wait_for_writer();
  state.storage->require_written();
  return state.data;
}

void Tensor::to_memory(void* values, std::size_t count, DType wanted) const {
  require_elements();
  require(static_cast<Index>(count) == element_count(), "item: {} has {} elements, not one", spec(), element_count());
  if (!is_on_host(*this)) return on_host(*this).to_memory(values, count, wanted);
  const auto* from = static_cast<const std::byte*>(data<const void>());
  if (count == 0) return;
  const Index width = bytes_of(wanted);
  auto* to = static_cast<std::byte*>(values);
  if (wanted == dtype() && has_layout(Layout::contiguous)) {
    std::memcpy(to, from, count * static_cast<std::size_t>(width));
    return;
  }
  for_each_index(shape(), [&](const Dims& index) {
    const Index offset = offset_of(index, strides());
    if (wanted == dtype()) {
      std::memcpy(to, from + offset * width, static_cast<std::size_t>(width));  // A double cannot hold every i64.
    } else {
      store_element(to, wanted, 0, load_element(from, dtype(), offset));
    }
    to += width;
  });
}

}  // namespace ranvier
