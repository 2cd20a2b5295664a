// Gradients: the methods of Tensor, and what ranvier/_autograd.py is written with.
#include <ranvier/autograd.hpp>

#include "bindings.hpp"
#include "core/tape.hpp"

namespace ranvier::python {
namespace {

using namespace nb::literals;

/// Of one tensor, or a sequence of tensors and Nones.
std::vector<Tensor> one_or_more(nb::handle values, std::string_view function, std::string_view what) {
  if (values.is_none()) return {};
  if (!is_sequence(values)) return {to_operand(values, function, what)};
  std::vector<Tensor> tensors;
  for (const nb::handle value : values) tensors.push_back(to_operand(value, function, what));
  return tensors;
}

/// Calls `function` with a tuple for each list, from a thread that need not hold the GIL.
template <class... Lists>
std::function<std::vector<Tensor>(Lists...)> on_lists(nb::handle function, const std::string& name) {
  return [shared = share(function), name](Lists... lists) {
    std::vector<Tensor> results;
    call_or_throw(
        name, [&] { results = one_or_more(nb::handle(shared.get())(tensors_or_nones(lists)...), name, "a result"); });
    return results;
  };
}

}  // namespace

void bind_gradient_methods(nb::class_<Tensor>& tensor) {
  tensor.def_prop_ro("requires_grad", &Tensor::requires_grad, "Whether it is a leaf, or was computed from one.")
      .def(
          "set_requires_grad",
          [](nb::pointer_and_handle<Tensor> self, bool required) {
            self.p->set_requires_grad(required);
            return nb::borrow(self.h);
          },
          "required"_a = true, "Makes this float tensor a leaf, or no longer one, and returns it.")
      .def_prop_rw(
          "grad", [](const Tensor& self) { return tensor_or_none(without_gil([&] { return self.grad(); })); },
          [](const Tensor& self, nb::handle value) {
            const Tensor gradient = to_operand(value, "grad", "the gradient");
            without_gil([&] { self.set_grad(gradient); });
          },
          nb::for_setter("value"_a.none()), "A leaf's gradient so far, or None.")
      .def(
          "backward",
          [](const Tensor& self, nb::handle grad_output, bool keep_saved) {
            const Tensor gradient = to_operand(grad_output, "backward", "grad_output");
            without_gil([&] { self.backward(gradient, {keep_saved}); });
          },
          "grad_output"_a = nb::none(), nb::kw_only(), "keep_saved"_a = false,
          "Adds to the grad of each leaf that it depends on.")
      .def("detach", &Tensor::detach, "The same elements, through which no gradient flows.");
}

void bind_autograd(nb::module_& module) {
  module.def(
      "gradients",
      [](nb::handle outputs, nb::handle inputs, nb::handle grad_outputs, bool keep_saved) {
        const std::vector<Tensor> roots = one_or_more(outputs, "gradients", "an output");
        const std::vector<Tensor> targets = one_or_more(inputs, "gradients", "an input");
        const std::vector<Tensor> given = one_or_more(grad_outputs, "gradients", "a grad_output");
        return tensors_or_nones(without_gil([&] { return gradients(roots, targets, given, {keep_saved}); }));
      },
      "outputs"_a, "inputs"_a, "grad_outputs"_a = nb::none(), nb::kw_only(), "keep_saved"_a = false,
      "The gradient for each input, or None where there is no dependence. No grad changes.");
  module.def("set_remembering", [](bool on) { return std::exchange(detail::tape_mode().remembers, on); });
  module.def("set_checking_nans", [](bool on) { return std::exchange(detail::tape_mode().checks_nans, on); });
  module.def("call_custom_op", [](const std::string& name, nb::handle forward, nb::handle backward, nb::handle inputs) {
    const CustomOp op{name, on_lists<TensorList>(forward, name),
                      on_lists<TensorList, TensorList, TensorList>(backward, name)};
    const std::vector<Tensor> tensors = one_or_more(inputs, name, "an input");
    return tensors_or_nones(without_gil([&] { return op(tensors); }));
  });
  module.def("check_gradients",
             [](nb::handle function, nb::handle inputs, double step, double tolerance, std::int64_t max_elements) {
               const auto checked_function = on_lists<TensorList>(function, "check_gradients");
               const std::vector<Tensor> tensors = one_or_more(inputs, "check_gradients", "an input");
               without_gil([&] { check_gradients(checked_function, tensors, {step, tolerance, max_elements}); });
             });
}

}  // namespace ranvier::python
