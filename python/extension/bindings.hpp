// The parts of the module, in the order in which they are added to it.
#pragma once

#include <ranvier/graph.hpp>

#include "convert.hpp"

namespace ranvier::python {

void bind_engine(nb::module_& module);
void bind_stream(nb::module_& module);
void bind_size(nb::module_& module);
void bind_tensor(nb::module_& module);
void bind_indexing(nb::class_<Tensor>& tensor);
void bind_operators(nb::class_<Tensor>& tensor);
void bind_gradient_methods(nb::class_<Tensor>& tensor);
void bind_autograd(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_primitive(nb::module_& module);
void bind_program(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_files(nb::module_& module);
void bind_layers(nb::module_& module);
void bind_training(nb::module_& module);
void bind_distributed(nb::module_& module);

/// The threads of the OpenMP runtime that the loaded library at this path uses.
Executor openmp_executor(nb::handle library);

/// The stream inside a `ranvier.Stream`.
const Stream& to_stream(nb::handle value, std::string_view what);

nb::list from_ports(const std::vector<Port>& ports);

/// The tensors of `out=`: None, one tensor, or a sequence of tensors and Nones.
std::vector<Tensor> to_outputs(nb::handle out, std::string_view op);
/// None, one output or a tuple of them, where an output is a Tensor or a list. A Tensor that was given in `out` is
/// returned itself.
nb::object to_result(const OpSchema& schema, std::vector<Tensor> results, nb::handle out);

}  // namespace ranvier::python
