// What a traced function sees: open sizes, and tensors that have no elements.
#include <algorithm>
#include <array>
#include <ranvier/size.hpp>

#include "base/open_size.hpp"
#include "bindings.hpp"
#include "core/recorder.hpp"
#include "graph/tracer.hpp"

namespace ranvier::python {
namespace {

using namespace nb::literals;

[[noreturn]] void not_known(std::string_view use) {
  throw Error(ErrorCode::invalid_type,
              "an open size is not known until the graph runs, so it cannot be " + std::string(use));
}

bool is_size_operand(nb::handle value) {
  return nb::isinstance<Size>(value) || (is_number(value) && PyIndex_Check(value.ptr()) != 0);
}

Size size_of(nb::handle value) { return Size(to_size(value, "a size")); }

void bind_arithmetic(nb::class_<Size>& size) {
  struct SizeOperator {
    const char* name;
    Size (*apply)(Size a, Size b);
  };
  static constexpr std::array<SizeOperator, 5> operators{{{"add", [](Size a, Size b) { return a + b; }},
                                                          {"sub", [](Size a, Size b) { return a - b; }},
                                                          {"mul", [](Size a, Size b) { return a * b; }},
                                                          {"floordiv", [](Size a, Size b) { return a / b; }},
                                                          {"mod", [](Size a, Size b) { return a % b; }}}};
  for (const SizeOperator& operation : operators) {
    for (const bool reflected : {false, true}) {
      size.def(
          (std::string(reflected ? "__r" : "__") + operation.name + "__").c_str(),
          [&operation, reflected](Size self, nb::handle other) -> nb::object {
            if (!is_size_operand(other)) return nb::borrow(Py_NotImplemented);
            return from_size(reflected ? operation.apply(size_of(other), self) : operation.apply(self, size_of(other)));
          },
          nb::is_operator());
    }
  }
  size.def("__neg__", [](Size self) { return from_size(-self); })
      .def_static(
          "minimum", [](nb::handle a, nb::handle b) { return from_size(minimum(size_of(a), size_of(b))); }, "a"_a,
          "b"_a, "The smaller of two sizes, open or not.")
      .def_static(
          "maximum", [](nb::handle a, nb::handle b) { return from_size(maximum(size_of(a), size_of(b))); }, "a"_a,
          "b"_a, "The larger of two sizes, open or not.");
}

/// A guess would fix one branch of the function in the graph, for all sizes.
nb::object compare(Size self, nb::handle other, bool if_same) {
  if (!nb::isinstance<Size>(other) && !is_number(other)) return nb::borrow(Py_NotImplemented);
  if (nb::isinstance<Size>(other) && std::int64_t{self} == std::int64_t{nb::cast<Size>(other)})
    return nb::cast(if_same);
  not_known("compared; Size.minimum and Size.maximum choose between two");
}

}  // namespace

std::int64_t to_size(nb::handle value, std::string_view what) {
  if (!PyLong_CheckExact(value.ptr()) && nb::isinstance<Size>(value)) {
    detail::needed_recorder();
    return nb::cast<Size>(value);
  }
  const std::int64_t integer = to_integer(value, what);
  if (detail::is_token(integer)) {
    throw Error(ErrorCode::invalid_argument, std::string(what) + " cannot be " + std::to_string(integer));
  }
  return integer;
}

nb::object from_size(std::int64_t size) { return detail::is_token(size) ? nb::cast(Size(size)) : nb::cast(size); }

bool has_open_size(nb::handle value) {
  if (!is_sequence(value)) return nb::isinstance<Size>(value);
  for (const nb::handle item : value) {
    if (nb::isinstance<Size>(item)) return true;
  }
  return false;
}

Tensor from_open_sizes(nb::handle value) {
  std::vector<std::int64_t> sizes;
  if (!is_sequence(value)) return detail::current_tracer().size_list({to_size(value, "a size")}).select(0, 0);
  for (const nb::handle item : value) sizes.push_back(to_size(item, "what is listed with an open size"));
  return detail::current_tracer().size_list(std::move(sizes));
}

TensorSpec to_spec(const Tensor& tensor) {
  return {tensor.dtype(), detail::with_open_dims(tensor.shape()), tensor.strides()};
}

void require_real(const Tensor& tensor, std::string_view what) {
  if (!detail::is_traced(tensor)) return;
  throw Error(ErrorCode::invalid_argument, std::string(what) +
                                               ": a traced tensor has no elements or strides until its graph runs; "
                                               "compute with ops, and return it from the traced function");
}

void bind_size(nb::module_& module) {
  nb::class_<Size> size(module, "Size",
                        "An open size in the shape of a traced tensor. It takes +, -, *, // and %, and serves\n"
                        "wherever an integer gives a size, an index or the end of a slice.");
  bind_arithmetic(size);
  for (const char* name : {"__eq__", "__le__", "__ge__"}) {
    size.def(name, [](Size self, nb::handle other) { return compare(self, other, true); }, nb::is_operator());
  }
  for (const char* name : {"__ne__", "__lt__", "__gt__"}) {
    size.def(name, [](Size self, nb::handle other) { return compare(self, other, false); }, nb::is_operator());
  }
  for (const char* name : {"__index__", "__int__", "__float__", "__bool__"}) {
    size.def(name, [](Size /*self*/) { not_known("a Python number; ranvier.asarray makes it a tensor"); });
  }
  size.def("__hash__", [](Size self) { return std::int64_t{self}; }).def("__repr__", [](Size /*self*/) { return "?"; });
  // So that NumPy's integers leave their operators to these.
  size.attr("__array_ufunc__") = nb::none();
}

}  // namespace ranvier::python
