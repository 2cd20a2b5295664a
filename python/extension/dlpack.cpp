// DLPack in both directions. Version 1 can say that memory is read-only; the unversioned protocol before it cannot.
#include <algorithm>
#include <array>

#include <ranvier/ops/movement.hpp>

#include "convert.hpp"

namespace ranvier::python {
namespace {

constexpr std::int32_t cpu_device = 1;
constexpr std::int32_t pinned_host_device = 3;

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

TensorSpec spec_of(const DlTensor& tensor) {
  if (tensor.device_type != cpu_device && tensor.device_type != pinned_host_device) {
    throw Error(ErrorCode::invalid_argument, "the tensor is on a device of DLPack's type " +
                                                 std::to_string(tensor.device_type) + ", but must be on the CPU");
  }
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
  const TensorSpec spec = spec_of(managed->tensor);
  // Producers' deleters take the GIL, so one is only ever run as the end of a Python object.
  const nb::capsule owner(managed, [](void* pointer) noexcept {
    auto* finished = static_cast<Managed*>(pointer);
    if (finished->deleter != nullptr) finished->deleter(finished);
  });
  PyCapsule_SetName(capsule.ptr(), Managed::used_name);
  return Tensor::borrow(static_cast<std::byte*>(managed->tensor.data) + managed->tensor.byte_offset, spec,
                        {read_only, share(owner), engine});
}

template <class Managed>
nb::object produce(const Tensor& tensor, Managed header) {
  struct Export {
    Managed managed;
    Tensor source;  // It also holds the shape and the strides.
  };
  const void* data = without_gil([&] { return tensor.data<const void>(); });
  auto exported = std::make_unique<Export>(Export{header, tensor});
  exported->managed.context = exported.get();
  exported->managed.deleter = [](Managed* managed) { delete static_cast<Export*>(managed->context); };
  exported->managed.tensor = {.data = const_cast<void*>(data),
                              .device_type = cpu_device,
                              .rank = tensor.rank(),
                              .type_code = std::ranges::find(dlpack_types, tensor.dtype(), &DlType::dtype)->code,
                              .bits = static_cast<std::uint8_t>(bits_of(tensor.dtype())),
                              .lanes = 1,
                              .shape = tensor.shape().begin(),
                              .strides = tensor.strides().begin()};
  nb::object capsule = checked(PyCapsule_New(&exported->managed, Managed::name, [](PyObject* self) {
    if (auto* managed = unused_contents<Managed>(self)) managed->deleter(managed);
  }));
  std::ignore = exported.release();
  return capsule;
}

nb::object to_dlpack(const Tensor& self, nb::handle stream, nb::handle max_version, nb::handle device,
                     std::optional<bool> copy_wanted) {
  require_real(self, "__dlpack__");
  if (!stream.is_none()) throw nb::buffer_error("__dlpack__: stream must be None for a tensor on the CPU");
  if (!device.is_none() && !device.equal(nb::make_tuple(cpu_device, 0))) {
    throw nb::buffer_error("__dlpack__: the tensor can only be exported to the CPU");
  }
  const bool copied = copy_wanted.value_or(false);
  const Tensor tensor = copied ? without_gil([&] { return copy(self); }) : self;
  if (!max_version.is_none() && nb::cast<int>(max_version[0]) >= 1) {
    const std::uint64_t flags = (tensor.read_only() ? Versioned::read_only : 0) | (copied ? Versioned::copied : 0);
    return produce(tensor, Versioned{.major = 1, .flags = flags});
  }
  if (tensor.read_only()) {
    throw nb::buffer_error("__dlpack__: the tensor is read-only, which DLPack before version 1 cannot say");
  }
  return produce(tensor, Unversioned{});
}

}  // namespace

Tensor from_dlpack(nb::handle producer, const std::optional<Engine>& engine) {
  if (!nb::hasattr(producer, "__dlpack__")) wrong_type("from_dlpack: x", "an object with __dlpack__", producer);
  nb::object capsule;
  try {
    capsule = producer.attr("__dlpack__")(nb::arg("max_version") = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    capsule = producer.attr("__dlpack__")();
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
      .def("__dlpack_device__", [](const Tensor& /*self*/) { return nb::make_tuple(cpu_device, 0); });
}

}  // namespace ranvier::python
