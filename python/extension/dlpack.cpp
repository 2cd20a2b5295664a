// DLPack in both directions. Version 1 can say that memory is read-only; the unversioned protocol before it cannot.
#include <algorithm>
#include <array>

#include <ranvier/ops/movement.hpp>

#include "convert.hpp"
#include "core/accelerator.hpp"
#include "core/placement.hpp"

namespace ranvier::python {
namespace {

constexpr std::int32_t cpu_device = 1;
constexpr std::int32_t cuda_device = 2;
constexpr std::int32_t pinned_host_device = 3;
constexpr std::int32_t opencl_device = 4;
constexpr std::int32_t cuda_managed_device = 13;

// For CUDA, a consumer names the stream that it will use. Any number above these is a CUstream, as 1 and 2 are too.
constexpr std::int64_t no_waiting = -1;
constexpr std::int64_t legacy_default_stream = 1;

// The structs of DLPack's binary interface.

struct DlTensor {
  void* data;
  std::int32_t device_type;
  std::int32_t device_id;
  std::int32_t rank;
  std::uint8_t type_code;
  std::uint8_t bits;
  std::uint16_t lanes;
  const std::int64_t* shape;
  const std::int64_t* strides;
  std::uint64_t byte_offset;
};

struct Unversioned {
  static constexpr const char* name = "dltensor";
  static constexpr const char* used_name = "used_dltensor";

  DlTensor tensor;
  void* context;
  void (*deleter)(Unversioned*);
};

struct Versioned {
  static constexpr const char* name = "dltensor_versioned";
  static constexpr const char* used_name = "used_dltensor_versioned";
  static constexpr std::uint64_t read_only = 1;
  static constexpr std::uint64_t copied = 2;

  std::uint32_t major;
  std::uint32_t minor;
  void* context;
  void (*deleter)(Versioned*);
  std::uint64_t flags;
  DlTensor tensor;
};

struct DlType {
  DType dtype;
  std::uint8_t code;
};
constexpr std::array<DlType, 10> dlpack_types{{{DType::f32, 2},
                                               {DType::f64, 2},
                                               {DType::f16, 2},
                                               {DType::bf16, 4},
                                               {DType::i8, 0},
                                               {DType::u8, 1},
                                               {DType::i16, 0},
                                               {DType::i32, 0},
                                               {DType::i64, 0},
                                               {DType::boolean, 6}}};

struct DlDevice {
  std::int32_t type;
  std::int32_t id;
};

DlDevice dlpack_device(const Engine& engine) {
  const detail::Accelerator* gpu = detail::device_of(engine).accelerator();
  if (!gpu) return {cpu_device, 0};
  return {engine.kind() == "cuda" ? cuda_device : opencl_device, gpu->device_number()};
}

nb::tuple device_tuple(const Engine& engine) {
  const DlDevice device = dlpack_device(engine);
  return nb::make_tuple(device.type, device.id);
}

bool is_host(std::int32_t type) { return type == cpu_device || type == pinned_host_device; }

/// The engine that is to borrow memory on this device. OpenCL's driver checks that a buffer is of its context.
std::optional<Engine> engine_for(DlDevice device, const std::optional<Engine>& given) {
  if (is_host(device.type)) return host_among(given);
  const bool is_cuda = device.type == cuda_device || device.type == cuda_managed_device;
  if (!is_cuda && device.type != opencl_device) {
    throw Error(ErrorCode::invalid_argument, "the tensor is on a device of DLPack's type " +
                                                 std::to_string(device.type) + ", for which there is no engine");
  }
  Engine engine = given.value_or(Engine());
  const DlDevice own = dlpack_device(engine);
  if (is_cuda ? own.type == cuda_device && own.id == device.id : own.type == opencl_device) return engine;
  const std::string place = is_cuda ? "CUDA device " + std::to_string(device.id) : "an OpenCL device";
  throw Error(ErrorCode::invalid_argument,
              "the tensor is on " + place + ", so it needs an engine of that device: give one, or enter its stream");
}

TensorSpec spec_of(const DlTensor& tensor) {
  const auto* type = std::ranges::find_if(dlpack_types, [&](const DlType& candidate) {
    return candidate.code == tensor.type_code && bits_of(candidate.dtype) == tensor.bits && tensor.lanes == 1;
  });
  if (type == dlpack_types.end()) {
    throw Error(ErrorCode::invalid_type, "there is no type for DLPack's code " + std::to_string(tensor.type_code) +
                                             " with " + std::to_string(tensor.bits) + " bits");
  }
  const auto rank = static_cast<std::size_t>(tensor.rank);
  return {type->dtype, Dims(std::span(tensor.shape, rank)),
          tensor.strides != nullptr ? Dims(std::span(tensor.strides, rank)) : Dims()};
}

template <class Managed>
Managed* unused_contents(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Managed::name) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::name));
}

