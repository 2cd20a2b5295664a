// NumPy's arrays, through its array interface: the buffer protocol and its DLPack both refuse bfloat16.
#include <algorithm>
#include <array>

#include "convert.hpp"
#include "core/placement.hpp"

namespace ranvier::python {
namespace {

struct NumpyType {
  DType dtype;
  const char* name;
  char kind;
};
constexpr std::array<NumpyType, 10> numpy_types{{{DType::f32, "float32", 'f'},
                                                 {DType::f64, "float64", 'f'},
                                                 {DType::f16, "float16", 'f'},
                                                 {DType::bf16, "bfloat16", 'V'},
                                                 {DType::i8, "int8", 'i'},
                                                 {DType::u8, "uint8", 'u'},
                                                 {DType::i16, "int16", 'i'},
                                                 {DType::i32, "int32", 'i'},
                                                 {DType::i64, "int64", 'i'},
                                                 {DType::boolean, "bool", 'b'}}};

/// What the capsule `__array_struct__` points to.
struct ArrayInterface {
  static constexpr int native_order = 0x200;
  static constexpr int writable = 0x400;

  int two;
  int rank;
  char kind;
  int item_bytes;
  int flags;
  const Py_ssize_t* shape;
  const Py_ssize_t* byte_strides;
  void* data;
};

/// Found once, under the GIL, and kept for good.
struct Numpy {
  nb::handle module, ndarray, integer, floating, boolean, array_struct;
  std::array<nb::handle, numpy_types.size()> dtypes;
};

Numpy& numpy() {
  static constinit Numpy* found = nullptr;
  if (found == nullptr) {
    nb::object module = nb::module_::import_("numpy");
    const auto member = [&](const char* name) { return nb::getattr(module, name).release(); };
    found = new Numpy{module.inc_ref(),   member("ndarray"), member("integer"),
                      member("floating"), member("bool_"),   PyUnicode_InternFromString("__array_struct__")};
  }
  return *found;
}

bool is_a(nb::handle value, nb::handle type) {
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

DType dtype_from_numpy(nb::handle dtype) {
  for (const NumpyType& type : numpy_types) {
    if (dtype.equal(numpy_dtype(type.dtype))) return type.dtype;
  }
  std::string names;
  for (const NumpyType& type : numpy_types) names.append(names.empty() ? "" : ", ").append(type.name);
  throw Error(ErrorCode::invalid_type, std::string("the type is ") + nb::str(dtype).c_str() + ", but must be one of " +
                                           names + ", in this machine's byte order");
}

DType dtype_of_array(nb::handle array, const ArrayInterface& view) {
  if ((view.flags & ArrayInterface::native_order) != 0 && view.kind != 'V') {
    for (const NumpyType& type : numpy_types) {
      // Some of ml_dtypes' 8-bit floats call themselves 'f' too, but none of them has a size that matches.
      if (type.kind == view.kind && bits_of(type.dtype) == 8 * view.item_bytes) return type.dtype;
    }
  }
  return dtype_from_numpy(nb::getattr(array, "dtype"));
}

}  // namespace

nb::object numpy_dtype(DType dtype) {
  const auto* type = std::ranges::find(numpy_types, dtype, &NumpyType::dtype);
  nb::handle& known = numpy().dtypes.at(static_cast<std::size_t>(type - numpy_types.begin()));
  if (!known.is_valid()) {
    if (dtype == DType::bf16) nb::module_::import_("ml_dtypes");  // It teaches NumPy the name.
    known = numpy().module.attr("dtype")(type->name).release();
  }
  return nb::borrow(known);
}

DType to_dtype(nb::handle value) {
  if (std::string_view name; nb::try_cast(value, name)) {
    for (const NumpyType& type : numpy_types) {
      if (name == to_string(type.dtype) || name == type.name) return type.dtype;
    }
  }
  return dtype_from_numpy(numpy().module.attr("dtype")(value));
}

bool is_numpy_array(nb::handle value) { return is_a(value, numpy().ndarray); }

bool is_number(nb::handle value) {
  return PyFloat_Check(value.ptr()) || PyLong_Check(value.ptr()) || is_a(value, numpy().floating) ||
         is_a(value, numpy().integer) || is_a(value, numpy().boolean);
}

Tensor from_numpy(nb::handle array, const std::optional<Engine>& engine) {
  const nb::object capsule = nb::getattr(array, numpy().array_struct);
  const auto* view = static_cast<const ArrayInterface*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  if (view == nullptr) throw nb::python_error();
  TensorSpec spec{dtype_of_array(array, *view)};
  for (int axis = 0; axis < view->rank; ++axis) {
    if (view->shape[axis] > 1 && view->byte_strides[axis] % view->item_bytes != 0) {
      throw Error(ErrorCode::invalid_argument, "the array's strides are not whole elements; pass a copy of it");
    }
    spec.shape.push_back(view->shape[axis]);
    spec.strides.push_back(view->byte_strides[axis] / view->item_bytes);
  }
  return Tensor::borrow(view->data, spec,
                        {(view->flags & ArrayInterface::writable) == 0, share(array), host_among(engine)});
}

Tensor from_numbers(nb::handle values, DType dtype, const std::optional<Engine>& engine) {
  const nb::object make = numpy().module.attr("array");
  const Tensor tensor = from_numpy(dtype == DType::none ? make(values) : make(values, numpy_dtype(dtype)), engine);
  const bool plain_floats = dtype == DType::none && tensor.dtype() == DType::f64 && !nb::hasattr(values, "dtype");
  return plain_floats ? from_numbers(values, DType::f32, engine) : moved_to(tensor, engine.value_or(Engine()));
}

nb::object to_numpy(const Tensor& tensor) {
  require_real(tensor, "numpy");
  if (!detail::is_on_host(tensor)) {
    throw Error(ErrorCode::invalid_argument, "numpy: " + to_string(tensor.spec()) + " is on the " +
                                                 std::string(tensor.engine().kind()) +
                                                 " engine, which NumPy cannot reach; copy it with to('cpu')");
  }
  const void* data = without_gil([&] { return tensor.data<const void>(); });
  static const std::int64_t nothing = 0;  // NumPy takes a null pointer to mean something else.
  const int width = bits_of(tensor.dtype()) / 8;
  Dims byte_strides = tensor.strides();
  for (std::int64_t& stride : byte_strides) stride *= width;

  nb::dict interface;
  interface["version"] = 3;
  interface["typestr"] = "u" + std::to_string(width);
  interface["shape"] = to_tuple(tensor.shape());
  interface["strides"] = to_tuple(byte_strides);
  interface["data"] =
      nb::make_tuple(reinterpret_cast<std::uintptr_t>(data != nullptr ? data : &nothing), tensor.read_only());
  const nb::object base = nb::module_::import_("types").attr("SimpleNamespace")();
  base.attr("__array_interface__") = interface;
  base.attr("tensor") = nb::cast(tensor, nb::rv_policy::copy);
  return numpy().module.attr("asarray")(base).attr("view")(numpy_dtype(tensor.dtype()));
}

}  // namespace ranvier::python
