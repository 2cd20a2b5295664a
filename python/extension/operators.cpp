// Python's operators on tensors, written with the element-wise ops and matmul.
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/size.hpp>
#include <string>

#include "bindings.hpp"
#include "core/placement.hpp"
#include "core/recorder.hpp"

namespace ranvier::python {
namespace {

bool holds_floats(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  return dtype == DType::f32 || dtype == DType::f64 || dtype == DType::f16 || dtype == DType::bf16;
}

double to_real(nb::handle number) {
  const double value = PyFloat_AsDouble(number.ptr());
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

/// A number as a tensor of `model`'s type. A float is rounded, but an integer or a boolean must be exact.
Tensor number_like(const Tensor& model, nb::handle number) {
  const detail::RecorderScope even_in_a_trace(nullptr);
  const Engine host = detail::host_for(model.engine());
  const auto filled = [&](double value) { return Tensor::full({}, value, model.dtype(), Layout::contiguous, host); };
  if (holds_floats(model)) return moved_to(filled(to_real(number)), model.engine());
  const nb::object whole = checked(PyNumber_Long(number.ptr()));
  int overflow = 0;
  const std::int64_t value = PyLong_AsLongLongAndOverflow(whole.ptr(), &overflow);
  const Tensor tensor =
      model.dtype() == DType::i64 ? Tensor::from_values({value}, {}, host) : filled(static_cast<double>(value));
  if (overflow != 0 || !whole.equal(number) || without_gil([&] { return tensor.item<std::int64_t>(); }) != value) {
    throw Error(ErrorCode::invalid_type, std::string(nb::str(number).c_str()) + " is not a value of " +
                                             std::string(to_string(model.dtype())) + ", so cast the tensor first");
  }
  return moved_to(tensor, model.engine());
}

/// An open size as a tensor of `model`'s type, which must be able to hold any.
Tensor size_like(const Tensor& model, nb::handle size) {
  if (bits_of(model.dtype()) < 32) {
    throw Error(ErrorCode::invalid_type, "an open size may not be a value of " + std::string(to_string(model.dtype())) +
                                             ", so cast the tensor first");
  }
  return cast(from_open_sizes(size), model.dtype());
}

// Each function writes into `out`, unless that is absent.

template <auto Options>
Tensor applied(const Tensor& a, const Tensor& b, const Tensor& out) {
  return call(Options, {a, b}, {out})[0];
}

/// Adding −0 changes nothing, whereas adding +0 would lose the sign of a zero.
Tensor scaled(const Tensor& x, double factor, const Tensor& out = {}, double bias = -0.0) {
  return call(Scale{.scale = factor, .bias = bias}, {x}, {out})[0];
}

/// A divisor that a narrow float or an f32 cannot hold is applied as a factor, or as two.
Tensor divided(const Tensor& x, double divisor, const Tensor& out) {
  const double size = std::abs(divisor);
  constexpr double least = std::numeric_limits<float>::min();
  const bool in_range = (size >= least && size <= 1 / least) || divisor == 0 || !std::isfinite(divisor);
  if (x.dtype() == DType::f64 || (x.dtype() == DType::f32 && in_range)) {
    return call(Divide{}, {x, Tensor::full({}, divisor, x.dtype(), Layout::contiguous, x.engine())}, {out})[0];
  }
  if (in_range) return scaled(x, 1 / divisor, out);
  const double root = 1 / std::sqrt(size);
  return scaled(scaled(x, root), std::copysign(root, divisor), out);
}

struct Operator {
  const char* name;
  Tensor (*tensors)(const Tensor& a, const Tensor& b, const Tensor& out);
  /// For floats, where these are set, a number is an option and so is not rounded to the tensor's type.
  Tensor (*number_after)(const Tensor& a, double b, const Tensor& out) = nullptr;
  Tensor (*number_before)(double a, const Tensor& b) = nullptr;
  bool takes_numbers = true;
};

using In = const Tensor&;
constexpr std::array<Operator, 10> arithmetic_operators{{
    {"add", applied<Add{}>, [](In a, double b, In out) { return scaled(a, 1, out, b); },
     [](double a, In b) { return scaled(b, 1, {}, a); }},
    {"sub", applied<Subtract{}>, [](In a, double b, In out) { return scaled(a, 1, out, -b); },
     [](double a, In b) { return scaled(b, -1, {}, a); }},
    {"mul", applied<Multiply{}>, [](In a, double b, In out) { return scaled(a, b, out); },
     [](double a, In b) { return scaled(b, a); }},
    {"truediv", [](In a, In b, In out) { return call(Divide{}, {a, b}, {out})[0]; }, divided},
    {"floordiv", [](In a, In b, In out) { return call(Divide{RoundingMode::floor}, {a, b}, {out})[0]; }},
    {"pow", [](In a, In b, In out) { return call(Pow{}, {a, b}, {out})[0]; },
     [](In a, double b, In out) { return call(Pow{.exponent = b}, {a}, {out})[0]; }},
    {"and", applied<LogicalAnd{}>},
    {"or", applied<LogicalOr{}>},
    {"xor", applied<LogicalXor{}>},
    {.name = "matmul",
     .tensors = [](In a, In b,
                   In out) { return out.defined() ? call(Copy{}, {matmul(a, b)}, {out})[0] : matmul(a, b); },
     .takes_numbers = false},
}};

/// Python reflects these itself, and they have no in-place form.
constexpr std::array<Operator, 6> comparison_operators{{
    {"eq", applied<Equal{}>},
    {"ne", applied<NotEqual{}>},
    {"lt", applied<Less{}>},
    {"le", applied<LessEqual{}>},
    {"gt", applied<Greater{}>},
    {"ge", applied<GreaterEqual{}>},
}};

enum class Form { plain, reflected, in_place };

/// Absent if the operator does not take such an operand.
Tensor evaluate(const Operator& operation, Form form, const Tensor& self, nb::handle other) {
  const Tensor out = form == Form::in_place ? self : Tensor();
  const bool reflected = form == Form::reflected;
  Tensor tensor = try_tensor(other);
  if (!tensor.defined() && operation.takes_numbers && nb::isinstance<Size>(other)) tensor = size_like(self, other);
  if (!tensor.defined()) {
    if (!operation.takes_numbers || !is_number(other)) return {};
    if (holds_floats(self) && (reflected ? operation.number_before != nullptr : operation.number_after != nullptr)) {
      const double number = to_real(other);
      const WithoutGil released;
      return reflected ? operation.number_before(number, self) : operation.number_after(self, number, out);
    }
    tensor = number_like(self, other);
  }
  const WithoutGil released;
  return reflected ? operation.tensors(tensor, self, out) : operation.tensors(self, tensor, out);
}

void bind_operator(nb::class_<Tensor>& tensor, const Operator& operation, Form form) {
  const char* prefix = form == Form::plain ? "__" : form == Form::reflected ? "__r" : "__i";
  tensor.def((std::string(prefix) + operation.name + "__").c_str(),
             [&operation, form](nb::pointer_and_handle<Tensor> self, nb::handle other) -> nb::object {
               Tensor result = evaluate(operation, form, *self.p, other);
               if (!result.defined()) return nb::borrow(Py_NotImplemented);
               return form == Form::in_place ? nb::borrow(self.h) : nb::cast(std::move(result));
             },
             nb::is_operator());
}

}  // namespace

void bind_operators(nb::class_<Tensor>& tensor) {
  for (const Operator& operation : arithmetic_operators) {
    for (const Form form : {Form::plain, Form::reflected, Form::in_place}) bind_operator(tensor, operation, form);
  }
  for (const Operator& operation : comparison_operators) bind_operator(tensor, operation, Form::plain);
  tensor.def("__neg__", negate, nb::call_guard<WithoutGil>());
  tensor.def("__abs__", ranvier::abs, nb::call_guard<WithoutGil>());
  tensor.def("__invert__", logical_not, nb::call_guard<WithoutGil>());
  // So that `array + tensor` comes here instead of converting the tensor.
  tensor.attr("__array_priority__") = 1000;
}

}  // namespace ranvier::python