template <class Managed>
Tensor consume(nb::handle capsule, Managed* managed, bool read_only, const std::optional<Engine>& engine) {
  const DlTensor& theirs = managed->tensor;
  const std::optional<Engine> borrower = engine_for({theirs.device_type, theirs.device_id}, engine);
  const TensorSpec spec = spec_of(theirs);
  // Producers' deleters take the GIL, so one is only ever run as the end of a Python object.
  const nb::capsule owner(managed, [](void* pointer) noexcept {
    auto* finished = static_cast<Managed*>(pointer);
    if (finished->deleter != nullptr) finished->deleter(finished);
  });
  PyCapsule_SetName(capsule.ptr(), Managed::used_name);
  return Tensor::borrow(theirs.data, spec,
                        {read_only, share(owner), borrower, static_cast<std::int64_t>(theirs.byte_offset)});
}

/// What a producer is told. It holds back that stream until its tensor is ready.
nb::object stream_for(nb::handle producer, const Engine& engine) {
  if (engine.kind() != "cuda" || !nb::hasattr(producer, "__dlpack_device__")) return nb::none();
  const nb::object device = producer.attr("__dlpack_device__")();
  const auto type = static_cast<std::int32_t>(to_integer(device[0], "a DLPack device's type"));
  if (is_host(type)) return nb::none();
  engine_for({type, static_cast<std::int32_t>(to_integer(device[1], "a DLPack device's number"))}, engine);
  const auto handle = reinterpret_cast<std::intptr_t>(detail::current_queue(engine).native_handle());
  return nb::cast(handle != 0 ? handle : legacy_default_stream);
}

/// Sees to it that the consumer finds the tensor written. Only CUDA has a way to do that without waiting here.
/// Returns the consumer's CUstream, if it was held back.
void* make_ready(const Tensor& tensor, nb::handle stream) {
  const Engine engine = tensor.engine();
  if (engine.kind() != "cuda" && !stream.is_none()) {
    throw nb::buffer_error("__dlpack__: stream must be None for a tensor on the CPU or an OpenCL device");
  }
  const std::int64_t handle = stream.is_none() ? legacy_default_stream : to_integer(stream, "__dlpack__: stream");
  if (handle == 0 || handle < no_waiting) {
    throw nb::buffer_error("__dlpack__: stream must be None, -1, 1, 2 or a CUstream");
  }
  const WithoutGil released;
  void* theirs = nullptr;
  if (detail::is_on_host(tensor)) {
    tensor.data<const void>();
  } else if (handle != no_waiting && tensor.element_count() > 0) {
    if (engine.kind() == "cuda") theirs = to_pointer(static_cast<std::uintptr_t>(handle));
    detail::Queue& queue = detail::current_queue(engine);
    detail::device_of(engine).accelerator()->hand_over(queue, detail::raw_data(tensor), theirs);
    if (!theirs) queue.finish();
  }
  detail::state_of(tensor).storage->require_written();
  return theirs;
}

