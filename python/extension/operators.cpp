// Arithmetic on tensors, written with the ops add, multiply, scale and matmul.
#include <cmath>
#include <limits>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/matmul.hpp>

#include "bindings.hpp"

namespace ranvier::python {
namespace {

// Each function writes into `out`, unless that is absent.

/// Adding −0 changes nothing, whereas adding +0 would lose the sign of a zero.
Tensor scaled(const Tensor& x, double factor, const Tensor& out = {}, double bias = -0.0) {
  return call(Scale{.scale = factor, .bias = bias}, {x}, {out})[0];
}

Tensor divided(const Tensor& x, double divisor, const Tensor& out) {
  const double factor = 1 / divisor;
  const double size = std::abs(factor);
  const bool fits = size >= std::numeric_limits<float>::min() && size <= std::numeric_limits<float>::max();
  if (fits || divisor == 0 || !std::isfinite(divisor)) return scaled(x, factor, out);
  const double root = 1 / std::sqrt(std::abs(divisor));
  return scaled(scaled(x, root), std::copysign(root, divisor), out);
}

struct Operator {
  const char* name;
  Tensor (*tensors)(const Tensor& a, const Tensor& b, const Tensor& out);
  Tensor (*number_after)(const Tensor& a, double b, const Tensor& out);
  Tensor (*number_before)(double a, const Tensor& b);
};

using In = const Tensor&;
constexpr std::array<Operator, 5> operators{{
    {"add", [](In a, In b, In out) { return call(Add{}, {a, b}, {out})[0]; },
     [](In a, double b, In out) { return scaled(a, 1, out, b); }, [](double a, In b) { return scaled(b, 1, {}, a); }},
    {"sub", [](In a, In b, In out) { return call(Add{}, {a, scaled(b, -1)}, {out})[0]; },
     [](In a, double b, In out) { return scaled(a, 1, out, -b); }, [](double a, In b) { return scaled(b, -1, {}, a); }},
    {"mul", [](In a, In b, In out) { return call(Multiply{}, {a, b}, {out})[0]; },
     [](In a, double b, In out) { return scaled(a, b, out); }, [](double a, In b) { return scaled(b, a); }},
    {"truediv", nullptr, divided, nullptr},
    {"matmul", [](In a, In b, In out) { return out.defined() ? call(Copy{}, {matmul(a, b)}, {out})[0] : matmul(a, b); },
     nullptr, nullptr},
}};

enum class Form { plain, reflected, in_place };

/// Absent if the operator does not take such an operand.
Tensor evaluate(const Operator& operation, Form form, const Tensor& self, nb::handle other) {
  const Tensor out = form == Form::in_place ? self : Tensor();
  const bool reflected = form == Form::reflected;
  if (const Tensor tensor = try_tensor(other); tensor.defined()) {
    if (operation.tensors == nullptr) throw nb::type_error("a tensor can be divided only by a number");
    const WithoutGil released;
    return reflected ? operation.tensors(tensor, self, out) : operation.tensors(self, tensor, out);
  }
  if (!is_number(other) || (reflected ? operation.number_before == nullptr : operation.number_after == nullptr)) {
    return {};
  }
  const double number = PyFloat_AsDouble(other.ptr());
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  const WithoutGil released;
  return reflected ? operation.number_before(number, self) : operation.number_after(self, number, out);
}

}  // namespace

void bind_operators(nb::class_<Tensor>& tensor) {
  for (const Operator& operation : operators) {
    for (const auto& entry : {std::pair{"__", Form::plain}, {"__r", Form::reflected}, {"__i", Form::in_place}}) {
      const std::string name = std::string(entry.first) + operation.name + "__";
      tensor.def(
          name.c_str(),
          [&operation, form = entry.second](nb::pointer_and_handle<Tensor> self, nb::handle other) -> nb::object {
            Tensor result = evaluate(operation, form, *self.p, other);
            if (!result.defined()) return nb::borrow(Py_NotImplemented);
            return form == Form::in_place ? nb::borrow(self.h) : nb::cast(std::move(result));
          },
          nb::is_operator());
    }
  }
  tensor.def("__neg__", [](const Tensor& self) { return scaled(self, -1); }, nb::call_guard<WithoutGil>());
  // So that `array + tensor` comes here instead of converting the tensor.
  tensor.attr("__array_priority__") = 1000;
}

}  // namespace ranvier::python
