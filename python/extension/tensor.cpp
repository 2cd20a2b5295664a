// Making tensors, their views, and reading them.
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/movement.hpp>

#include "bindings.hpp"
#include "core/placement.hpp"
#include "core/recorder.hpp"

namespace ranvier::python {
namespace {

using namespace nb::literals;
using OptionalEngine = const std::optional<Engine>&;

/// Both `view(2, 3)` and `view((2, 3))`.
nb::handle spread(const nb::args& values) { return values.size() == 1 ? nb::handle(values[0]) : nb::handle(values); }

nb::object as_tensor(nb::handle value, nb::handle dtype, OptionalEngine engine) {
  const DType wanted = dtype.is_none() ? DType::none : to_dtype(dtype);
  const Tensor tensor = has_open_size(value) ? from_open_sizes(value) : try_tensor(value, engine);
  if (!tensor.defined()) return nb::cast(from_numbers(value, wanted, engine));
  // Only an engine that is named takes a Tensor away from its own.
  const bool is_ours = nb::isinstance<Tensor>(value);
  const bool stays = is_ours && !detail::share_memory(tensor.engine(), Engine());
  const Engine target = engine ? *engine : stays ? tensor.engine() : Engine();
  if (wanted == DType::none || wanted == tensor.dtype()) {
    const bool is_same = is_ours && detail::share_memory(tensor.engine(), target);
    return is_same ? nb::borrow(value) : nb::cast(moved_to(tensor, target));
  }
  if (detail::is_traced(tensor)) return nb::cast(cast(tensor, wanted));
  if (detail::is_on_host(tensor)) return nb::cast(from_numbers(to_numpy(tensor), wanted, target));
  const auto converted = [&] {
    const detail::EngineScope scope(tensor);
    return cast(tensor, wanted);
  };
  return nb::cast(moved_to(without_gil(converted), target));
}

Tensor to_named(const Tensor& self, std::string_view name) {
  if (name == "cpu") return readable(self);
  const Layout layout = to_layout(name);
  return without_gil([&] { return self.to(layout); });
}

Tensor dlpack_view(nb::handle value, OptionalEngine engine) {
  Tensor tensor = from_dlpack(value, engine);
  if (engine && !detail::share_memory(tensor.engine(), *engine)) {
    throw Error(ErrorCode::invalid_argument, "from_dlpack: x is in the host's memory; asarray copies it to a GPU");
  }
  return tensor;
}

Tensor empty(nb::handle shape, nb::handle dtype, std::string_view layout, OptionalEngine engine) {
  return Tensor::empty(to_shape(shape), to_dtype(dtype), to_layout(layout), engine.value_or(Engine()));
}

Tensor full(nb::handle shape, nb::handle value, nb::handle dtype, std::string_view layout, OptionalEngine engine) {
  if (!is_number(value)) wrong_type("full: value", "a number", value);
  const Tensor tensor = empty(shape, dtype, layout, engine);
  // By way of NumPy, since a double cannot hold every i64.
  const Tensor element = from_numbers(value, tensor.dtype(), tensor.engine());
  without_gil([&] {
    const bool queued = detail::is_gpu(tensor.engine()) && tensor.engine() == Engine();
    const StreamScope scope(queued ? Stream::current() : Stream::default_for(tensor.engine()));
    copy_into(tensor, element);
  });
  return tensor;
}

Tensor borrow(std::uintptr_t address, const TensorSpec& spec, bool read_only, nb::handle owner, OptionalEngine engine,
              std::int64_t byte_offset) {
  BorrowOptions options{.read_only = read_only, .engine = engine, .byte_offset = byte_offset};
  if (!owner.is_none()) options.owner = share(owner);
  return Tensor::borrow(to_pointer(address), spec, std::move(options));
}

nb::object item(const Tensor& self) {
  require_real(self, "item");
  if (self.element_count() != 1) {
    throw Error(ErrorCode::invalid_argument, "item: " + to_string(self.spec()) + " has " +
                                                 std::to_string(self.element_count()) + " elements, not one");
  }
  const DType dtype = self.dtype();
  if (dtype == DType::f32 || dtype == DType::f64 || dtype == DType::f16 || dtype == DType::bf16) {
    return nb::cast(without_gil([&] { return self.item<double>(); }));
  }
  const std::int64_t value = without_gil([&] { return self.item<std::int64_t>(); });
  return dtype == DType::boolean ? nb::cast(value != 0) : nb::cast(value);
}

nb::object as_array(const Tensor& self, nb::handle dtype, nb::handle copy_wanted) {
  nb::object array = to_numpy(self);
  if (dtype.is_none() && copy_wanted.is_none()) return array;
  return nb::module_::import_("numpy").attr("array")(array, dtype, "copy"_a = copy_wanted);
}

void bind_spec(nb::module_& module) {
  nb::class_<TensorSpec>(module, "TensorSpec", "A tensor without its data. A size of -1 is not known yet.")
      .def(
          "__init__",
          [](TensorSpec* self, nb::handle shape, nb::handle dtype, nb::handle strides) {
            new (self) TensorSpec{to_dtype(dtype), to_dims(shape, "a size"), to_dims(strides, "a stride")};
          },
          "shape"_a, "dtype"_a = "f32", "strides"_a = nb::tuple())
      .def_prop_ro("shape", [](const TensorSpec& self) { return to_tuple(self.shape); })
      .def_prop_ro("dtype", [](const TensorSpec& self) { return numpy_dtype(self.dtype); })
      .def_prop_ro(
          "strides", [](const TensorSpec& self) { return to_tuple(self.strides); }, "In elements; () means contiguous.")
      .def(
          "__eq__", [](const TensorSpec& self, const TensorSpec& other) { return self == other; }, nb::is_operator())
      .def("__hash__", [](const TensorSpec& self) { return nb::hash(to_tuple(self.shape)); })
      .def("__repr__", [](const TensorSpec& self) { return "TensorSpec(" + to_string(self) + ")"; });
}

void bind_reading(nb::class_<Tensor>& tensor) {
  tensor.def_prop_ro("shape", [](const Tensor& self) { return from_shape(self.shape()); })
      .def_prop_ro(
          "strides",
          [](const Tensor& self) {
            require_real(self, "strides");
            return to_tuple(self.strides());
          },
          "In elements, not bytes.")
      .def_prop_ro("dtype", [](const Tensor& self) { return numpy_dtype(self.dtype()); })
      .def_prop_ro("ndim", [](const Tensor& self) { return self.rank(); })
      .def_prop_ro("size", [](const Tensor& self) { return from_size(self.element_count()); })
      .def_prop_ro("spec", to_spec)
      .def_prop_ro("read_only", [](const Tensor& self) { return self.read_only(); })
      .def_prop_ro("engine", [](const Tensor& self) { return self.engine(); })
      .def(
          "has_layout",
          [](const Tensor& self, std::string_view layout) {
            require_real(self, "has_layout");
            return self.has_layout(to_layout(layout));
          },
          "layout"_a, "Whether the elements lie in this order without gaps.")
      .def("numpy", to_numpy, "A NumPy view of the same memory, once the last op that writes it has run.")
      .def(
          "native_memory",
          [](const Tensor& self) {
            const NativeMemory memory = self.native_memory();
            return nb::make_tuple(reinterpret_cast<std::uintptr_t>(memory.handle), memory.byte_offset);
          },
          "Without waiting, where the first element is: a cl_mem and an offset in bytes, or else an address and 0.")
      .def("item", item, "The only element.")
      .def(
          "tolist", [](const Tensor& self) { return to_numpy(readable(self.detach())).attr("tolist")(); },
          "The elements as nested lists.")
      .def("__array__", as_array, "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__float__", [](const Tensor& self) { return checked(PyNumber_Float(item(self).ptr())); })
      .def("__int__", [](const Tensor& self) { return checked(PyNumber_Long(item(self).ptr())); })
      .def("__bool__", [](const Tensor& self) { return PyObject_IsTrue(item(self).ptr()) == 1; })
      .def("__repr__", [](const Tensor& self) { return without_gil([&] { return to_string(self); }); })
      .def("__reduce__", [](const Tensor& self) {
        return nb::make_tuple(nb::module_::import_("ranvier").attr("_restore"),
                              nb::make_tuple(to_numpy(readable(self.detach()))));
      });
}

void bind_views(nb::class_<Tensor>& tensor) {
  tensor
      .def(
          "view", [](const Tensor& self, const nb::args& shape) { return self.view(to_shape(spread(shape))); },
          "The same memory in another shape, where one size may be -1. An error if no strides can express it.")
      .def(
          "reshape",
          [](const Tensor& self, const nb::args& sizes) {
            const Dims shape = to_shape(spread(sizes));
            return without_gil([&] { return self.reshape(shape); });
          },
          "A view where there is one, else a copy.")
      .def(
          "permute",
          [](const Tensor& self, const nb::args& axes) { return self.permute(to_dims(spread(axes), "an axis")); },
          "A view whose axis i is this tensor's axes[i].")
      .def("transpose", &Tensor::transpose, "axis_a"_a = -2, "axis_b"_a = -1, "A view with two axes swapped.")
      .def_prop_ro(
          "T",
          [](const Tensor& self) {
            Dims axes;
            for (int axis = self.rank() - 1; axis >= 0; --axis) axes.push_back(axis);
            return self.permute(axes);
          },
          "A view with the axes reversed.")
      .def("unsqueeze", &Tensor::unsqueeze, "axis"_a, "A view with a new axis of size 1.")
      .def(
          "broadcast_to", [](const Tensor& self, nb::handle shape) { return self.broadcast_to(to_shape(shape)); },
          "shape"_a, "A view that is repeated to this shape by NumPy's rule.")
      .def(
          "as_strided",
          [](const Tensor& self, nb::handle shape, nb::handle strides, std::int64_t offset) {
            return self.as_strided(to_dims(shape, "a size"), to_dims(strides, "a stride"), offset);
          },
          "shape"_a, "strides"_a, "offset"_a = 0, "Any view that stays inside the memory, counted in elements.")
      .def("to", to_named, "layout"_a,
           "The same memory if it has this layout, else a copy that does. 'cpu' asks for the host's memory instead.")
      .def(
          "to", [](const Tensor& self, const Engine& engine) { return self.to(engine); }, "engine"_a,
          nb::call_guard<WithoutGil>(), "The same memory if it is on this engine, else a copy there.");
}

}  // namespace

void bind_tensor(nb::module_& module) {
  bind_spec(module);
  nb::class_<Tensor> tensor(module, "Tensor", nb::is_weak_referenceable(),
                            "A strided view of memory. Make one with asarray, empty, zeros or full.");
  bind_reading(tensor);
  bind_views(tensor);
  bind_indexing(tensor);
  bind_operators(tensor);
  bind_gradient_methods(tensor);
  bind_dlpack(tensor);

  module.def("asarray", as_tensor, "x"_a, "dtype"_a = nb::none(), nb::kw_only(), "engine"_a = nb::none(),
             "A view of a NumPy array or a DLPack tensor, or a converted copy if dtype differs from its own.\n"
             "Numbers and nested lists are copied, and their floats become f32.\n"
             "If the engine, by default the current one, is a GPU's, the host's memory is copied to it.");
  module.def("from_dlpack", dlpack_view, "x"_a, nb::kw_only(), "engine"_a = nb::none(),
             "A view of any object that has __dlpack__.");
  module.def("borrow", borrow, "address"_a, "spec"_a, nb::kw_only(), "read_only"_a = false, "owner"_a = nb::none(),
             "engine"_a = nb::none(), "byte_offset"_a = 0,
             "A view of the memory at an address, which nothing can check: it is for frameworks.\n"
             "If engine is a GPU's, the address is a CUdeviceptr or a cl_mem.\n"
             "owner is kept for as long as the memory is in use. Without one, the caller keeps the memory alive.");
  module.def("empty", empty, "shape"_a, "dtype"_a = "f32", nb::kw_only(), "layout"_a = "contiguous",
             "engine"_a = nb::none(), "New memory, not initialised.");
  module.def(
      "zeros",
      [](nb::handle shape, nb::handle dtype, std::string_view layout, OptionalEngine engine) {
        const TensorSpec spec{to_dtype(dtype), to_shape(shape)};
        const WithoutGil released;
        return Tensor::zeros(spec.shape, spec.dtype, to_layout(layout), engine.value_or(Engine()));
      },
      "shape"_a, "dtype"_a = "f32", nb::kw_only(), "layout"_a = "contiguous", "engine"_a = nb::none(),
      "New memory, full of zeros.");
  module.def("full", full, "shape"_a, "value"_a, "dtype"_a = "f32", nb::kw_only(), "layout"_a = "contiguous",
             "engine"_a = nb::none(), "New memory, with one value throughout.");
}

}  // namespace ranvier::python