template <class Managed>
nb::object produce(const Tensor& tensor, Managed header, void* consumers_stream) {
  struct Export {
    Managed managed;
    Tensor source;  // It also holds the shape and the strides.
    void* stream;
  };
  const NativeMemory memory = tensor.native_memory();
  const DlDevice device = dlpack_device(tensor.engine());
  auto exported = std::make_unique<Export>(Export{header, tensor, consumers_stream});
  exported->managed.context = exported.get();
  exported->managed.deleter = [](Managed* managed) {
    const std::unique_ptr<Export> ended(static_cast<Export*>(managed->context));
    if (!ended->stream) return;
    // PyTorch lets go of a tensor as soon as its last kernel is queued.
    detail::device_of(ended->source.engine()).accelerator()->take_back(detail::raw_data(ended->source), ended->stream);
  };
  exported->managed.tensor = {.data = memory.handle,
                              .device_type = device.type,
                              .device_id = device.id,
                              .rank = tensor.rank(),
                              .type_code = std::ranges::find(dlpack_types, tensor.dtype(), &DlType::dtype)->code,
                              .bits = static_cast<std::uint8_t>(bits_of(tensor.dtype())),
                              .lanes = 1,
                              .shape = tensor.shape().begin(),
                              .strides = tensor.strides().begin(),
                              .byte_offset = static_cast<std::uint64_t>(memory.byte_offset)};
  nb::object capsule = checked(PyCapsule_New(&exported->managed, Managed::name, [](PyObject* self) {
    if (auto* managed = unused_contents<Managed>(self)) managed->deleter(managed);
  }));
  std::ignore = exported.release();
  return capsule;
}

nb::object to_dlpack(const Tensor& self, nb::handle stream, nb::handle max_version, nb::handle device,
                     std::optional<bool> copy_wanted) {
  require_real(self, "__dlpack__");
  const bool moves = !device.is_none() && !device.equal(device_tuple(self.engine()));
  if (moves && !device.equal(nb::make_tuple(cpu_device, 0))) {
    throw nb::buffer_error("__dlpack__: the tensor can only be exported to its own device or the CPU");
  }
  const bool copied = copy_wanted.value_or(moves);
  if (moves && !copied) throw nb::buffer_error("__dlpack__: the tensor cannot reach the CPU without a copy");
  const auto own_copy = [&] {
    const detail::EngineScope scope(self);
    return copy(self);
  };
  const Tensor tensor = moves ? readable(self.detach()) : copied ? without_gil(own_copy) : self;
  void* const theirs = make_ready(tensor, stream);
  if (!max_version.is_none() && nb::cast<int>(max_version[0]) >= 1) {
    const std::uint64_t flags = (tensor.read_only() ? Versioned::read_only : 0) | (copied ? Versioned::copied : 0);
    return produce(tensor, Versioned{.major = 1, .flags = flags}, theirs);
  }
  if (tensor.read_only()) {
    throw nb::buffer_error("__dlpack__: the tensor is read-only, which DLPack before version 1 cannot say");
  }
  return produce(tensor, Unversioned{}, theirs);
}

}  // namespace

Tensor from_dlpack(nb::handle producer, const std::optional<Engine>& engine) {
  if (!nb::hasattr(producer, "__dlpack__")) wrong_type("from_dlpack: x", "an object with __dlpack__", producer);
  nb::dict keywords;
  if (const nb::object stream = stream_for(producer, engine.value_or(Engine())); !stream.is_none()) {
    keywords["stream"] = stream;
  }
  nb::object capsule;
  try {
    capsule = producer.attr("__dlpack__")(nb::arg("max_version") = nb::make_tuple(1, 0), **keywords);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    capsule = producer.attr("__dlpack__")(**keywords);
  }
  if (auto* managed = unused_contents<Versioned>(capsule.ptr()); managed != nullptr && managed->major == 1) {
    return consume(capsule, managed, (managed->flags & Versioned::read_only) != 0, engine);
  }
  if (auto* managed = unused_contents<Unversioned>(capsule.ptr())) return consume(capsule, managed, true, engine);
  wrong_type("the result of __dlpack__", "an unused capsule of DLPack 1 or earlier", capsule);
}

void bind_dlpack(nb::class_<Tensor>& tensor) {
  tensor
      .def("__dlpack__", to_dlpack, nb::kw_only(), nb::arg("stream") = nb::none(), nb::arg("max_version") = nb::none(),
           nb::arg("dl_device") = nb::none(), nb::arg("copy") = nb::none())
      .def("__dlpack_device__", [](const Tensor& self) { return device_tuple(self.engine()); });
}

}  // namespace ranvier::python
